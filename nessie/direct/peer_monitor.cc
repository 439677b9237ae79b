#include "direct/peer_monitor.h"

namespace nessie::internal {

void PeerMonitor::update() {
  ShardMemory& memory = spans_.memory();
  look_for_predecessor();
  for (unsigned node = 0; node < spans_.context().nodes(); ++node) {
    if (node == memory.number()) continue;
    warn_of_disagreement(node);
    const NodeConnection* const link = spans_.cluster().link(node);
    if (link == nullptr && !spans_.cluster().refuses(node)) continue;
    const View old = memory.view(node);
    const std::uint64_t incarnation = link != nullptr ? link->info().incarnation & ~kEpochMask : 0;
    if (incarnation == old.incarnation()) continue;

    const bool died = old.incarnation() != 0;
    memory.set_view(node, {incarnation | ((old.epoch() + (died ? 1 : 0)) & kEpochMask)});
    if (memory.first_incarnation(node) == 0) memory.first_incarnation(node) = incarnation;
    if (!died) continue;
    report(node, rocketnet::LogLevel::kWarning,
           "node " + spans_.context().shard_map_cache->routes()[node] +
               " has ended; its keys, and any values that it still held, are lost");
    purge_due_ = true;
    spans_.context().scheduler.notify(this);
    sweeper_.audit_all();
  }
}

void PeerMonitor::look_for_predecessor() {
  ShardMemory& memory = spans_.memory();
  Losses& losses = memory.losses();
  Losses& table_losses = memory.table_losses();
  const bool was_wiped = losses.wiped();
  bool waiting = false;
  for (unsigned node = 0; node < asked_.size(); ++node) {
    if (asked_[node] || node == memory.number()) continue;
    const NodeConnection* const link = spans_.cluster().link(node);
    if (link == nullptr) {
      waiting = waiting || !spans_.cluster().failure(node);
      continue;
    }
    asked_[node] = true;
    const std::uint64_t first = link->info().first_incarnations[memory.number()];
    if (first == 0 || first == memory.info().incarnation) continue;
    losses.note_wiped();
    table_losses.note_wiped();
  }
  if (losses.wiped() && !was_wiped) {
    rocketnet::log(rocketnet::LogLevel::kWarning,
                   "this node has restarted without its keys; those that it does not know read as "
                   "lost until they are written, or until `nessie accept-loss`");
  }
  if (!losses.undecided() && !table_losses.undecided()) return;
  const Time now = spans_.context().scheduler.now();
  if (!decide_by_) decide_by_ = now + kDecisionTimeout;
  if (waiting && now < *decide_by_) return;
  losses.set_undecided(false);
  table_losses.set_undecided(false);
}

Task<> PeerMonitor::announce_leaving_empty() {
  Context& context = spans_.context();
  const unsigned self = spans_.memory().number();
  WaitGroup group(context.scheduler, context.scheduler.now() + kDecisionTimeout);
  std::vector<PendingCall<LeavingEmptyRequest>> calls(context.nodes());
  for (unsigned node = 0; node < context.nodes(); ++node) {
    NodeConnection* const link = node != self ? spans_.cluster().link(node) : nullptr;
    if (link != nullptr) link->post_call(group, calls[node], LeavingEmptyRequest{self});
  }
  co_await group.wait();
}

void PeerMonitor::warn_of_disagreement(unsigned node) {
  const std::optional<Error>& failure = spans_.cluster().failure(node);
  const bool wrong =
      failure && (failure->code() == Errc::kProtocol || failure->code() == Errc::kDenied);
  if (wrong && !warned_[node]) report(node, rocketnet::LogLevel::kError, failure->message());
  warned_[node] = wrong;
}

void PeerMonitor::report(unsigned node, rocketnet::LogLevel level, std::string_view text) {
  const unsigned shards = spans_.context().shard_map_cache->first().shards_per_node;
  if (node % shards == 0 && spans_.memory().number() % shards == 0) rocketnet::log(level, text);
}

Task<> PeerMonitor::purge_for_ever() {
  constexpr std::uint64_t kSlotsPerSlice = 16384;
  const ShardMemory& memory = spans_.memory();
  WaitGroup group(spans_.context().scheduler, Time::max());
  for (;;) {
    while (!purge_due_) co_await group.wait_for(this);
    purge_due_ = false;
    // A split or a merge drops the stale pointers that it meets, so none can move behind this walk.
    for (std::uint64_t first = 0; first < memory.slots();) {
      NodeConnection* const self = spans_.self();
      bool done = false;
      if (self != nullptr)
        done = co_await purge(*self, first, std::min(memory.slots(), first + kSlotsPerSlice));
      if (done) first += kSlotsPerSlice;
      co_await group.sleep(std::chrono::milliseconds(done ? 0 : 1));
    }
    if (purge_due_) co_await group.sleep(std::chrono::milliseconds(200), this);
  }
}

Task<bool> PeerMonitor::purge(NodeConnection& self, std::uint64_t first, std::uint64_t end) {
  struct Stale {
    std::uint64_t slot;
    Slot word;
    Slot found;
  };
  const Pin pin = self.pin();
  Context& context = spans_.context();
  ShardMemory& memory = spans_.memory();
  std::vector<Stale> stale;
  bool met_hold = false;  // It may end by putting a stale pointer back.
  for (std::uint64_t slot = first; slot < end; ++slot) {
    const Slot word = memory.slot(slot);
    met_hold = met_hold || word.held();
    if (word.points() && word.epoch() != memory.view(context.format.node(word)).epoch()) {
      stale.push_back({slot, word, {}});
    }
  }
  WaitGroup group(context.scheduler, context.deadline());
  for (Stale& one : stale) {
    memory.losses().note_lost_value(one.slot, one.word.filter());
    const Slot vacant = context.format.successor(one.word, Slot::vacant(context.random.next()));
    self.swap(group, memory.layout().slot_offset(one.slot), one.word.bits, vacant.bits,
              one.found.bits);
  }
  const bool answered = co_await group.wait();
  purge_due_ = purge_due_ || met_hold;
  co_return answered;
}

}  // namespace nessie::internal
