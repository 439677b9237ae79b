#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "core/callback_gate.h"
#include "core/output_stats.h"
#include "core/source_registry.h"
#include "core/spin_lock.h"
#include "rocketbufs/connection.h"

namespace rocketbufs::internal {

struct OutputCallbacks {
  std::function<void(void*)> delivered;
  std::function<void(bid_t)> room;
  std::function<void(Connection&, bid_t, std::uint64_t)> unconsumed;
  std::function<void(Connection&, bid_t, bool)> subscription;
  std::function<void(Connection&, bid_t, std::size_t)> consumed;
  std::function<void(Connection&, bid_t, Duration)> stall;
  std::function<void(Connection&, control_msg)> control;
  std::function<void(Connection&, const Error&)> lost;
};

/// The connections of an rOut. Any thread may use it.
class ConnectionSet {
 public:
  void add(const Connection& connection) {
    const std::lock_guard lock(mutex_);
    by_id_.emplace(connection.id(), connection);
  }

  bool remove(const Connection& connection) {
    const std::lock_guard lock(mutex_);
    return by_id_.erase(connection.id()) > 0;
  }

  [[nodiscard]] bool empty() const {
    const std::lock_guard lock(mutex_);
    return by_id_.empty();
  }

  [[nodiscard]] std::vector<Connection> all() const {
    std::vector<Connection> connections;
    const std::lock_guard lock(mutex_);
    for (const auto& [id, connection] : by_id_) connections.push_back(connection);
    return connections;
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::uint64_t, Connection> by_id_;
};

/// The state of an rOut that its loops share, and that may outlive it.
struct OutputState {
  SourceRegistry registry;
  ConnectionSet connections;
  const std::shared_ptr<OutputStats> stats = std::make_shared<OutputStats>();
  CallbackSet<OutputCallbacks> callbacks;

  std::atomic<bool> wants_room = false;  ///< Whether a room callback is set.
  std::atomic<std::size_t> suspended_buffers = 0;
  /// Guards the output buffers, and the table of them.
  SpinLock buffers_lock;
};

}  // namespace rocketbufs::internal
