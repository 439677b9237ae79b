#pragma once

#include <atomic>
#include <limits>
#include <memory>
#include <vector>

#include "core/loop.h"
#include "core/ring.h"
#include "core/spin_lock.h"
#include "rocketbufs/rout.h"

namespace rocketbufs::internal {

class Source;

/// One subscriber's place in a source. It is scheduled when there may be more for it.
class Reader : public Job {
 public:
  using Job::Job;

  /// For a callback that waits on this reader: lets a subscriber on the same worker consume.
  /// Returns false if that subscriber is the one waiting.
  virtual bool hasten() = 0;
  /// Whether its subscriber is standing still with much already waiting. The writer is notified
  /// when that ends. Any thread may call it.
  [[nodiscard]] virtual bool is_jammed() const = 0;

 private:
  friend class Source;  // Its lock guards all of these.
  const void* group_ = nullptr;
  StreamPosition next_;
  StreamPosition held_;  ///< The start of the oldest batch that is not yet released.
  std::size_t batches_out_ = 0;
  bool replaying_ = false;  ///< It starts from the beginning, and has taken nothing yet.
  std::uint64_t stop_seq_ = std::numeric_limits<std::uint64_t>::max();
  /// Whoever has taken the list of sleepers owns the link until it clears the mark.
  std::atomic<bool> asleep_ = false;
  std::shared_ptr<Reader> next_sleeper_;
};

/// Whole deliveries that lie together in memory.
struct Batch {
  SharedRing ring{};
  StreamPosition begin{};
  StreamPosition end{};

  [[nodiscard]] std::size_t bytes() const { return end.byte - begin.byte; }
  [[nodiscard]] std::size_t count() const { return end.seq - begin.seq; }
};

/// A stream of deliveries in a ring, with one writer and any number of readers on any threads.
/// An output buffer and an input are both one, which is why a splice copies nothing.
///
/// The ring holds only payload. Where each delivery ends is kept beside it.
class Source {
 public:
  /// How much a reader can take.
  struct Room {
    std::size_t bytes = 0;
    std::size_t deliveries = 0;
    /// A batch ends with the delivery that reaches this many bytes.
    std::size_t enough_bytes = 0;
  };

  struct Offer {
    enum class Kind { kBatch, kNoRoom, kNothingYet, kFinished } kind;
    Batch batch{};
    std::size_t next_bytes = 0;  ///< The size of the first delivery, taken or not.
    std::uint64_t missed = 0;    ///< Deliveries overwritten before this reader came to them.
    bool is_last_stretch = false;
  };

  /// `writer`, if any, is scheduled whenever room is freed.
  Source(Policy policy, bool is_input, std::weak_ptr<Job> writer)
      : policy_(policy), is_input_(is_input), writer_(std::move(writer)) {}

  // For the writer, which needs no lock to read what it alone changes.

  [[nodiscard]] const SharedRing& ring() const { return ring_; }
  /// Only when drained. Returns the ring that it had.
  SharedRing swap_ring(SharedRing ring, bool overwrite);
  [[nodiscard]] StreamPosition head() const { return head_; }
  /// In overwrite mode, what comes before this is gone.
  [[nodiscard]] StreamPosition floor() const { return floor_; }
  [[nodiscard]] std::uint64_t end_of(std::uint64_t seq) const {
    return ends_[seq & (ends_.size() - 1)];
  }

  [[nodiscard]] StreamPosition after(StreamPosition mark) const {
    return {mark.seq + 1, end_of(mark.seq)};
  }

  /// In overwrite mode, says before writing how far it will go.
  void claim(std::uint64_t position);
  /// Adds deliveries, for which there is room, without showing them to readers.
  void append(std::size_t size, std::size_t count);
  /// Adds deliveries that were lost, and gives up all before them.
  void skip(StreamPosition lost);
  /// Shows readers everything before `mark`.
  void publish(StreamPosition mark);
  /// `append` and `publish`, for one.
  void append_and_publish(std::size_t size);
  /// Readers finish once they have taken what is published.
  void close();

  // For any thread.

  [[nodiscard]] Policy policy() const { return policy_; }
  [[nodiscard]] bool is_input() const { return is_input_; }
  [[nodiscard]] bool overwrites() const { return overwrite_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::size_t ring_bytes() const;
  [[nodiscard]] StreamPosition published() const;
  /// Readers need nothing before this.
  [[nodiscard]] StreamPosition tail() const;
  /// Whether the bytes from `position` on were whole throughout the reads that came before.
  [[nodiscard]] bool is_intact(std::uint64_t position) const;

  /// The contiguous bytes from `position`, which is not before what is published, or from the
  /// oldest that are intact.
  [[nodiscard]] buf_segment view(bid_t bid, std::uint64_t position) const;

  /// From now on, keeps what is published until a reader comes; or, if not `keep`, stops that.
  void keep_for_first_reader(bool keep);
  /// In overwrite mode, readers that are added from now on start with the oldest that is whole.
  void replay_to_new_readers() { replays_ = true; }
  /// Before any reader: keeps what none has taken for the next, until
  /// `keep_for_first_reader(false)`.
  void keep_between_readers() { keeping_ = resumes_ = true; }
  /// Readers are added and stopped by `group`.
  void add_reader(const std::shared_ptr<Reader>& reader, const void* group);
  /// They finish once they have taken what is published.
  void stop_readers(const void* group);
  void stop_reader(Reader& reader);
  void remove_reader(Reader& reader);
  /// See `Reader::is_jammed`.
  [[nodiscard]] bool is_jammed() const;
  void notify_writer() const;
  [[nodiscard]] bool hasten_readers();

  // For readers.

  /// Appends a batch's sizes to `sizes`. After kNothingYet, the reader will be scheduled.
  [[nodiscard]] Offer take(Reader& reader, const Room& room, std::vector<std::uint32_t>& sizes);
  /// Batches are released in the order taken.
  void release(Reader& reader, StreamPosition end);

 private:
  using Readers = std::vector<std::shared_ptr<Reader>>;

  void push_ends(std::size_t size, std::size_t count);
  void wake_readers(std::unique_lock<SpinLock>& lock);
  [[nodiscard]] std::uint64_t claimed() const;
  [[nodiscard]] std::uint64_t catch_up(StreamPosition& next, bool replaying) const;
  [[nodiscard]] StreamPosition gather(StreamPosition begin, std::uint64_t stop_seq,
                                      const Room& room, std::vector<std::uint32_t>& sizes) const;

  const Policy policy_;
  const bool is_input_;
  const std::weak_ptr<Job> writer_;

  mutable SpinLock lock_;
  SharedRing ring_;
  std::vector<std::uint64_t> ends_;
  StreamPosition head_;
  StreamPosition published_;
  StreamPosition floor_;
  /// The next delivery for whoever takes it, under the policies that give each to one reader.
  /// Under broadcast, where the first reader starts if `keeping_`.
  StreamPosition undealt_;
  std::size_t whose_turn_ = 0;
  Readers readers_;
  std::shared_ptr<Reader> sleepers_;
  bool keeping_ = false;
  bool resumes_ = false;   ///< `keeping_` outlasts each reader.
  bool deserted_ = false;  ///< A reader has left.
  bool closed_ = false;
  std::atomic<bool> overwrite_ = false;
  std::atomic<bool> replays_ = false;
  std::uint64_t claimed_ = 0;
};

}  // namespace rocketbufs::internal
