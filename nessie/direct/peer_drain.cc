#include "direct/peer_drain.h"

namespace nessie::internal {

Result<void> PeerDrain::drain() {
  if (!std::exchange(started_, true)) spans_.context().scheduler.spawn(run());
  return verdict_;
}

Task<> PeerDrain::run() {
  const std::size_t nodes = spans_.context().nodes();
  if (nodes > 1) co_await spans_.pause(kStopSignalSpread);
  for (;;) {
    bool all = true;
    for (unsigned node = 0; node < nodes && all; ++node) {
      if (node != spans_.store().number()) all = co_await stops_or_is_dead(node);
    }
    store_stops_ = all;
    if (all) break;
    const bool at_stake = co_await holds_keys();
    if (!at_stake) {
      const bool handed_over = co_await hand_over_values_();
      if (handed_over || spans_.store().facts().evicts != 0) break;
      verdict_ = fail(Errc::kWouldBlock,
                      "this node holds values of other nodes' keys, and those nodes have no room "
                      "for them or do not answer; erase keys, or stop the whole store");
      co_await spans_.pause(std::chrono::milliseconds(500));
      continue;
    }
    verdict_ = fail(Errc::kWouldBlock,
                    "this node's keys would be lost, since without --etcd no other can take them "
                    "over; it waits for the store's other nodes to be stopped too");
    co_await spans_.pause(std::chrono::milliseconds(100));
  }
  verdict_ = {};
}

Task<bool> PeerDrain::stops_or_is_dead(unsigned node) {
  Cluster& cluster = spans_.cluster();
  WaitGroup fiber(spans_.context().scheduler, spans_.context().deadline());
  const Result<NodeConnection*> link = co_await cluster.reach(fiber, node);
  if (!link) co_return cluster.refuses(node);
  const PingRequest request;
  const Result<PingRequest::Reply> reply = co_await (*link)->call(fiber, request);
  co_return reply && reply->stopping != 0;
}

Task<bool> PeerDrain::holds_keys() {
  constexpr std::uint64_t kSlotsPerSlice = 65536;
  const Store& store = spans_.store();
  if (store.facts().evicts != 0) co_return false;
  for (std::uint64_t slot = 0; slot < store.layout().slots(); ++slot) {
    if (!store.slot(slot).empty()) co_return true;
    if ((slot + 1) % kSlotsPerSlice == 0) co_await spans_.pause({});
  }
  co_return false;
}

}  // namespace nessie::internal
