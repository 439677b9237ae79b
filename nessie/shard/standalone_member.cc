#include "shard/standalone_member.h"

#include <algorithm>

#include "client/shard_map_cache.h"

namespace nessie::internal {

StandaloneMember::StandaloneMember(rocketnet::Worker& worker, const NodeOptions& options,
                                   rocketnet::Region region, Description description,
                                   const std::string& own_address, const TestHooks& hooks)
    : worker_(worker),
      shard_map_(std::move(description.shard_map)),
      shard_(scheduler_, *this, std::move(region), description.info,
             {.id = shard_map_.store_id,
              .shards = shard_map_.shards,
              .tree_node_bytes = hooks.tree_node_bytes.value_or(0),
              .fault = hooks.fault},
             worker.random_seed()) {
  shard_.set_peers(worker, options, [this, own_address] {
    auto routes = std::make_shared<ShardMapCache>(shard_map_);
    routes->set_route(shard_.index().info().number, own_address);
    return routes;
  });
}

NodeStatus StandaloneMember::status() {
  return {.address = {},
          .statistics = shard_.index().measure(),
          .number = shard_map_.node_of(shard_.index().info().number)};
}

bool StandaloneMember::handle(Caller& caller, const RpcMessage& message) {
  if (message.as<AmendRequest>()) {
    Responder(caller, message).refuse(no_schemes());
    return true;
  }
  if (!message.as<ReadLeaseRequest>()) return false;
  const Duration lease = check_serving(worker_.now()) ? read_lease() : Duration();
  Responder(caller, message).reply(ReadLeaseRequest::Reply{.duration_ns = lease.count()});
  return true;
}

void StandaloneMember::advance() {
  scheduler_.time_passed();
  const Time now = scheduler_.now();
  scheduler_.wake_sleepers();
  while (scheduler_.run_ready()) continue;
  advance_at_ = shard_.advance(now);  // It may start tasks, which then sleep.
  advance_at_ = std::min(advance_at_, scheduler_.next_wakeup());
}

Duration StandaloneMember::time_to_next_deadline() {
  return std::max<Duration>(advance_at_ - worker_.now(), {});
}

}  // namespace nessie::internal
