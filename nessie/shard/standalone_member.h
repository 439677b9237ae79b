#pragma once

#include "rocketnet/worker.h"
#include "shard/owned_shard.h"
#include "shard/store_member.h"

namespace nessie::internal {

/// A member that owns an `OwnedShard` for life, under a fixed shard map and without etcd.
///
/// Its log has no sink, so a restart loses its keys without anybody noticing. That is why no
/// setting of a node selects it.
class StandaloneMember final : public StoreMember {
 public:
  /// `worker` must outlive it. `region` is untouched, and as `description` says.
  StandaloneMember(rocketnet::Worker& worker, rocketnet::Region region, Description description);
  ~StandaloneMember() override { scheduler_.cancel_all(); }

  [[nodiscard]] std::vector<Shard*> shards() override { return {&shard_}; }
  [[nodiscard]] Description describe(unsigned /*shard*/) override {
    return {shard_.index().info(), shard_map_};
  }
  [[nodiscard]] NodeStatus status() override;
  bool handle(Caller& caller, const RpcMessage& message) override;
  void advance() override;
  [[nodiscard]] Duration time_to_next_deadline() override;

 private:
  rocketnet::Worker& worker_;
  const ShardMap shard_map_;
  Scheduler scheduler_{worker_};
  Ownership ownership_;
  OwnedShard shard_;
  Time advance_at_{};
};

}  // namespace nessie::internal
