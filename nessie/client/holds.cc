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

}  // namespace nessie::internal
