#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/codec.h"
#include "base/queue.h"
#include "rbmq/common/message_link.h"
#include "rbmq/common/outcome.h"
#include "rbmq/groups/ack_state.h"
#include "rbmq/records/record_reader.h"
#include "rocketbufs/rbmq_queue.h"

// What the clients of queue groups and the brokers say to one another. A connection carries one
// request, and after a join that succeeds, that member's traffic. The client is the one to hang up.

namespace rbmq::internal::groups {

enum class QueueMessage : std::uint16_t {
  // From a client.
  kRequest = 1,  ///< An encoded `QueueRequest`.
  kUpdate = 2,   ///< An `UpdateHead`, and any number of `Settlement`s.
  kBegin = 3,    ///< The head is a `Settlement` that names the record it is about to handle.
  // From a broker.
  kDirectory = 4,  ///< An encoded `Directory`. Unless this is the coordinator, nothing follows.
  kRefused = 5,    ///< The head is a `Code`, and the payload its message. Nothing follows.
  /// The head is the group's id, or for a deletion the count of records. For a member, the payload
  /// is the dead-letter topic, if the group uses one.
  kAccepted = 6,
  kRecords = 7,    ///< The head is 1 if the member now holds only one. See `RecordQueue`.
  kCommitted = 8,  ///< The head counts the settlements of this connection that are committed.
  kTimedOut = 9,   ///< The member has lost all that it held, and is not taking.
};

inline constexpr std::uint32_t kMaxQueuePrefetch = 4096;
inline constexpr std::uint32_t kMaxMaxDeliveries = 10'000;
inline constexpr std::size_t kMaxSettlementsAtOnce = 2048;
inline constexpr std::size_t kMaxQueueRequestBytes = 64 * kKiB;
inline constexpr std::size_t kMaxRecordsBytes = kMaxOpenedBytes + kMiB;

inline void send(MessageLink& link, QueueMessage type, Bytes head = {}, Bytes payload = {}) {
  link.send(static_cast<std::uint16_t>(type), head, payload);
}

struct QueueRequest {
  enum class Kind : std::uint8_t { kJoin, kCreate, kDelete, kDiscard };

  Kind kind = Kind::kJoin;
  std::string topic{};
  std::string group{};
  QueueGroupOptions settings{};
  std::uint64_t known_group = 0;  ///< The id of the group that a member is coming back to, or 0.
  std::size_t prefetch = 1;
  Duration ack_timeout{};
  std::uint64_t member = 0;  ///< Random, and the same on each of a member's connections.
};

/// Errors: kInvalidGroupId, kInvalidTopic, kInvalidRequest.
[[nodiscard]] Outcome<void> check_request(const QueueRequest& request);
/// `request` has been checked.
[[nodiscard]] std::string encode_request(const QueueRequest& request);
/// Errors: those of `check_request`.
[[nodiscard]] Outcome<QueueRequest> decode_request(Bytes bytes);

struct Directory {
  BrokerId self = kNoBroker;
  BrokerId coordinator = kNoBroker;
  std::map<BrokerId, std::string> addresses{};
};

[[nodiscard]] std::string encode_directory(const Directory& directory);
[[nodiscard]] std::optional<Directory> decode_directory(Bytes bytes);

struct UpdateHead {
  std::uint8_t is_taking = 0;
  std::uint8_t extends = 0;
};

/// It names its record by place, so that any later coordinator understands it.
struct Settlement {
  enum class Action : std::uint16_t {
    kAcknowledge,
    kHandBack,
    kRelease,  ///< Gives it back with no failure.
    kReturn,   ///< The same, and nobody has seen it.
    kClaim,    ///< The member still has it in hand, from an earlier connection.
    kLeave,    ///< Releases all that the member holds.
  };

  Offset offset = 0;
  std::int64_t delay_ms = 0;
  std::uint32_t partition = 0;
  /// The record's failures when it was dealt. A hand-back that is sent again no longer matches.
  std::uint16_t failures = 0;
  Action action = Action::kAcknowledge;

  [[nodiscard]] Place place() const { return {partition, offset}; }
};
static_assert(sizeof(Settlement) == 24);
static_assert(kMaxSettlementsAtOnce * sizeof(Settlement) <= kMaxQueueRequestBytes);

/// Precedes a record's key, value and headers. Each header is two lengths, a name and a value.
struct RecordHead {
  Offset offset = 0;
  Millis time = 0;
  std::uint32_t partition = 0;
  std::uint32_t bytes = 0;  ///< With this head.
  std::int32_t key_bytes = -1;
  std::int32_t value_bytes = -1;
  std::uint32_t header_count = 0;
  std::uint16_t earlier_deliveries = 0;
  std::uint16_t failures = 0;

  [[nodiscard]] Place place() const { return {partition, offset}; }
};
static_assert(sizeof(RecordHead) == 40);

/// Copies of records, in the form in which they are sent, so that a run of them is a message.
class RecordQueue {
 public:
  [[nodiscard]] static std::size_t bytes_for(const StoredRecord& record);

  [[nodiscard]] bool empty() const { return count_ == 0; }
  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] Bytes bytes() const { return bytes_.bytes(); }

  void push(const StoredRecord& record, const Attempts& attempts);
  /// Copies a peer's run of records and checks the copy. Returns false, and keeps none, if it is
  /// malformed.
  [[nodiscard]] bool push_received(Bytes run);

  /// The head of the record that starts so many bytes from the front.
  [[nodiscard]] RecordHead head_at(std::size_t position) const {
    RecordHead head;
    std::memcpy(static_cast<void*>(&head), bytes().data() + position, sizeof head);
    return head;
  }
  /// Fills in all of `record` but its topic. It is valid until the next call that is not const.
  void read_front(StoredRecord& record);
  void pop(std::size_t records, std::size_t their_bytes);
  /// Gives back its spare memory, if that is most of it.
  void trim();

 private:
  [[nodiscard]] bool read(Bytes whole, StoredRecord& record);

  ByteQueue bytes_;
  std::size_t count_ = 0;
  std::vector<Header> headers_;
};

}  // namespace rbmq::internal::groups
