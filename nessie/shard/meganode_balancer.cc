// How the balancer watches its meganodes, and chooses the next one to tend.

#include "shard/meganode_balancer.h"

#include <algorithm>

#include "shard/tree_cursor.h"

namespace nessie::internal {
namespace {

constexpr std::uint64_t kLeastMeganodeBytes = 256;
constexpr Duration kObserveEvery = std::chrono::milliseconds(10);
constexpr Duration kObserveEveryPerMeganode = std::chrono::microseconds(100);
constexpr Duration kSettleTime = std::chrono::milliseconds(250);
constexpr Duration kAwaitServing = std::chrono::milliseconds(100);

}  // namespace

void MeganodeBalancer::start(std::uint64_t bytes, bool hasty) {
  haste_ = hasty ? 50 : 1;
  size_bytes_ = std::max(bytes, kLeastMeganodeBytes);
}

// A shard must have several meganodes for its table to be spread evenly.
std::uint64_t MeganodeBalancer::size_for(unsigned doublings) const {
  return std::min(size_bytes_, context_.capacity_bytes() / 8) << std::min(doublings, 28U);
}

Time MeganodeBalancer::due() const {
  if (size_bytes_ == 0) return Time::max();
  const bool changed = context_.parts.index.table_changes() != observed_changes_;
  return std::min(changed ? observe_at_ : Time::max(), task_.done() ? start_at_ : Time::max());
}

void MeganodeBalancer::advance(Time now) {
  const HashIndex& index = context_.parts.index;
  if (size_bytes_ == 0) return;
  const bool grown = !index.meganodes().empty() && index.entry_bytes() >= observe_at_bytes_;
  if (started_ && !grown && now < due()) return;
  if (!context_.parts.participant.check_serving(now)) {
    observe_at_ = now + kAwaitServing;
    start_at_ = std::max(start_at_, observe_at_);
    return;
  }
  if (!started_ || grown || now >= observe_at_) observe(now);
  started_ = true;
  if (task_.done()) start_next(now);
}

void MeganodeBalancer::observe(Time now) {
  const HashIndex& index = context_.parts.index;
  const bool changed =
      index.table_changes() != std::exchange(observed_changes_, index.table_changes());
  const bool grown = index.entry_bytes() >= observe_at_bytes_;
  if (!changed && !grown) return;
  std::erase_if(watches_, [&](const auto& one) {
    const auto row = index.meganodes().find(one.first);
    return row == index.meganodes().end() || !row->second.has_record;
  });
  for (const auto& [id, tally] : index.meganodes()) {
    if (tally.has_record) observe(id, tally, watches_[id], now);
  }
  const auto count = static_cast<Duration::rep>(watches_.size());
  observe_at_ = now + std::clamp<Duration>(count * kObserveEveryPerMeganode, kObserveEvery,
                                           std::chrono::seconds(1)) /
                          haste_;
  // Either limit keeps the time that this takes small beside that of the writes.
  observe_at_bytes_ = index.entry_bytes() +
                      std::max<std::uint64_t>(size_for(0) / 8, (watches_.size() / 16) * 16 * kKiB);

  observe_load(now);
}

// A shard that is wholly full has no room for a slice's promise. So before it gets there, its
// writers wait until it has been unloaded, or has found that it cannot be.
void MeganodeBalancer::observe_load(Time now) {
  const HashIndex& index = context_.parts.index;
  if (index.table_keys() == 0) return hold_.set_all(false, now);
  const ShardLoad load = context_.load();
  if (load.room() >= reserve_bytes()) press_at_bytes_ = 0;
  const bool presses = load.room() < reserve_bytes() && index.entry_bytes() >= press_at_bytes_;
  const bool progressed =
      std::exchange(observed_moves_, index.counts.moved_keys) != index.counts.moved_keys;
  if (presses != hold_.holds_all() || progressed) hold_.set_all(presses, now);
  if (presses) unload_at_ = now;

  // Comparing takes a request to each shard.
  const bool pressed = is_short_of_room(load);
  if (!pressed && load.used_bytes <= 2 * size_for(0)) return;
  unload_pause_ = (pressed ? 1 : 10) * std::max(context_.shards, 8U) * std::chrono::milliseconds(1);
  unload_at_ = std::min(unload_at_, unloaded_at_ + unload_pause_);
}

void MeganodeBalancer::observe(MeganodeId id, const MeganodeTally& tally, Watch& watch, Time now) {
  const HashIndex& index = context_.parts.index;
  const std::string key = meganode_record_key(id);
  const ItemId record = index.find(key, index.hash_of(key));
  const Version version =
      record != kNoItem ? index.header(index.item(record).place).version : kNoVersion;
  // Keys that another meganode has passed to this one say nothing of where writers put theirs.
  if (version != std::exchange(watch.version, version)) {
    watch.first.clear();
    watch.growing = End::kNone;
    const ShardAnswer own = context_.look_up(key);
    const Result<MeganodeRecord> range = MeganodeRecord::decode(own.value);
    watch.is_alone = range && range->low.empty() && !range->high;
    watch.may_merge = true;
    watch.settled_at = now + kSettleTime / haste_;
  }
  if (tally.keys > watch.keys && tally.bytes >= size_for(watch.doublings) / 4) {
    note_growth(id, tally.keys - watch.keys, watch);
  }
  watch.may_merge = watch.may_merge || tally.bytes < watch.bytes;
  watch.was_used = watch.was_used || tally.keys > 0 || !started_;
  watch.keys = tally.keys;
  watch.bytes = tally.bytes;
  if (need_of(watch) != Need::kNone) needy_.insert(id);
}

/// It grows at an end if most of its new keys lie beyond what was that end.
void MeganodeBalancer::note_growth(MeganodeId id, std::uint64_t new_keys, Watch& watch) const {
  const HashIndex& index = context_.parts.index;
  const std::string low = entry_key(id, {});
  const std::string high = end_of_prefix(low);
  const std::uint64_t enough = std::min<std::uint64_t>(new_keys / 2 + 1, 256);
  const auto has_enough = [&](std::string_view from, std::string_view to) {
    std::uint64_t keys = 0;
    for (TreeCursor at(index, from, to); at.valid() && keys < enough; at.next()) ++keys;
    return keys == enough;
  };
  if (!watch.first.empty()) {
    watch.growing = has_enough(watch.last + '\0', high) ? End::kHigh
                    : has_enough(low, watch.first)      ? End::kLow
                                                        : End::kNone;
  }
  const TreeCursor first(index, low, high);
  const TreeCursor last(index, low, high, true);
  if (!first.valid() || !last.valid()) return;
  watch.first = first.key();
  watch.last = last.key();
}

// The limits lie so far apart that no transfer calls for its own undoing, even if it changes
// `doublings` by one.
MeganodeBalancer::Need MeganodeBalancer::need_of(const Watch& watch) const {
  const std::uint64_t size = size_for(watch.doublings);
  if (watch.growing != End::kNone && watch.bytes >= size - size / 4) return Need::kCut;
  // Cutting comes a little late for a fast writer, which is no reason to copy half of the keys.
  if (watch.keys > 1 && watch.bytes > (watch.filled_in_order ? 2 : 1) * size) return Need::kSplit;
  const bool merges = watch.may_merge && !watch.is_alone && watch.bytes <= size / 4;
  return merges ? Need::kMerge : Need::kNone;
}

void MeganodeBalancer::start_next(Time now) {
  MeganodeId chosen = 0;
  std::pair<Need, std::uint64_t> most{Need::kNone, 0};
  start_at_ = unload_at_;
  std::erase_if(needy_, [this](MeganodeId id) {
    const auto found = watches_.find(id);
    return found == watches_.end() || need_of(found->second) == Need::kNone;
  });
  for (const MeganodeId id : needy_) {
    const Watch& watch = watches_.at(id);
    const Need need = need_of(watch);
    const bool urgent = need == Need::kCut || watch.bytes > 2 * size_for(watch.doublings);
    const Time at = std::max({watch.retry_at, urgent ? Time() : watch.settled_at,
                              need == Need::kMerge ? watch.merge_at : Time()});
    start_at_ = std::min(start_at_, at);
    // An empty meganode is merged at almost no cost, so it need not wait for the splits.
    const std::pair urgency(watch.keys == 0 ? Need::kCut : need, watch.bytes);
    if (at > now || urgency < most) continue;
    most = urgency;
    chosen = id;
  }
  const bool unloads = now >= unload_at_ && (most.first != Need::kCut || hold_.holds_all()) &&
                       (chosen == 0 || is_short_of_room(context_.load()));
  if (!unloads && chosen == 0) return;
  start_at_ = now;
  task_ = unloads ? unload() : tend(chosen);
}

}  // namespace nessie::internal
