#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "core/connection_writer.h"

namespace rocketbufs::internal {

/// The control messages of one side of a connection, an rIn's or an rOut's, in both directions.
/// A window keeps a reader that is slow from being flooded.
class ControlChannel {
 public:
  /// `outgoing` is what its messages are sent as, and `receipt` its acknowledgements.
  ControlChannel(std::shared_ptr<ConnectionWriter> wire, Say outgoing, Say receipt)
      : wire_(std::move(wire)), outgoing_(outgoing), receipt_(receipt) {}

  /// Any thread may call it. Errors: kWouldBlock, kTooLarge, or why the connection ended.
  [[nodiscard]] Result<void> try_send(Bytes message);
  /// What the peer has sent no receipt for. Any thread may call it.
  [[nodiscard]] std::size_t unconfirmed() const { return cost_out_; }
  /// These return false if the peer has broken the rules.
  [[nodiscard]] bool on_receipt(std::size_t cost);
  [[nodiscard]] bool on_message(Bytes message);

  [[nodiscard]] bool empty() const { return unread_.empty(); }
  /// How many messages have arrived, and how many been popped, since the start.
  [[nodiscard]] std::uint64_t arrived() const { return popped_ + unread_.size(); }
  [[nodiscard]] std::uint64_t popped() const { return popped_; }
  [[nodiscard]] std::string pop();

 private:
  std::shared_ptr<ConnectionWriter> wire_;
  Say outgoing_;
  Say receipt_;
  std::atomic<std::size_t> cost_out_ = 0;
  Queue<std::string> unread_;
  std::uint64_t popped_ = 0;
  std::size_t cost_in_ = 0;
  std::size_t cost_read_ = 0;  ///< The part of `cost_in_` that awaits a receipt.
};

}  // namespace rocketbufs::internal
