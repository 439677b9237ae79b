#pragma once

#include <array>
#include <climits>
#include <functional>
#include <optional>
#include <vector>

#include "protocol/requests.h"
#include "shard/hash_index.h"

namespace nessie::internal {

/// One change to one key, as a sink is given it. The index already has the item's new state, from
/// which the whole entry can be read. It is valid only during `LogSink::append`.
struct LogRecord {
  std::uint64_t sequence = 0;
  ItemId id = 0;
  /// The greater of the depths of the key's old and new schemes.
  unsigned depth = 0;
  Item before;
  /// Its value before. Meaningful if that was live, or is now being marked as lost.
  Bytes old_value;
  /// The next change belongs with this one, and follows before the worker is polled again. A sink
  /// that takes depth 0 keeps all of such a run or none of it, and acknowledges it whole.
  bool continued = false;
};

/// A destination of a shard's changes, such as its followers. It gets them in the order of their
/// sequence numbers, which have gaps where a change was not for it.
class LogSink {
 public:
  LogSink() = default;
  LogSink(const LogSink&) = delete;
  LogSink& operator=(const LogSink&) = delete;
  virtual ~LogSink() = default;

  /// Succeeds if a change of this depth may be logged now.
  [[nodiscard]] virtual Result<void> admits(unsigned depth) const = 0;
  /// Starts to store the change, and returns how many bytes that holds up until it commits.
  virtual std::size_t append(const LogRecord& record) = 0;
  /// The sequence number up to which it needs no more time for changes of this depth.
  [[nodiscard]] virtual std::uint64_t acknowledged(unsigned depth) const = 0;
  /// Fails if those changes are not as safe as their depth promises. Their writers get the error.
  [[nodiscard]] virtual Result<void> check_stored(unsigned depth) const = 0;
  /// Reports that every change up to this one has been published.
  virtual void on_commit(std::uint64_t sequence) = 0;
};

/// Lets a task wait until some changes have been published. It must last until then.
struct CommitWaiter {
  explicit CommitWaiter(Scheduler& scheduler) : group(scheduler, Time::max()) {}

  WaitGroup group;
  Result<void> outcome;  ///< As `LogSink::check_stored`.
};

/// The one way to change an owned shard's keys. It numbers each change, passes it to the sinks that
/// it concerns, and publishes it to readers once they all have it. A change is never taken back.
///
/// An item that is changed must not be busy, nor unrestored if it is in a coded heap.
class MutationLog {
 public:
  /// About the most that sinks are made to hold of changes that have not committed.
  static constexpr std::size_t kMaxUncommittedBytes = 64 * kMiB;

  explicit MutationLog(HashIndex& index) : index_(index) {}

  /// Passes every change of at least `min_depth` to `sink`, which must outlive the log's use.
  /// Only before the first change.
  void add_sink(LogSink& sink, unsigned min_depth);
  /// Numbers the changes on from an earlier owner's last. Only before the first change.
  void continue_after(std::uint64_t sequence);

  /// Whether any sink takes changes of this depth, so that they are not published at once.
  [[nodiscard]] bool delays(unsigned depth) const { return depth >= min_depth_; }
  /// Succeeds if every sink concerned admits a change of this depth.
  [[nodiscard]] Result<void> admits(unsigned depth) const;
  /// Whether so much follows the oldest uncommitted change that further ones should wait.
  [[nodiscard]] bool congested() const {
    return logged_bytes_ - committed_bytes_ >= kMaxUncommittedBytes;
  }
  [[nodiscard]] bool idle() const { return logged_bytes_ == committed_bytes_; }

  /// Gives the item the entry at `place`, or without one erases it. `responder` gets `outcome` when
  /// the change is published.
  void replace(ItemId id, std::optional<CellAddress> place, Responder responder = {},
               const Outcome& outcome = {});
  /// The same for a task. `continued` is as `LogRecord`'s.
  void replace(ItemId id, std::optional<CellAddress> place, CommitWaiter& waiter, bool continued);
  /// Gives an unrestored item its value. That is no change to the sinks, which have it already.
  void restore(ItemId id, Bytes value);
  /// Records that an unrestored item's value is gone. `residue` is what the sinks take it to be.
  void mark_lost(ItemId id, Bytes residue);

  /// Publishes and answers what the sinks have acknowledged. Returns whether there was any.
  bool commit();
  /// Gives `why` to the writers of the changes that wait for the sinks. Those stay as they are, and
  /// are published if the sinks acknowledge them after all.
  void refuse_pending(const Error& why);

  /// Told of every change as it is logged, once the index has it. It may be empty.
  std::function<void(ItemId)> on_change;

 private:
  struct Subscription {
    LogSink* sink = nullptr;
    unsigned min_depth = 0;
  };
  struct Pending {
    std::uint64_t sequence = 0;
    std::uint64_t offset = 0;  ///< How many bytes were logged before it.
    ItemId id = 0;
    std::optional<CellAddress> old_place{};
    Responder responder{};
    Outcome outcome{};
    CommitWaiter* waiter = nullptr;
    bool continued = false;
  };

  void replace(std::optional<CellAddress> place, Pending&& pending);
  void append(const Item& before, const Item& after, Bytes old_value, Pending&& pending);
  bool commit_depth(unsigned depth);
  void publish(const Pending& pending, const Result<void>& stored);

  HashIndex& index_;
  std::vector<Subscription> sinks_;
  unsigned min_depth_ = UINT_MAX;  ///< The least among `sinks_`.
  /// By depth, so that a change does not wait for followers that it has nothing to do with.
  std::array<Queue<Pending>, kMaxDepth + 1> pending_;
  std::uint64_t sequence_ = 0;
  std::uint64_t committed_ = 0;
  std::uint64_t logged_bytes_ = 0;
  std::uint64_t committed_bytes_ = 0;  ///< The offset of the oldest pending change.
};

}  // namespace nessie::internal
