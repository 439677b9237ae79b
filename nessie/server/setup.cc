#include "server/setup.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <memory>

#include "rocketnet/address.h"

namespace nessie::internal {
namespace {

using rocketnet::Endpoint;

std::string numeric_host(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
    return {};
  const socklen_t length =
      address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  ::getnameinfo(address, length, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

std::vector<std::string> interface_hosts() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
  std::vector<std::string> hosts;
  for (const ifaddrs* item = first; item != nullptr; item = item->ifa_next) {
    if (std::string host = numeric_host(item->ifa_addr); !host.empty())
      hosts.push_back(std::move(host));
  }
  return hosts;
}

bool is_wildcard(const Endpoint& endpoint) {
  return endpoint.host == "0.0.0.0" || endpoint.host == "::";
}

/// The numeric hosts that `endpoint` stands for.
std::vector<std::string> hosts_of(const Endpoint& endpoint) {
  if (is_wildcard(endpoint)) return interface_hosts();
  std::vector<std::string> hosts{endpoint.host};
  addrinfo* first = nullptr;
  if (::getaddrinfo(endpoint.host.c_str(), nullptr, nullptr, &first) != 0) return hosts;
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(first, ::freeaddrinfo);
  for (const addrinfo* item = first; item != nullptr; item = item->ai_next) {
    hosts.push_back(numeric_host(item->ai_addr));
  }
  return hosts;
}

bool same_place(const Endpoint& a, const Endpoint& b) {
  if (a == b) return true;
  if (a.scheme != b.scheme || a.port != b.port || a.port == 0) return false;
  const std::vector<std::string> hosts = hosts_of(a);
  const std::vector<std::string> others = hosts_of(b);
  return std::ranges::find_first_of(hosts, others) != hosts.end();
}

bool leads_to(const std::string& peer, const std::string& listening) {
  const auto theirs = rocketnet::parse_address(peer);
  const auto ours = rocketnet::parse_address(listening);
  return theirs && ours && std::ranges::find_first_of(*theirs, *ours, same_place) != theirs->end();
}

}  // namespace

Result<Layout> plan_layout(const NodeOptions& options) {
  // A little under the load at which inserts begin to fail, for 2, 3 and 4 ways.
  constexpr std::array<std::uint64_t, kMaxWays + 1> kPercentFull{0, 0, 40, 85, 92};
  constexpr std::uint64_t kMaxKeys = std::uint64_t{1} << 32;
  constexpr std::uint64_t kSpareSlotsPerWay = 32;  // A small table has more luck in it.
  if (options.listen.empty()) {
    return fail(Errc::kInvalidArgument, "say where to listen, such as --listen shm://demo");
  }
  if (options.memory_bytes < kMiB || options.memory_bytes > kMaxNodeBytes) {
    return fail(
        Errc::kInvalidArgument,
        "--memory must be from 1 MiB to 64 GiB; to lend more, run several nodes on the host");
  }
  if (options.ways < 2 || options.ways > kMaxWays) {
    return fail(Errc::kInvalidArgument, "--ways must be 2, 3 or 4");
  }
  if (options.keys > kMaxKeys) return fail(Errc::kInvalidArgument, "--keys must be at most 2^32");
  if (options.grace &&
      (*options.grace < Duration::zero() || *options.grace > std::chrono::seconds(1))) {
    return fail(Errc::kInvalidArgument, "--grace must be from 0 to 1s");
  }
  const std::uint64_t keys = options.keys != 0 ? options.keys : options.memory_bytes / 128;
  return Layout{.slots_per_way =
                    keys * 100 / kPercentFull.at(options.ways) / options.ways + kSpareSlotsPerWay,
                .ways = options.ways,
                .blocks = static_cast<std::uint32_t>(options.memory_bytes / kBlockBytes)};
}

NodeInfo draw_facts(const NodeOptions& options, const Layout& layout,
                    const std::vector<std::string>& listening, Random& random) {
  const auto same_host = [](const std::string& address) { return address.starts_with("shm:"); };
  const std::chrono::milliseconds usual_grace(std::ranges::all_of(listening, same_host) ? 1 : 10);
  NodeInfo facts{.incarnation = (random.next() & ~kEpochMask) | (kEpochMask + 1),
                 .layout = layout,
                 .grace_ns = options.grace.value_or(usual_grace).count(),
                 .region = {},
                 .evicts = static_cast<std::uint8_t>(options.evict),
                 .has_door = static_cast<std::uint8_t>(options.shortcut)};
  facts.layout.salt = random.next();
  return facts;
}

Result<rocketnet::Region> lend_region(const NodeOptions& options, const Layout& layout,
                                      const std::string& atomic_domain) {
  auto region = rocketnet::Region::create(
      layout.region_bytes(), {.huge_pages = options.huge_pages, .atomic_domain = atomic_domain});
  if (region) return region;
  return fail(
      region.error().within("cannot lend " + rocketnet::format_size(layout.region_bytes())));
}

Result<std::string> advertised_address(const std::string& listening, const std::string& self) {
  const std::string& address = self.empty() ? listening : self;
  const auto endpoints = rocketnet::parse_address(address);
  if (!endpoints) return fail(endpoints.error().within("--self"));
  if (std::ranges::none_of(*endpoints, is_wildcard)) return address;
  return fail(Errc::kInvalidArgument, "the other nodes cannot connect to " + address +
                                          "; give this host's address with --self");
}

Result<std::vector<std::string>> canonical_peers(const NodeOptions& options) {
  std::vector<std::string> peers;
  for (const std::string& peer : split_list(join_list(options.peers))) {
    const auto endpoints = rocketnet::parse_address(peer);
    if (!endpoints) return fail(endpoints.error().within("--peers"));
    std::string text;
    for (const Endpoint& endpoint : *endpoints)
      text.append(text.empty() ? "" : "|").append(to_string(endpoint));
    if (std::ranges::find(peers, text) != peers.end()) {
      return fail(Errc::kInvalidArgument, "--peers lists " + text + " twice; list each node once");
    }
    peers.push_back(std::move(text));
  }
  if (peers.size() > kMaxNodes) {
    return fail(Errc::kInvalidArgument,
                "--peers may list at most " + std::to_string(kMaxNodes) + " nodes");
  }
  return peers;
}

Result<unsigned> find_self(const std::vector<std::string>& peers,
                           const std::vector<std::string>& listening, const std::string& self) {
  if (peers.empty()) return 0;
  const std::vector<std::string> names = self.empty() ? listening : std::vector{self};
  std::vector<unsigned> matches;
  for (unsigned node = 0; node < peers.size(); ++node) {
    const auto names_it = [&](const std::string& name) { return leads_to(peers[node], name); };
    if (std::ranges::any_of(names, names_it)) matches.push_back(node);
  }
  if (matches.size() == 1) return matches.front();
  return fail(Errc::kInvalidArgument, std::string(matches.empty() ? "none" : "more than one") +
                                          " of --peers is " + join_list(names) +
                                          "; list this node once, or say which it is with --self");
}

std::vector<std::string> concrete_addresses(const std::string& listening) {
  std::vector<std::string> addresses;
  for (Endpoint endpoint : rocketnet::parse_address(listening).value_or(std::vector<Endpoint>())) {
    for (const std::string& host : hosts_of(endpoint)) {
      endpoint.host = host;
      addresses.push_back(to_string(endpoint));
    }
  }
  return addresses;
}

}  // namespace nessie::internal
