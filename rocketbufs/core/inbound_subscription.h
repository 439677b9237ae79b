#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "core/connection_writer.h"
#include "core/input.h"
#include "core/source.h"
#include "core/turn_limit.h"

namespace rocketbufs::internal {

/// The receiving end of one subscription. A delivery arrives, is shown to the callback, is
/// consumed, is read by any splices, and is then credited to the sender.
///
/// It belongs to its loop, except where noted. As a job, it returns credit and makes rings.
class InboundSubscription final : public Job {
 public:
  /// What the arrival callback has asked for.
  enum class Course : std::uint8_t { kOnward, kDeferred, kPassOver };

  [[nodiscard]] static std::shared_ptr<InboundSubscription> create(
      std::shared_ptr<ConnectionWriter> wire, std::shared_ptr<Input> input, bid_t bid,
      RingSize size);
  InboundSubscription(std::shared_ptr<ConnectionWriter> wire, std::shared_ptr<Input> input,
                      bid_t bid, RingSize size);

  /// These return false if the peer has broken the rules.
  [[nodiscard]] bool on_deliveries(std::size_t size, std::size_t count);
  [[nodiscard]] bool on_gap(StreamPosition lost);
  [[nodiscard]] bool on_want(const WantBody& want);
  void on_ask(std::uint64_t seq);

  [[nodiscard]] bool has_unshown() const { return shown_.seq < source_->head().seq; }
  /// Calls back for a bounded number of deliveries, and lets exceptions through.
  void show(const InputCallbacks& callbacks, TurnLimit& limit);
  /// Returns credit for all that has been shown without waiting for a batch.
  void credit_promptly() { asked_seq_ = std::max(asked_seq_, shown_.seq); }
  void steer(Course course) { course_ = course; }
  [[nodiscard]] bool is_deferred() const { return course_ == Course::kDeferred; }

  /// Passes what has been consumed, or is spliced, to the source's readers.
  void advance();
  /// Tells the sender all that has been consumed, before leaving.
  void settle() { send_credit(last_credit()); }
  /// No more will arrive, though what has may still be shown.
  void stop_receiving();
  /// Unsubscribes. Its ring stays exposed until `withdraw_ring`.
  void end();
  void withdraw_ring();

  /// For the receiver, which keeps a line of those that have something to show.
  bool in_line = false;

  // For any thread.

  [[nodiscard]] bid_t bid() const { return bid_; }
  [[nodiscard]] const std::shared_ptr<Source>& source() const { return source_; }
  /// The inlet whose callback this thread is in, if it is `bid` of `input`.
  [[nodiscard]] static InboundSubscription* being_shown(const Input* input, bid_t bid) {
    return shown_now_ != nullptr && shown_now_->bid_ == bid && shown_now_->input_.get() == input &&
                   !shown_now_->cancelled_.load(std::memory_order_relaxed)
               ? shown_now_
               : nullptr;
  }
  /// Needs no atomic operation in the inlet's own callback. Other callers take turns.
  [[nodiscard]] Result<void> consume(std::size_t bytes, bool in_own_callback);
  [[nodiscard]] std::uint64_t consumed_bytes() const {
    return consumed_inside_.load(std::memory_order_relaxed) +
           consumed_outside_.load(std::memory_order_acquire);
  }
  [[nodiscard]] buf_segment unconsumed();
  /// Stops callbacks at once, ahead of `end`.
  void cancel() { cancelled_ = true; }
  [[nodiscard]] bool is_cancelled() const { return cancelled_; }

 private:
  friend class Splice;

  void run() override;
  bool sweep() override;

  void send_credit(StreamPosition tail);
  [[nodiscard]] StreamPosition last_credit();
  void replace_ring();
  [[nodiscard]] Result<SharedRing> make_fixed_ring(bool overwrite) const;
  [[nodiscard]] Result<void> grant(SharedRing ring, bool overwrite);
  void report_gap(const InputCallbacks& callbacks);
  void refuse_size(std::size_t bytes);

  static inline thread_local InboundSubscription* shown_now_ = nullptr;

  const std::shared_ptr<ConnectionWriter> wire_;
  const std::shared_ptr<Input> input_;
  const bid_t bid_;
  const RingSize size_;
  std::shared_ptr<Source> source_;

  StreamPosition shown_;
  StreamPosition consumed_;
  StreamPosition credited_;
  std::uint64_t asked_seq_ = 0;
  std::optional<WantBody> want_;
  Course course_ = Course::kOnward;
  bool granted_ = false;  ///< The sender may write.
  bool exposed_ = false;
  bool ended_ = false;

  std::atomic<std::uint64_t> arrived_bytes_ = 0;
  std::atomic<std::uint64_t> consumed_inside_ = 0;  ///< Written by the loop alone.
  std::atomic<std::uint64_t> consumed_outside_ = 0;
  std::atomic<unsigned> splices_ = 0;
  std::atomic<bool> polled_ = false;
  std::atomic<bool> cancelled_ = false;
};

/// While one is started, its inlet's deliveries count as consumed once shown.
class Splice {
 public:
  explicit Splice(const std::shared_ptr<InboundSubscription>& inbound) : inbound_(inbound) {}
  Splice(const Splice&) = delete;
  Splice& operator=(const Splice&) = delete;
  ~Splice();

  /// After its readers are in place, so that they miss nothing.
  void start();

 private:
  std::weak_ptr<InboundSubscription> inbound_;
  bool started_ = false;
};

}  // namespace rocketbufs::internal
