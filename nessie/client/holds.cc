#include "client/holds.h"

namespace nessie::internal {

Task<> swap_own_slots(Cluster& cluster, std::span<SlotSwap> swaps) {
  Context& context = cluster.context();
  for (bool answered = swaps.empty(); !answered;) {
    WaitGroup group(context.scheduler, context.deadline());
    // Once a new link has joined, no swap of the old one can land.
    const Result<NodeConnection*> self = co_await cluster.reach(group, context.own_node);
    if (!self) {
      group.set_deadline(Time::max());
      co_await group.sleep(std::chrono::milliseconds(1));
      continue;
    }
    const Pin pin = (*self)->pin();
    for (SlotSwap& one : swaps) {
      (*self)->swap(group, (*self)->layout().slot_offset(one.slot), one.expected.bits,
                    one.desired.bits, one.found.bits);
    }
    answered = co_await group.wait();
  }
}

// The hold is in its new slot before it leaves the old, so a client that misses it sees a change.
Task<bool> move_hold(Cluster& cluster, KeyHold& hold, std::uint64_t to) {
  Context& context = cluster.context();
  hold.in_transit = hold.frozen = true;
  SlotSwap arrival{to, {}, {}};
  bool moved = false;
  if (NodeConnection* const self = cluster.link(context.own_node)) {
    const Pin pin = self->pin();
    WaitGroup group(context.scheduler, context.deadline());
    self->read(group, self->layout().slot_offset(to), storage_of(arrival.expected));
    moved = co_await group.wait();
  }
  if (moved && arrival.expected.empty()) {
    arrival.desired = context.format.successor(arrival.expected, hold.word);
    co_await swap_own_slots(cluster, {&arrival, 1});
  }
  moved = moved && arrival.expected.empty() && arrival.succeeded();
  if (moved) {
    SlotSwap departure{hold.slot, hold.word,
                       context.format.successor(hold.word, Slot::vacant(context.random.next()))};
    co_await swap_own_slots(cluster, {&departure, 1});
    context.holds->remove(hold);
    hold.slot = to;
    hold.word = arrival.desired;
    context.holds->add(hold);
  }
  hold.in_transit = hold.frozen = false;
  context.scheduler.notify(context.holds);
  co_return moved;
}

}  // namespace nessie::internal
