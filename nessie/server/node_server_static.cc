// How a node becomes a member of a store whose nodes are listed by --peers.

#include <algorithm>

#include "base/system.h"
#include "cluster/addresses.h"
#include "cluster/static_membership.h"
#include "direct/direct_member.h"
#include "server/node_server.h"
#include "server/setup.h"
#include "shard/standalone_member.h"

namespace nessie::internal {

Result<void> NodeServer::open_static(const TestHooks& hooks) {
  const auto membership = rocketnet::cluster::StaticMembership::create(
      split_list(join_list(options_.peers)), addresses_, options_.self, kMaxNodes);
  if (!membership) return fail(membership.error());
  ShardMap shard_map =
      ShardMap::of_peers(options_.cluster.name, membership->peers, hooks.write_policy, shards_);
  if (shard_map.shards > kMaxNodes) {
    return fail(Errc::kInvalidArgument,
                "a store has at most 128 shards, one for each 64 GiB or less of a node's --memory; "
                "give it fewer nodes or less memory");
  }
  const std::size_t bytes = shards_ * layout_.region_bytes();
  if (auto fits = rocketnet::internal::check_fits_in_memory("a node", bytes); !fits) return fits;
  // The clients of an owned shard go only by the map.
  if (hooks.write_policy == WritePolicy::kOwned && membership->peers.empty()) {
    shard_map.nodes.front().address = own_address_;
  }

  const unsigned first_shard = shard_map.first_shard_of(membership->self);
  NodeService::Members opened;
  for (unsigned shard = first_shard; shard < first_shard + shards_; ++shard) {
    Result<std::unique_ptr<StoreMember>> member = open_shard(shard_map, shard, hooks);
    if (!member) return fail(member.error());
    opened.push_back(std::move(*member));
  }
  serve(std::move(opened), first_shard);
  service_->advance();
  while (!simulated() && std::ranges::any_of(members(), &StoreMember::starting)) {
    poll(std::chrono::milliseconds(10));
  }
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
  const bool direct = shard_map.write_policy == WritePolicy::kDirect;
  const Result<std::string> adapter = direct ? find_adapter(loopback_address) : std::string();
  if (!adapter) return fail(adapter.error());
  info.cpu_atomics = static_cast<std::uint8_t>(adapter->empty());
  Result<rocketnet::Region> region = create_region(options_, layout_, *adapter);
  if (!region) return fail(region.error());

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
    if (loop) {
      loopback_address = address;
      return loop->atomic_domain();
    }
    error = loop.error();
  }
  return fail(error.within("the node cannot reach itself at " + *rdma));
}

}  // namespace nessie::internal
