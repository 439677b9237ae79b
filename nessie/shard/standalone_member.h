#pragma once

#include "nessie/node.h"
#include "rocketnet/worker.h"
#include "shard/owned_shard.h"
#include "shard/store_member.h"

namespace nessie::internal {

/// A member that owns an `OwnedShard` for life, under a fixed shard map and without etcd.
///
/// Its log has no sink, so a restart would lose its keys without anybody noticing. A node runs it
/// only as a `DurableMember`.
class StandaloneMember : public StoreMember, protected Ownership {
 public:
  /// `worker` and `options` must outlive it. `region` is untouched, and as `description` says. The
  /// node's shards reach this one at `own_address`.
  StandaloneMember(rocketnet::Worker& worker, const NodeOptions& options, rocketnet::Region region,
                   Description description, const std::string& own_address,
                   const TestHooks& hooks = {});
  ~StandaloneMember() override { scheduler_.cancel_all(); }

  [[nodiscard]] std::vector<Shard*> shards() override { return {&shard_}; }
  [[nodiscard]] Description describe(unsigned /*shard*/) override {
    return {shard_.index().info(), shard_map_};
  }
  [[nodiscard]] NodeStatus status() override;
  bool handle(Caller& caller, const RpcMessage& message) override;
  void advance() override;
  [[nodiscard]] Duration time_to_next_deadline() override;

 protected:
  /// Without a disk the shard never has a successor, so any duration is safe.
  [[nodiscard]] virtual Duration read_lease() const { return std::chrono::hours(1); }

  [[nodiscard]] rocketnet::Worker& worker() const { return worker_; }
  [[nodiscard]] const ShardMap& shard_map() const { return shard_map_; }
  [[nodiscard]] OwnedShard& shard() { return shard_; }

 private:
  rocketnet::Worker& worker_;
  const ShardMap shard_map_;
  Scheduler scheduler_{worker_};
  OwnedShard shard_;
  Time advance_at_{};
};

}  // namespace nessie::internal
