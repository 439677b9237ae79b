#include "shard/standalone_member.h"

#include <algorithm>

namespace nessie::internal {

StandaloneMember::StandaloneMember(rocketnet::Worker& worker, rocketnet::Region region,
                                   Description description)
    : worker_(worker),
      shard_map_(std::move(description.shard_map)),
      shard_(scheduler_, ownership_, std::move(region), description.info,
             {.id = shard_map_.store_id, .shards = shard_map_.shards}, worker.random_seed()) {}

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
  // The shard never has another owner, so any duration is safe.
  constexpr Duration kReadLease = std::chrono::hours(1);
  Responder(caller, message).reply(ReadLeaseRequest::Reply{.duration_ns = kReadLease.count()});
  return true;
}

void StandaloneMember::advance() {
  scheduler_.time_passed();
  const Time now = scheduler_.now();
  scheduler_.wake_sleepers();
  while (scheduler_.run_ready()) continue;
  advance_at_ = std::min(shard_.advance(now), scheduler_.next_wakeup());
}

Duration StandaloneMember::time_to_next_deadline() {
  return std::max<Duration>(advance_at_ - worker_.now(), {});
}

}  // namespace nessie::internal
