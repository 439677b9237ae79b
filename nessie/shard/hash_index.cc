#include "shard/hash_index.h"

#include <algorithm>

#include "base/sync.h"
#include "format/reserved_key.h"
#include "format/rules.h"

namespace nessie::internal {
namespace {

using rocketnet::internal::word_at;

/// A successor hashes with another salt, so a home stops short of the load at which luck decides.
constexpr std::array<std::uint64_t, kMaxWays + 1> kMaxPercentFull{0, 0, 42, 86, 93};

std::uint64_t most_keys(const Layout& layout, std::uint64_t slots) {
  return std::min<std::uint64_t>(
      std::min(layout.slots(), slots) * kMaxPercentFull.at(layout.index.ways) / 100,
      kTreeNodeOwner);
}

}  // namespace

HashIndex::HashIndex(rocketnet::Region region, const NodeInfo& info, const StoreShape& store,
                     std::uint64_t seed)
    : region_(std::move(region)),
      lender_(store.lender),
      slot_region_(lender_ != nullptr ? lender_->private_region() : region_),
      info_(info),
      store_id_(store.id),
      format_(store.shards),
      random_(seed),
      max_keys_(most_keys(info.layout, store.slots)),
      cells_(lender_ != nullptr
                 ? CellAllocator(info.layout)
                 : CellAllocator(region_, info.layout, store.memory_bytes / kBlockBytes)),
      fault_(store.fault),
      tree_(region_, info, cells_, store.tree_node_bytes, lender_ == nullptr, ~seed) {
  std::ranges::fill(slot_owners_.range(0, geometry().slots(shape_)), kNoItem);
  info_.views[info.number] = {info.incarnation};
  word_at(slot_region_.data() + Layout::view_offset(info.number)).store(info.incarnation);
}

void HashIndex::raise_limits(std::uint64_t memory_bytes, std::uint64_t slots) {
  cells_.raise_limit(memory_bytes / kBlockBytes);
  max_keys_ = std::max(max_keys_, most_keys(info_.layout, slots));
}

void HashIndex::prefetch(std::uint64_t hash) const {
  const KeySlots slots = slots_of(hash);
  for (const std::uint64_t at : std::span(slots.at).first(geometry().ways)) {
    __builtin_prefetch(&slot_owners_[at]);
    __builtin_prefetch(slot_region_.data() + info_.layout.slot_offset(at));
  }
}

Slot HashIndex::slot(std::uint64_t number) const {
  return {word_at(slot_region_.data() + info_.layout.slot_offset(number))
              .load(std::memory_order_relaxed)};
}

void HashIndex::set_slot(std::uint64_t number, Slot content) {
  // A slot whose memory was given back must not count up through the same words again.
  const Slot old = slot(number).bits != 0 ? slot(number) : Slot{random_.next()};
  word_at(slot_region_.data() + info_.layout.slot_offset(number))
      .store(format_.successor(old, content).bits, std::memory_order_release);
}

void HashIndex::vacate(std::uint64_t number) {
  set_slot(number, Slot::vacant(random_.next()));
  slot_owners_[number] = kNoItem;
}

ItemId HashIndex::find(std::string_view key, std::uint64_t hash) const {
  const KeySlots slots = slots_of(hash);
  const auto ways = std::span(slots.at).first(info_.layout.index.ways);
  for (const std::uint64_t at : ways) {
    __builtin_prefetch(&slot_owners_[at]);
    __builtin_prefetch(slot_region_.data() + info_.layout.slot_offset(at));
  }
  for (const std::uint64_t at : ways) {
    const ItemId id = slot_owners_[at];
    // The filter bits rule out most other keys without a cache miss on their items.
    if (id == kNoItem || (slot(at).points() && slot(at).filter() != slots.filter)) continue;
    if (slot(at).points()) {
      // The entry comes into the cache along with the item, and not after it.
      const CellAddress place = slot(at).place();
      internal::prefetch({cell(place), std::min<std::size_t>(place.shape().cell_bytes, 512)});
    }
    if (items_[id].hash == hash && text_of(this->key(items_[id].place)) == key) {
      return id;
    }
  }
  return kNoItem;
}

std::uint64_t HashIndex::slot_in(std::uint32_t segment, ItemId id) const {
  const KeySlots slots = geometry().slots_in(segment, items_[id].hash);
  unsigned way = 0;
  while (slot_owners_[slots.at.at(way)] != id) ++way;
  return slots.at[way];
}

struct HashIndex::LocalSlots {
  const HashIndex& index;
  std::uint32_t segment;

  [[nodiscard]] ItemId owner(std::size_t visit) const {
    return index.slot_owners_[index.search_.visits()[visit].slot];
  }
  [[nodiscard]] bool is_free(std::size_t visit) const { return owner(visit) == kNoItem; }
  [[nodiscard]] std::optional<KeySlots> slots_of_occupant(std::size_t visit) const {
    return index.geometry().slots_in(segment, index.items_[owner(visit)].hash);
  }
};

bool HashIndex::assign_slot_in(std::uint32_t segment, ItemId id) {
  const LocalSlots slots{*this, segment};
  // A key is in its new slot before it leaves the old, so a reader that misses it sees a change.
  const auto move = [this](std::uint64_t from, std::uint64_t to) {
    slot_owners_[to] = slot_owners_[from];
    set_slot(to, slot(from));
    vacate(from);
  };
  const std::optional<std::uint64_t> hole = search_.make_room(
      geometry().slots_in(segment, items_[id].hash), geometry().ways, slots, move);
  if (hole) slot_owners_[*hole] = id;
  return hole.has_value();
}

bool HashIndex::assign_slot(ItemId id) {
  const std::uint64_t hash = items_[id].hash;
  while (!assign_slot_in(geometry().segment_of(hash, shape_), id)) {
    // Segments are split in turn, so those before the full one come first.
    const std::uint32_t full = geometry().segment_of(hash, shape_);
    do {
      if (!split()) return false;
    } while (IndexGeometry::parent_of(segments() - 1) != full);
  }
  return true;
}

ItemId HashIndex::add(std::uint64_t hash) {
  if (items_.count() >= max_keys_) return kNoItem;
  reserve(items_.count() + 1);
  const ItemId id = items_.allocate();
  items_[id].hash = hash;
  if (assign_slot(id)) return id;
  items_.free(id);
  return kNoItem;
}

HashIndex::Allocation HashIndex::allocate(ItemId id, std::string_view key, std::uint64_t hash,
                                          unsigned class_number) {
  if (id != kNoItem) return {id, cells_.allocate(class_number, id), false, class_number};
  id = add(hash);
  if (id == kNoItem) return {.index_full = true};
  const bool in_table = is_tree_key(key);
  const bool in_tree = in_table && !awaits_tree_;
  // The tree keeps the nodes that it gets, so two attempts never take one free block in turn.
  const std::optional<unsigned> lacking =
      in_tree ? tree_.insert(key, id, word_naming(id, SlotState::kEmpty)) : std::nullopt;
  if (in_tree) reserve_for_rebuild();
  const std::optional<CellAddress> place =
      lacking ? std::nullopt : cells_.allocate(class_number, id);
  if (!place) {
    if (in_tree && !lacking) tree_.withdraw(key, id);
    remove(id);
    return {.wanted_class = lacking.value_or(class_number)};
  }
  items_[id].place = *place;
  items_[id].in_table = in_table;
  return {id, place};
}

void HashIndex::remove(ItemId id) {
  if (is_in_tree(items_[id])) {
    tree_.erase(text_of(key(items_[id].place)), id);
    reserve_for_rebuild();
  }
  vacate(slot_of(id));
  items_.free(id);
}

ItemId HashIndex::eviction_candidate(std::uint64_t hash) {
  const ItemId neighbour =
      slot_owners_[slots_of(hash).at.at(random_.below(info_.layout.index.ways))];
  if (neighbour != kNoItem && !items_[neighbour].in_table) return neighbour;
  // Where tables have most of the slots, it takes some looking.
  constexpr ItemId kMaxLooks = 4096;
  const ItemId start = id_limit() > 0 ? static_cast<ItemId>(random_.below(id_limit())) : 0;
  for (ItemId look = 0; look < std::min(kMaxLooks, id_limit()); ++look) {
    const auto id = static_cast<ItemId>((std::uint64_t{start} + look) % id_limit());
    if (!items_[id].in_table) return id;
  }
  return kNoItem;
}

Result<void> HashIndex::load(EntryHeader header, Bytes key, Bytes value) {
  const std::uint64_t hash = hash_of(text_of(key));
  if (find(text_of(key), hash) != kNoItem) unload(key);
  if (is_tree_key(text_of(key))) await_tree();
  header.key_bytes = static_cast<std::uint16_t>(key.size());
  header.value_bytes = static_cast<std::uint32_t>(value.size());
  const auto [id, place, no_slot, wanted_class] =
      allocate(kNoItem, text_of(key), hash, class_for(header.entry_bytes()));
  if (!place) return fail(no_slot ? index_full() : memory_full());
  header.stamp = random_.next();
  header.checksum = checksum_of(header, hash_bytes(key, store_id_), value);
  write_entry(*place, header, key, value);
  Item loaded = item(id);
  loaded.scheme = header.scheme;
  loaded.state = Item::State::kLive;
  update(id, loaded);
  if (item(id).reserved) inherited_records_.insert(id);
  publish(id);
  return {};
}

void HashIndex::unload(Bytes key) {
  const ItemId id = find(text_of(key), hash_of(text_of(key)));
  if (id == kNoItem) return;
  Item erased = item(id);
  erased.state = Item::State::kFree;
  update(id, erased);
  inherited_records_.erase(id);
  remove(id);
  cells_.release(erased.place);
}

bool HashIndex::adopt(ItemId id, const EntryHeader& header, Bytes key, CellAddress coded,
                      Item::State state) {
  if (id < id_limit() || id >= info_.layout.slots()) return false;
  const auto place = cells_.allocate(class_for(header.entry_bytes()), id);
  if (!place) return false;
  write_entry(*place, header, key, {});
  const Item item{.hash = hash_of(text_of(key)),
                  .place = *place,
                  .coded = coded,
                  .scheme = header.scheme,
                  .state = state,
                  .in_table = is_tree_key(text_of(key))};
  if (item.in_table) await_tree();
  if (item.in_coded_heap() && !group(item.scheme).coded_heap.claim(item.coded, id)) {
    cells_.release(*place);
    return false;
  }
  items_.claim(id);
  update(id, item);
  if (items_[id].reserved) inherited_records_.insert(id);
  return true;
}

bool HashIndex::assign_slots(ItemId first, ItemId end) {
  constexpr ItemId kAhead = 8;
  reserve(items_.count());
  for (ItemId id = first; id < end; ++id) {
    prefetch(items_[std::min(id + kAhead, id_limit() - 1)].hash);
    if (items_[id].state == Item::State::kFree) continue;
    if (!assign_slot(id)) return false;
    publish(id);
  }
  return true;
}

void HashIndex::change_salt() {
  info_.layout.index.salt = random_.next();
  for (std::uint64_t at = 0; at < geometry().slots(shape_); ++at) vacate(at);
  for (ItemId id = 0; id < id_limit(); ++id) {
    Item& item = items_[id];
    if (item.state != Item::State::kFree) item.hash = hash_of(text_of(key(item.place)));
  }
}

void HashIndex::update(ItemId id, const Item& after) {
  Item& item = items_[id];
  tally(item, UINT64_MAX);
  item = after;
  item.expiring = item.state != Item::State::kFree && header(item.place).expiry() != kNever;
  if (item.state != Item::State::kFree) item.reserved = is_reserved(text_of(key(item.place)));
  tally(item, 1);
}

/// `sign` is 1, or its negative.
void HashIndex::tally(const Item& item, std::uint64_t sign) {
  if (item.state == Item::State::kFree) return;
  if (item.state == Item::State::kUnrestored) unrestored_ += sign;
  SchemeStatus& sums = group(item.scheme).tally;
  if (item.reserved) return;
  if (item.in_table) tally_table_key(item, sign);
  entry_bytes_ += sign * header(item.place).entry_bytes();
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
  }
}

void HashIndex::publish(ItemId id) {
  const Item& item = items_[id];
  if (item.state != Item::State::kLive) return hold(id);
  set_slot(slot_of(id),
           Slot::live(IndexGeometry::filter_of(item.hash), info_.number, 0, item.place));
  if (is_in_tree(item)) tree_.set(text_of(key(item.place)), id, tree_word(id));
}

void HashIndex::hold(ItemId id) {
  const Item& item = items_[id];
  set_slot(slot_of(id), Slot::held_for(IndexGeometry::filter_of(item.hash)));
  if (is_in_tree(item)) tree_.set(text_of(key(item.place)), id, word_naming(id, SlotState::kHeld));
}

void HashIndex::write_entry(CellAddress place, const EntryHeader& header, Bytes key, Bytes value) {
  // A key and a value that come from a lent block may each have been given any length meanwhile.
  const std::size_t room = body_of(place).size();
  key = key.first(std::min(key.size(), room));
  value = value.first(std::min(value.size(), room - key.size()));
  put_bytes(put_bytes(put_bytes(cell(place), encode(header)), key), value);
}

void HashIndex::write_entry(CellAddress place, std::string_view key, const Mutation& mutation) {
  write_entry(place, mutation.header(key, hash_bytes(bytes_of(key), store_id_), random_.next()),
              bytes_of(key), bytes_of(mutation.value));
}

void HashIndex::retire(CellAddress place, ItemId owner) {
  cells_.disown(place, owner);
  retired_.push(place);
}

void HashIndex::start_grace_period(Time now) {
  dated_count_ = freed_count_ + retired_.size();
  // The margin covers a reader whose clock runs slower than ours.
  batches_.push({dated_count_, now + Duration(info_.grace_ns + info_.grace_ns / 16)});
}

bool HashIndex::recycle(Time now) {
  const std::uint64_t before = freed_count_;
  for (; !batches_.empty() && batches_.front().due <= now; batches_.pop()) {
    for (; freed_count_ < batches_.front().count; ++freed_count_) cells_.release(retired_.pop());
  }
  return freed_count_ != before;
}

Time HashIndex::recycle_at() {
  if (!batches_.empty()) return batches_.front().due;
  return retired_.empty() ? Time::max() : Time();
}

HashIndex::Group& HashIndex::group(SchemeCode scheme) {
  const auto [found, made] = groups_.try_emplace(scheme);
  if (made) found->second.tally.scheme = scheme_of(scheme);
  return found->second;
}

std::uint64_t HashIndex::all_keys() const {
  std::uint64_t sum = 0;
  for (const auto& [scheme, group] : groups_) sum += group.tally.keys;
  return sum;
}

NodeStatistics HashIndex::measure() const {
  NodeStatistics statistics = counts;
  statistics.slots = geometry().slots(shape_);
  statistics.memory_bytes = cells_.limit() * kBlockBytes;
  statistics.keys = keys();
  statistics.table_keys = table_keys_;
  statistics.tree_bytes = tree_.writer().bytes();
  for (const auto& [id, tally] : meganodes_) statistics.meganodes += tally.has_record ? 1 : 0;
  for (std::uint32_t block = 0; block < cells_.high_water(); ++block) {
    const CellAllocator::Span* const span = cells_.span(block);
    if (span == nullptr) continue;
    statistics.entries += span->used;
    statistics.used_bytes += span->used * span->shape().span_bytes() / span->shape().cells;
  }
  statistics.entries -= std::min(statistics.entries, tree_.writer().nodes());
  return statistics;
}

}  // namespace nessie::internal
