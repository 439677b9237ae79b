#pragma once

#include <chrono>
#include <vector>

#include "shard/shard.h"

namespace nessie::internal {

/// Signals that are sent to every node of a store arrive within about this time. A node waits that
/// long before it leaves alone, so that stopping a whole store moves no data.
inline constexpr Duration kStopSignalSpread = std::chrono::milliseconds(300);

inline Error asking_the_others() {
  return {Errc::kWouldBlock, "it is asking the store's other nodes whether it may leave"};
}

inline Error not_a_home() { return {Errc::kPeerLost, "unavailable: the node is not a data node"}; }

/// A part that a node has in its store: the shards that come and go together, its dealings with the
/// other nodes, and how it leaves. With etcd a node has one, and otherwise one for each shard. Only
/// its worker's thread calls it, and no call waits.
class StoreMember {
 public:
  StoreMember() = default;
  StoreMember(const StoreMember&) = delete;
  StoreMember& operator=(const StoreMember&) = delete;
  /// Ends as a crash would.
  virtual ~StoreMember() = default;

  /// In order. Empty for a spare or a redundant node. Each lasts as long as the member.
  [[nodiscard]] virtual std::vector<Shard*> shards() = 0;
  /// Describes the one at `shard`, modulo their number, or the node if it has none.
  [[nodiscard]] virtual Description describe(unsigned shard) = 0;
  /// Has no address, and the figures that need a count are as the last one left them.
  [[nodiscard]] virtual NodeStatus status() = 0;

  /// Takes a message about the store rather than its keys. Returns false if it is no such message.
  virtual bool handle(Caller& caller, const RpcMessage& message) = 0;
  /// Whether other nodes send it their logs, on connections that join no shard.
  [[nodiscard]] virtual bool replicates() const { return false; }

  /// Does all that can be done without waiting. Never call it from one of the worker's handlers.
  virtual void advance() = 0;
  /// How long the worker may wait for an event before `advance` is due again.
  [[nodiscard]] virtual Duration time_to_next_deadline() = 0;

  // The defaults below suit a member that depends on nobody, and that nobody depends on.

  /// Whether `Node::start` should go on waiting. That ends within a bounded time.
  [[nodiscard]] virtual bool starting() const { return false; }

  /// As `Node`'s.
  [[nodiscard]] virtual Result<void> check_health() const { return {}; }
  [[nodiscard]] virtual Result<void> check_ready() const { return {}; }

  /// Starts to leave the store, and succeeds once there is nothing more to wait for.
  /// Errors: kWouldBlock, which says what it waits for.
  [[nodiscard]] virtual Result<void> drain() { return {}; }
  /// Starts on what it owes the store before it ends, and returns how long that may take. Never
  /// call it from one of the worker's handlers.
  virtual Duration begin_stop() { return {}; }
  [[nodiscard]] virtual bool has_stopped() const { return true; }
  /// What it means to end now, after `begin_stop`. Errors: kLost (data ends with it).
  [[nodiscard]] virtual Result<void> stop_outcome() const { return {}; }
};

}  // namespace nessie::internal
