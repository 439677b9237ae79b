// The steps of the index protocol that change slots.

#include "client/index_protocol.h"

#include <algorithm>
#include <bit>

namespace nessie::internal {

void IndexProtocol::set_key(NodeConnection& home, std::string_view key, std::uint64_t hash) {
  home_ = &home;
  home_pin_ = home.pin();
  key_ = key;
  hash_ = hash;
  const IndexGeometry& index = home.layout().index;
  index_hash_ = index.hash_of(key);
  shape_ = seen_shape_ = home.index_shape;
  segment_ = index.segment_of(index_hash_, shape_);
  index.spread(index_hash_, segment_, slots_);
}

void IndexProtocol::release() {
  constexpr std::size_t kKeptBytes = 256 * kKiB;
  home_pin_ = {};
  for (; pinned_ != 0; pinned_ &= pinned_ - 1) {
    Way& way = ways_[static_cast<unsigned>(std::countr_zero(pinned_))];
    way.pin = {};
    if (way.storage.size() > kKeptBytes) way.storage = std::vector<std::byte>();
  }
}

unsigned IndexProtocol::target() const {
  if (found()) return committed();
  for (unsigned way = 0; way < home_->layout().index.ways; ++way) {
    if (ways_[way].word.empty()) return way;
  }
  return kNoWay;
}

void IndexProtocol::queue_reads(Ways ways) {
  for (; ways != 0; ways &= ways - 1) {
    const auto way = static_cast<unsigned>(std::countr_zero(ways));
    home_->read(group_, offset_of(way), storage_of(ways_[way].seen));
  }
}

// A home raises the loss flag before it empties a lost key's slot, and changes the shape before it
// empties the slot of a key that has gone to another segment. So reads after the scan see both.
void IndexProtocol::queue_header_reads() {
  if (home_->layout().index.resizable()) {
    home_->read(group_, Layout::shape_offset(), storage_of(seen_shape_));
  }
  if (context_.owners_write() || context_.nodes() < 2) return;
  home_->read(group_, Layout::loss_flag_offset(), storage_of(loss_flag_));
}

bool IndexProtocol::segment_confirmed() {
  const IndexGeometry& index = home_->layout().index;
  if (seen_shape_ == shape_) return true;
  if (!index.can_take(seen_shape_)) return false;
  home_->index_shape = seen_shape_;
  return (seen_shape_.turns == shape_.turns &&
          index.segment_of(index_hash_, seen_shape_) == segment_) ||
         context_.hooks.fault == InjectedFault::kNoShapeCheck;
}

std::uint64_t IndexProtocol::digest() const {
  std::uint64_t sum = mix(home_->info().incarnation ^ IndexShape{segment_, shape_.turns}.bits());
  for (unsigned way = 0; way < home_->layout().index.ways; ++way)
    sum = mix(sum ^ ways_[way].word.bits);
  return sum | 1;
}

bool IndexProtocol::unchanged(Ways ways) const {
  for (; ways != 0; ways &= ways - 1) {
    const Way& way = ways_[static_cast<unsigned>(std::countr_zero(ways))];
    if (way.seen != way.word) return false;
  }
  return true;
}

void IndexProtocol::queue_swap(unsigned way, Slot content) {
  Way& slot = ways_[way];
  slot.desired = context_.format.successor(slot.word, content);
  home_->swap(group_, offset_of(way), slot.word.bits, slot.desired.bits, slot.seen.bits);
}

bool IndexProtocol::swapped(unsigned way) {
  Way& slot = ways_[way];
  if (slot.seen != slot.word) return false;
  slot.word = slot.desired;
  return true;
}

Task<Step> IndexProtocol::swap(unsigned way, Slot content) {
  queue_swap(way, content);
  const bool answered = co_await group_.wait();
  co_return answered&& swapped(way) ? Step::kDone : Step::kRetry;
}

Task<Step> IndexProtocol::confirm() {
  if (context_.hooks.fault == InjectedFault::kNoConfirm) co_return Step::kDone;
  queue_reads(all_ways());
  queue_header_reads();
  const bool answered = co_await group_.wait();
  co_return answered&& segment_confirmed() && unchanged(all_ways()) ? Step::kDone : Step::kRetry;
}

Task<Step> IndexProtocol::fence_around(unsigned target) {
  const Ways others = all_ways() & ~(1U << target);
  for (unsigned way = 0; way < home_->layout().index.ways; ++way) {
    if (way == target) continue;
    if (ways_[way].word.empty() && context_.hooks.fault != InjectedFault::kNoBump) {
      queue_swap(way, Slot::vacant(context_.random.next()));
    } else {
      queue_reads(1U << way);
    }
  }
  if (!found()) queue_header_reads();
  const bool answered = co_await group_.wait();
  co_return answered&& segment_confirmed() && unchanged(others) ? Step::kDone : Step::kRetry;
}

void IndexProtocol::queue_commit(const Cell& cell) {
  if (!cell) {
    queue_swap(target(), Slot::vacant(context_.random.next()));
    return;
  }
  const unsigned node = cell.link().number();
  queue_swap(target(), Slot::live(slots_.filter, node, cell.epoch(), cell.place()));
}

bool IndexProtocol::finish_commit() {
  const Way& way = ways_[target()];
  if (way.seen != way.word) return false;
  if (found() && way.holder->has_atomics()) {
    way.holder->allocator().retire(way.word.place(), entry_.stamp);
  } else if (found()) {
    way.holder->notify(LeakedNotice{});
  }
  return true;
}

void IndexProtocol::plan_hold(KeyHold& hold) const {
  hold.hash = index_hash_;
  hold.slot = slots_.at[target()];
  hold.before = ways_[target()].word;
  hold.stamp = found() ? entry_.stamp : 0;
  hold.word =
      context_.format.successor(hold.before, Slot::held_for(slots_.filter, context_.random.next()));
}

Task<> IndexProtocol::repair() {
  Slot content = Slot::vacant(context_.random.next());
  if (live_ == kNoWay) {
    const Step fenced = co_await fence_around(moving_);
    if (fenced != Step::kDone) co_return;
    content = ways_[moving_].word.as(SlotState::kLive);
  }
  const Step step = co_await swap(moving_, content);
  if (step == Step::kDone) ++context_.statistics.repairs;
}

Task<Step> IndexProtocol::migrate(std::uint64_t from, std::uint64_t to) {
  Step step = co_await lookup(Intent::kWrite, nullptr);
  if (step != Step::kDone || !found()) co_return Step::kRetry;
  if (moving()) {
    co_await repair();
    co_return Step::kRetry;
  }
  const auto destination = home_->layout().index.way_of(to);
  if (committed_slot() != from || slots_.at[destination] != to ||
      !ways_[destination].word.empty()) {
    co_return Step::kRetry;
  }
  // The destination is never read again: an undo's fence stops this move by changing it.
  const Slot pointer = ways_[live_].word;
  step = co_await swap(live_, pointer.as(SlotState::kMoving));
  if (step == Step::kDone) step = co_await swap(destination, pointer);
  if (step == Step::kDone) step = co_await swap(live_, Slot::vacant(context_.random.next()));
  if (step == Step::kDone) ++context_.statistics.migrations;
  co_return step;
}

Task<Step> IndexProtocol::remove(std::uint64_t stamp) {
  const Step step = co_await lookup(Intent::kWrite, nullptr);
  if (step != Step::kDone || !found() || entry_.stamp != stamp) co_return Step::kRetry;
  if (moving()) {
    co_await repair();
    co_return Step::kRetry;
  }
  queue_commit({});
  const bool answered = co_await group_.wait();
  if (!answered) cluster_.hold_in_doubt(home_->number(), {});
  co_return answered&& finish_commit() ? Step::kDone : Step::kRetry;
}

}  // namespace nessie::internal
