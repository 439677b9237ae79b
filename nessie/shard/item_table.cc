#include "shard/item_table.h"

#include <algorithm>
#include <bit>

namespace nessie::internal {

ItemTable::ItemTable(std::uint64_t capacity) : items_(capacity + kChunkItems) {}

ItemId ItemTable::allocate() {
  while (first_open_ < chunks_.size() && chunks_[first_open_].count == kChunkItems) ++first_open_;
  ItemId id = first_open_ * kChunkItems;
  for (std::size_t word = 0; first_open_ < chunks_.size(); ++word) {
    const auto taken = static_cast<ItemId>(std::countr_one(chunks_[first_open_].in_use[word]));
    id += taken;
    if (taken < 64) break;
  }
  claim(id);
  return id;
}

void ItemTable::claim(ItemId id) {
  if (id / kChunkItems >= chunks_.size()) chunks_.resize(id / kChunkItems + 1);
  Chunk& chunk = chunks_[id / kChunkItems];
  chunk.in_use[id % kChunkItems / 64] |= std::uint64_t{1} << id % 64;
  ++chunk.count;
  ++count_;
  limit_ = std::max(limit_, id + 1);
}

void ItemTable::free(ItemId id) {
  items_[id] = {};
  Chunk& chunk = chunks_[id / kChunkItems];
  chunk.in_use[id % kChunkItems / 64] &= ~(std::uint64_t{1} << id % 64);
  --count_;
  first_open_ = std::min(first_open_, id / kChunkItems);
  if (--chunk.count == 0 && !std::exchange(chunk.listed, true)) {
    emptied_.push_back(id / kChunkItems);
  }
}

void ItemTable::trim() {
  constexpr std::size_t kMaxAtOnce = 256;
  for (std::size_t done = 0; done < kMaxAtOnce && !emptied_.empty(); ++done, emptied_.pop_back()) {
    const std::size_t number = emptied_.back();
    chunks_[number].listed = false;
    if (chunks_[number].count == 0) {
      items_.release(number * kChunkItems, (number + 1) * kChunkItems);
    }
  }
  while (limit_ > 0 && chunks_[(limit_ - 1) / kChunkItems].count == 0) {
    limit_ = (limit_ - 1) / kChunkItems * kChunkItems;
  }
}

}  // namespace nessie::internal
