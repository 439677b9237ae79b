#pragma once

#include <cstddef>
#include <cstdint>

#include "rocketnet/units.h"

// The sizes of queues and buffers. A path has a small share of each for itself, with which it can
// always make progress, and borrows the rest from its worker.

namespace rocketnet::internal {

// Receives. The first three are part of the wire format.
inline constexpr std::size_t kSlotBytes = 2 * kKiB;
inline constexpr std::uint32_t kOwnSlots = 12;
inline constexpr std::uint32_t kMaxSlots = 128;
inline constexpr std::uint32_t kSharedSlots = 384;

// Work requests in flight.
inline constexpr std::uint32_t kOwnRequests = 4;
inline constexpr std::uint32_t kMaxRequests = 256;
inline constexpr std::uint32_t kSharedRequests = 2048;

// Staging, through which messages and memory outside a region are copied. A path owns one chunk.
inline constexpr std::size_t kChunkBytes = 32 * kKiB;
inline constexpr std::uint32_t kMaxChunks = 16;
inline constexpr std::uint32_t kSharedChunks = 128;

// Pools grow by blocks. Those of a credential's domain are small, since there may be thousands.
inline constexpr std::size_t kBlockBytes = 256 * kKiB;
inline constexpr std::size_t kSmallBlockBytes = 64 * kKiB;

/// A completion queue has room for everything that its paths can have posted, so it cannot overrun.
inline constexpr std::uint32_t kCompletionQueueEntries = 8192;
inline constexpr std::uint32_t kPathsPerCompletionQueue =
    (kCompletionQueueEntries - kSharedSlots - kSharedRequests) / (kOwnSlots + kOwnRequests);

}  // namespace rocketnet::internal
