#include "server/setup.h"

#include <sys/resource.h>

#include <algorithm>

#include "base/system.h"
#include "rocketnet/address.h"

namespace nessie {

bool internal::commits_at_start(const NodeOptions& options) {
  return options.huge_pages || std::ranges::any_of(options.listen, [](const std::string& address) {
           const auto endpoints = rocketnet::parse_address(address);
           return endpoints &&
                  std::ranges::count(*endpoints, "rdma", &rocketnet::Endpoint::scheme) > 0;
         });
}

std::size_t memory_limit(const NodeOptions& options) {
  using rocketnet::kMiB;
  if (options.memory_bytes != 0) return options.memory_bytes;
  if (internal::commits_at_start(options)) return 256 * kMiB;
  // The index comes on top, and with etcd so do the copies and parities of other nodes' values.
  std::size_t bytes = rocketnet::host_memory().total_bytes / (options.cluster.etcd.empty() ? 2 : 4);
  const std::size_t threads = std::clamp(options.threads, 1U, kMaxThreads);
  if (rlimit space{}; ::getrlimit(RLIMIT_AS, &space) == 0) {
    // A region is up to three times its limit. The node maps it, and each thread twice more.
    bytes = std::min<std::size_t>(bytes, space.rlim_cur / 8 / (2 * threads + 1));
  }
  const std::size_t step = bytes >= rocketnet::kGiB ? 64 * kMiB : kMiB;
  return std::clamp(bytes / step * step, threads * kMiB, threads * kMaxNodeBytes);
}

namespace internal {

Result<void> check_threads(unsigned threads) {
  if (threads >= 1 && threads <= kMaxThreads) return {};
  return fail(Errc::kInvalidArgument, "--threads must be from 1 to 16");
}

Result<NodeOptions> options_of_worker(NodeOptions options) {
  constexpr std::size_t kMinBufferedBytes = 16 * kMiB;
  std::optional<std::size_t>& buffered = options.network.max_buffered_bytes;
  buffered = buffered.value_or(rocketnet::kDefaultMaxBufferedBytes) / options.threads;
  if (options.threads > 1 && *buffered < kMinBufferedBytes) {
    return fail(Errc::kInvalidArgument,
                "--max-buffered must be at least 16M for each of --threads");
  }
  options.memory_bytes /= options.threads;
  return options;
}

Result<void> check_membership_options(const NodeOptions& options, bool with_etcd) {
  const ClusterOptions& cluster = options.cluster;
  if (with_etcd) {
    if (options.threads > 1) {
      return fail(
          Errc::kInvalidArgument,
          "with --etcd a node has one thread; leave --threads out, or give it to a gateway");
    }
    if (options.peers.empty()) return {};
    return fail(Errc::kInvalidArgument, "with --etcd the nodes find each other; leave --peers out");
  }
  const ClusterOptions unset;
  for (const auto& [flag, given] : {std::pair("--data-nodes", cluster.data_nodes != 0),
                                    std::pair("--redundant-nodes", cluster.redundant_nodes != 0),
                                    std::pair("--scheme", cluster.scheme.has_value()),
                                    std::pair("--lease", cluster.lease != unset.lease),
                                    std::pair("--etcd-ca", !cluster.etcd_ca.empty()),
                                    std::pair("--etcd-cert", !cluster.etcd_cert.empty()),
                                    std::pair("--etcd-key", !cluster.etcd_key.empty())}) {
    if (given) return fail(Errc::kInvalidArgument, std::string(flag) + " needs --etcd");
  }
  return check_store_name(cluster.name);
}

unsigned count_shards(std::size_t memory_bytes, unsigned threads) {
  const std::size_t each =
      (std::max<std::size_t>(memory_bytes, 1) - 1) / threads / kMaxNodeBytes + 1;
  return static_cast<unsigned>(each) * threads;
}

Result<Layout> plan_layout(const NodeOptions& options, unsigned shards) {
  constexpr std::uint64_t kMaxKeys = std::uint64_t{1} << 32;
  if (options.listen.empty()) {
    return fail(Errc::kInvalidArgument, "say where to listen, such as --listen shm://demo");
  }
  // Every shard maps the others, so the address space that a node needs grows with the square.
  if (options.memory_bytes > 16 * kMaxNodeBytes) {
    return fail(Errc::kInvalidArgument,
                "--memory must be at most 1 TiB; to lend more, run several nodes on the host");
  }
  const std::size_t memory_bytes = options.memory_bytes / shards;
  if (memory_bytes < kMiB)
    return fail(Errc::kInvalidArgument, "--memory must be at least 1 MiB for each thread");
  if (options.ways < 2 || options.ways > kMaxWays) {
    return fail(Errc::kInvalidArgument, "--ways must be 2, 3 or 4");
  }
  if (options.keys > kMaxKeys) return fail(Errc::kInvalidArgument, "--keys must be at most 2^32");
  if (options.grace &&
      (*options.grace < Duration::zero() || *options.grace > std::chrono::seconds(1))) {
    return fail(Errc::kInvalidArgument, "--grace must be from 0 to 1s");
  }
  const auto blocks = static_cast<std::uint32_t>(memory_bytes / kBlockBytes);
  // Address space is free, so the reserve can hold the largest value that the shard can.
  const std::uint32_t largest = size_class(kSizeClasses.count - 1).blocks;
  const std::uint32_t spare = std::max(std::min(blocks, 2 * largest), blocks / 32);
  return Layout{
      .index = plan_index(memory_bytes, (options.keys + shards - 1) / shards, options.ways),
      .blocks = blocks,
      .spare_blocks =
          commits_at_start(options)
              ? 0
              : std::min(spare, (1U << kBlockBits) - std::min(blocks, 1U << kBlockBits))};
}

Result<void> check_size(unsigned homes, unsigned shards, const Layout& layout) {
  if (std::uint64_t{homes} * shards > kMaxNodes) {
    return fail(Errc::kInvalidArgument,
                "a store has at most 128 shards, and each thread of a node has one for each 64 GiB "
                "or less; give it fewer nodes, fewer --threads or less --memory");
  }
  return rocketnet::internal::check_fits_in_memory(
      "a node", std::size_t{shards} * layout.blocks * kBlockBytes);
}

NodeInfo new_node_info(const NodeOptions& options, const Layout& layout,
                       const std::vector<std::string>& listening, std::uint64_t seed) {
  Random random(seed);
  const auto same_host = [](const std::string& address) { return address.starts_with("shm:"); };
  const std::chrono::milliseconds default_grace(std::ranges::all_of(listening, same_host) ? 1 : 10);
  NodeInfo info{.incarnation = (random.next() & ~kEpochMask) | (kEpochMask + 1),
                .layout = layout,
                .grace_ns = options.grace.value_or(default_grace).count(),
                .region = {},
                .evicts = static_cast<std::uint8_t>(options.evict),
                .has_local_endpoint = static_cast<std::uint8_t>(options.shortcut)};
  info.layout.index.salt = random.next();
  return info;
}

Result<rocketnet::Region> create_region(const NodeOptions& options, const Layout& layout,
                                        const std::string& atomic_domain) {
  auto region =
      rocketnet::Region::create(layout.region_bytes(), {.reserve = commits_at_start(options),
                                                        .huge_pages = options.huge_pages,
                                                        .atomic_domain = atomic_domain});
  if (region) return region;
  return fail(
      region.error().within("cannot lend " + rocketnet::format_size(layout.region_bytes())));
}

}  // namespace internal
}  // namespace nessie
