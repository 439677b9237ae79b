#include "direct/direct_member.h"

namespace nessie::internal {
namespace {

constexpr Duration kMaxHandOver = std::chrono::seconds(60);

std::shared_ptr<ShardMapCache> own_routes(const Description& description,
                                          const std::string& own_address) {
  auto routes = std::make_shared<ShardMapCache>(description.shard_map);
  routes->set_route(description.info.number, own_address);
  return routes;
}

}  // namespace

DirectMember::DirectMember(rocketnet::Worker& worker, const NodeOptions& options,
                           rocketnet::Region region, const Description& description,
                           const std::string& own_address, const TestHooks& hooks)
    : shard_map_(description.shard_map),
      shard_(worker, ShardMemory(std::move(region), description.info, options.cluster.accept_loss),
             own_routes(description, own_address), options, hooks) {
  spans_.context().scheduler.spawn(peer_monitor_.purge_for_ever());
}

// Its tasks run on the shard's scheduler, and refer to members that are destroyed before the shard.
DirectMember::~DirectMember() { shard_.abort(); }

bool DirectMember::handle(Caller& caller, const RpcMessage& message) {
  if (caller.shard == nullptr) return false;
  if (const auto amend = message.as<AmendRequest>();
      amend && amend->change == ConfigChange::kAcceptLoss) {
    memory_.losses().accept();
    memory_.table_losses().accept();
  } else if (const auto leaving = message.as<LeavingEmptyRequest>();
             leaving && leaving->node < kMaxNodes) {
    memory_.first_incarnation(leaving->node) = 0;
  } else if (message.as<AmendRequest>() || message.as<LeavingEmptyRequest>()) {
    return false;
  } else {
    return shard_.handle_for_tables(caller, message);
  }
  Responder(caller, message).reply(NoFields{});
  return true;
}

void DirectMember::advance() {
  shard_.advance();
  peer_monitor_.update();
}

Result<void> DirectMember::drain() {
  if (!std::exchange(draining_, true)) spans_.context().scheduler.spawn(run_drain());
  return drain_progress_;
}

Duration DirectMember::begin_stop() {
  stopping_ = true;
  stopped_ = shard_map_.data_nodes() == 1 || store_stops_;
  if (stopped_) return {};
  stop_outcome_ = fail(Errc::kLost,
                       "some values of other nodes' keys end with this node, as do its own keys: "
                       "their homes were full or down, or did not take them within 60 s");
  spans_.context().scheduler.spawn(run_stop());
  return kMaxHandOver;
}

Task<> DirectMember::run_stop() {
  co_await shard_.hand_over_values();
  // The second pass is for clients that were slow to hear.
  co_await spans_.sleep(std::chrono::milliseconds(100));
  const bool handed_over = co_await shard_.hand_over_values();
  const bool keys_left = co_await holds_keys();
  const bool wiped = memory_.losses().wiped() || memory_.table_losses().wiped();
  if (!keys_left && memory_.losses().lost_keys() == 0 && !wiped) {
    co_await peer_monitor_.announce_leaving_empty();
  }
  stopped_ = true;
  if (!handed_over) co_return;
  stop_outcome_ = {};
  if (keys_left) stop_outcome_ = fail(Errc::kLost, "the keys whose home this node was are lost");
}

// It goes on after it has succeeded, since the node may still wait for its other shards.
Task<> DirectMember::run_drain() {
  const unsigned nodes = shard_map_.data_nodes();
  if (nodes > 1) co_await spans_.sleep(kStopSignalSpread);
  while (!stopping_) {
    bool all = true;
    for (unsigned node = 0; node < nodes && all; ++node) {
      if (node != shard_map_.node_of(memory_.number())) all = co_await stops_or_is_dead(node);
    }
    store_stops_ = all;
    if (all) {
      drain_progress_ = {};
      co_return;
    }
    const bool has_keys = co_await holds_keys();
    if (has_keys) {
      drain_progress_ =
          fail(Errc::kWouldBlock,
               "this node's keys would be lost, since without --etcd no other can take them "
               "over; it waits for the store's other nodes to be stopped too");
      co_await spans_.sleep(std::chrono::milliseconds(100));
      continue;
    }
    const bool handed_over = co_await shard_.hand_over_values();
    drain_progress_ = {};
    if (!handed_over && memory_.info().evicts == 0) {
      drain_progress_ =
          fail(Errc::kWouldBlock,
               "this node holds values of other nodes' keys, and those nodes have no room "
               "for them or do not answer; erase keys, or stop the whole store");
    }
    co_await spans_.sleep(std::chrono::milliseconds(500));
  }
}

Task<bool> DirectMember::stops_or_is_dead(unsigned node) {
  Cluster& cluster = spans_.cluster();
  WaitGroup group(spans_.context().scheduler, spans_.context().deadline());
  const unsigned shard = shard_map_.first_shard_of(node);
  const Result<NodeConnection*> link = co_await cluster.reach(group, shard);
  if (!link) co_return cluster.refuses(shard);
  const PingRequest request;
  const Result<PingRequest::Reply> reply = co_await (*link)->call(group, request);
  co_return reply && reply->stopping != 0;
}

Task<bool> DirectMember::holds_keys() {
  constexpr std::uint64_t kSlotsPerSlice = 65536;
  if (memory_.info().evicts != 0) co_return !shard_.tables().empty();
  const Pin shape = shard_.segments().pin_shape();
  while (shard_.segments().resizing()) co_await spans_.sleep(std::chrono::milliseconds(1));
  for (std::uint64_t slot = 0; slot < memory_.slots(); ++slot) {
    if (!memory_.slot(slot).empty()) co_return true;
    if ((slot + 1) % kSlotsPerSlice == 0) co_await spans_.sleep({});
  }
  co_return !shard_.tables().empty();
}

}  // namespace nessie::internal
