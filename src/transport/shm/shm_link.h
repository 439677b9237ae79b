#pragma once

#include <optional>

#include "core/link.h"
#include "memory/key_table.h"
#include "memory/ordering.h"
#include "transport/shm/pipe.h"
#include "transport/shm/process_liveness.h"
#include "transport/shm/side_channel.h"

namespace rocketnet::internal {

/// A link between two processes of one host. The initiator maps the target's regions, so a read is
/// a copy and an atomic is the CPU's. Frames go through a pair of pipes in shared memory.
class ShmLink final : public Link {
 public:
  ShmLink(LinkSetup setup, std::string peer, Fd socket);

  /// The caller's first step: makes the pipes and sends them.
  [[nodiscard]] Result<void> offer_pipes();

  std::size_t poll() override;
  [[nodiscard]] Bytes mapped(const RemoteRegion& region) override;

 private:
  struct Grant {
    SideMessage side_message;
    std::shared_ptr<Memory> memory;
  };

  [[nodiscard]] std::size_t backlog_bytes() const override { return outgoing_.size(); }
  void enqueue(std::span<const Op> batch, Ticket first) override;
  void enqueue_control(Bytes head, Bytes tail) override;
  void transmit() override;
  void transmit_last() override;
  Result<std::uint32_t> grant(const std::shared_ptr<Memory>& memory, Access access) override;
  void withdraw(std::uint32_t key) override;
  void shut() override;
  bool on_frame(const FrameHeader& header, Bytes body) override;
  bool arm() override;
  void on_tick() override;
  [[nodiscard]] std::size_t queue_memory() const override { return outgoing_.allocated_bytes(); }
  void shrink_queue() override { outgoing_.shrink(); }
  void close_in_child() override { socket_.reset(); }

  void perform_all(std::span<const Op> batch, Ticket first);
  bool perform(const Op& op);
  std::byte* resolve_slowly(const Op& op);
  [[nodiscard]] bool peer_present() const;
  bool send_grants();
  [[nodiscard]] int send_grant(const Grant& grant);
  void wake_peer();
  void read_side_channel();
  Result<void> accept_side_message(const ReceivedSideMessage& received);
  Result<void> accept_open(const ReceivedSideMessage& received);
  Result<void> send_open(const Fd* pipes);
  Result<void> map_pipes(const Fd& file, Role role);

  Fd socket_;
  std::optional<Watch> watch_;
  Mapping pipes_;
  PipeReader reader_;
  PipeWriter writer_;
  std::optional<ProcessLiveness> peer_liveness_;
  ByteQueue outgoing_;
  Queue<Grant> grants_;  ///< Not yet sent. Frames wait behind them, since they may hold the key.
  KeyTable exposed_;
  KeyTable imported_;
  Ticket performed_ = 0;  ///< The last operation that waits only for `outgoing_` to be sent.
  Ordering ordering_;
  bool hung_up_ = false;
  bool blocked_ = false;  ///< `transmit` could not send everything.
};

}  // namespace rocketnet::internal
