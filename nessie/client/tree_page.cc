#include "client/tree_page.h"

#include <new>

namespace nessie::internal {

void PagePlanner::begin(const TreeRange& range, const TreeGeometry& geometry) {
  range_ = range;
  range_.max_entries = std::max<std::size_t>(range.max_entries, 1);
  geometry_ = geometry;
  fetches_.clear();
  cursor_ = range.reverse ? range.high : range.low;
  state_ = range.low < range.high ? State::kOpen : State::kEnded;
  leaves_ = bytes_ = accepted_fetches_ = accepted_bytes_ = 0;
}

[[gnu::always_inline]] inline PagePlanner::State PagePlanner::add(const TreeNode& leaf,
                                                                  unsigned index) {
  const Slot word{leaf.value(index)};
  if (word.empty()) return State::kOpen;
  if (fetches_.size() == range_.max_entries) return State::kFull;
  if (word.held()) return State::kHeld;
  TreeGeometry::Extent cell = geometry_.cell(word.place());
  if (cell.bytes == 0) return State::kDamaged;
  if (!range_.values) {
    const std::size_t head = sizeof(EntryHeader) + leaf.prefix().size() + leaf.suffix(index).size();
    cell.bytes = std::min(cell.bytes, (head + 7) / 8 * 8);
  }
  if (bytes_ + cell.bytes > range_.max_bytes && !fetches_.empty()) return State::kFull;
  bytes_ += cell.bytes;
  Fetch& fetch = fetches_.emplace_back();
  fetch.word = word;
  fetch.offset = cell.offset;
  fetch.bytes = cell.bytes;
  return State::kOpen;
}

void PagePlanner::take(const TreeNode& leaf, TreeNode::Position position) {
  const bool reverse = range_.reverse;
  const std::string_view fence = reverse ? leaf.low() : leaf.high();
  const bool last = reverse ? fence <= range_.low : fence.empty() || fence >= range_.high;
  State state = State::kOpen;
  if (reverse) {
    const unsigned end = last ? leaf.find(range_.low).index : 0;
    for (unsigned index = position.index; index > end && state == State::kOpen;) {
      state = add(leaf, --index);
    }
  } else {
    const unsigned end = last ? leaf.find(range_.high).index : leaf.count();
    for (unsigned index = position.index; index < end && state == State::kOpen;) {
      state = add(leaf, index++);
    }
  }
  if (state == State::kOpen && last) state = State::kEnded;
  if (state == State::kOpen && entries_wanted() == 0) state = State::kFull;
  if (state == State::kOpen) next_cursor_ = fence;
  next_state_ = state;
}

bool PagePlanner::accept() {
  state_ = next_state_;
  if (state_ == State::kOpen) cursor_.swap(next_cursor_);
  ++leaves_;
  accepted_fetches_ = fetches_.size();
  accepted_bytes_ = bytes_;
  return state_ != State::kDamaged;
}

void PagePlanner::reject() {
  fetches_.resize(accepted_fetches_);
  bytes_ = accepted_bytes_;
}

std::byte* PagePlanner::room_in(TreePage& page) const {
  constexpr std::size_t kKeptWords = 4 * kMiB / sizeof(std::uint64_t);
  const std::size_t words = bytes_ / sizeof(std::uint64_t) + 1;
  page.entries.clear();
  try {
    if (page.storage.size() < words || page.storage.size() > std::max(kKeptWords, 2 * words)) {
      page.storage = std::vector<std::uint64_t>();
      page.storage.resize(words + std::min(words / 4, kKeptWords));
    }
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  return reinterpret_cast<std::byte*>(page.storage.data());
}

bool PagePlanner::keep_common(const PagePlanner& later) {
  const auto differs =
      std::ranges::mismatch(fetches_, later.fetches_, {}, &Fetch::word, &Fetch::word).in1;
  if (differs == fetches_.end()) return true;
  fetches_.erase(differs, fetches_.end());
  state_ = State::kFull;
  return !fetches_.empty();
}

bool PagePlanner::finish(TreePage& page) const {
  const char* at = reinterpret_cast<const char*>(page.storage.data());
  std::string_view key;
  page.entries.resize(fetches_.size());
  std::size_t kept = 0;
  for (const Fetch& fetch : fetches_) {
    const auto* const header = reinterpret_cast<const EntryHeader*>(at);
    if ((range_.values ? header->entry_bytes() : header->head_bytes()) > fetch.bytes ||
        header->key_bytes <= kTableKindBytes) {
      page.entries.clear();
      return false;
    }
    key = {at + sizeof(EntryHeader), header->key_bytes};
    TreePage::Entry& entry = page.entries[kept];
    entry.header = header;
    entry.key = key;
    entry.value = {at + header->head_bytes(), range_.values ? header->value_bytes : 0};
    kept += header->expired() ? 0U : 1U;
    at += fetch.bytes;
  }
  // The next page must begin further on, whatever the region holds.
  const bool within = fetches_.empty() || (range_.low <= key && key < range_.high);
  page.entries.resize(within ? kept : 0);
  if (!within) return false;
  page.more = state_ != State::kEnded;
  if (state_ == State::kOpen) {
    page.rest = cursor_;
  } else if (page.more) {
    page.rest.assign(key).append(range_.reverse ? 0 : 1, '\0');
  }
  return true;
}

}  // namespace nessie::internal
