#pragma once

#include "base/codec.h"
#include "rbmq/log/log_store.h"

// What two brokers say to each other. Both ends send the same messages, since each may lead some of
// their partitions and follow in others.

namespace rbmq::internal::replication {

enum class PeerMessage : std::uint16_t {
  kHello = 1,    ///< The head is a `Hello`.
  kNotes = 2,    ///< The head is a `PeerStatus`, and the payload any number of `Note`s.
  kRecords = 3,  ///< The head is a `Note`, and the payload whole batches.
};

/// The caller's first message. A link joins two runs that each has seen registered.
struct Hello {
  BrokerId from = kNoBroker;
  BrokerId to = kNoBroker;
  std::uint64_t from_incarnation = 0;
  std::uint64_t to_incarnation = 0;
};

struct PeerStatus {
  std::uint64_t seen = 0;      ///< The last change to the metadata that the sender has acted on.
  std::uint64_t credited = 0;  ///< How many bytes of records it has made room after, in all.
  std::uint64_t draining = 0;
  friend bool operator==(const PeerStatus&, const PeerStatus&) = default;
};

/// A message about one partition in one epoch.
///
/// A leader opens a *session* with each follower. They first find where their logs part, and then
/// the leader pushes. Notes of any other session or epoch are ignored.
struct Note {
  enum class Kind : std::uint16_t {
    // From a leader. All carry its `committed` and `start`.
    kProbe = 1,     ///< Opens a session. `offset` is its end.
    kCut = 2,       ///< Its records up to `log_epoch` end at `offset`.
    kReset = 3,     ///< The follower is to start afresh at `start`.
    kBegin = 4,     ///< The logs agree. Everything that is committed lies before `offset`.
    kProgress = 5,  ///< Also the head of kRecords.
    // From a follower.
    kPosition = 6,  ///< Its log ends at `offset`, in `log_epoch`. It answers the first three.
    kAck = 7,       ///< It has everything before `offset` safe, and nothing before `start`.
    kRefusal = 8,   ///< Ends the session.
    // Between members that look for a leader.
    kAsk = 9,
    kAnswer = 10,  ///< As kPosition. The sender will follow this epoch no further.
  };

  // Bits of `flags`.
  static constexpr std::uint16_t kDamaged = 1;
  static constexpr std::uint16_t kMayHaveLost = 2;  ///< See `LogStore::may_have_lost_records`.
  static constexpr std::uint16_t kAbandoned = 4;    ///< Only a new epoch can help.
  static constexpr std::uint16_t kIncomplete = 8;   ///< It is known to lack committed records.
  static constexpr std::uint16_t kTrusted = 16;     ///< In kAck: it has lost nothing.
  static constexpr std::uint16_t kUnwritable = 32;  ///< In kAck: it takes no more records.

  TopicId topic = 0;
  PartitionIndex partition = 0;
  Epoch epoch = 0;
  Kind kind{};
  std::uint16_t flags = 0;
  Epoch log_epoch = -1;
  std::uint64_t session = 0;
  Offset offset = 0;
  Offset committed = 0;
  Offset start = 0;

  [[nodiscard]] log::PartitionKey key() const { return {topic, partition}; }
};
static_assert(sizeof(Note) == 56 && rocketnet::internal::WireStruct<Note>);

}  // namespace rbmq::internal::replication
