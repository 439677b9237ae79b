#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "rbmq/native/client.h"
#include "rocketbufs/rbmq_queue.h"

// The clients of durable queue groups, without threads or waits, as those of native/client.h are.

namespace rbmq::internal::groups {

using GroupSettings = QueueGroupOptions;

/// A member of a group, which it creates if need be. It follows the coordinator through failovers.
class MemberEngine {
 public:
  struct Options {
    std::string group;
    GroupSettings settings{};
    std::size_t prefetch = 64;
    /// As `QueueMemberOptions`'s.
    Duration ack_timeout = std::chrono::seconds(30);
    /// Is given the group's dead-letter topic, if it uses one, before any record is taken. Its
    /// error becomes the engine's.
    std::function<Result<void>(std::string_view)> check_dead_letters{};
  };

  /// Names one delivery. It is never used twice by one engine.
  using Ticket = std::uint64_t;
  struct Delivery {
    const StoredRecord& record;
    Ticket ticket = 0;
    std::uint32_t earlier_deliveries = 0;
  };

  [[nodiscard]] static std::unique_ptr<MemberEngine> open(Worker& worker, native::ClientSetup setup,
                                                          std::string topic,
                                                          const Options& options);
  MemberEngine() = default;
  MemberEngine(const MemberEngine&) = delete;
  MemberEngine& operator=(const MemberEngine&) = delete;
  /// Ends the connection at once. What it holds goes to the others, and unless `leave` came first,
  /// the coordinator takes it for a crash, which counts against the record that was in hand.
  virtual ~MemberEngine() = default;

  /// Whether it has joined, at least once, a group that is durable.
  [[nodiscard]] virtual bool ready() const = 0;
  /// As `ConsumerEngine::take`. `accept` should only pass the record on, since the coordinator
  /// learns afterwards that it is in hand. It may settle tickets, its own included.
  virtual std::size_t take(const std::function<bool(const Delivery&)>& accept) = 0;

  /// Takes the next record, if one has arrived, and gives it to `use`.
  virtual bool take_one(const std::function<void(const Delivery&)>& use) = 0;

  // These do nothing for a ticket that has been settled.
  virtual void acknowledge(Ticket ticket) = 0;
  /// Gives a record back as failed, to be delivered again after `delay`.
  virtual void hand_back(Ticket ticket, Duration delay) = 0;
  /// Gives a record back at once, which does not count as a failure.
  virtual void release(Ticket ticket) = 0;
  /// Restarts its `ack_timeout`.
  virtual void extend() = 0;
  /// Takes no more, and gives back what `take` has not accepted, which does not count as a failure.
  virtual void stop_taking() = 0;
  /// Does that, and also gives back what has been accepted and not settled. No failure is counted.
  /// Keep the engine until it is `settled`, to be sure that the coordinator has heard.
  virtual void leave() = 0;

  /// Whether every acknowledgement, hand-back and leaving so far is committed.
  [[nodiscard]] virtual bool settled() const = 0;
  /// These count them, for a caller that goes on settling while it waits for the earlier ones.
  [[nodiscard]] virtual std::uint64_t settlements() const = 0;
  [[nodiscard]] virtual std::uint64_t committed() const = 0;
  /// A failure is final.
  [[nodiscard]] virtual const Result<void>& status() const = 0;
  /// Notified when `ready`, `committed` or `status` has changed, or `take` has more to offer.
  [[nodiscard]] virtual Signal& changed() = 0;
};

/// Makes a group before its first member comes. It may exist already.
[[nodiscard]] Pending create_group(Worker& worker, native::ClientSetup setup, std::string topic,
                                   std::string group, const GroupSettings& settings,
                                   std::function<void(Result<void>)> done);
/// Ends a group, and gives the number of records that it had not finished. Errors: kNotFound,
/// kExists (it has a member, or such records and `discard` is false).
[[nodiscard]] Pending delete_group(Worker& worker, native::ClientSetup setup, std::string topic,
                                   std::string group, bool discard,
                                   std::function<void(Result<std::uint64_t>)> done);

}  // namespace rbmq::internal::groups
