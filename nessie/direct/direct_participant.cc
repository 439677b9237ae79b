#include "direct/direct_participant.h"

#include "client/losses.h"

namespace nessie::internal {

struct DirectParticipant::Keys final : Part::Holding {
  explicit Keys(std::size_t count) : holds(count) {}

  static std::vector<KeyHold>& of(Part& part) { return static_cast<Keys&>(*part.holding).holds; }

  std::vector<KeyHold> holds;  ///< By step.
};

Task<> DirectParticipant::yield_now_and_then(std::size_t step) {
  constexpr std::size_t kStepsPerSlice = 512;
  WaitGroup group(context_.scheduler, Time::max());
  if ((step + 1) % kStepsPerSlice == 0) co_await group.sleep({});
}

// The entries come first, since making room for them may have to move the keys' present ones.
Task<Result<void>> DirectParticipant::hold(Part& part) {
  constexpr std::size_t kMaxSpareRunners = 64;
  part.holding = std::make_unique<Keys>(part.steps.size());
  if (spare_runners_.empty()) spare_runners_.push_back(std::make_unique<OperationRunner>(cluster_));
  std::unique_ptr<OperationRunner> runner = std::move(spare_runners_.back());
  spare_runners_.pop_back();
  Result<void> outcome = co_await write_entries(part, *runner);
  if (outcome) outcome = co_await hold_keys(part, *runner);
  if (spare_runners_.size() < kMaxSpareRunners) spare_runners_.push_back(std::move(runner));

  // A sweeper frees an entry whose link has closed, unless its key is held when it looks.
  const auto may_be_swept = [](const KeyHold& key) { return key.cell && !key.cell.link().open(); };
  if (outcome && std::ranges::any_of(Keys::of(part), may_be_swept)) {
    outcome = fail(Errc::kPeerLost, "unavailable: the node that was to hold a value has gone");
  }
  if (!outcome && outcome.error().code() == Errc::kTimeout) outcome = fail(key_held());
  co_return outcome;
}

Task<Result<void>> DirectParticipant::write_entries(Part& part, OperationRunner& runner) {
  for (std::size_t i = 0; i < part.steps.size(); ++i) {
    const TransactionStep& step = part.steps[i];
    if (step.head.action != StepHead::Action::kPut) continue;
    if (step.head.scheme != kNoSchemeGiven && step.head.scheme != 0) co_return fail(no_schemes());
    KeyHold& hold = Keys::of(part)[i];
    hold.mutation = step.mutation(Scheme());
    Operation put = Operation::put(step.key, step.value);
    const RunOptions options{.hold = &hold};
    co_await runner.run(put, context_.hash_of(step.key), context_.deadline(), options);
    if (!put.result) co_return fail(put.result.error());
    co_await yield_now_and_then(i);
  }
  part.deadline = context_.scheduler.now() + part.patience;
  co_return Result<void>();
}

Task<Result<void>> DirectParticipant::hold_keys(Part& part, OperationRunner& runner) {
  std::string value;
  for (std::size_t i = 0; i < part.steps.size(); ++i) {
    const TransactionStep& step = part.steps[i];
    KeyHold& hold = Keys::of(part)[i];
    hold.key = step.key;
    hold.blind = step.head.is_blind();
    // The runner gets the usual time, since a read that is overdue would close the node's links.
    hold.give_up_at = part.deadline;
    if (i > 0 && context_.scheduler.now() >= part.deadline) co_return fail(key_held());
    Operation read = step.head.action == StepHead::Action::kRead ? Operation::get(step.key, value)
                                                                 : Operation::inspect(step.key);
    const RunOptions options{.value_limit = kMaxTransactionBytes, .hold = &hold};
    co_await runner.run(read, context_.hash_of(step.key), context_.deadline(), options);
    if (!hold.word.held()) co_return fail(read.result.error());
    const Result<void> noted = part.note_found(step, read.result ? &*read.result : nullptr, value);
    if (!noted) co_return noted;
    co_await yield_now_and_then(i);
  }
  co_return Result<void>();
}

Task<Result<void>> DirectParticipant::commit(Part& part) {
  co_await release(part, true);
  co_return Result<void>();
}

Task<> DirectParticipant::release(Part& part, bool commit) {
  std::vector<KeyHold>& holds = Keys::of(part);
  WaitGroup group(context_.scheduler, Time::max());
  while (std::ranges::any_of(holds, &KeyHold::frozen)) co_await group.wait_for(context_.holds);

  std::vector<SlotSwap> swaps;
  swaps.reserve(holds.size());
  for (std::size_t i = 0; i < holds.size() && holds[i].word.held(); ++i) {
    KeyHold& hold = holds[i];
    const bool writes = commit && part.steps[i].head.writes();
    Slot word = writes || hold.before.empty() ? Slot::vacant(context_.random.next()) : hold.before;
    if (writes && hold.cell) {
      word = Slot::live(hold.word.filter(), hold.cell.link().number(), hold.cell.epoch(),
                        hold.cell.place());
    }
    hold.in_transit = true;
    swaps.push_back({hold.slot, hold.word, context_.format.successor(hold.word, word)});
  }
  co_await swap_own_slots(cluster_, swaps);
  for (std::size_t i = 0; i < swaps.size(); ++i) {
    context_.holds->remove(holds[i]);
    if (commit && part.steps[i].head.writes()) finish_write(holds[i]);
  }
  part.holding.reset();
  context_.scheduler.notify(context_.holds);
}

void DirectParticipant::finish_write(KeyHold& hold) {
  hold.cell.disown();
  // If a link is down, the node at its other end sweeps for that very reason.
  NodeConnection* const self = cluster_.link(context_.own_node);
  if (self == nullptr) return;
  if (NodeConnection* const holder =
          hold.before.empty() ? nullptr : cluster_.holder(*self, hold.before)) {
    holder->has_atomics() ? holder->allocator().retire(hold.before.place(), hold.stamp)
                          : holder->notify(LeakedNotice{});
  }
  if (hold.losses_seen == context_.losses->total()) {
    const IndexGeometry& index = self->layout().index;
    context_.losses->note_overwritten(index.slots_in(index.segment_of_slot(hold.slot), hold.hash),
                                      index.ways, context_.hash_of(hold.key));
  }
}

}  // namespace nessie::internal
