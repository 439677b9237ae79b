#include "format/cuckoo_search.h"

#include <algorithm>
#include <span>

namespace nessie::internal {

void CuckooSearch::start(const KeySlots& wanted, unsigned ways, std::size_t max_visits) {
  ROCKET_CHECK(max_visits <= kMaxVisits);
  visits_.clear();
  visits_.reserve(std::size_t{ways} * ways);
  buckets_.clear();
  level_ = 0;
  max_visits_ = max_visits;
  ways_ = ways;
  add(wanted, kNoParent);
}

void CuckooSearch::add(const KeySlots& slots, std::size_t parent) {
  for (unsigned way = 0; way < ways_; ++way) {
    if (mark_visited(slots.at[way])) visits_.push_back({slots.at[way], parent});
  }
}

/// Returns true if the slot is new, and then it must become the next visit.
bool CuckooSearch::mark_visited(std::uint64_t slot) {
  // Nearly every search ends within a few slots, where a set would cost more than it saves.
  constexpr std::size_t kScanned = 32;
  constexpr std::size_t kBuckets = 2 * kMaxVisits;
  const auto earliest = std::span(visits_).first(std::min(kScanned, visits_.size()));
  if (std::ranges::find(earliest, slot, &Visit::slot) != earliest.end()) return false;
  if (earliest.size() < kScanned) return true;

  buckets_.resize(kBuckets);
  std::size_t bucket = mix(slot) % kBuckets;
  for (; buckets_[bucket] != 0; bucket = (bucket + 1) % kBuckets) {
    if (visits_[buckets_[bucket]].slot == slot) return false;
  }
  buckets_[bucket] = static_cast<std::uint16_t>(visits_.size());
  return true;
}

}  // namespace nessie::internal
