#pragma once

#include "direct/direct_shard.h"
#include "direct/peer_monitor.h"
#include "shard/store_member.h"

namespace nessie::internal {

/// One shard's part in a store whose clients write for themselves, under a fixed shard map.
///
/// Nothing can take its keys over. So when it is drained it stays until it has none and the values
/// that it holds for other nodes have found room, or until every other node is stopping or dead.
class DirectMember final : public StoreMember {
 public:
  /// `worker` and `options` must outlive it. `region` is untouched, and as `description` says. The
  /// node reaches its own memory at `own_address`.
  DirectMember(rocketnet::Worker& worker, const NodeOptions& options, rocketnet::Region region,
               const Description& description, const std::string& own_address,
               const TestHooks& hooks);
  ~DirectMember() override;

  [[nodiscard]] std::vector<Shard*> shards() override { return {&shard_}; }
  [[nodiscard]] Description describe(unsigned /*shard*/) override {
    return {memory_.info(), shard_map_};
  }
  [[nodiscard]] NodeStatus status() override { return {{}, shard_.statistics()}; }
  bool handle(Caller& caller, const RpcMessage& message) override;
  void advance() override;
  [[nodiscard]] Duration time_to_next_deadline() override { return shard_.time_to_next_deadline(); }

  [[nodiscard]] Result<void> drain() override;
  /// Moves the values that it holds for other nodes' keys to those nodes.
  Duration begin_stop() override;
  [[nodiscard]] bool has_stopped() const override { return stopped_; }
  [[nodiscard]] Result<void> stop_outcome() const override { return stop_outcome_; }

  /// It has yet to hear from its peers whether it is replacing a node that had keys.
  [[nodiscard]] bool starting() const override {
    return memory_.losses().undecided() || memory_.table_losses().undecided();
  }

 private:
  Task<> run_drain();
  Task<bool> stops_or_is_dead(unsigned node);
  /// Whether the node is the home of a table's keys, or of others that are not declared a cache.
  Task<bool> holds_keys();
  Task<> run_stop();

  const ShardMap shard_map_;
  DirectShard shard_;
  ShardMemory& memory_ = shard_.memory();
  SpanProcessor& spans_ = shard_.spans();
  PeerMonitor peer_monitor_{spans_, shard_.sweeper()};

  bool draining_ = false;
  Result<void> drain_progress_ = fail(asking_the_others());
  bool store_stops_ = false;  ///< It is the last of its store, or is stopping with all the rest.
  bool stopping_ = false;
  bool stopped_ = false;
  Result<void> stop_outcome_;
};

}  // namespace nessie::internal
