#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "rocketbufs/connection.h"
#include "rocketbufs/types.h"
#include "rocketnet/export.h"

namespace rocketbufs {

/// The receiving end of one connection: subscribes to the peer's buffers and reads them in place.
///
/// Any thread may call it. Callbacks run as `Runtime` describes. Data, control messages and the
/// loss of the peer each wait until their callback is set.
class ROCKET_EXPORT rIn {
 public:
  /// Throws `rocketnet::Exception` (kExists) if the connection has, or has had, an `rIn`.
  explicit rIn(const Connection& connection);
  rIn(rIn&&) noexcept = default;
  rIn& operator=(rIn&&) noexcept = default;
  /// Unsubscribes from everything, and waits for a callback that is running on another thread.
  ~rIn() = default;

  /// Subscribes to a buffer, which need not exist yet. A delivery larger than `size` ends the
  /// connection with kTooLarge. Errors: kExists, kInvalidArgument, kLimit, or why it ended.
  [[nodiscard]] Result<void> subscribe(bid_t bid, RingSize size);

  /// Unsubscribes. The buffer's segments become invalid, except in a callback that is running. What
  /// a splice has taken is still sent on. Errors: kNotFound.
  [[nodiscard]] Result<void> unsubscribe(bid_t bid);

  /// Called once for each delivery, whole and in order. The segment stays until it is consumed.
  void set_data_arrived_cb(std::function<void(bid_t, const buf_segment&)> callback);

  /// Postpones this delivery, from its arrival callback. It and all after it wait, unspliced, and
  /// so does the loss of the peer, until `resume`. Errors: kInvalidArgument (not in that callback).
  [[nodiscard]] Result<void> defer(bid_t bid);
  /// Passes a deferred delivery to the callback again. Called from any thread while the callback
  /// runs, it takes effect after the callback's `defer`.
  void resume(bid_t bid);
  /// Lets all that has arrived so far go to the splices with no further callback. Call it in the
  /// arrival callback of a spliced buffer. Errors: as for `defer`.
  [[nodiscard]] Result<void> pass_over(bid_t bid);

  /// Returns what has arrived and is not consumed, oldest first; of a small elastic ring, only the
  /// oldest delivery. Use it in place of setting a callback. Errors, in the segment: kNotFound.
  [[nodiscard]] buf_segment get_buf_ref(bid_t bid);

  /// Gives the oldest `bytes` back to the producer. Not needed for a buffer that is spliced or
  /// overwritten. Errors: kNotFound, kInvalidArgument (more than has arrived).
  [[nodiscard]] Result<void> data_consumed(bid_t bid, std::size_t bytes);
  [[nodiscard]] Result<void> data_consumed(const buf_segment& segment, std::size_t bytes) {
    return data_consumed(segment.bid, bytes);
  }

  /// Whether a segment in overwrite mode is still whole. Use the segment first, and then ask.
  [[nodiscard]] bool is_intact(const buf_segment& segment) const;
  /// Called in overwrite mode with the number of deliveries that were missed before the next one.
  void set_gap_cb(std::function<void(bid_t, std::uint64_t missed)> callback);

  /// Returns the subscribed buffers, in ascending order.
  [[nodiscard]] std::vector<bid_t> buffers() const;
  /// Returns the size of the rings that the peer may write to now. Only the peer can release them.
  [[nodiscard]] std::size_t ring_bytes() const;

  /// Sends a copy of `message` to the peer's `rOut`, in order with `subscribe` and `unsubscribe`.
  /// If the peer is 4 MiB behind, it waits; in a callback, or if not `blocking`, it fails with
  /// kWouldBlock instead. Other errors: kTooLarge, kTimeout, or why the connection ended.
  [[nodiscard]] Result<void> send_control_msg(control_msg message, bool blocking = BLOCK);
  /// Called with each control message, which is valid until the callback returns.
  void set_control_msg_cb(std::function<void(control_msg)> callback);

  /// Called last, after every whole delivery that arrived. kClosed means an orderly end.
  void set_peer_lost_cb(std::function<void(const Error&)> callback);

  [[nodiscard]] const Connection& connection() const;

 private:
  friend struct internal::InternalAccess;
  struct ROCKET_HIDDEN Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace rocketbufs
