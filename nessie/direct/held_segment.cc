#include "direct/held_segment.h"

#include "client/slot_reading.h"

namespace nessie::internal {

Task<Result<void>> HeldSegment::read(std::uint32_t segment) {
  const IndexGeometry& index = memory_.layout().index;
  first_ = index.first_slot(segment);
  keys_.clear();
  occupants_.resize(index.segment_slots());
  for (std::size_t i = 0; i < occupants_.size(); ++i) {
    const Slot word = memory_.slot(first_ + i);
    occupants_[i] = {.word = word, .current = word};
  }
  return identify_all();
}

bool HeldSegment::unchanged() const {
  for (std::size_t i = 0; i < occupants_.size(); ++i) {
    const Slot word = occupants_[i].word;
    const bool settled = word.empty() || word.state() == SlotState::kLive;
    if (!settled || memory_.slot(first_ + i) != word) return false;
  }
  return true;
}

bool HeldSegment::is_dead(Slot word) const {
  const unsigned node = cluster_.context().format.node(word);
  return node >= cluster_.context().nodes() || memory_.view(node).incarnation() == 0 ||
         memory_.view(node).epoch() != word.epoch();
}

void HeldSegment::identify(Occupant& occupant, const EntryHeader& header, std::string_view key) {
  occupant.known = true;
  occupant.expired = header.expired();
  occupant.key_at = static_cast<std::uint32_t>(keys_.size());
  occupant.key_bytes = static_cast<std::uint32_t>(key.size());
  keys_.append(key);
  occupant.hash = memory_.layout().index.hash_of(key_of(occupant));
}

// An entry may be recycled while it is read. Then its slot has changed, and it is read again.
Task<Result<void>> HeldSegment::identify_all() {
  constexpr std::size_t kAhead = 24;
  Context& context = cluster_.context();
  const auto is_local = [&](Slot word) {
    return word.points() && context.format.node(word) == memory_.number() &&
           memory_.layout().holds(word.place());
  };
  std::vector<SlotReading> remote;
  for (std::size_t i = 0; i < occupants_.size(); ++i) {
    const Occupant& soon = occupants_[std::min(i + kAhead, occupants_.size() - 1)];
    if (!soon.known && is_local(soon.word)) {
      const std::byte* const entry = memory_.cell(soon.word.place()).data();
      __builtin_prefetch(entry);
      __builtin_prefetch(entry + sizeof(EntryHeader) + 16);
    }
    Occupant& occupant = occupants_[i];
    if (occupant.known || !occupant.word.points() || is_dead(occupant.word)) continue;
    if (!is_local(occupant.word)) {
      remote.push_back({.slot = first_ + i, .word = occupant.word});
      continue;
    }
    const Bytes cell = memory_.cell(occupant.word.place());
    if (const auto header = parse_header(cell, cell.size())) {
      identify(occupant, *header, text_of(cell.subspan(sizeof(EntryHeader), header->key_bytes)));
    }
  }
  if (remote.empty()) co_return Result<void>();

  WaitGroup group(context.scheduler, context.deadline());
  const Result<NodeConnection*> self = co_await cluster_.reach(group, memory_.number());
  if (!self) co_return fail(self.error());
  const Pin pin = (*self)->pin();
  for (unsigned node = 0; node < context.nodes(); ++node) (*self)->view(node) = memory_.view(node);
  const bool complete = co_await read_keys(cluster_, group, **self, remote);
  if (!complete) {
    co_return fail(Errc::kPeerLost, "unavailable: a node that holds some of the keys is down");
  }
  for (const SlotReading& reading : remote) {
    if (reading.header) identify(occupants_[reading.slot - first_], *reading.header, reading.key());
  }
  co_return Result<void>();
}

bool HeldSegment::begin_hold(std::size_t number) {
  Context& context = cluster_.context();
  Occupant& occupant = occupants_[number];
  const Slot word = memory_.slot(first_ + number);
  if (word != occupant.word) occupant = {.word = word, .current = word};
  if (!word.held()) {
    swaps_.push_back({first_ + number, word, context.format.successor(word, Slot::held_for_all())});
    return true;
  }
  KeyHold* const hold = context.holds->find(first_ + number, word);
  if (hold == nullptr || hold->in_transit) return false;
  hold->frozen = true;
  occupant.key_hold = hold;
  occupant.hash = hold->hash;
  occupant.held = true;
  return true;
}

Task<Result<void>> HeldSegment::hold() {
  Context& context = cluster_.context();
  WaitGroup group(context.scheduler, context.deadline());
  for (bool complete = false; !complete;) {
    if (group.overdue()) co_return fail(Errc::kTimeout, "the keys kept changing; try again");
    complete = true;
    swaps_.clear();
    for (std::size_t i = 0; i < occupants_.size(); ++i) {
      if (!occupants_[i].held) complete = begin_hold(i) && complete;
    }
    if (swaps_.empty() && !complete) co_await group.sleep(std::chrono::microseconds(1));
    co_await swap_own_slots(cluster_, swaps_);
    for (const SlotSwap& one : swaps_) {
      Occupant& occupant = occupants_[one.slot - first_];
      occupant.held = one.succeeded();
      if (occupant.held) occupant.current = one.desired;
      complete = complete && occupant.held;
    }
  }
  const Result<void> identified = co_await identify_all();
  if (!identified) co_return identified;
  for (std::size_t i = 0; i < occupants_.size(); ++i) {
    Occupant& occupant = occupants_[i];
    if (!occupant.word.points() || (occupant.known && !is_dead(occupant.word))) continue;
    // Its node is dead, or it points to no entry at all.
    memory_.losses().note_lost_value(first_ + i, occupant.word.filter());
    occupant.word = {};
  }
  finish_moves();
  co_return Result<void>();
}

// No mover's swap can land any more, so each move is either finished or undone.
void HeldSegment::finish_moves() {
  for (Occupant& occupant : occupants_) {
    if (occupant.word.state() != SlotState::kMoving) continue;
    const KeySlots slots = memory_.layout().index.slots_in(0, occupant.hash);
    const bool has_twin = std::ranges::any_of(
        std::span(slots.at).first(memory_.layout().index.ways), [&](std::uint64_t at) {
          const Occupant& other = occupants_[at];
          return other.word.state() == SlotState::kLive && key_of(other) == key_of(occupant);
        });
    occupant.word = has_twin ? Slot() : occupant.word.as(SlotState::kLive);
  }
}

Task<> HeldSegment::release() {
  Context& context = cluster_.context();
  swaps_.clear();
  for (std::size_t i = 0; i < occupants_.size(); ++i) {
    const Occupant& occupant = occupants_[i];
    if (!occupant.held || occupant.word.held()) continue;
    const Slot word = occupant.word.empty() ? Slot::vacant(context.random.next()) : occupant.word;
    swaps_.push_back(
        {first_ + i, occupant.current, context.format.successor(occupant.current, word)});
  }
  co_await swap_own_slots(cluster_, swaps_);
  for (Occupant& occupant : occupants_) {
    occupant.held = false;
    if (occupant.key_hold != nullptr) std::exchange(occupant.key_hold, nullptr)->frozen = false;
  }
  context.scheduler.notify(context.holds);
}

}  // namespace nessie::internal
