#pragma once

#include <memory>

#include "nessie/node.h"
#include "replication/buffer_pool.h"
#include "replication/membership/membership.h"
#include "rocketnet/worker.h"

namespace nessie::internal {

/// What the parts of one life of a node share.
struct NodeContext {
  rocketnet::Worker& worker;
  const NodeOptions& options;
  Membership& membership;
  std::shared_ptr<const MembershipView> view = membership.view();
  Scheduler scheduler{worker};
  BufferPool reply_buffers{};  ///< To and from other nodes.
  unsigned role = 0;
  std::uint64_t term = 0;  ///< The epoch in which it took that role, or 0 while it is a spare.
  bool needs_tls = false;  ///< Its own address is `tls://`, so it dials nobody in the clear.

  /// Do not keep it across a wait.
  [[nodiscard]] const ClusterConfig& config() const { return view->config; }

  /// A store that evicts may drop any key at any time, so its readers expect no more.
  [[nodiscard]] bool accepts_loss() const { return options.cluster.accept_loss || options.evict; }

  Task<> pause(Duration delay, const void* topic = nullptr) {
    WaitGroup group(scheduler, Time::max());
    co_await group.sleep(delay, topic);
  }
};

}  // namespace nessie::internal
