#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/reserved_array.h"
#include "format/entry.h"
#include "format/item.h"

namespace nessie::internal {

using rocketnet::internal::ReservedArray;

/// A key's state as of its last logged change. Readers see its slot, which lags while it is `busy`.
/// All zeros is an item that is not in use.
struct Item {
  enum class State : std::uint8_t { kFree, kLive, kUnrestored, kLost };

  std::uint64_t hash = 0;
  CellAddress place;  ///< Of its entry, which has the key whatever the state.
  CellAddress coded;  ///< In its coded heap, if it is in one. The replicating sink sets it.
  SchemeCode scheme = 0;
  State state = State::kFree;
  bool busy = false;  ///< A change to it waits for the sinks, or a transaction is to change it.
  bool expiring = false;
  bool reserved = false;  ///< It is a record of a transaction, and no user's key.
  bool in_table = false;  ///< It is an entry or a record of a table, and so in the tree.

  [[nodiscard]] bool in_coded_heap() const {
    return is_coded(scheme) && (state == State::kLive || state == State::kUnrestored);
  }
};

/// A shard's items by id. It hands out the lowest ids first, so that its memory can shrink.
class ItemTable {
 public:
  explicit ItemTable(std::uint64_t capacity);

  /// Any id below the capacity may be read.
  [[nodiscard]] Item& operator[](ItemId id) { return items_[id]; }
  [[nodiscard]] const Item& operator[](ItemId id) const { return items_[id]; }
  [[nodiscard]] std::uint64_t count() const { return count_; }
  /// No id from this one on is in use.
  [[nodiscard]] ItemId limit() const { return limit_; }

  /// Fewer than the capacity must be in use.
  [[nodiscard]] ItemId allocate();
  /// Allocates an id that is free and below the capacity.
  void claim(ItemId id);
  void free(ItemId id);
  /// Gives back the memory of the runs of ids that have all become free.
  void trim();

 private:
  static constexpr ItemId kChunkItems = 2048;

  struct Chunk {
    std::array<std::uint64_t, kChunkItems / 64> in_use{};
    std::uint16_t count = 0;
    bool listed = false;  ///< In `emptied_`.
  };

  ReservedArray<Item> items_;
  std::vector<Chunk> chunks_;
  std::vector<std::uint32_t> emptied_;
  std::uint32_t first_open_ = 0;  ///< The chunks before this one are full.
  std::uint64_t count_ = 0;
  ItemId limit_ = 0;
};

}  // namespace nessie::internal
