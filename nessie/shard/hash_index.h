#pragma once

#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "format/cuckoo_search.h"
#include "format/rules.h"
#include "protocol/description.h"
#include "protocol/scan.h"
#include "rocketnet/region.h"
#include "shard/block_lender.h"
#include "shard/cell_allocator.h"
#include "shard/index_pages.h"
#include "shard/item_table.h"
#include "shard/tree.h"

namespace nessie::internal {

enum class InjectedFault : std::uint8_t;

/// What every owned shard of a store has in common.
struct StoreShape {
  std::uint64_t id = 0;  ///< Seeds the hash that routes keys and goes into checksums.
  unsigned shards = 1;
  /// A shard keeps within these two, so that it fits on any node that may take it over.
  std::uint64_t memory_bytes = UINT64_MAX;
  std::uint64_t slots = UINT64_MAX;
  BlockLender* lender = nullptr;  ///< In a direct store. It must outlive the shard.
  // As in `TestHooks`.
  std::size_t tree_node_bytes = 0;  ///< 0 for the usual size.
  InjectedFault fault{};
};

/// What a shard has of one meganode.
struct MeganodeTally {
  std::uint64_t keys = 0;
  std::uint64_t bytes = 0;  ///< The sum of the lengths of their entries.
  bool has_record = false;
};

/// The cuckoo index and the entries of an owned shard, and the tree that repeats the slots of its
/// table keys in order. It writes the shard's region with plain stores, in the format that clients
/// read, since nobody else may write there.
class HashIndex {
 public:
  /// The totals and the coded heap of the keys that have one scheme.
  struct Group {
    SchemeStatus tally;
    CellAllocator coded_heap{kCodedBlocks};
  };

  /// What `allocate` got. Without a place, nothing has changed.
  struct Allocation {
    ItemId id = kNoItem;
    std::optional<CellAddress> place{};
    bool index_full = false;    ///< There was no slot, and the index cannot grow.
    unsigned wanted_class = 0;  ///< Otherwise, that of the cell it lacked: perhaps a tree's node.
  };

  /// `info` must have the shard's number.
  HashIndex(rocketnet::Region region, const NodeInfo& info, const StoreShape& store,
            std::uint64_t seed);

  [[nodiscard]] const rocketnet::Region& region() const { return region_; }
  [[nodiscard]] const NodeInfo& info() const { return info_; }
  /// Null if the region is the shard's own.
  [[nodiscard]] BlockLender* lender() const { return lender_; }
  [[nodiscard]] InjectedFault fault() const { return fault_; }
  /// How many items it has, of every kind and in any state.
  [[nodiscard]] std::uint64_t item_count() const { return items_.count(); }

  [[nodiscard]] std::uint64_t hash_of(std::string_view key) const {
    return geometry().hash_of(key);
  }
  [[nodiscard]] ItemId find(std::string_view key, std::uint64_t hash) const;
  /// Starts to bring what `find` and `allocate` will read for this hash into the cache.
  void prefetch(std::uint64_t hash) const;
  /// Takes a cell for an entry of the key, whose item is `id`. If that is kNoItem, it first makes
  /// one, with a slot and its place in the tree, so that nothing later can fail. The caller must
  /// write the entry at once: a new item has no state yet, and its place names its key.
  [[nodiscard]] Allocation allocate(ItemId id, std::string_view key, std::uint64_t hash,
                                    unsigned class_number);
  /// Empties the item's slot, and frees its id. Its place must still have its key.
  void remove(ItemId id);
  /// An item whose erasure would make room for a key with this hash, or kNoItem.
  [[nodiscard]] ItemId eviction_candidate(std::uint64_t hash);

  /// Gives a key this entry, outside the log, while the shard has no readers. It draws the stamp
  /// and computes the checksum. Errors: kNoMemory, kLimit.
  [[nodiscard]] Result<void> load(EntryHeader header, Bytes key, Bytes value);
  /// Erases the key in the same way, if it is there.
  void unload(Bytes key);

  /// Enters a key of an earlier owner under the id that it had, without its value or a slot. Ids
  /// must rise. Returns false if they do not, or if the key does not fit.
  [[nodiscard]] bool adopt(ItemId id, const EntryHeader& header, Bytes key, CellAddress coded,
                           Item::State state);
  /// Gives adopted items slots. If one finds none, `change_salt` and start again from the first.
  [[nodiscard]] bool assign_slots(ItemId first, ItemId end);
  void change_salt();

  /// Whether table keys have been loaded or adopted, so that a `TreeBuilder` must run before the
  /// shard serves.
  [[nodiscard]] bool awaits_tree() const { return awaits_tree_; }
  /// For that builder.
  void install_tree(NodeRef root, unsigned levels);
  /// What the item's leaf is to say once it is published.
  [[nodiscard]] Slot tree_word(ItemId id);
  /// A word of a leaf that points to no entry names its item instead.
  [[nodiscard]] static ItemId item_named_by(Slot word) {
    return static_cast<ItemId>(word.bits >> 32);
  }
  [[nodiscard]] Tree& tree() { return tree_; }
  [[nodiscard]] const Tree& tree() const { return tree_; }

  /// Lets the shard use more of its region, since every node that may take it over has that much.
  void raise_limits(std::uint64_t memory_bytes, std::uint64_t slots);

  [[nodiscard]] ItemId id_limit() const { return items_.limit(); }
  [[nodiscard]] Item& item(ItemId id) { return items_[id]; }
  [[nodiscard]] const Item& item(ItemId id) const { return items_[id]; }
  /// Sets the item, and keeps the tallies.
  void update(ItemId id, const Item& after);

  /// The slot word that readers find for the item.
  [[nodiscard]] Slot published(ItemId id) const { return slot(slot_of(id)); }
  /// Points the item's slot at its present entry.
  void publish(ItemId id);
  /// Sends the item's readers to the home, until it is published or removed.
  void hold(ItemId id);

  /// The records of transactions that were loaded or adopted. The shard must act on them, and
  /// remove them from here, before it serves.
  [[nodiscard]] std::set<ItemId>& inherited_records() { return inherited_records_; }

  // hash_index_segments.cc
  /// Grows to the size for this many keys. That is only quicker than growing as they come.
  void reserve(std::uint64_t keys);
  /// These two add a segment or remove the last one, and return false if that cannot be done.
  bool split();
  bool merge();
  /// Merges some segments if they are sparse, and gives memory back. Returns whether there is more.
  bool shrink();
  [[nodiscard]] ScanRequest::Reply list_keys(const ScanRequest& request, std::string& keys) const;

  [[nodiscard]] CellAllocator& cells() { return cells_; }
  [[nodiscard]] const EntryHeader& header(CellAddress place) const {
    return *reinterpret_cast<const EntryHeader*>(cell(place));
  }
  /// These two stay within the cell whatever its header says, which in lent blocks may be anything.
  [[nodiscard]] Bytes key(CellAddress place) const {
    const MutableBytes body = body_of(place);
    return body.first(std::min<std::size_t>(read_once(header(place).key_bytes), body.size()));
  }
  [[nodiscard]] MutableBytes value(CellAddress place) const {
    const MutableBytes rest = body_of(place).subspan(key(place).size());
    return rest.first(std::min<std::size_t>(read_once(header(place).value_bytes), rest.size()));
  }
  void write_entry(CellAddress place, const EntryHeader& header, Bytes key, Bytes value);
  /// The same for a new entry, whose stamp it draws.
  void write_entry(CellAddress place, std::string_view key, const Mutation& mutation);

  /// Gives up a cell of `owner` that no slot points to. Readers may still be reading it, so it is
  /// freed only by `start_grace_period` and, when that has passed, `recycle`.
  void retire(CellAddress place, ItemId owner);
  [[nodiscard]] bool has_newly_retired() const {
    return dated_count_ < freed_count_ + retired_.size();
  }
  /// `now` must have been read after the cells were retired.
  void start_grace_period(Time now);
  /// Frees the retired cells that are due. Returns whether there were any.
  bool recycle(Time now);
  /// When the next are due, or `Time::max()`.
  [[nodiscard]] Time recycle_at();

  [[nodiscard]] Group& group(SchemeCode scheme);
  [[nodiscard]] const std::map<SchemeCode, Group>& groups() const { return groups_; }
  // These counts include the keys that have expired.
  /// The hashed keys.
  [[nodiscard]] std::uint64_t keys() const { return all_keys() - table_items_; }
  /// The entries of tables.
  [[nodiscard]] std::uint64_t table_keys() const { return table_keys_; }
  /// Both of those, and the records of tables.
  [[nodiscard]] std::uint64_t all_keys() const;
  /// It has a row for each meganode of which the shard has the record or an entry.
  [[nodiscard]] const std::unordered_map<MeganodeId, MeganodeTally>& meganodes() const {
    return meganodes_;
  }
  /// The memory that tables take, with their tree. Eviction cannot free it.
  [[nodiscard]] std::uint64_t table_bytes() const { return table_bytes_ + tree_.writer().bytes(); }
  /// Rises with each change to a key of a table.
  [[nodiscard]] std::uint64_t table_changes() const { return table_changes_; }
  /// The sum of the lengths of the entries of `all_keys`.
  [[nodiscard]] std::uint64_t entry_bytes() const { return entry_bytes_; }
  [[nodiscard]] std::uint64_t unrestored() const { return unrestored_; }
  [[nodiscard]] std::uint64_t expiring() const { return expiring_; }
  [[nodiscard]] NodeStatistics measure() const;

  /// The running totals.
  NodeStatistics counts;

 private:
  /// The retired cells up to number `count` may be freed at `due`.
  struct Batch {
    std::uint64_t count = 0;
    Time due;
  };
  /// The `SlotReader` of `search_`.
  struct LocalSlots;

  [[nodiscard]] std::byte* cell(CellAddress place) const {
    return region_.data() + info_.layout.entry_offset(place);
  }
  [[nodiscard]] MutableBytes body_of(CellAddress place) const {
    return {cell(place) + sizeof(EntryHeader), place.shape().cell_bytes - sizeof(EntryHeader)};
  }
  template <class Field>
  [[nodiscard]] static Field read_once(const Field& field) {
    return __atomic_load_n(&field, __ATOMIC_RELAXED);
  }
  [[nodiscard]] const IndexGeometry& geometry() const { return info_.layout.index; }
  [[nodiscard]] std::uint32_t segments() const { return geometry().segments(shape_); }
  [[nodiscard]] KeySlots slots_of(std::uint64_t hash) const {
    return geometry().slots_in(geometry().segment_of(hash, shape_), hash);
  }
  [[nodiscard]] Slot slot(std::uint64_t number) const;
  void set_slot(std::uint64_t number, Slot content);
  void vacate(std::uint64_t number);
  [[nodiscard]] std::uint64_t slot_in(std::uint32_t segment, ItemId id) const;
  [[nodiscard]] std::uint64_t slot_of(ItemId id) const {
    return slot_in(geometry().segment_of(items_[id].hash, shape_), id);
  }
  [[nodiscard]] bool assign_slot_in(std::uint32_t segment, ItemId id);
  [[nodiscard]] bool assign_slot(ItemId id);
  void set_shape(IndexShape shape);
  void tally(const Item& item, std::uint64_t sign);
  /// Makes an item and reserves a slot for it. Returns kNoItem if there is none.
  [[nodiscard]] ItemId add(std::uint64_t hash);

  // hash_index_tables.cc
  [[nodiscard]] static Slot word_naming(ItemId id, SlotState state) {
    return Slot{std::uint64_t{id} << 32}.as(state);
  }
  [[nodiscard]] bool is_in_tree(const Item& item) const { return item.in_table && !awaits_tree_; }
  void await_tree();
  void reserve_for_rebuild();
  void tally_table_key(const Item& item, std::uint64_t sign);

  rocketnet::Region region_;
  BlockLender* lender_;
  rocketnet::Region slot_region_;  ///< Has the slots and the shape: `region_`, or the lender's.
  NodeInfo info_;
  const std::uint64_t store_id_;
  SlotFormat format_;
  Random random_;
  std::uint64_t max_keys_;
  CellAllocator cells_;
  const InjectedFault fault_;

  IndexShape shape_;
  IndexPages pages_{slot_region_, info_.layout};
  ItemTable items_{info_.layout.slots()};
  /// By slot, for the segments in use. The slot's word may still be EMPTY.
  ReservedArray<ItemId> slot_owners_{info_.layout.slots()};
  std::set<ItemId> inherited_records_;
  CuckooSearch search_;
  std::map<SchemeCode, Group> groups_;
  std::uint64_t entry_bytes_ = 0;
  std::uint64_t unrestored_ = 0;
  std::uint64_t expiring_ = 0;

  Tree tree_;
  bool awaits_tree_ = false;
  std::uint64_t tree_words_ = 0;
  std::uint64_t table_items_ = 0;
  std::uint64_t table_keys_ = 0;
  std::uint64_t table_bytes_ = 0;
  std::uint64_t table_changes_ = 0;
  std::unordered_map<MeganodeId, MeganodeTally> meganodes_;

  Queue<CellAddress> retired_;
  Queue<Batch> batches_;
  std::uint64_t freed_count_ = 0;
  std::uint64_t dated_count_ = 0;
};

}  // namespace nessie::internal
