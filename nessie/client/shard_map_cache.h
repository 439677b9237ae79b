#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "format/address.h"
#include "format/rules.h"
#include "format/shard_map.h"

namespace nessie::internal {

/// What a client knows of its store's nodes: the latest shard map that any of its threads has heard
/// of, and how to reach the nodes from here. Any thread may call it, except as noted.
class ShardMapCache {
 public:
  /// With `needs_tls`, no node may be reached in the clear.
  explicit ShardMapCache(const ShardMap& shard_map, bool needs_tls = false)
      : first_(shard_map),
        needs_tls_(needs_tls),
        revision_(shard_map.revision),
        latest_(shard_map) {
    for (unsigned shard = 0; shard < first_.shards; ++shard) {
      routes_.push_back(first_.address_of(shard));
    }
  }

  /// The map that it began with. Its store and write policy hold for ever, and without etcd
  /// the rest does too. It takes no lock, so a child of `fork` may call it.
  [[nodiscard]] const ShardMap& first() const { return first_; }
  [[nodiscard]] bool needs_tls() const { return needs_tls_; }

  /// By shard, the address at which to try its owner first.
  [[nodiscard]] const std::vector<std::string>& routes() const { return routes_; }
  /// Sets it for `shard` and the other shards of its node. Only before the cache is shared.
  void set_route(unsigned shard, const std::string& address) {
    for (unsigned other = 0; other < routes_.size(); ++other) {
      if (first_.node_of(other) != first_.node_of(shard)) continue;
      const auto route = worker_address(address, first_.worker_of(shard), first_.worker_of(other));
      if (route) routes_[other] = *route;
    }
  }

  [[nodiscard]] std::int64_t revision() const { return revision_; }
  [[nodiscard]] ShardMap shard_map() const {
    const std::lock_guard lock(mutex_);
    return latest_;
  }

  /// Keeps `heard` unless it is older. Returns false if it is another store's.
  bool merge(const ShardMap& heard) {
    if (!first_.same_store(heard)) return false;
    const std::lock_guard lock(mutex_);
    if (heard.revision >= latest_.revision) latest_ = heard;
    revision_ = latest_.revision;
    return true;
  }

 private:
  const ShardMap first_;
  const bool needs_tls_;
  std::vector<std::string> routes_;
  std::atomic<std::int64_t> revision_;
  mutable std::mutex mutex_;
  ShardMap latest_;
};

inline Error unequal_shards(const std::string& address) {
  return {Errc::kProtocol,
          address +
              " has another number of shards or threads than its peers; give every node the "
              "same --threads, and a --memory that rounds up to the same multiple of 64 GiB"};
}

inline Error unequal_durability(const std::string& address) {
  return {Errc::kProtocol, address +
                               " has a --data-dir and its peers have none, or the reverse; give "
                               "every node one, or none"};
}

inline Error vacant_role() {
  return {Errc::kPeerLost, "unavailable: a role is vacant; start another node with this --etcd"};
}

}  // namespace nessie::internal
