#pragma once

// What each profile imitates.

#include <cstdint>
#include <string>

#include "cards/interposer/system.h"

namespace rocket::cards {

enum Quirk : unsigned {
  kOpenQueuePairs = 1U << 0,
  kNoAtomics = 1U << 1,
  kNoSharedReceives = 1U << 2,
  kImmediatesLookLikeWrites = 1U << 3,
  kImmediatesLookLikeSends = 1U << 4,
  kWrongAddend = 1U << 5,
  kEmptyRequestsInherit = 1U << 6,
  kCorruptInline = 1U << 7,
  kReusedKeys = 1U << 8,
  kSixteenVectors = 1U << 9,
  kEce = 1U << 10,
  kIwarp = 1U << 11,
  kEfa = 1U << 12,
  kSlow = 1U << 13,
  kSmallMtu = 1U << 14,
};

/// The sum of the chosen profiles. A zero leaves the real device's value alone.
struct Card {
  unsigned quirks = 0;
  std::uint32_t vendor = 0;
  std::uint32_t part = 0;
  std::uint32_t inline_bytes = 0;
  unsigned release = 0;  ///< Of rdma-core.
};

[[nodiscard]] const Card& card();
[[nodiscard]] inline bool has(Quirk quirk) { return (card().quirks & quirk) != 0; }

/// Takes names with commas between them. Throws `std::invalid_argument` for an unknown one.
void choose_profiles(const std::string& list);

/// Under `slow`, sleeps for as long as a card's firmware might take, and longer if it pins memory.
void wait_for_firmware(std::size_t pinned_bytes = 0);

}  // namespace rocket::cards
