#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "rocketbufs/connection.h"
#include "rocketbufs/runtime.h"
#include "rocketbufs/types.h"
#include "rocketnet/export.h"

namespace rocketbufs {
class rIn;

/// Who gets each delivery.
enum class Policy {
  kBroadcast,
  kRoundRobin,      ///< Each subscriber in turn. A full one holds the rest up.
  kFirstAvailable,  ///< Any one subscriber that has room.
};

struct BufferOptions {
  /// Who gets each delivery. Except under kBroadcast, data always waits for a subscriber.
  Policy policy = Policy::kBroadcast;
  /// Turns flow control off: new data replaces the oldest, and a slow subscriber is told what it
  /// missed. Needs a fixed size and kBroadcast.
  bool overwrite = false;
  /// What is delivered before anyone has subscribed waits in the ring for the first subscriber.
  /// Otherwise it is dropped, as it is once every subscriber has left, unless
  /// `keep_for_next_subscriber` is set.
  bool keep_for_first_subscriber = true;
  /// In overwrite mode, every subscriber starts with the oldest delivery that is still whole, and
  /// is told of all before it as a gap.
  bool replay = false;
  /// For a broadcast to one subscriber at a time, such as a peer that reconnects: whenever there is
  /// none, what is not yet sent waits for the next. A callback cannot wait for that one.
  bool keep_for_next_subscriber = false;
};

struct SpliceOptions {
  /// The id that subscribers ask for, if not the input's own.
  std::optional<bid_t> as{};
  /// As for a buffer, while the input lasts. An input with several splices keeps data for one.
  bool keep_for_first_subscriber = true;
  /// As for a buffer. It holds for all the input's splices.
  bool replay = false;
};

/// The sending end of any number of connections: buffers to fill in place, and splices.
///
/// Any thread may call it. Callbacks run as `Runtime` describes; set them before adding
/// connections. All its connections, and those of the inputs it splices, share its runtime.
class ROCKET_EXPORT rOut {
 public:
  /// Totals over all subscribers, except for `bytes_buffered` and `own_ring_bytes`.
  struct Counters {
    std::uint64_t deliveries = 0;
    std::uint64_t transfers = 0;  ///< The remote writes that carried them.
    std::uint64_t bytes_sent = 0;
    std::uint64_t bytes_spliced = 0;     ///< Bytes sent straight from an input's ring.
    std::uint64_t bytes_buffered = 0;    ///< Put into output buffers by the application.
    std::size_t full_subscriptions = 0;  ///< Subscriptions for which data waits now.
    std::size_t own_ring_bytes = 0;      ///< In use of `own_budget`.
  };

  rOut() : rOut(Runtime::shared()) {}
  /// With `own_budget`, its elastic buffers share that instead of `Options::memory_budget`. A
  /// broker that copies needs it, or inputs that wait for a buffer could hold all the memory.
  explicit rOut(const Runtime& runtime, std::optional<std::size_t> own_budget = {});
  rOut(rOut&&) noexcept = default;
  rOut& operator=(rOut&&) noexcept = default;
  /// Waits for what is not yet sent until none has moved for `Options::linger`; a connection that
  /// is then still owed data ends with kTimeout. Also waits for callbacks on other threads.
  ~rOut() = default;

  /// Adds a connection, which is removed by itself when it ends.
  /// Errors: kExists (it has an `rOut`), kInvalidArgument (it is on another runtime).
  [[nodiscard]] Result<void> add_conn(const Connection& connection);
  /// Removes a connection, and releases what its subscriptions held. Errors: kNotFound.
  [[nodiscard]] Result<void> remove_conn(const Connection& connection);

  /// Creates a buffer. Errors: kExists, kInvalidArgument, kNoMemory, kLimit.
  [[nodiscard]] Result<void> create_buffer(bid_t bid, RingSize size,
                                           const BufferOptions& options = {});
  /// Destroys a buffer and invalidates its loan. What was delivered is still sent.
  /// Errors: kNotFound.
  [[nodiscard]] Result<void> destroy_buffer(bid_t bid);
  /// Destroys a buffer if nothing is on loan, all its deliveries have been consumed, and calls of
  /// this have seen no new one for `idle_for`. Its id's present subscriptions then get nothing
  /// more, even from a new buffer. Returns whether it did. Errors: kNotFound.
  [[nodiscard]] Result<bool> destroy_buffer_if_idle(bid_t bid, Duration idle_for);
  /// Suspends or resumes a buffer. While it is suspended, `get_output_segment` for it and `flush`
  /// fail with kLimit, even if they were waiting. What it holds is still sent. Errors: kNotFound.
  [[nodiscard]] Result<void> set_suspended(bid_t bid, bool suspended);
  /// Returns an upper bound on a buffer's unconsumed deliveries. Errors: kNotFound.
  [[nodiscard]] Result<std::uint64_t> unconsumed(bid_t bid) const;
  /// Stops keeping a buffer's data for a subscriber to come. Returns how many deliveries were
  /// unsent. Errors: kNotFound.
  [[nodiscard]] Result<std::uint64_t> stop_keeping(bid_t bid);

  /// Lends the next `bytes` of a buffer until `deliver` or `abandon`. A buffer lends one segment at
  /// a time: other threads wait, and asking again abandons the last. Errors, in the segment:
  /// kWouldBlock, kTimeout (`Options::block_timeout`), kDeadlock, kNotFound, kTooLarge, kNoMemory,
  /// kLimit (it is suspended).
  [[nodiscard]] buf_segment get_output_segment(bid_t bid, std::size_t bytes, bool blocking = BLOCK);

  /// Called once when a buffer that was full may have room, so that a producer need not block.
  void set_room_cb(std::function<void(bid_t)> callback);

  /// Sends the first `bytes` of a borrowed segment, which may be none, as one delivery.
  /// Errors: the segment's own, or kInvalidArgument (it is not on loan, or is shorter).
  [[nodiscard]] Result<void> deliver(const buf_segment& segment, std::size_t bytes,
                                     void* context = NO_CTX);
  void abandon(const buf_segment& segment);

  /// Called with each delivery's context, in order within a buffer, once it is in the ring of
  /// every subscriber that remains.
  void set_data_delivered_cb(std::function<void(void* context)> callback);

  /// Waits until all that was delivered or spliced so far has been consumed. Errors: kTimeout,
  /// kDeadlock, kLimit (a buffer is suspended), or why a subscriber was lost since the last flush
  /// with data outstanding.
  [[nodiscard]] Result<void> flush(Duration timeout);

  /// Broadcasts an input's deliveries from its own ring, after its callback has seen them. Inputs
  /// that share an id take turns, a whole delivery at a time. It ends when the input unsubscribes.
  /// Errors: kNotFound (not subscribed), kExists, kInvalidArgument (another runtime).
  [[nodiscard]] Result<void> splice(rIn& input, bid_t bid, const SpliceOptions& options = {});
  /// Ends a splice. Deliveries whose callback has returned are still sent, and the application must
  /// consume the rest. Errors: kNotFound.
  [[nodiscard]] Result<void> unsplice(rIn& input, bid_t bid, std::optional<bid_t> as = {});

  [[nodiscard]] std::size_t subscriber_count(bid_t bid) const;
  /// Called when a peer subscribes or unsubscribes, but not when it is lost.
  void set_subscription_cb(std::function<void(Connection&, bid_t, bool subscribed)> callback);
  /// Called each second for a subscription whose data waits while its peer consumes nothing, from
  /// any buffer, and sends no control message. It is told for how long the peer has been so.
  void set_stall_cb(std::function<void(Connection&, bid_t, Duration)> callback);
  /// Called with the bytes that a subscriber has consumed since the last call.
  void set_data_consumed_cb(std::function<void(Connection&, bid_t, std::size_t bytes)> callback);

  /// Sends to the `rIn` of one peer or of all, as `rIn::send_control_msg` does. It may overtake
  /// data. For all peers it returns the first error, but passes over those that have ended.
  [[nodiscard]] Result<void> send_control_msg(const Connection& connection, control_msg message,
                                              bool blocking = BLOCK);
  [[nodiscard]] Result<void> send_control_msg(control_msg message);
  /// Called with each control message, valid until it returns. Messages wait until it is set.
  void set_control_msg_cb(std::function<void(Connection&, control_msg)> callback);
  void set_control_msg_cb(std::function<void(control_msg)> callback);

  /// Called when a connection has ended, for each buffer of which the peer was sent deliveries that
  /// it is not known to have consumed.
  void set_unconsumed_cb(std::function<void(Connection&, bid_t, std::uint64_t count)> callback);
  /// Called last for a connection. kClosed means an orderly end.
  void set_peer_lost_cb(std::function<void(Connection&, const Error&)> callback);

  [[nodiscard]] Counters counters() const;

 private:
  struct ROCKET_HIDDEN Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace rocketbufs
