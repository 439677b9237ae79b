#include "replication/home/home_image.h"

#include "replication/code/code.h"

namespace nessie::internal {
namespace {

bool has_whole_value(const Change& image) {
  return image.record.has_value() && image.fresh.size() == image.record.entry.value_bytes;
}

}  // namespace

bool HomeImage::replay(JournalKind kind, Bytes body, const ClusterConfig& shape) {
  if (kind == JournalKind::kHomeState) {
    const auto state = take<HomeState>(body);
    if (state) set_state(*state);
    return state && body.empty();
  }
  while (const auto change = take_change(body, shape)) {
    if (kind == JournalKind::kHomeItem) {
      set(*change);
      continue;
    }
    extend_tail(*change);
    if (kind == JournalKind::kHomeChange) apply(*change);
  }
  return body.empty();
}

void HomeImage::set_state(const HomeState& state) {
  commit(state.current != 0 ? state.committed : UINT64_MAX);
  state_ = state;
}

void HomeImage::commit(std::uint64_t sequence) {
  state_.committed = sequence;
  while (!tail_entries_.empty() && tail_entries_.front().sequence <= sequence) {
    const TailEntry entry = tail_entries_.pop();
    tail_.consume(entry.bytes);
    std::fill_n(state_.required.begin(), std::min(entry.depth, kMaxDepth), entry.sequence);
  }
  if (tail_.allocated_bytes() > 4 * kMiB) tail_.trim();
}

void HomeImage::extend_tail(const Change& change) {
  const Record& record = change.record;
  state_.through = std::max(state_.through, record.sequence);
  if (record.depth == 0) return;
  const std::size_t before = tail_.size();
  for (const Bytes piece : {encode(record), change.key, change.fresh, change.stale}) {
    tail_.append(piece);
  }
  tail_entries_.push({record.sequence, tail_.size() - before, record.depth});
}

void HomeImage::apply(const Change& change) {
  const Record& record = change.record;
  const std::optional<Change> old = find(record.item);
  const bool is_delta =
      old && record.has_value() && old->record.has_value() && is_coded(record.entry.scheme) &&
      old->record.entry.scheme == record.entry.scheme && old->record.coded == record.coded;
  if (!is_delta) return set(change);
  Change image = change;
  image.fresh = {};
  if (has_whole_value(*old) && old->fresh.size() <= change.fresh.size()) {
    scratch_.assign(change.fresh.begin(), change.fresh.end());
    xor_into(std::span(scratch_).first(old->fresh.size()), old->fresh);
    image.fresh =
        Bytes(scratch_).first(std::min<std::size_t>(scratch_.size(), record.entry.value_bytes));
  }
  set(image);
}

void HomeImage::set(const Change& image) {
  const Record& record = image.record;
  if (record.item >= items_.size()) items_.resize(record.item + std::size_t{1});
  std::string item;
  if (record.flags != Record::kErased) {
    const Record kept{.item = record.item,
                      .flags = record.flags,
                      .entry = record.entry,
                      .coded = record.coded,
                      .stale_coded = {},
                      .fresh_bytes = static_cast<std::uint32_t>(image.fresh.size())};
    item.reserve(sizeof kept + image.key.size() + image.fresh.size());
    Change{kept, image.key, image.fresh, {}}.append_to(item);
  }
  item_bytes_ += item.size() - items_[record.item].size();
  items_[record.item].swap(item);
}

std::optional<Change> HomeImage::find(ItemId id) const {
  Bytes rest = id < items_.size() ? bytes_of(items_[id]) : Bytes();
  const auto record = take<Record>(rest);
  if (!record) return std::nullopt;
  return Change{*record, rest.first(record->entry.key_bytes), rest.last(record->fresh_bytes), {}};
}

bool HomeImage::has_all_values() const {
  for (ItemId id = 0; id < id_limit(); ++id) {
    const std::optional<Change> image = find(id);
    if (image && image->record.has_value() && !has_whole_value(*image)) return false;
  }
  return true;
}

}  // namespace nessie::internal
