#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "core/connection_writer.h"

namespace rocketbufs::internal {

/// The control messages of one side of a connection (an rIn's or an rOut's), in both directions. A
/// flow-control window protects a slow reader.
class ControlChannel {
 public:
  /// `outgoing` is the type of its messages, and `ack` that of its acknowledgements.
  ControlChannel(std::shared_ptr<ConnectionWriter> writer, MessageType outgoing, MessageType ack)
      : writer_(std::move(writer)), outgoing_(outgoing), ack_(ack) {}

  /// Sends a copy, from any thread. Errors: kWouldBlock, kTooLarge, or why the connection ended.
  [[nodiscard]] Result<void> try_send(Bytes message);
  /// Returns the cost of the messages that the peer has not acknowledged. Any thread may call it.
  [[nodiscard]] std::size_t unconfirmed() const { return cost_out_; }
  /// Handlers for the peer's messages. They return false on a protocol violation.
  [[nodiscard]] bool on_ack(std::size_t cost);
  [[nodiscard]] bool on_message(Bytes message);

  [[nodiscard]] bool empty() const { return unread_.empty(); }
  /// The numbers of messages that have arrived, and that have been popped, since the start.
  [[nodiscard]] std::uint64_t arrived() const { return popped_ + unread_.size(); }
  [[nodiscard]] std::uint64_t popped() const { return popped_; }
  [[nodiscard]] std::string pop();

 private:
  std::shared_ptr<ConnectionWriter> writer_;
  MessageType outgoing_;
  MessageType ack_;
  std::atomic<std::size_t> cost_out_ = 0;
  Queue<std::string> unread_;
  std::uint64_t popped_ = 0;
  std::size_t cost_in_ = 0;
  std::size_t cost_read_ = 0;  ///< The part of `cost_in_` that is read but unacknowledged.
};

}  // namespace rocketbufs::internal
