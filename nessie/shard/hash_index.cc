#include "shard/hash_index.h"

#include <algorithm>

#include "base/sync.h"

namespace nessie::internal {
namespace {

using rocketnet::internal::word_at;

/// A successor hashes with another salt, so a home stops short of the load at which luck decides.
constexpr std::array<std::uint64_t, kMaxWays + 1> kMaxPercentFull{0, 0, 42, 86, 93};
constexpr std::size_t kMaxSlotsOnPaths = 4096;

}  // namespace

HashIndex::HashIndex(rocketnet::Region region, const NodeInfo& facts,
                     const ClusterConfig& cluster_config)
    : region_(std::move(region)),
      facts_(facts),
      format_(cluster_config.data_nodes),
      random_(entropy()),
      most_keys_(std::min<std::uint64_t>(std::min(facts.layout.slots(), cluster_config.slots) *
                                             kMaxPercentFull.at(facts.layout.ways) / 100,
                                         kNoItem)),
      cells_(static_cast<std::uint32_t>(
          std::min<std::uint64_t>(facts.layout.blocks, cluster_config.memory_bytes / kBlockBytes))),
      seats_(facts.layout.slots(), kNoItem) {
  facts_.views[facts.number] = {facts.incarnation};
  word_at(region_.data() + Layout::view_offset(facts.number)).store(facts.incarnation);
}

KeySlots HashIndex::slots_of(std::uint64_t hash) const {
  KeySlots slots;
  facts_.layout.spread(hash, slots);
  return slots;
}

Slot HashIndex::slot(std::uint64_t number) const {
  return {
      word_at(region_.data() + facts_.layout.slot_offset(number)).load(std::memory_order_relaxed)};
}

void HashIndex::set_slot(std::uint64_t number, Slot content) {
  word_at(region_.data() + facts_.layout.slot_offset(number))
      .store(format_.successor(slot(number), content).bits, std::memory_order_release);
}

ItemId HashIndex::find(std::string_view key, std::uint64_t hash) const {
  const KeySlots slots = slots_of(hash);
  const auto ways = std::span(slots.at).first(facts_.layout.ways);
  for (const std::uint64_t at : ways) {
    __builtin_prefetch(&seats_[at]);
    __builtin_prefetch(region_.data() + facts_.layout.slot_offset(at));
  }
  for (const std::uint64_t at : ways) {
    const ItemId id = seats_[at];
    if (id != kNoItem && items_[id].hash == hash && text_of(this->key(items_[id].place)) == key) {
      return id;
    }
  }
  return kNoItem;
}

std::uint64_t HashIndex::seat_of(ItemId id) const {
  const KeySlots slots = slots_of(items_[id].hash);
  unsigned way = 0;
  while (seats_[slots.at.at(way)] != id) ++way;
  return slots.at[way];
}

// Breadth first, so the path that is found is a shortest one, and has no slot twice.
bool HashIndex::seat(ItemId id) {
  constexpr std::size_t kRoot = SIZE_MAX;
  search_.clear();
  std::uint64_t hash = items_[id].hash;
  for (std::size_t from = kRoot; search_.size() < kMaxSlotsOnPaths;) {
    const KeySlots slots = slots_of(hash);
    for (unsigned way = 0; way < facts_.layout.ways; ++way) {
      std::uint64_t hole = slots.at[way];
      if (from != kRoot && hole == search_[from].slot) continue;
      search_.push_back({hole, from});
      if (seats_[hole] != kNoItem) continue;
      // A key is in its new slot before it leaves the old, so a reader that misses it sees a
      // change.
      for (; from != kRoot; from = search_[from].parent) {
        const std::uint64_t source = search_[from].slot;
        seats_[hole] = seats_[source];
        set_slot(hole, slot(source));
        set_slot(source, Slot::vacant(random_.next()));
        hole = source;
      }
      seats_[hole] = id;
      return true;
    }
    hash = items_[seats_[search_[++from].slot]].hash;
  }
  return false;
}

ItemId HashIndex::add(std::uint64_t hash) {
  if (items_.size() - spare_ids_.size() >= most_keys_) return kNoItem;
  if (spare_ids_.empty()) {
    spare_ids_.push_back(id_limit());
    items_.emplace_back();
  }
  const ItemId id = spare_ids_.back();
  items_[id] = {.hash = hash, .place = {}, .coded = {}};
  if (!seat(id)) return kNoItem;
  spare_ids_.pop_back();
  return id;
}

void HashIndex::remove(ItemId id) {
  const std::uint64_t at = seat_of(id);
  set_slot(at, Slot::vacant(random_.next()));
  seats_[at] = kNoItem;
  items_[id] = {};
  spare_ids_.push_back(id);
}

ItemId HashIndex::rival(std::uint64_t hash) {
  const ItemId neighbour = seats_[slots_of(hash).at.at(random_.below(facts_.layout.ways))];
  return neighbour != kNoItem || items_.empty() ? neighbour
                                                : static_cast<ItemId>(random_.below(items_.size()));
}

bool HashIndex::adopt(const Change& change) {
  const Record& record = change.record;
  if (record.item < items_.size()) return false;
  const auto place = cells_.allocate(class_for(record.entry.entry_bytes()), record.item);
  if (!place) return false;
  write_entry(*place, record.entry, change.key, {});
  const Item item{.hash = hash_of(text_of(change.key)),
                  .place = *place,
                  .coded = record.coded,
                  .scheme = record.entry.scheme,
                  .state = record.has_value() ? Item::State::kUnrestored : Item::State::kLost};
  if (item.in_coded_heap() && !group(item.scheme).coded_heap.claim(item.coded, record.item)) {
    cells_.release(*place);
    return false;
  }
  while (items_.size() < record.item) {
    spare_ids_.push_back(id_limit());
    items_.emplace_back();
  }
  items_.emplace_back();
  update(record.item, item);
  return true;
}

bool HashIndex::seat_range(ItemId first, ItemId end) {
  constexpr ItemId kAhead = 8;
  for (ItemId id = first; id < end; ++id) {
    const KeySlots soon = slots_of(items_[std::min(id + kAhead, id_limit() - 1)].hash);
    for (unsigned way = 0; way < facts_.layout.ways; ++way) {
      __builtin_prefetch(&seats_[soon.at[way]]);
      __builtin_prefetch(region_.data() + facts_.layout.slot_offset(soon.at[way]));
    }
    if (items_[id].state == Item::State::kFree) continue;
    if (!seat(id)) return false;
    publish(id);
  }
  return true;
}

void HashIndex::change_salt() {
  facts_.layout.salt = random_.next();
  std::ranges::fill(seats_, kNoItem);
  for (std::uint64_t at = 0; at < seats_.size(); ++at) set_slot(at, {});
  for (Item& item : items_) {
    if (item.state != Item::State::kFree) item.hash = hash_of(text_of(key(item.place)));
  }
}

void HashIndex::update(ItemId id, const Item& after) {
  Item& item = items_[id];
  tally(item, UINT64_MAX);
  item = after;
  item.expiring = item.state != Item::State::kFree && header(item.place).expiry() != kNever;
  tally(item, 1);
}

/// `sign` is 1, or its negative.
void HashIndex::tally(const Item& item, std::uint64_t sign) {
  if (item.state == Item::State::kFree) return;
  SchemeStatus& sums = group(item.scheme).tally;
  const std::uint64_t bytes = sign * header(item.place).value_bytes;
  sums.keys += sign;
  if (item.expiring) expiring_ += sign;
  if (item.state == Item::State::kLost) {
    sums.lost_keys += sign;
    return;
  }
  sums.value_bytes += bytes;
  if (item.state == Item::State::kUnrestored) {
    sums.unrestored_keys += sign;
    sums.unrestored_bytes += bytes;
    unrestored_ += sign;
  }
}

void HashIndex::publish(ItemId id) {
  const Item& item = items_[id];
  const Slot word = Slot::live(slots_of(item.hash).filter, facts_.number, 0, item.place);
  set_slot(seat_of(id), item.state == Item::State::kLive ? word : word.as(SlotState::kUnrestored));
}

void HashIndex::write_entry(CellAddress place, const EntryHeader& header, Bytes key, Bytes value) {
  put_bytes(put_bytes(put_bytes(cell(place), encode(header)), key), value);
}

void HashIndex::retire(CellAddress place) {
  cells_.disown(place);
  limbo_.push(place);
}

bool HashIndex::recycle(Time now) {
  if (dated_count_ < freed_count_ + limbo_.size()) {
    dated_count_ = freed_count_ + limbo_.size();
    // The margin covers a reader whose clock runs slower than ours.
    batches_.push({dated_count_, Clock::now() + Duration(facts_.grace_ns + facts_.grace_ns / 16)});
  }
  const std::uint64_t before = freed_count_;
  for (; !batches_.empty() && batches_.front().due <= now; batches_.pop()) {
    for (; freed_count_ < batches_.front().count; ++freed_count_) cells_.release(limbo_.pop());
  }
  return freed_count_ != before;
}

Time HashIndex::recycle_at() {
  if (!batches_.empty()) return batches_.front().due;
  return limbo_.empty() ? Time::max() : Time();
}

HashIndex::Group& HashIndex::group(SchemeCode scheme) {
  const auto [found, made] = groups_.try_emplace(scheme);
  if (made) found->second.tally.scheme = scheme_of(scheme);
  return found->second;
}

NodeStatistics HashIndex::measure() const {
  NodeStatistics statistics = counts;
  statistics.slots = facts_.layout.slots();
  statistics.memory_bytes = cells_.blocks() * kBlockBytes;
  for (const auto& [scheme, group] : groups_) statistics.keys += group.tally.keys;
  for (std::uint32_t block = 0; block < cells_.high_water(); ++block) {
    const CellAllocator::Span* const span = cells_.span(block);
    if (span == nullptr) continue;
    statistics.entries += span->used;
    statistics.used_bytes += span->used * span->shape().span_bytes() / span->shape().cells;
  }
  return statistics;
}

}  // namespace nessie::internal
