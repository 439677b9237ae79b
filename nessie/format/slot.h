#pragma once

#include <bit>
#include <cstdint>

#include "format/size_class.h"

namespace nessie::internal {

/// The state of an index slot. A HELD one is the home's: it points nowhere, and only the home can
/// say what a key that may be in it has.
enum class SlotState : std::uint8_t { kEmpty = 0, kLive = 1, kMoving = 2, kHeld = 3 };

inline constexpr unsigned kFilterBits = 6;
inline constexpr unsigned kEpochBits = 2;
inline constexpr std::uint64_t kEpochMask = (1U << kEpochBits) - 1;

/// One word of the index. From the low end: state, filter, cell code, block, epoch, node, counter.
/// The epoch is the home node's number for the incarnation of the node that holds the entry.
struct Slot {
  static constexpr unsigned kFilterAt = 2;
  static constexpr unsigned kCodeAt = kFilterAt + kFilterBits;
  static constexpr unsigned kBlockAt = kCodeAt + kCodeBits;
  static constexpr unsigned kEpochAt = kBlockAt + kBlockBits;
  static constexpr unsigned kNodeAt = kEpochAt + kEpochBits;

  std::uint64_t bits = 0;

  static Slot live(unsigned filter, unsigned node, std::uint64_t epoch, CellAddress place) {
    return {static_cast<std::uint64_t>(SlotState::kLive) | std::uint64_t{filter} << kFilterAt |
            std::uint64_t{place.code} << kCodeAt | std::uint64_t{place.block} << kBlockAt |
            epoch << kEpochAt | std::uint64_t{node} << kNodeAt};
  }
  /// An EMPTY word. The noise makes a recurrence of the word unlikely even once the counter has
  /// wrapped.
  static Slot vacant(std::uint64_t noise) { return Slot{noise}.as(SlotState::kEmpty); }

  /// A HELD word for one key. It differs from others by `noise`.
  static Slot held_for(unsigned filter, std::uint64_t noise = 0) {
    const std::uint64_t free_bits = (std::uint64_t{1} << kEpochAt) - (1U << kCodeAt);
    return Slot{std::uint64_t{filter} << kFilterAt | (noise & free_bits)}.as(SlotState::kHeld);
  }
  /// A HELD word that may stand for any key. Its epoch tells it from the other kind.
  static Slot held_for_all() { return Slot{kEpochMask << kEpochAt}.as(SlotState::kHeld); }

  [[nodiscard]] Slot as(SlotState state) const {
    return {(bits & ~std::uint64_t{3}) | static_cast<std::uint64_t>(state)};
  }
  [[nodiscard]] SlotState state() const { return static_cast<SlotState>(field(0, 2)); }
  [[nodiscard]] bool empty() const { return state() == SlotState::kEmpty; }
  [[nodiscard]] bool held() const { return state() == SlotState::kHeld; }
  [[nodiscard]] bool is_held_for_all() const { return held() && epoch() != 0; }
  /// Whether it leads to an entry.
  [[nodiscard]] bool points() const { return !empty() && !held(); }
  [[nodiscard]] unsigned filter() const { return field(kFilterAt, kFilterBits); }
  [[nodiscard]] unsigned epoch() const { return field(kEpochAt, kEpochBits); }
  [[nodiscard]] CellAddress place() const {
    return {field(kBlockAt, kBlockBits), field(kCodeAt, kCodeBits)};
  }
  [[nodiscard]] std::uint32_t field(unsigned at, unsigned width) const {
    return static_cast<std::uint32_t>(bits >> at) & ((1U << width) - 1);
  }
  bool operator==(const Slot&) const = default;
};

/// The part of a slot's layout that depends on the store: the node's number takes the bits that
/// it needs, and the counter the rest, from 20 bits with one node to 13 with 128.
class SlotFormat {
 public:
  explicit SlotFormat(std::size_t nodes)
      : node_bits_(static_cast<unsigned>(std::bit_width(nodes - 1))) {}

  [[nodiscard]] unsigned node(Slot slot) const { return slot.field(Slot::kNodeAt, node_bits_); }

  /// What a compare-and-swap puts in place of `old`: `content`, with the next counter.
  [[nodiscard]] Slot successor(Slot old, Slot content) const {
    const std::uint64_t one = std::uint64_t{1} << (Slot::kNodeAt + node_bits_);
    return {((old.bits & ~(one - 1)) + one) | (content.bits & (one - 1))};
  }

 private:
  unsigned node_bits_;
};

}  // namespace nessie::internal
