#include "node/store.h"

#include <cstring>

namespace nessie::internal {

unsigned Store::count_entries(std::uint32_t block, unsigned class_number) const {
  const std::uint64_t table = layout().block_offset(block);
  unsigned count = 0;
  for (unsigned cell = 0; cell < size_class(class_number).cells; ++cell) {
    count += static_cast<unsigned>(word(table + cell * sizeof(std::uint64_t)) != 0);
  }
  return count;
}

void Store::wipe(std::uint32_t block) {
  std::memset(region_.data() + layout().block_offset(block), 0, kMaxSideTableBytes);
}

NodeStatistics Store::measure() const {
  NodeStatistics statistics = counts;
  statistics.slots = layout().slots();
  statistics.memory_bytes = layout().blocks * kBlockBytes;
  for (std::uint64_t number = 0; number < statistics.slots; ++number) {
    statistics.keys += static_cast<std::uint64_t>(!slot(number).empty());
  }
  for (std::uint32_t block = 0; block < layout().blocks; ++block) {
    const LeaseWord lease = record(block).lease;
    const SizeClass* const shape = span_at(block, lease);
    if (shape == nullptr) continue;
    const unsigned entries = count_entries(block, lease.class_number());
    statistics.entries += entries;
    statistics.used_bytes += entries * shape->span_bytes() / shape->cells;
    if (lease.owner != 0) statistics.leased_bytes += shape->span_bytes();
  }
  return statistics;
}

}  // namespace nessie::internal
