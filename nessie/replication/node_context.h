#pragma once

#include <memory>
#include <thread>

#include "client/context.h"
#include "nessie/node.h"
#include "replication/membership/membership.h"
#include "replication/node_journal.h"
#include "rocketnet/worker.h"
#include "server/buffer_pool.h"

namespace nessie::internal {

using rocketnet::internal::BufferPool;

/// The state that the parts of a replicated node share. It is rebuilt when the node rejoins, and
/// belongs to the thread that polls `worker`.
struct NodeContext {
  rocketnet::Worker& worker;
  const NodeOptions& options;
  Membership& membership;
  std::shared_ptr<const MembershipView> view = membership.view();
  Scheduler scheduler{worker};
  BufferPool reply_buffers = BufferPool();  ///< For replies to and from other nodes.
  unsigned role = 0;
  std::uint64_t term = 0;  ///< The epoch in which it took that role, or 0 while it is a spare.
  bool needs_tls = false;  ///< Its own address is `tls://`, so it dials nobody in the clear.

  std::uint64_t slots = 0;  ///< Of its own shards. No home's shard may use more.
  TestHooks hooks{};

  NodeJournal* journal = nullptr;  ///< Null without a data directory, and while it is a spare.
  /// Until then it waits for absent nodes, whose disks might show its own to be old.
  Time patient_until{};

  /// Unset until the first tick, since another thread may start the node than serves it.
  std::thread::id thread{};

  /// Asserts, in a debug build, that the caller is the node's thread.
  void check_thread() const {
    ROCKET_DCHECK(thread == std::thread::id() || thread == std::this_thread::get_id());
  }

  /// The configuration in `view`. The reference must not be kept across a wait.
  [[nodiscard]] const ClusterConfig& config() const { return view->config; }

  /// Whether etcd knows that the disk has this term, so that no earlier copy can pass for it.
  [[nodiscard]] bool disk_is_registered() const { return config().roles[role].disk_term == term; }

  /// A store that evicts may drop any key at any time, so its readers expect no more.
  [[nodiscard]] bool accepts_loss() const { return options.cluster.accept_loss || options.evict; }

  /// Suspends the calling task for `delay`, or until `topic` is notified.
  Task<> pause(Duration delay, const void* topic = nullptr) {
    return scheduler.sleep(delay, topic);
  }
};

}  // namespace nessie::internal
