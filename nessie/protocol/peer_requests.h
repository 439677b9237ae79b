#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "format/item.h"
#include "protocol/requests.h"

// The messages between the nodes of a replicated store. A shard's owner, its *home*, sends a log of
// changes to its *followers*; replication/log.h describes the changes.

namespace nessie::internal {

/// The sender and the intended receiver. It follows the fields of each request and notice to a
/// node.
struct Envelope {
  std::uint64_t addressee = 0;  ///< The `Role::since` of the node that it is meant for.
  std::uint64_t term = 0;       ///< The sender's.
  std::uint32_t shard = 0;      ///< The sender's, within its coding group. That is its role.
  std::uint32_t group = 0;
};

inline std::optional<Envelope> envelope_of(const RpcMessage& message) {
  Bytes last = message.head.last(std::min(message.head.size(), sizeof(Envelope)));
  return take<Envelope>(last);
}

// Between any two members.

/// Asks for a `HeartbeatAck`.
struct Heartbeat {
  static constexpr Method kMethod = Method::kHeartbeat;

  std::uint64_t sender = 0;  ///< Its `MemberId`.
  std::uint64_t epoch = 0;   ///< The latest that the sender knows.
};

struct HeartbeatAck {
  static constexpr Method kMethod = Method::kHeartbeatAck;

  std::uint64_t member = 0;  ///< The `MemberId` of whoever answers at that address.
  std::uint64_t disk_full = 0;
};

/// Asks for a member's state. The reply's body is an encoded `Member`.
struct ProbeRequest {
  static constexpr Method kMethod = Method::kProbe;
  using Reply = NoFields;
  enum Flags : std::uint32_t {
    kHoldWrites = 1,  ///< The sender is about to leave, so hold back the writes that need it.
    kStoreStops = 2,  ///< Every member is stopping.
  };

  Heartbeat from{};
  std::uint32_t flags = 0;
  std::uint32_t unused = 0;
};

// From a home to its followers.

/// For each position among a home's followers, the last committed change that went to it. A
/// follower that has not got that far has an old disk. All zeros in a store without disks.
using RequiredChanges = std::array<std::uint64_t, kMaxDepth>;

/// A batch of the log. The body is its changes, and an `AppendAck` comes back.
struct BatchHead {
  static constexpr Method kMethod = Method::kAppend;
  enum Flags : std::uint32_t {
    kFresh = 1,    ///< The follower is to discard whatever it holds of this shard.
    kResumed = 2,  ///< This stream goes on from the sealed one.
    kSynced = 4,   ///< The follower now holds all that it should.
  };

  std::uint64_t number = 0;       ///< From 1, within the stream.
  std::uint64_t through = 0;      ///< No record up to this one is still to come.
  std::uint64_t committed = 0;    ///< Every follower has its records up to this one.
  std::uint64_t discardable = 0;  ///< Nobody will ask to go back before this one.
  std::uint32_t stream = 0;       ///< From 1, within the term.
  std::uint32_t flags = 0;
  std::uint64_t base = 0;  ///< The `through` that the follower must have had before.
  RequiredChanges required{};
};

struct AppendAck {
  static constexpr Method kMethod = Method::kAppendAck;

  std::uint64_t number = 0;
  std::uint32_t stream = 0;
  std::uint32_t error =
      0;  ///< 0, or an `Errc`: kNotFound if the follower has discarded the stream.
};

/// Makes a follower refuse earlier terms. The reply's body is a `SealReply`, and then the changes
/// that may be uncommitted.
struct SealRequest {
  static constexpr Method kMethod = Method::kSeal;
  using Reply = NoFields;
};

struct SealReply {
  std::uint64_t through = 0;
  std::uint64_t in_sync = 0;
  // What a home has told it last, which exposes the old disks of others.
  std::uint64_t term = 0;
  std::uint64_t committed = 0;
  RequiredChanges required{};
};

/// Asks for a page of a shard's keys. The reply's body is the `ItemId` to go on from, or kNoItem,
/// and then changes without their values.
struct ListRequest {
  static constexpr Method kMethod = Method::kList;
  using Reply = NoFields;

  ItemId first = 0;
};
/// A page ends with the key that takes it past this.
inline constexpr std::size_t kListPageBytes = 224 * kKiB;

/// Asks for the values of the `ItemId`s in the body. The reply's body has for each a 32-bit length
/// and the value, or kNoCopy.
struct CopiesRequest {
  static constexpr Method kMethod = Method::kFetchCopies;
  using Reply = NoFields;
};
inline constexpr std::uint32_t kNoCopy = UINT32_MAX;

/// A moment in a shard's log.
struct LogPosition {
  std::uint64_t term = 0;  ///< 0 for whenever.
  std::uint64_t sequence = 0;
  std::uint64_t shard = 0;
};

/// Asks for parity as it was at some moments. The body is the `LogPosition`s, then `Range`s of the
/// parity heap. The reply's body has a bit for each of those shards that the parity does not cover
/// yet, and if there is none, the bytes. kWouldBlock means that the follower has not got that far.
struct ParityRequest {
  static constexpr Method kMethod = Method::kFetchParity;
  using Reply = NoFields;

  SchemeCode scheme = 0;
  std::uint16_t log_positions = 0;  ///< The number of `LogPosition`s.
};

// From a home to another home.

/// Asks for the `Range`s of a coded heap that are in the body. That home's followers keep what they
/// need to go back to this moment, until an `UnpinNotice`. The reply's body is the bytes, the
/// `Range`s among them that are not restored yet, and a `DataReply`.
struct DataRequest {
  static constexpr Method kMethod = Method::kFetchData;
  using Reply = NoFields;

  SchemeCode scheme = 0;
  std::uint16_t task_id = 0;  ///< Tells the sender's concurrent requests apart.
};

struct DataReply {
  LogPosition log_position;
  std::uint32_t unknown_ranges = 0;
  std::uint32_t restoring = 0;  ///< Whether any of its values is unrestored.
};

struct UnpinNotice {
  static constexpr Method kMethod = Method::kUnpin;

  DataRequest request{};
};

/// From a new home to the role's last holder, which is stopping.
struct HandOverRequest {
  static constexpr Method kMethod = Method::kHandOver;
  using Reply = NoFields;
  enum Step : std::uint32_t {
    kList,     ///< As a `ListRequest`, from the item in `start`.
    kFetch,    ///< As a `CopiesRequest`, but for one piece of each value, from the byte in `start`.
    kRelease,  ///< The sender has every value.
  };

  std::uint64_t donor = 0;  ///< The receiver's `MemberId`.
  Step step = kList;
  std::uint32_t start = 0;
};
inline constexpr std::size_t kHandOverPieceBytes = 4 * kMiB;

// From a home to a home of the next generation.

/// The body is keys as they are now, each a `CopiedKey`, the key and the value. The reply's body is
/// how many of them were taken, in 32 bits; the rest are to be sent again. An empty one succeeds
/// only once all that was taken is as safe as its scheme promises.
/// Errors: kNoMemory or kLimit, if the keys do not fit; others pass.
struct CopyKeysRequest {
  static constexpr Method kMethod = Method::kCopyKeys;
  using Reply = NoFields;

  std::uint64_t number = 0;  ///< Rises, so that one which was delayed cannot undo a later one.
};

struct CopiedKey {
  enum class State : std::uint64_t { kLive, kErased, kLost };  // Only a live one has its value.

  EntryHeader entry;
  State state = State::kLive;
};

inline Error garbled() {
  return {Errc::kProtocol, "a message between nodes was malformed or out of place"};
}

}  // namespace nessie::internal
