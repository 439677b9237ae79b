#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/codec.h"
#include "base/queue.h"
#include "rocketnet/operation.h"

// Every transport carries one stream of frames each way. docs/protocol.md describes it.

namespace rocketnet::internal {

enum class FrameType : std::uint8_t {
  kControl = 1,  ///< The handshake and liveness. Its form is the same in every version.
  kMessage = 2,

  // tcp://, where the target's worker performs one-sided operations.
  kWrite = 3,  ///< A `TransferBody`, then the bytes: in the frame if few, after it if many.
  kRead = 4,   ///< A `TransferBody`.
  kCompareSwap = 5,
  kFetchAdd = 6,
  kFence = 7,
  kData = 8,   ///< Answers a read or an atomic: in the frame if few bytes, after it if many.
  kAck = 9,    ///< Answers a number of confirmed writes and fences.
  kSeal = 14,  ///< Follows lent bytes, which count only if this is marked lent too.

  // shm://
  kNotice = 10,  ///< A `NoticeBody`.
  kRevoke = 11,  ///< A key. Also on rdma://.

  // rdma://
  kGrant = 15,      ///< A `GrantBody`.
  kPathOffer = 16,  ///< A `PathOfferBody`, then an address as text.
};

inline constexpr std::uint8_t kFlagConfirm = 1;
inline constexpr std::uint8_t kFlagImmediate = 2;
inline constexpr std::uint8_t kFlagLent = 4;
inline constexpr std::uint16_t kFrameMark = 0x4e52;  // "RN"

struct FrameHeader {
  std::uint16_t mark = kFrameMark;
  FrameType type = FrameType::kControl;
  std::uint8_t flags = 0;
  std::uint32_t body_bytes = 0;
};
static_assert(sizeof(FrameHeader) == 8 && offsetof(FrameHeader, body_bytes) == 4);

struct TransferBody {
  std::uint64_t offset;
  std::uint64_t bytes;
  std::uint32_t key;
  std::uint32_t imm;
};
static_assert(sizeof(TransferBody) == 24);

struct AtomicBody {
  std::uint64_t offset;
  std::uint64_t operand;
  std::uint64_t desired;
  std::uint32_t key;
  std::uint32_t reserved;
};
static_assert(sizeof(AtomicBody) == 32);

struct NoticeBody {
  std::uint32_t imm;
  std::uint32_t bytes;
};
static_assert(sizeof(NoticeBody) == 8 && kMaxTransferBytes <= UINT32_MAX);

/// What a card needs to reach the region of `key` over one of the connection's paths.
struct GrantBody {
  std::uint32_t key;
  std::uint32_t path;
  std::uint32_t card_key;
  std::uint32_t reserved;
  std::uint64_t base;  ///< The card's address for the region's first byte.
};
static_assert(sizeof(GrantBody) == 24);

/// A listener's invitation to open one more path, to another of its cards.
struct PathOfferBody {
  std::uint32_t path;
  std::array<std::byte, 32> token;  ///< Takes the place of the secret on that path.
};
static_assert(sizeof(PathOfferBody) == 36);

/// The longest control frame, and so all that an unauthenticated peer can make us hold.
inline constexpr std::size_t kMaxControlBytes = 1024;

/// `put_bytes` for a body, which is often a few words that the caller has only just stored. A wider
/// load of those would wait for them to reach the cache.
inline std::byte* put_body(std::byte* to, Bytes from) {
  constexpr std::size_t kWord = sizeof(std::uint64_t);
  const std::size_t size = from.size();
  if (size < 2 * kWord || size > 4 * kWord) return put_bytes(to, from);
  const auto copy_word = [&](std::size_t at) { std::memcpy(to + at, &from[at], kWord); };
  copy_word(0);
  copy_word(kWord);
  copy_word(size - 2 * kWord);
  copy_word(size - kWord);
  return to + size;
}

/// Returns the frame's length.
inline std::size_t append_frame(ByteQueue& out, FrameType type, Bytes head, Bytes tail = {},
                                std::uint8_t flags = 0) {
  const std::size_t body = head.size() + tail.size();
  const FrameHeader header{kFrameMark, type, flags, static_cast<std::uint32_t>(body)};
  std::byte* const at = out.extend(sizeof header + body);
  put_bytes(put_body(put_bytes(at, encode(header)), head), tail);
  return sizeof header + body;
}

}  // namespace rocketnet::internal
