#pragma once

#include <array>
#include <vector>

#include "base/queue.h"
#include "transport/rdma/send_queue.h"

namespace rocketnet::internal {

/// Keeps a connection's operations and frames in order until its paths have room for them.
///
/// The main path carries all but large transfers. Those are striped over every path, one transfer
/// at a time, since paths are unordered among themselves.
class SendEngine {
 public:
  void add(const Op& op, Ticket ticket);
  void add_frame(FrameType type, Bytes head, Bytes tail = {}, Ticket ticket = 0);
  /// Goes on the first path that has room, ahead of whatever waits.
  void add_notice(SendHeader notice) { notices_.push_back(notice); }

  /// Posts all that can go. Errors: kPeerLost, for an atomic after the first path has failed.
  [[nodiscard]] Result<void> post();

  /// `queue` must last until `suspend_path`.
  void add_path(unsigned path, RdmaSendQueue& queue) { paths_.at(path) = &queue; }
  /// Stops using a path. No operation is posted on any until `resume`.
  void suspend_path(unsigned path);
  /// Goes on, starting with what the suspended path left unfinished.
  void resume(RdmaSendQueue::Unfinished unfinished);
  [[nodiscard]] bool suspended() const { return suspended_; }
  [[nodiscard]] unsigned main_path() const { return main_; }

  [[nodiscard]] RemoteKeys& keys() { return keys_; }
  /// The next operation uses a key whose grant has not arrived.
  [[nodiscard]] bool waits_for_grant() const { return waits_for_grant_; }
  /// The last striped transfer that has completed. Each path's queue reports all other tickets.
  [[nodiscard]] Ticket completed() const { return completed_; }

  [[nodiscard]] std::size_t backlog_bytes() const { return stream_.size(); }
  [[nodiscard]] std::size_t allocated_bytes() const { return stream_.allocated_bytes(); }
  void trim() { stream_.trim(); }
  void shrink() { stream_.shrink(); }

 private:
  using Progress = RdmaSendQueue::Progress;

  [[nodiscard]] Progress advance(Work& work);
  [[nodiscard]] Progress advance_stripes(Work& work);
  [[nodiscard]] bool should_stripe(const Op& op) const;
  [[nodiscard]] bool operations_in_flight() const;
  void return_credits();
  void post_notices();

  std::array<RdmaSendQueue*, kMaxCards> paths_{};
  unsigned main_ = 0;
  bool suspended_ = false;
  bool waits_for_grant_ = false;
  RemoteKeys keys_;
  Queue<Work> waiting_;
  ByteQueue stream_;
  std::vector<SendHeader> notices_;
  Ticket completed_ = 0;
};

}  // namespace rocketnet::internal
