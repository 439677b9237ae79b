#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "base/codec.h"
#include "rbmq/common/message_link.h"
#include "rbmq/records/batch.h"

// What native clients and brokers say to each other. A connection concerns one topic.

namespace rbmq::internal::native {

enum class Message : std::uint16_t {
  // From a client.
  /// The first, with the topic's name as payload, and as `value` the `Right` that the client will
  /// need. Answered with kLayout, or by closing with kDenied.
  kOpen = 1,
  kProduce = 2,      ///< The payload is one batch.
  kSubscribe = 3,    ///< `offset` is the start's value, and the payload a `Subscription`.
  kUnsubscribe = 4,  ///< After this or kSubscribe, the client no longer reads the partition's ring.
  kCredit = 5,       ///< Records of the cost `value` have been consumed.
  kWait = 6,         ///< Asks for a kWake once the ring has grown past the position `value`.

  // From a broker.
  kLayout = 16,     ///< The payload is a `Layout`. It is sent again whenever that changes.
  kCommitted = 17,  ///< The attempt's oldest batch is committed, from `offset` on.
  kRefused = 18,    ///< The attempt has ended. `value` is a `Code`, and the payload its message.
  kRoom = 19,       ///< Attempts that ended with `kDiskIsBehind` are worth making again.
  kStarted = 20,    ///< The subscription starts at `offset`.
  kRecords = 21,    ///< The payload has the batches from `offset` up to the offset `value`.
  kCaughtUp = 22,   ///< All that is committed has been sent, and the rest will be too.
  kTail = 23,       ///< From `offset`, read the payload's `RemoteRegion` at the position `value`.
  kWake = 24,       ///< `value` is the ring's `TailWord`.
};

/// The head of every message. Each type uses the fields that it needs.
///
/// An attempt is one run of batches to or from one partition, within one term of its leader. Once
/// the broker has refused it, it ignores that attempt's later batches, so they cannot overtake the
/// one that was refused.
struct Head {
  std::uint32_t partition = 0;
  std::uint32_t attempt = 0;  ///< Counts from 1.
  Offset offset = 0;
  std::int64_t value = 0;
  Offset committed = 0;  ///< The partition's end, in a kStarted or a kRecords.
};

struct Subscription {
  StartPosition::Kind kind{};
  std::uint8_t wants_ring = 0;
  /// The broker sends no records while those that it has no kCredit for cost this much. The latest
  /// figure holds for the whole connection.
  std::uint16_t read_ahead_kib = UINT16_MAX;
  /// The epoch and the end of the last batch that the client has had, if any. With them the broker
  /// can tell that its log has lost records, even once others have taken their offsets.
  Epoch last_epoch = -1;
  Offset last_end = 0;
};

inline constexpr Code kDiskIsBehind = Code::kRequestTimedOut;
/// Kafka has no code for this.
inline constexpr Code kReadRecordsAreLost = static_cast<Code>(1000);

/// The batches of an attempt that may be uncommitted. A log recognises no more of them if they are
/// sent again.
inline constexpr std::size_t kBatchesInFlight = 5;
inline constexpr std::size_t kMaxReadAheadBytes = 4 * kMiB;
[[nodiscard]] constexpr std::size_t usable_read_ahead(std::size_t bytes) {
  return std::clamp(bytes / kKiB * kKiB, 16 * kKiB, kMaxReadAheadBytes);
}
[[nodiscard]] constexpr std::size_t cost_of_records(std::size_t bytes) { return bytes + kKiB; }

// A partition's tail is a page of control words and then a ring of whole, committed batches. A
// position counts the bytes that have entered the ring. Each ring serves one term of one leader.

inline constexpr std::size_t kTailWordAt = 0;
/// The position below which the ring may have been overwritten. It rises before that happens, so a
/// reader that looks at it after copying knows whether the copy is whole.
inline constexpr std::size_t kTailFloorAt = 64;
inline constexpr std::size_t kTailRingAt = 4 * kKiB;
inline constexpr std::size_t kMaxTailBytes = 4 * kMiB;

struct TailWord {
  static constexpr unsigned kEndBits = 56;

  [[nodiscard]] static TailWord unpack(std::uint64_t word) {
    return {word & ((std::uint64_t{1} << kEndBits) - 1), word >> kEndBits};
  }
  [[nodiscard]] std::uint64_t pack() const {
    return end | std::min<std::uint64_t>(readers, UINT8_MAX) << kEndBits;
  }

  std::uint64_t end = 0;  ///< The position after the last batch.
  std::uint64_t readers = 0;
};

/// A topic and its cluster, as one broker sees them.
struct Layout {
  struct Partition {
    BrokerId leader = kNoBroker;
    Epoch epoch = -1;
  };
  struct Broker {
    BrokerId id = kNoBroker;
    bool alive = false;
    std::string address{};
  };

  std::string cluster_id{};
  BrokerId sender = kNoBroker;
  TopicId topic = 0;  ///< 0 if there is none of that name.
  std::size_t max_batch_bytes = kDefaultMaxBatchBytes;
  bool needs_keys = false;
  bool is_internal = false;
  std::vector<Partition> partitions{};
  std::vector<Broker> brokers{};
};

[[nodiscard]] std::string encode_layout(const Layout& layout);
/// Empty if `bytes` are malformed.
[[nodiscard]] std::optional<Layout> decode_layout(Bytes bytes);

/// Reads a kRefused.
[[nodiscard]] Refusal decode_refusal(const Head& head, Bytes payload);

inline void send_message(MessageLink& link, Message type, const Head& head, Bytes payload = {},
                         const std::shared_ptr<const void>& owner = nullptr) {
  link.send(static_cast<std::uint16_t>(type), rocketnet::internal::encode(head), payload, owner);
}

[[nodiscard]] inline Error protocol_violation() {
  return {Errc::kProtocol,
          "a message of a producer or a consumer was malformed or out of place; upgrade the older "
          "side"};
}

}  // namespace rbmq::internal::native
