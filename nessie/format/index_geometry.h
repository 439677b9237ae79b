#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

#include "format/hash.h"
#include "format/slot.h"

// An index is a row of *segments*, each a small cuckoo table, and grows by linear hashing: the next
// segment in turn is split, and about half its keys go to a new one at the end. A key has the same
// places within any segment, so a split never has to search for room.

namespace nessie::internal {

inline constexpr unsigned kMaxWays = 4;
/// How many bits of a key's hash can choose its segment.
inline constexpr unsigned kSegmentBits = 24;

/// The slots that a key can have in its home's index, and its filter bits.
struct KeySlots {
  std::array<std::uint64_t, kMaxWays> at{};
  unsigned filter = 0;
};

/// How far an index has grown. It is one word of the region, which only the home writes.
struct IndexShape {
  std::uint32_t splits = 0;  ///< The number of segments beyond the least.
  /// How often it has turned from growing to shrinking or back, so it is odd while it shrinks. If
  /// two shapes have the same turns and give a key the same segment, so did all between them.
  std::uint32_t turns = 0;

  [[nodiscard]] IndexShape after_split() const { return {splits + 1, turns + turns % 2}; }
  [[nodiscard]] IndexShape after_merge() const { return {splits - 1, turns | 1U}; }
  [[nodiscard]] std::uint64_t bits() const { return std::bit_cast<std::uint64_t>(*this); }
  bool operator==(const IndexShape&) const = default;
};

/// The keys of one segment whose scan positions are from `first` up to `end`.
struct ScanRange {
  /// The position after the last.
  static constexpr std::uint32_t kEnd = 1U << kSegmentBits;

  std::uint32_t segment = 0;
  std::uint32_t first = 0;
  std::uint32_t end = 0;
  std::uint64_t slots = 0;  ///< The share of the segment's slots that it stands for.

  [[nodiscard]] bool has(std::uint64_t hash) const;
};

/// What is fixed about an index, and where a key lies at each of its shapes.
struct IndexGeometry {
  std::uint64_t salt = 0;           ///< Secret, so that nobody can choose keys that collide.
  std::uint32_t slots_per_way = 0;  ///< In one segment.
  std::uint16_t ways = 0;
  std::uint8_t min_bits = 0;  ///< It has from 2^min_bits to 2^max_bits segments.
  std::uint8_t max_bits = 0;

  [[nodiscard]] bool plausible() const {
    return ways >= 2 && ways <= kMaxWays && slots_per_way > 0 && slots_per_way <= UINT16_MAX &&
           min_bits <= max_bits && max_bits <= kSegmentBits;
  }
  [[nodiscard]] bool resizable() const { return min_bits != max_bits; }
  [[nodiscard]] std::uint32_t min_segments() const { return 1U << min_bits; }
  [[nodiscard]] std::uint32_t max_segments() const { return 1U << max_bits; }
  [[nodiscard]] std::uint32_t segments(IndexShape shape) const {
    return min_segments() + shape.splits;
  }
  [[nodiscard]] bool can_take(IndexShape shape) const {
    return shape.splits <= max_segments() - min_segments();
  }
  [[nodiscard]] bool can_grow(IndexShape shape) const { return segments(shape) < max_segments(); }

  [[nodiscard]] std::uint32_t segment_slots() const { return slots_per_way * ways; }
  /// The number of a segment's first slot, which is also how many slots come before it.
  [[nodiscard]] std::uint64_t first_slot(std::uint32_t segment) const {
    return std::uint64_t{segment} * segment_slots();
  }
  [[nodiscard]] std::uint64_t slots(IndexShape shape) const { return first_slot(segments(shape)); }
  [[nodiscard]] std::uint32_t segment_of_slot(std::uint64_t slot) const {
    return static_cast<std::uint32_t>(slot / segment_slots());
  }
  [[nodiscard]] unsigned way_of(std::uint64_t slot) const {
    return static_cast<unsigned>(slot % segment_slots() / slots_per_way);
  }

  [[nodiscard]] std::uint64_t hash_of(std::string_view key) const {
    return hash_bytes(bytes_of(key), salt);
  }
  [[nodiscard]] static unsigned filter_of(std::uint64_t hash) {
    return static_cast<unsigned>(hash % (1U << kFilterBits));
  }
  [[nodiscard]] static std::uint32_t segment_bits(std::uint64_t hash) {
    return static_cast<std::uint32_t>(hash >> kFilterBits) % ScanRange::kEnd;
  }
  [[nodiscard]] std::uint32_t segment_of(std::uint64_t hash, IndexShape shape) const {
    const std::uint32_t count = segments(shape);
    const std::uint32_t half = std::bit_floor(count);
    const std::uint32_t segment = segment_bits(hash) & (2 * half - 1);
    return segment < count ? segment : segment - half;
  }
  /// The segment that `segment` is split from, and merged into.
  [[nodiscard]] static std::uint32_t parent_of(std::uint32_t segment) {
    return segment - std::bit_floor(segment);
  }

  /// Finds a key's slots. Each way has its own part of the segment, so they are distinct.
  void spread(std::uint64_t hash, std::uint32_t segment, KeySlots& slots) const {
    slots.filter = filter_of(hash);
    std::uint64_t first = first_slot(segment);
    for (unsigned way = 0; way < ways; ++way, first += slots_per_way) {
      slots.at[way] = first + scale(mix(hash + way * kGoldenRatio), slots_per_way);
    }
  }
  [[nodiscard]] KeySlots slots_in(std::uint32_t segment, std::uint64_t hash) const {
    KeySlots slots;
    spread(hash, segment, slots);
    return slots;
  }

  /// Whether to split, if the segment that is next in turn has this many keys.
  [[nodiscard]] bool should_split(IndexShape shape, std::uint64_t keys) const;
  /// Whether to merge, if the last segment and its parent have this many keys together.
  [[nodiscard]] bool should_merge(IndexShape shape, std::uint64_t keys) const;

  /// The part of a scan that starts at `position` and has at most about `slots` slots. A key's
  /// position is its segment bits in reverse, so every segment of every shape is one range of them.
  [[nodiscard]] ScanRange scan_range(IndexShape shape, std::uint32_t position,
                                     std::uint64_t slots) const;
};

/// An index that can grow to hold as many keys as `memory_bytes` can, and that has room for
/// `expected_keys` from the start, or for a default number if that is 0. `ways` is 2, 3 or 4.
[[nodiscard]] IndexGeometry plan_index(std::uint64_t memory_bytes, std::uint64_t expected_keys,
                                       unsigned ways);

}  // namespace nessie::internal
