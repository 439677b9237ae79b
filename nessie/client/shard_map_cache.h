#pragma once

#include <atomic>
#include <mutex>

#include "format/rules.h"
#include "format/shard_map.h"

namespace nessie::internal {

/// The latest shard map that any of a client's threads has heard of.
class ShardMapCache {
 public:
  explicit ShardMapCache(ShardMap shard_map)
      : store_(shard_map.store), revision_(shard_map.revision), shard_map_(std::move(shard_map)) {}

  [[nodiscard]] std::uint64_t store() const { return store_; }
  [[nodiscard]] std::int64_t revision() const { return revision_; }
  [[nodiscard]] ShardMap shard_map() const {
    const std::lock_guard lock(mutex_);
    return shard_map_;
  }

  /// Keeps `heard` unless it is older. Returns false if it is another store's.
  bool merge(const ShardMap& heard) {
    const std::lock_guard lock(mutex_);
    if (heard.store != store_ || heard.data_nodes != shard_map_.data_nodes) return false;
    if (heard.revision >= shard_map_.revision) shard_map_ = heard;
    revision_ = shard_map_.revision;
    return true;
  }

 private:
  const std::uint64_t store_;
  std::atomic<std::int64_t> revision_;
  mutable std::mutex mutex_;
  ShardMap shard_map_;
};

inline Error vacant_role() {
  return {Errc::kPeerLost, "unavailable: a role is vacant; start another node with this --etcd"};
}

}  // namespace nessie::internal
