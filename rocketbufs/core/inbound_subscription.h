#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>

#include "core/callback_time_slice.h"
#include "core/connection_writer.h"
#include "core/input_state.h"
#include "core/source.h"

namespace rocketbufs::internal {

/// The receiving end of one subscription. A delivery arrives, is dispatched to the callback, is
/// consumed, is read by any splices, and is then credited to the sender.
///
/// It belongs to its loop, except where noted. When run as a job, it returns credit and grants
/// rings.
class InboundSubscription final : public LoopJob {
 public:
  /// What the data callback has asked to happen next.
  enum class CallbackAction : std::uint8_t { kContinue, kDeferred, kPassOver };

  [[nodiscard]] static std::shared_ptr<InboundSubscription> create(
      std::shared_ptr<ConnectionWriter> writer, std::shared_ptr<InputState> input, bid_t bid,
      RingSize size);
  InboundSubscription(std::shared_ptr<ConnectionWriter> writer, std::shared_ptr<InputState> input,
                      bid_t bid, RingSize size);

  /// Handlers for the peer's messages. They return false on a protocol violation.
  [[nodiscard]] bool on_deliveries(std::size_t size, std::size_t count);
  [[nodiscard]] bool on_gap(StreamPosition lost);
  [[nodiscard]] bool on_ring_request(const RingRequest& request);
  void on_credit_request(std::uint64_t seq);

  [[nodiscard]] bool has_undispatched() const { return dispatched_.seq < source_->head().seq; }
  /// Runs the data callback for a bounded number of deliveries. Its exceptions propagate.
  void dispatch_deliveries(const InputCallbacks& callbacks, CallbackTimeSlice& time_slice);
  /// Makes credit for all dispatched deliveries go out without waiting for a full batch.
  void credit_promptly() {
    credit_requested_seq_ = std::max(credit_requested_seq_, dispatched_.seq);
  }
  void set_action(CallbackAction action) {
    action_ = action;
    head_at_action_ = source_->head();
  }
  [[nodiscard]] bool is_deferred() const { return action_ == CallbackAction::kDeferred; }
  /// Ends a deferral, and returns whether there is a delivery to dispatch again. While the data
  /// callback runs, it only takes effect once that has returned.
  [[nodiscard]] bool resume();

  /// Keeps the delivery whose callback is running unconsumed until `release`, even if it is empty.
  /// While any is held, so must each later one be, and the input must not be spliced.
  void hold() {
    if (held_++ == 0) first_held_ = dispatched_;
  }
  /// Consumes the oldest `count` of the held deliveries, and tells the sender at once.
  void release(std::uint64_t count);

  /// Publishes the deliveries that are consumed or spliced to the source's readers.
  void advance();
  /// Sends credit for all that has been consumed, before the subscription ends.
  void send_final_credit() { send_credit(last_credit()); }
  /// Stops accepting deliveries. Those that have arrived can still be dispatched.
  void stop_receiving();
  /// Unsubscribes. The ring stays exposed until `withdraw_ring`.
  void end();
  void withdraw_ring();

  /// Whether it is in the receiver's queue of subscriptions that have deliveries to dispatch.
  bool is_queued = false;

  // Any thread may call the remaining methods.

  [[nodiscard]] bid_t bid() const { return bid_; }
  [[nodiscard]] const std::shared_ptr<Source>& source() const { return source_; }
  /// Returns the subscription whose data callback this thread is in, if it is `bid` of `input`.
  [[nodiscard]] static InboundSubscription* in_callback_of(const InputState* input, bid_t bid) {
    return dispatching_ != nullptr && dispatching_->bid_ == bid &&
                   dispatching_->input_.get() == input &&
                   !dispatching_->cancelled_.load(std::memory_order_relaxed)
               ? dispatching_
               : nullptr;
  }
  /// Marks `bytes` as consumed. Its own callback needs no locked instruction; others hold a lock.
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
  bool tick() override;

  void consume_spliced(std::size_t bytes);
  void send_credit(StreamPosition tail);
  [[nodiscard]] StreamPosition last_credit();
  void replace_ring();
  [[nodiscard]] Result<SharedRing> make_fixed_ring(bool overwrite) const;
  void grant_when_pinned();
  [[nodiscard]] Result<void> grant(SharedRing ring);
  void report_gap(const InputCallbacks& callbacks);
  void refuse_size(std::size_t bytes);

  static inline thread_local InboundSubscription* dispatching_ = nullptr;

  const std::shared_ptr<ConnectionWriter> writer_;
  const std::shared_ptr<InputState> input_;
  const bid_t bid_;
  const RingSize size_;
  std::shared_ptr<Source> source_;

  StreamPosition dispatched_;
  StreamPosition consumed_;
  StreamPosition credited_;
  StreamPosition first_held_;
  std::uint64_t held_ = 0;
  std::uint64_t credit_requested_seq_ = 0;
  std::optional<RingRequest> ring_request_;
  SharedRing next_ring_;                      ///< It is granted once it has been pinned.
  std::array<rocketnet::RegionPin, 2> pins_;  ///< Of the ring and its claim.
  std::optional<std::uint64_t> resumed_seq_;  ///< A delivery that was resumed during its callback.
  CallbackAction action_ = CallbackAction::kContinue;
  StreamPosition head_at_action_;  ///< More arrives while a callback waits.
  bool in_dispatch_ = false;  ///< Unlike `dispatching_`, it holds while other callbacks are nested.
  bool granted_ = false;      ///< Whether the sender may write to the ring.
  bool exposed_ = false;
  bool ended_ = false;

  std::atomic<std::uint64_t> arrived_bytes_ = 0;
  std::atomic<std::uint64_t> consumed_inside_ = 0;  ///< Written by the loop alone.
  std::atomic<std::uint64_t> consumed_outside_ = 0;
  std::atomic<unsigned> splices_ = 0;
  std::atomic<bool> polled_ = false;
  std::atomic<bool> cancelled_ = false;
};

/// One splice of an input. While it is started, deliveries count as consumed once dispatched.
class Splice {
 public:
  explicit Splice(const std::shared_ptr<InboundSubscription>& inbound) : inbound_(inbound) {}
  Splice(const Splice&) = delete;
  Splice& operator=(const Splice&) = delete;
  ~Splice();

  /// Starts the splice. Call it after its readers are added, so that they miss nothing.
  void start();

 private:
  std::weak_ptr<InboundSubscription> inbound_;
  bool started_ = false;
};

}  // namespace rocketbufs::internal
