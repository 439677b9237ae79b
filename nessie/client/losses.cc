#include "client/losses.h"

#include "base/sync.h"

namespace nessie::internal {
namespace {

/// The mark of a slot in which keys with different filters were lost.
constexpr std::uint8_t kAnyFilter = UINT8_MAX;
/// Past this, a key that is erased may go on reading as lost, which errs on the safe side.
constexpr std::size_t kMaxOverwritten = 1U << 20;

}  // namespace

Losses::Losses(std::byte* flag, std::uint64_t slots, bool ignored)
    : flag_(flag), slots_(slots), ignored_(ignored) {}

void Losses::note_lost_value(std::uint64_t slot, unsigned filter) {
  ++total_;
  if (ignored_) return;
  ++lost_keys_;
  marks_.resize(slots_);
  slot %= slots_;
  const auto mark = static_cast<std::uint8_t>(filter + 1);
  marks_[slot] = marks_[slot] == 0 || marks_[slot] == mark ? mark : kAnyFilter;
  overwritten_.erase(overwritten_.lower_bound({slot, 0}), overwritten_.lower_bound({slot + 1, 0}));
  publish();
}

void Losses::note_wiped() {
  if (std::exchange(was_wiped_, true) || ignored_) return;
  wiped_ = true;
  publish();
}

void Losses::set_undecided(bool undecided) {
  undecided_ = undecided && !ignored_;
  publish();
}

void Losses::accept() {
  marks_ = std::vector<std::uint8_t>();
  overwritten_.clear();
  lost_keys_ = 0;
  wiped_ = false;
  publish();
}

bool Losses::marked(std::uint64_t slot, unsigned filter) const {
  return !marks_.empty() && (marks_[slot] == filter + 1 || marks_[slot] == kAnyFilter);
}

Losses::KeyState Losses::classify(const KeySlots& slots, unsigned ways,
                                  std::uint64_t key_hash) const {
  for (unsigned way = 0; way < ways; ++way) {
    const std::uint64_t slot = slots.at[way] % slots_;
    if (marked(slot, slots.filter) && !overwritten_.contains({slot, key_hash})) {
      return KeyState::kValueLost;
    }
  }
  if (wiped_) {
    return overwritten_.contains({slots.at[0] % slots_, key_hash}) ? KeyState::kNotLost
                                                                   : KeyState::kHomeWiped;
  }
  return undecided_ && !was_wiped_ ? KeyState::kUndecided : KeyState::kNotLost;
}

void Losses::note_overwritten(const KeySlots& slots, unsigned ways, std::uint64_t key_hash) {
  for (unsigned way = 0; way < ways && overwritten_.size() < kMaxOverwritten; ++way) {
    const std::uint64_t slot = slots.at[way] % slots_;
    if (marked(slot, slots.filter) || (wiped_ && way == 0)) overwritten_.emplace(slot, key_hash);
  }
}

void Losses::publish() {
  if (flag_ == nullptr) return;
  rocketnet::internal::word_at(flag_).store(undecided_ || wiped_ || lost_keys_ > 0 ? 1 : 0);
}

}  // namespace nessie::internal
