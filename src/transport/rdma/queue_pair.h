#pragma once

#include <memory>
#include <span>

#include "rocketnet/options.h"
#include "transport/rdma/cm.h"
#include "transport/rdma/device.h"

namespace rocketnet::internal {

// The first two are part of the wire format.
inline constexpr std::uint32_t kReceiveSlots = 64;
inline constexpr std::size_t kSlotBytes = 2 * kKiB;
inline constexpr std::uint32_t kSendDepth = 256;
inline constexpr std::size_t kStagingBytes = 64 * kKiB;

/// Set in the id of a receive, whose other bits are its slot. A send's id is its number.
inline constexpr std::uint64_t kReceiveTag = std::uint64_t{1} << 63;

/// A reliable-connection queue pair with its buffers and a completion queue of its own, sized so
/// that it cannot overrun.
///
/// We move it through its states ourselves. Left to rdma_cm, it would accept reads and writes from
/// a peer that has not yet proved the secret.
class QueuePair {
 public:
  /// On the device that `id` has resolved to. Every receive is posted on return.
  [[nodiscard]] static Result<std::unique_ptr<QueuePair>> create(const CmId& id);

  /// The parameters for `rdma_connect` or `rdma_accept`.
  [[nodiscard]] rdma_conn_param parameters(const RdmaOptions& options) const;
  /// Moves the pair to RTR and RTS, once `id` knows the peer's parameters.
  [[nodiscard]] Result<void> start(const CmId& id, const RdmaOptions& options);
  [[nodiscard]] Result<void> allow_remote_access();

  [[nodiscard]] Result<void> post_sends(ibv_send_wr& first);
  [[nodiscard]] Result<void> post_receives(std::span<const std::uint32_t> slots);
  /// Returns the entries that it filled.
  [[nodiscard]] std::span<ibv_wc> poll(std::span<ibv_wc> into);

  /// The next completion will make `descriptor` readable.
  void request_event();
  void consume_events();
  [[nodiscard]] int descriptor() const { return channel_->fd; }

  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] const Registration& buffers() const { return *buffers_; }
  [[nodiscard]] MutableBytes slot(std::uint32_t index) const;
  [[nodiscard]] MutableBytes staging() const;
  [[nodiscard]] std::size_t max_inline_bytes() const { return max_inline_bytes_; }
  [[nodiscard]] std::size_t max_message_bytes() const { return max_message_bytes_; }

 private:
  [[nodiscard]] Result<void> create_queues();
  [[nodiscard]] Result<void> move_to(ibv_qp_state state, const CmId& id,
                                     const RdmaOptions& options);

  Device* device_ = nullptr;
  SharedRegistration buffers_;
  VerbsPtr<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
  VerbsPtr<ibv_cq, ibv_destroy_cq> completions_;
  VerbsPtr<ibv_qp, ibv_destroy_qp> pair_;
  std::uint8_t reads_out_ = 0;  ///< Reads and atomics that we may have in flight.
  std::uint8_t reads_in_ = 0;   ///< Reads and atomics that the peer may have in flight.
  std::size_t max_inline_bytes_ = 0;
  std::size_t max_message_bytes_ = 0;
};

}  // namespace rocketnet::internal
