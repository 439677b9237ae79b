#include "direct/shard_memory.h"

#include <cstring>

namespace nessie::internal {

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
}

void ShardMemory::count_spans(std::uint32_t first, std::uint32_t end,
                              NodeStatistics& statistics) const {
  for (std::uint32_t block = first; block < end; ++block) {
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
