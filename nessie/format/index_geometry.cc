#include "format/index_geometry.h"

namespace nessie::internal {
namespace {

/// In percent. The segments that are not yet split go on filling while the others are, so the load
/// at which one is split rises through each round, and the work is spread over it.
struct SplitLoads {
  std::uint64_t first = 0;
  std::uint64_t last = 0;  ///< Above this, a client's insert usually has to move other keys.
  std::uint64_t full = 0;  ///< Safely below the load at which a segment's inserts begin to fail.
};
constexpr std::array<SplitLoads, kMaxWays + 1> kSplitLoads{
    {{}, {}, {20, 26, 26}, {52, 68, 80}, {62, 78, 88}}};

std::uint32_t reverse_segment_bits(std::uint32_t bits) {
  std::uint32_t reversed = 0;
  for (unsigned bit = 0; bit < kSegmentBits; ++bit) reversed = reversed << 1 | (bits >> bit & 1);
  return reversed;
}

}  // namespace

bool ScanRange::has(std::uint64_t hash) const {
  const std::uint32_t position = reverse_segment_bits(IndexGeometry::segment_bits(hash));
  return position >= first && position < end;
}

bool IndexGeometry::should_split(IndexShape shape, std::uint64_t keys) const {
  const SplitLoads& loads = kSplitLoads[ways];
  const std::uint64_t round = std::bit_floor(segments(shape));
  const std::uint64_t done = parent_of(segments(shape));
  return can_grow(shape) &&
         keys * 100 * round > segment_slots() * (loads.first * (round - done) + loads.last * done);
}

bool IndexGeometry::should_merge(IndexShape shape, std::uint64_t keys) const {
  return shape.splits > 0 && keys * 200 < segment_slots() * kSplitLoads[ways].first;
}

ScanRange IndexGeometry::scan_range(IndexShape shape, std::uint32_t position,
                                    std::uint64_t slots) const {
  const std::uint32_t count = segments(shape);
  const std::uint32_t segment =
      segment_of(std::uint64_t{reverse_segment_bits(position)} << kFilterBits, shape);
  const std::uint32_t round = std::bit_floor(count);
  const bool is_split = segment < parent_of(count) || segment >= round;
  const std::uint64_t width = ScanRange::kEnd / round / (is_split ? 2 : 1);
  const std::uint64_t taken =
      std::clamp<std::uint64_t>(slots * width / segment_slots(), 1, width - position % width);
  return {segment, position, position + static_cast<std::uint32_t>(taken),
          (taken * segment_slots() + width - 1) / width};
}

IndexGeometry plan_index(std::uint64_t memory_bytes, std::uint64_t expected_keys, unsigned ways) {
  // Smaller segments would differ too much in their load, and larger ones be held for too long.
  // With two ways a table may overflow at any load, but the less often the larger it is.
  const std::uint64_t least_per_way = ways == 2 ? 4096 : 512;
  // Clients go on inserting while their node is stopped or busy, so it starts with room for many.
  constexpr std::uint64_t kDefaultKeys = 400'000;
  const SplitLoads& loads = kSplitLoads.at(ways);
  const std::uint64_t most_keys = std::max(memory_bytes / size_class(0).footprint(), expected_keys);
  const std::uint64_t per_way = std::max(most_keys * 100 / loads.full / ways, least_per_way);

  IndexGeometry index{.ways = static_cast<std::uint16_t>(ways)};
  index.max_bits = static_cast<std::uint8_t>(std::bit_width(per_way / least_per_way) - 1);
  index.slots_per_way = static_cast<std::uint32_t>(((per_way - 1) >> index.max_bits) + 1);
  const std::uint64_t keys = expected_keys != 0 ? expected_keys : kDefaultKeys;
  while (index.resizable() && index.slots({}) * loads.first < keys * 100) ++index.min_bits;
  return index;
}

}  // namespace nessie::internal
