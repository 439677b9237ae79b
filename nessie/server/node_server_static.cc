// How a node becomes a member of a store whose nodes are listed by --peers.

#include <algorithm>

#include "cluster/addresses.h"
#include "cluster/static_membership.h"
#include "direct/direct_member.h"
#include "server/node_server.h"
#include "server/setup.h"
#include "shard/standalone_member.h"

namespace nessie::internal {

Result<void> NodeServer::open_static(const TestHooks& hooks) {
  const auto members = rocketnet::cluster::StaticMembership::create(
      split_list(join_list(options_.peers)), addresses_, options_.self, kMaxNodes);
  if (!members) return fail(members.error());
  Description description{
      new_node_info(options_, layout_, addresses_, worker_.random_seed()),
      ShardMap::of_peers(options_.cluster.name, members->peers, hooks.write_policy)};
  NodeInfo& info = description.info;
  info.number = static_cast<std::uint8_t>(members->self);

  std::string loopback_address = own_address_;
  if (!simulated()) {  // A simulation keeps even this link under its control.
    loopback_address = local_endpoint_address(info.incarnation);
    if (Result<void> listening = listen_locally(info); !listening) return listening;
  }
  const bool direct = hooks.write_policy == WritePolicy::kDirect;
  const Result<std::string> adapter = direct ? find_adapter(loopback_address) : std::string();
  if (!adapter) return fail(adapter.error());
  info.cpu_atomics = static_cast<std::uint8_t>(adapter->empty());
  Result<rocketnet::Region> region = create_region(options_, layout_, *adapter);
  if (!region) return fail(region.error());

  if (!direct) {
    // The clients of an owned shard go only by the map.
    if (members->peers.empty()) description.shard_map.nodes.front().address = own_address_;
    serve(std::make_unique<StandaloneMember>(worker_, std::move(*region), std::move(description)));
    return {};
  }
  auto made = std::make_unique<DirectMember>(worker_, options_, std::move(*region), description,
                                             loopback_address, hooks);
  const DirectMember& direct_member = *made;
  serve(std::move(made));
  service_->advance();
  while (!simulated() && direct_member.awaits_peers()) poll(std::chrono::milliseconds(10));
  return {};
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
