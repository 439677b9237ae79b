#include "direct/shard_memory.h"

#include <cstring>

namespace nessie::internal {

void ShardMemory::update_ceiling() {
  ceiling_ = pages_.ceiling();
  const Ceiling ceiling{ceiling_, pages_.works_ahead() ? pages_.chunk_blocks() : 0};
  rocketnet::internal::word_at(region_.data() + Layout::ceiling_offset())
      .store(std::bit_cast<std::uint64_t>(ceiling));
}

BlockMap ShardMemory::map(std::span<const BlockExtent> lent) const {
  std::vector<BlockExtent> used;
  for (std::uint32_t block = 0, end = reach(); block < end;) {
    while (!lent.empty() && lent.front().block < block) lent = lent.subspan(1);
    if (!lent.empty() && lent.front().block == block) {
      block = used.emplace_back(lent.front()).end();
      continue;
    }
    const BlockRecord row = record(block);
    BlockExtent extent{block, 1, BlockExtent::Kind::kFixed};
    if (const SizeClass* const shape = span_at(block, row.lease)) {
      extent = {block,
                shape->blocks,
                row.lease.owner == 0 ? BlockExtent::Kind::kSpan : BlockExtent::Kind::kFixed,
                static_cast<std::uint8_t>(row.lease.class_number()),
                static_cast<std::uint16_t>(row.cells_in_use()),
                static_cast<std::uint32_t>(row.freed)};
    }
    if (row.lease.bits() != 0) used.push_back(extent);
    block += extent.blocks;
  }
  return {used, {layout().open_blocks(), layout().all_blocks(), ceiling_}};
}

ShardMemory::Census ShardMemory::census() const {
  Census census;
  for (std::uint32_t block = 0, end = reach(); block < end; ++block) {
    const BlockRecord row = record(block);
    census.fingerprint += mix(row.lease.bits() + row.freed * kGoldenRatio + block);
    if (!row.lease.is_head()) continue;
    const SizeClass& shape = size_class(row.lease.class_number());
    const unsigned entries = row.lease.owner != 0 ? shape.cells : row.cells_in_use();
    census.entries += entries;
    if (entries > 0) census.blocks += shape.blocks;
  }
  return census;
}

std::optional<std::string_view> ShardMemory::key_at(CellAddress place) const {
  if (stamp(place) == 0) return std::nullopt;
  const auto header = parse_header(cell(place), place.shape().cell_bytes);
  if (!header) return std::nullopt;
  return text_of(cell(place).subspan(sizeof(EntryHeader), header->key_bytes));
}

unsigned ShardMemory::count_entries(std::uint32_t block, unsigned class_number) const {
  const std::uint64_t table = layout().block_offset(block);
  unsigned count = 0;
  for (unsigned cell = 0; cell < size_class(class_number).cells; ++cell) {
    count += static_cast<unsigned>(word(table + cell * sizeof(std::uint64_t)) != 0);
  }
  return count;
}

std::optional<std::uint64_t> ShardMemory::apply(const AtomicNotice& atomic) {
  if (info_.cpu_atomics == 0 || atomic.offset >= region_.size() ||
      atomic.offset % sizeof(std::uint64_t) != 0) {
    return std::nullopt;
  }
  const auto target = rocketnet::internal::word_at(region_.data() + atomic.offset);
  if (atomic.is_swap == 0) return target.fetch_add(atomic.operand);
  std::uint64_t found = atomic.operand;
  target.compare_exchange_strong(found, atomic.desired);
  return found;
}

void ShardMemory::clear_side_table(std::uint32_t block) {
  std::memset(region_.data() + layout().block_offset(block), 0, kMaxSideTableBytes);
  pages_.note_written(block);
}

void ShardMemory::count_spans(std::uint32_t first, std::uint32_t end,
                              NodeStatistics& statistics) const {
  for (std::uint32_t block = first; block < std::min(end, reach()); ++block) {
    const LeaseWord lease = record(block).lease;
    const SizeClass* const shape = span_at(block, lease);
    if (shape == nullptr) continue;
    const unsigned entries = count_entries(block, lease.class_number());
    statistics.entries += entries;
    statistics.used_bytes += entries * shape->span_bytes() / shape->cells;
    if (lease.owner != 0) statistics.leased_bytes += shape->span_bytes();
  }
}

}  // namespace nessie::internal
