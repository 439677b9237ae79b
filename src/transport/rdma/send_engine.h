#pragma once

#include <array>
#include <vector>

#include "base/queue.h"
#include "rocketnet/connection.h"
#include "transport/rdma/queue_pair.h"
#include "wire/frame.h"

namespace rocketnet::internal {

/// Turns operations and frames into work requests, in order, as the send queue has room and the
/// peer has receives posted. One doorbell carries all that can go, and only the last is signalled.
class SendEngine {
 public:
  explicit SendEngine(QueuePair& pair);

  void add(const Op& op, Ticket ticket);
  void add_frame(FrameType type, Bytes head, Bytes tail = {}, Ticket ticket = 0);

  /// A write of nothing, ahead of whatever waits for credit.
  void probe_liveness() { liveness_due_ = true; }

  /// Lets any send spend the last credits, so that a goodbye need not wait for more.
  void release_reserve() { closing_ = true; }

  /// Returns whether it rang the doorbell.
  [[nodiscard]] Result<bool> post();
  /// The work request of this id has succeeded, and so have all before it.
  void retire(std::uint64_t id);

  /// The peer has posted `count` more receives. False if it cannot have.
  [[nodiscard]] bool add_credits(std::uint32_t count);
  /// We have posted `count` more receives, which the next send will tell the peer.
  void owe_credits(std::uint32_t count) { credits_owed_ += count; }
  /// The first atomic will be preceded by one on this key, to learn the device's byte order.
  void set_probe_key(std::uint32_t key) { probe_key_ = key; }

  [[nodiscard]] Ticket completed() const { return completed_; }
  [[nodiscard]] std::size_t backlog_bytes() const { return stream_.size(); }
  [[nodiscard]] bool in_flight() const { return !posted_.empty(); }
  [[nodiscard]] bool wants_to_post() const {
    return !waiting_.empty() || liveness_due_ || credits_owed_ >= kReceiveSlots / 2;
  }
  [[nodiscard]] std::size_t allocated_bytes() const { return stream_.allocated_bytes(); }
  void trim() { stream_.trim(); }
  void shrink() { stream_.shrink(); }

 private:
  /// An operation, a piece of one, or (kSend) the next `op.bytes` of `stream_`.
  struct Work {
    Op op;
    Ticket ticket = 0;  ///< 0 if its completion completes no operation.
    bool is_probe = false;
  };

  /// A posted work request.
  struct PostedRequest {
    Ticket ticket = 0;
    std::uint64_t staged_until = 0;
    const std::byte* staged = nullptr;  ///< Where the result lands, if `copy_to` is not empty.
    MutableBytes copy_to;
    bool is_atomic = false;
    bool is_probe = false;
    SharedRegistration memory;
  };

  [[nodiscard]] bool build_send(Work& work);
  [[nodiscard]] Result<bool> build_transfer(const Work& work);
  ibv_send_wr& open_request(ibv_wr_opcode opcode, PostedRequest posted);
  [[nodiscard]] std::byte* stage(std::size_t bytes);
  [[nodiscard]] SharedRegistration cached(Bytes bytes) const;

  QueuePair& pair_;
  Queue<Work> waiting_;
  ByteQueue stream_;
  Queue<PostedRequest> posted_;
  std::uint64_t retired_ = 0;
  Ticket completed_ = 0;

  std::vector<ibv_send_wr> requests_;
  std::vector<ibv_sge> parts_;
  std::uint64_t staged_ = 0;
  std::uint64_t unstaged_ = 0;
  std::array<std::weak_ptr<const Registration>, 8> recent_;
  std::size_t next_recent_ = 0;

  std::uint32_t credits_ = kReceiveSlots;
  std::uint32_t credits_owed_ = 0;
  std::uint32_t probe_key_ = 0;
  bool liveness_due_ = false;
  bool closing_ = false;
  bool swap_atomics_ = false;
};

}  // namespace rocketnet::internal
