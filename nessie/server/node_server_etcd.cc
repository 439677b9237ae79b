// How a node joins a store with etcd, and joins it again after losing its role.

#include "cluster/addresses.h"
#include "durability/durable_node.h"
#include "rocketnet/log.h"
#include "server/node_server.h"
#include "server/setup.h"

namespace nessie::internal {
namespace {

constexpr Duration kFirstJoinTimeout = std::chrono::seconds(10);
constexpr Duration kRejoinEvery = std::chrono::seconds(1);

/// The cluster options, with defaults for what the user has left out.
ClusterOptions with_defaults(const NodeOptions& options) {
  ClusterOptions cluster = options.cluster;
  cluster.accept_loss = cluster.accept_loss || options.evict;
  if (cluster.scheme || cluster.redundant_nodes == 0) return cluster;
  const auto losses = static_cast<std::uint8_t>(std::min(cluster.redundant_nodes, kMaxDepth));
  // A parity of one value is no smaller than a copy, and is more work.
  cluster.scheme = cluster.data_nodes == 1
                       ? Scheme::replicated(static_cast<std::uint8_t>(losses + 1))
                       : Scheme::coded(static_cast<std::uint8_t>(cluster.data_nodes), losses);
  return cluster;
}

void log_default_scheme(const ClusterOptions& options, Scheme actual) {
  const std::string text = "the store's default scheme is " + to_string(actual);
  if (options.scheme.value_or(actual) == actual) {
    return rocketnet::log(rocketnet::LogLevel::kInfo, text);
  }
  rocketnet::log(rocketnet::LogLevel::kWarning,
                 text + ", since --scheme only founds a store; `nessie scheme default` changes it");
}

}  // namespace

Result<void> NodeServer::open_with_etcd(const TestHooks& hooks, bool may_stretch) {
  if (Result<void> valid = check_durability_options(options_); !valid) return valid;
  hooks_ = hooks;
  const Result<std::string> advertised =
      rocketnet::cluster::advertised_address(addresses_.front(), options_.self);
  if (!advertised) return fail(advertised.error());
  own_address_ = *advertised;
  if (auto fits = check_size(options_.cluster.data_nodes, shards_, layout_); !fits) return fits;
  if (may_stretch) {
    NodeOptions larger = options_;
    larger.memory_bytes = std::min(2 * options_.memory_bytes, shards_ * kMaxNodeBytes);
    most_layout_ = plan_layout(larger, shards_).value_or(layout_);
  }
  if (!join_) {
    join_ = [this](std::string address, Capacity capacity, std::function<void()> on_update,
                   Duration timeout) {
      return join_membership(worker_, with_defaults(options_), std::move(address),
                             std::move(capacity), std::move(on_update), timeout);
    };
  }
  if (Result<void> begun = begin_join(kFirstJoinTimeout); !begun) return begun;
  while (joining()) worker_.poll(Duration::max());
  return finish_join().map([this] {
    log_default_scheme(options_.cluster, membership_->view()->config.catalog.default_scheme);
  });
}

Result<std::vector<ShardRegion>> NodeServer::make_regions() {
  std::vector<ShardRegion> regions;
  while (regions.size() < shards_) {
    NodeInfo info = new_node_info(options_, most_layout_, addresses_, worker_.random_seed());
    info.number = UINT8_MAX;
    info.cpu_atomics = 1;
    Result<rocketnet::Region> region = create_region(options_, most_layout_, {});
    if (!region) return fail(region.error());
    pin(*region, WritePolicy::kOwned);
    Result<rocketnet::Listener> listener;
    if (options_.shortcut) listener = listen(local_endpoint_address(info.incarnation));
    if (!listener) return fail(listener.error());
    regions.push_back({std::move(*region), info, std::move(*listener)});
  }
  return regions;
}

Result<void> NodeServer::begin_join(Duration timeout) {
  Capacity capacity{layout_.blocks * kBlockBytes, layout_.slots(), shards_,
                    most_layout_.blocks * kBlockBytes, most_layout_.slots()};
  if (!options_.data_dir.empty()) {
    auto directory = DataDirectory::open(worker_, options_, hooks_);
    if (!directory) return fail(directory.error());
    directory_ = std::move(*directory);
    capacity.durable = true;
    capacity.claims = directory_->claims();
  }
  Result<std::vector<ShardRegion>> regions = make_regions();
  if (!regions) return fail(regions.error());
  pending_regions_ = std::move(*regions);

  auto membership = join_(
      own_address_, std::move(capacity), [this] { membership_changed_ = true; }, timeout);
  if (!membership) return fail(membership.error());
  membership_ = std::move(*membership);
  return {};
}

bool NodeServer::joining() const {
  const Result<void> joined = membership_->joined();
  return !joined && joined.error().code() == Errc::kWouldBlock;
}

Result<void> NodeServer::finish_join() {
  if (Result<void> joined = membership_->joined(); !joined) return joined;
  NodeSetup setup{worker_,          options_, own_address_, pending_regions_.front().info,
                  directory_.get(), hooks_};
  ClusterNode::Host host{[this] { return make_regions(); },
                         [this](const Shard& shard, const std::function<void(Caller&)>& visit) {
                           service_->for_each_caller(shard, visit);
                         }};
  auto member = std::make_unique<ClusterNode>(std::move(setup), std::move(host), *membership_,
                                              std::exchange(pending_regions_, {}));
  cluster_node_ = member.get();
  membership_changed_ = true;
  NodeService::Members only;
  only.push_back(std::move(member));
  serve(std::move(only));
  return {};
}

void NodeServer::follow_membership() {
  if (service_) {
    if (!std::exchange(membership_changed_, false) || cluster_node_->follow_view()) return;
    if (!cluster_node_->dropped()) {
      rocketnet::log(rocketnet::LogLevel::kWarning,
                     "this node was silent or unreachable past its lease and has lost its role; it "
                     "discards what it held, and joins again as a spare");
    }
    leave_cluster();
    rejoin_at_ = worker_.now();
  }
  // A join that has begun may have taken a role, which must then be handed over like any other.
  if (draining_ && !membership_) {
    rejoin_at_ = Time::max();
    return;
  }
  if (membership_ ? joining() : worker_.now() < rejoin_at_) return;

  rejoin_at_ = Time::max();
  Result<void> progress = membership_ ? Result<void>() : begin_join(kRejoinEvery);
  if (progress && !joining()) progress = finish_join();
  if (progress) return;
  rocketnet::log(rocketnet::LogLevel::kError,
                 progress.error().within("cannot join again").message());
  leave_cluster();
  rejoin_at_ = worker_.now() + kRejoinEvery;
}

void NodeServer::leave_cluster() {
  cluster_node_ = nullptr;
  service_.reset();
  pending_regions_.clear();
  membership_.reset();
  directory_.reset();
}

}  // namespace nessie::internal
