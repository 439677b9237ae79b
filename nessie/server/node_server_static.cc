// How a node becomes a member of a store whose nodes are listed by --peers.

#include <algorithm>

#include "cluster/addresses.h"
#include "cluster/static_membership.h"
#include "direct/direct_member.h"
#include "server/node_server.h"
#include "server/setup.h"
#include "shard/standalone_member.h"

namespace nessie::internal {

Result<void> NodeServer::open_static(const Group& group, const TestHooks& hooks) {
  const NodeServer& first = *group.front();
  const NodeOptions& options = first.options_;
  const auto membership = rocketnet::cluster::StaticMembership::create(
      split_list(join_list(options.peers)), first.addresses_, options.self, kMaxNodes);
  if (!membership) return fail(membership.error());
  ShardMap shard_map = ShardMap::of_peers(options.cluster.name, membership->peers,
                                          hooks.write_policy, first.shards_, options.threads);
  if (auto fits = check_size(shard_map.roles, first.shards_, first.layout_); !fits) return fits;
  // The clients of an owned shard go only by the map.
  if (hooks.write_policy == WritePolicy::kOwned && membership->peers.empty()) {
    shard_map.nodes.front().address = first.own_address_;
  }
  // The node's other addresses may need a certificate that it would not accept from itself.
  if (group.size() > 1 && !first.simulated()) {
    auto listeners = listen_together(group, local_endpoint_address(first.worker_.random_seed()));
    if (!listeners) return fail(listeners.error());
    for (std::size_t i = 0; i < group.size(); ++i) {
      group[i]->private_address_ = (*listeners)[i].address();
      group[i]->listeners_.push_back(std::move((*listeners)[i]));
    }
  }

  unsigned shard = shard_map.first_shard_of(membership->self);
  for (const auto& server : group) {
    if (Result<void> opened = server->open_shards(shard_map, shard, hooks); !opened) return opened;
    shard += shard_map.shards_per_worker();
  }
  // Only now do they start to wait for their peers, since allocating the shards may take long.
  for (const auto& server : group) server->service_->advance();
  const auto starting = [](const auto& server) {
    return std::ranges::any_of(server->members(), &StoreMember::starting);
  };
  while (!first.simulated() && std::ranges::any_of(group, starting)) {
    for (const auto& server : group)
      server->poll(std::chrono::microseconds(10'000 / options.threads));
  }
  return {};
}

Result<void> NodeServer::open_shards(const ShardMap& shard_map, unsigned first_shard,
                                     const TestHooks& hooks) {
  NodeService::Members opened;
  for (unsigned i = 0; i < shard_map.shards_per_worker(); ++i) {
    Result<std::unique_ptr<StoreMember>> member = open_shard(shard_map, first_shard + i, hooks);
    if (!member) return fail(member.error());
    opened.push_back(std::move(*member));
  }
  serve(std::move(opened));
  return {};
}

Result<std::unique_ptr<StoreMember>> NodeServer::open_shard(const ShardMap& shard_map,
                                                            unsigned shard,
                                                            const TestHooks& hooks) {
  NodeInfo info = new_node_info(options_, layout_, addresses_, worker_.random_seed());
  info.number = static_cast<std::uint8_t>(shard);

  std::string loopback_address = own_address_;
  if (!simulated()) {  // A simulation keeps even this link under its control.
    loopback_address = local_endpoint_address(info.incarnation);
    if (auto listening = listen_locally(info); !listening) return fail(listening.error());
  }
  if (!private_address_.empty()) loopback_address = private_address_;
  const bool direct = shard_map.write_policy == WritePolicy::kDirect;
  const Result<std::string> adapter = direct ? find_adapter(loopback_address) : std::string();
  if (!adapter) return fail(adapter.error());
  info.cpu_atomics = static_cast<std::uint8_t>(adapter->empty());
  Result<rocketnet::Region> region = create_region(options_, layout_, *adapter);
  if (!region) return fail(region.error());
  pin(*region, shard_map.write_policy);

  const Description description{info, shard_map};
  if (!direct) return std::make_unique<StandaloneMember>(worker_, std::move(*region), description);
  return std::make_unique<DirectMember>(worker_, options_, std::move(*region), description,
                                        loopback_address, hooks);
}

/// The adapter that is to perform all atomics, or nothing for the CPU. With an adapter, the node
/// too must go through it, so that sets `loopback_address`.
Result<std::string> NodeServer::find_adapter(std::string& loopback_address) {
  const auto rdma =
      std::ranges::find_if(addresses_, [](const std::string& a) { return a.starts_with("rdma:"); });
  if (rdma == addresses_.end()) return std::string();
  Error error(Errc::kUnsupported, "no interface has an address");
  for (const std::string& address : rocketnet::cluster::concrete_addresses(*rdma)) {
    const auto loop = worker_.connect(address, {.network = options_.network, .retry_for = {}});
    if (loop && !loop->has_atomics()) return std::string();
    if (loop) {
      loopback_address = address;
      return loop->atomic_domain();
    }
    error = loop.error();
  }
  return fail(error.within("the node cannot reach itself at " + *rdma));
}

}  // namespace nessie::internal
