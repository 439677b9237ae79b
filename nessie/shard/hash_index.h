#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "rocketnet/region.h"
#include "shard/cell_allocator.h"

namespace nessie::internal {

/// A key, as the log last had it. Readers see the key's slot, which lags while it is `busy`.
struct Item {
  enum class State : std::uint8_t { kFree, kLive, kUnrestored, kLost };

  std::uint64_t hash = 0;
  CellAddress place;  ///< Of its entry, which has the key whatever the state.
  CellAddress coded;
  SchemeCode scheme = 0;
  State state = State::kFree;
  bool busy = false;  ///< A change to it waits for the followers.
  bool expiring = false;

  [[nodiscard]] bool in_coded_heap() const {
    return is_coded(scheme) && (state == State::kLive || state == State::kUnrestored);
  }
};

/// A home's keys. It writes the node's region with plain stores, in the format that clients read,
/// since in a store with etcd nobody else may write there.
class HashIndex {
 public:
  /// The keys of one scheme.
  struct Group {
    SchemeStatus tally;
    CellAllocator coded_heap{kCodedBlocks};
  };

  /// `facts` must have the node's number. It keeps within what every node of `cluster_config` could
  /// hold.
  HashIndex(rocketnet::Region region, const NodeInfo& facts, const ClusterConfig& cluster_config);

  [[nodiscard]] const rocketnet::Region& region() const { return region_; }
  [[nodiscard]] const NodeInfo& facts() const { return facts_; }

  [[nodiscard]] std::uint64_t hash_of(std::string_view key) const {
    return hash_bytes(bytes_of(key), facts_.layout.salt);
  }
  [[nodiscard]] ItemId find(std::string_view key, std::uint64_t hash) const;
  /// A new item, with a slot kept for it. kNoItem if the index is full.
  [[nodiscard]] ItemId add(std::uint64_t hash);
  /// Empties its slot, and frees its id.
  void remove(ItemId id);
  /// One that is in the way of a key with this hash, or kNoItem.
  [[nodiscard]] ItemId rival(std::uint64_t hash);

  /// For a new home: enters a key under the id that it had. Seat them all after the last.
  [[nodiscard]] bool adopt(const Change& change);
  /// Gives those items slots. If one finds none, `change_salt` and start again from the first.
  [[nodiscard]] bool seat_range(ItemId first, ItemId end);
  void change_salt();

  [[nodiscard]] ItemId id_limit() const { return static_cast<ItemId>(items_.size()); }
  [[nodiscard]] Item& item(ItemId id) { return items_[id]; }
  /// Sets the item, and keeps the tallies.
  void update(ItemId id, const Item& after);

  /// What readers find for the item.
  [[nodiscard]] Slot published(ItemId id) const { return slot(seat_of(id)); }
  /// Lets them find what it is now.
  void publish(ItemId id);

  [[nodiscard]] CellAllocator& cells() { return cells_; }
  [[nodiscard]] const EntryHeader& header(CellAddress place) const {
    return *reinterpret_cast<const EntryHeader*>(cell(place));
  }
  [[nodiscard]] Bytes key(CellAddress place) const {
    return {cell(place) + sizeof(EntryHeader), header(place).key_bytes};
  }
  [[nodiscard]] MutableBytes value(CellAddress place) const {
    return {cell(place) + header(place).head_bytes(), header(place).value_bytes};
  }
  void write_entry(CellAddress place, const EntryHeader& header, Bytes key, Bytes value);
  /// Frees a cell that nothing points to, once the grace period has passed.
  void retire(CellAddress place);
  /// Does that for those that are due. Returns whether there were any.
  bool recycle(Time now);
  /// When the next are due, or `Time::max()`.
  [[nodiscard]] Time recycle_at();

  // compaction.cc
  /// Moves entries so that there will be room for this class after the grace period, if it can.
  void compact(unsigned class_number);
  /// How many blocks one round of compaction or eviction aims to free.
  [[nodiscard]] std::uint32_t blocks_per_round() const;

  [[nodiscard]] Group& group(SchemeCode scheme);
  [[nodiscard]] const std::map<SchemeCode, Group>& groups() const { return groups_; }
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
  struct Hop {
    std::uint64_t slot = 0;
    std::size_t parent = 0;
  };

  [[nodiscard]] std::byte* cell(CellAddress place) const {
    return region_.data() + facts_.layout.entry_offset(place);
  }
  [[nodiscard]] KeySlots slots_of(std::uint64_t hash) const;
  [[nodiscard]] Slot slot(std::uint64_t number) const;
  void set_slot(std::uint64_t number, Slot content);
  [[nodiscard]] std::uint64_t seat_of(ItemId id) const;
  [[nodiscard]] bool seat(ItemId id);
  void tally(const Item& item, std::uint64_t sign);

  [[nodiscard]] bool empty_sparse_spans(std::size_t budget);
  void clear_window(std::uint32_t blocks);
  [[nodiscard]] bool evacuate(std::uint32_t block);

  rocketnet::Region region_;
  NodeInfo facts_;
  SlotFormat format_;
  Random random_;
  std::uint64_t most_keys_;
  CellAllocator cells_;

  std::vector<Item> items_;
  std::vector<ItemId> spare_ids_;
  std::vector<ItemId> seats_;  ///< Whose each slot is, though its word may be EMPTY still.
  std::vector<Hop> search_;
  std::map<SchemeCode, Group> groups_;
  std::uint64_t unrestored_ = 0;
  std::uint64_t expiring_ = 0;

  Queue<CellAddress> limbo_;
  Queue<Batch> batches_;
  std::uint64_t freed_count_ = 0;
  std::uint64_t dated_count_ = 0;
};

}  // namespace nessie::internal
