#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "transport/rdma/completion_queue.h"

namespace rocketnet::internal {

/// The attributes that take a queue pair to one state, as the connection manager gives them.
struct StateChange {
  ibv_qp_attr attributes{};
  int mask = 0;
};

/// What the connection manager has agreed with the peer, and our own settings.
struct Connected {
  StateChange to_receive;
  StateChange to_send;
  std::optional<ibv_ece> peer_options;  ///< The vendor's own, where the peer offers any.
  std::optional<std::uint8_t> traffic_class;
  std::uint8_t ack_timeout = 0;
  std::uint8_t retries = 0;
};

/// A reliable-connection queue pair. We move it through its states ourselves, and not the
/// connection manager, so that the slow calls can be made on the setup thread.
///
/// Any thread may make the slow calls. The others are for the worker, between `create` having
/// returned and `destroy` being called.
class QueuePair {
 public:
  QueuePair(std::shared_ptr<QueueObjects> shared, std::shared_ptr<DomainObjects> in_domain)
      : shared_(std::move(shared)), in_domain_(std::move(in_domain)) {}

  // Slow calls.
  [[nodiscard]] Result<void> create(StateChange to_init);
  /// Lets it receive and send. Where the card allows, the peer's reads and writes are refused yet.
  [[nodiscard]] Result<void> start(Connected connected);
  [[nodiscard]] Result<void> allow_remote_access(bool atomics);
  /// On return, the card makes no more use of any memory for it.
  void stop();
  /// As `is_destroyed`.
  [[nodiscard]] bool destroy();

  [[nodiscard]] Result<void> post_sends(ibv_send_wr& first);
  [[nodiscard]] Result<void> post_receives(ibv_recv_wr& first);

  [[nodiscard]] const Device& device() const { return *shared_->device; }
  [[nodiscard]] Domain& domain() const { return *in_domain_->domain; }
  [[nodiscard]] std::uint32_t number() const { return number_; }
  /// Reads and atomics that we, and the peer, may have in flight.
  [[nodiscard]] std::uint8_t reads_out() const { return reads_out_; }
  [[nodiscard]] std::uint8_t reads_in() const { return reads_in_; }
  /// The vendor's own options that it can use, or after `start` those that it does use.
  [[nodiscard]] const std::optional<ibv_ece>& vendor_options() const { return vendor_options_; }
  [[nodiscard]] std::size_t max_inline_bytes() const { return max_inline_bytes_; }
  [[nodiscard]] std::size_t max_message_bytes() const { return port_.max_msg_sz; }

 private:
  [[nodiscard]] Result<void> modify(StateChange change, const char* what);
  void query_vendor_options();

  std::mutex mutex_;  ///< Orders the slow calls.
  std::shared_ptr<QueueObjects> shared_;
  std::shared_ptr<DomainObjects> in_domain_;
  VerbsPtr<ibv_qp, ibv_destroy_qp> pair_;
  bool stopped_ = false;
  std::uint32_t number_ = 0;
  ibv_port_attr port_{};
  std::uint8_t reads_out_ = 0;
  std::uint8_t reads_in_ = 0;
  std::optional<ibv_ece> vendor_options_;
  std::size_t max_inline_bytes_ = 0;
};

}  // namespace rocketnet::internal
