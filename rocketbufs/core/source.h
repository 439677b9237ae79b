#pragma once

#include <atomic>
#include <limits>
#include <memory>
#include <vector>

#include "core/ring.h"
#include "core/spin_lock.h"
#include "core/worker_loop.h"
#include "rocketbufs/rout.h"

namespace rocketbufs::internal {

class Source;

/// One subscriber's position in a source. It is scheduled when there may be more to read.
class SourceReader : public LoopJob {
 public:
  using LoopJob::LoopJob;

  /// Lets a subscriber on this worker consume, for a callback that is waiting on this reader.
  /// Returns false if that subscriber is the one waiting, which is a deadlock.
  virtual bool try_unblock() = 0;
  /// Whether its subscriber is stalled with a large backlog. The writer is notified when that ends.
  /// Any thread may call it.
  [[nodiscard]] virtual bool is_backlogged() const = 0;

 private:
  friend class Source;  // The source's lock guards all of these.
  const void* group_ = nullptr;
  StreamPosition next_;
  StreamPosition held_;  ///< The start of the oldest batch that is not yet released.
  std::size_t batches_out_ = 0;
  bool replaying_ = false;  ///< It starts from the beginning, and has taken nothing yet.
  std::uint64_t stop_seq_ = std::numeric_limits<std::uint64_t>::max();
  /// Whether it is on the sleepers' list. Whoever took the list owns the link until clearing this.
  std::atomic<bool> asleep_ = false;
  std::shared_ptr<SourceReader> next_sleeper_;
};

/// A run of whole deliveries that is contiguous in memory.
struct Batch {
  SharedRing ring{};
  StreamPosition begin{};
  StreamPosition end{};

  [[nodiscard]] std::size_t bytes() const { return end.byte - begin.byte; }
  [[nodiscard]] std::size_t count() const { return end.seq - begin.seq; }
};

/// A stream of deliveries in a ring, with one writer and any number of readers on any threads.
/// Output buffers and inputs are both sources, which is why a splice copies nothing.
///
/// The ring holds only payload. The end of each delivery is kept in a separate array.
class Source {
 public:
  /// The limits on one batch, set by the subscriber's credit.
  struct BatchLimits {
    std::size_t bytes = 0;
    std::size_t deliveries = 0;
    /// A batch ends with the delivery that reaches this many bytes.
    std::size_t enough_bytes = 0;
  };

  struct TakeResult {
    enum class Kind { kBatch, kNoRoom, kNothingYet, kFinished } kind;
    Batch batch{};
    std::size_t next_bytes = 0;  ///< The size of the first delivery, taken or not.
    std::uint64_t missed = 0;    ///< Deliveries overwritten before this reader reached them.
    bool is_ending = false;
  };

  /// `writer`, if any, is scheduled whenever room is freed.
  Source(Policy policy, bool is_input, std::weak_ptr<LoopJob> writer)
      : policy_(policy), is_input_(is_input), writer_(std::move(writer)) {}

  // These are for the writer, which needs no lock to read what it alone changes.

  [[nodiscard]] const SharedRing& ring() const { return ring_; }
  /// Replaces the ring, which must be drained, and returns the old one.
  SharedRing swap_ring(SharedRing ring, bool overwrite);
  [[nodiscard]] StreamPosition head() const { return head_; }
  /// Returns the position before which deliveries are lost, in overwrite mode.
  [[nodiscard]] StreamPosition floor() const { return floor_; }
  [[nodiscard]] std::uint64_t end_of(std::uint64_t seq) const {
    return ends_[seq & (ends_.size() - 1)];
  }

  [[nodiscard]] StreamPosition after(StreamPosition position) const {
    return {position.seq + 1, end_of(position.seq)};
  }

  /// Declares, in overwrite mode, how far the writer is about to write.
  void claim(std::uint64_t position);
  /// Adds deliveries, for which there must be room, without publishing them to readers.
  void append(std::size_t size, std::size_t count);
  /// Adds deliveries that were lost, and discards all before them.
  void skip(StreamPosition lost);
  /// Makes everything before `position` visible to readers.
  void publish(StreamPosition position);
  /// Appends and publishes one delivery.
  void append_and_publish(std::size_t size);
  /// Ends the stream. Readers finish once they have taken what is published.
  void close();

  // Any thread may call these.

  [[nodiscard]] Policy policy() const { return policy_; }
  [[nodiscard]] bool is_input() const { return is_input_; }
  [[nodiscard]] bool overwrites() const { return overwrite_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::size_t ring_bytes() const;
  [[nodiscard]] StreamPosition published() const;
  /// Returns the position before which no reader needs anything.
  [[nodiscard]] StreamPosition tail() const;
  /// Whether the bytes from `position` on were not overwritten during the caller's earlier reads.
  [[nodiscard]] bool is_intact(std::uint64_t position) const;

  /// Returns the contiguous bytes from `position`, or from the oldest intact delivery if that is
  /// later. `position` must not precede what is published.
  [[nodiscard]] buf_segment view(bid_t bid, std::uint64_t position) const;

  /// Starts, or stops, keeping what is published until a reader is added.
  void keep_for_first_reader(bool keep);
  /// Makes readers added from now on start at the oldest intact delivery, in overwrite mode.
  void replay_to_new_readers() { replays_ = true; }
  /// Keeps untaken data for the next reader, until `keep_for_first_reader(false)`. Call it first.
  void keep_between_readers() { keeping_ = resumes_ = true; }
  /// Adds a reader. `group` identifies it to `stop_readers`.
  void add_reader(const std::shared_ptr<SourceReader>& reader, const void* group);
  /// Makes the group's readers finish once they have taken what is published.
  void stop_readers(const void* group);
  void stop_reader(SourceReader& reader);
  void remove_reader(SourceReader& reader);
  /// Whether any reader `is_backlogged`.
  [[nodiscard]] bool is_backlogged() const;
  void notify_writer() const;
  [[nodiscard]] bool try_unblock_readers();

  // These are for readers.

  /// Takes a batch, appending its sizes to `sizes`. After kNothingYet, `reader` will be scheduled.
  [[nodiscard]] TakeResult take(SourceReader& reader, const BatchLimits& room,
                                std::vector<std::uint32_t>& sizes);
  /// Releases the reader's oldest batch, which ends at `end`.
  void release(SourceReader& reader, StreamPosition end);

 private:
  using Readers = std::vector<std::shared_ptr<SourceReader>>;

  void push_ends(std::size_t size, std::size_t count);
  void wake_readers(std::unique_lock<SpinLock>& lock);
  [[nodiscard]] std::uint64_t claimed() const;
  [[nodiscard]] std::uint64_t skip_overwritten(StreamPosition& next, bool replaying) const;
  [[nodiscard]] StreamPosition gather_batch(StreamPosition begin, std::uint64_t stop_seq,
                                            const BatchLimits& room,
                                            std::vector<std::uint32_t>& sizes) const;

  const Policy policy_;
  const bool is_input_;
  const std::weak_ptr<LoopJob> writer_;

  mutable SpinLock lock_;
  SharedRing ring_;
  std::vector<std::uint64_t> ends_;
  StreamPosition head_;
  StreamPosition published_;
  StreamPosition floor_;
  /// The next delivery to assign, under the policies that give each to one reader. Under broadcast,
  /// it is where the first reader starts if `keeping_`.
  StreamPosition next_unassigned_;
  std::size_t round_robin_index_ = 0;
  Readers readers_;
  std::shared_ptr<SourceReader> sleepers_;
  bool keeping_ = false;
  bool resumes_ = false;  ///< `keeping_` outlasts each reader.
  bool reader_has_left_ = false;
  bool closed_ = false;
  std::atomic<bool> overwrite_ = false;
  std::atomic<bool> replays_ = false;
  std::uint64_t claimed_ = 0;
};

}  // namespace rocketbufs::internal
