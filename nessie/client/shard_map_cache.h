#pragma once

#include <atomic>
#include <mutex>

#include "format/shard_map.h"

namespace nessie::internal {

/// The latest chart that any of a client's threads has heard of.
class Atlas {
 public:
  explicit Atlas(Chart chart)
      : store_(chart.store), revision_(chart.revision), chart_(std::move(chart)) {}

  [[nodiscard]] std::uint64_t store() const { return store_; }
  [[nodiscard]] std::int64_t revision() const { return revision_; }
  [[nodiscard]] Chart chart() const {
    const std::lock_guard lock(mutex_);
    return chart_;
  }

  /// Keeps `heard` unless it is older. Returns false if it is another store's.
  bool merge(const Chart& heard) {
    const std::lock_guard lock(mutex_);
    if (heard.store != store_ || heard.data_nodes != chart_.data_nodes) return false;
    if (heard.revision >= chart_.revision) chart_ = heard;
    revision_ = chart_.revision;
    return true;
  }

 private:
  const std::uint64_t store_;
  std::atomic<std::int64_t> revision_;
  mutable std::mutex mutex_;
  Chart chart_;
};

inline Error vacant_role() {
  return {Errc::kPeerLost, "unavailable: a role is vacant; start another node with this --etcd"};
}

inline Error no_schemes() {
  return {Errc::kUnsupported, "this store has no schemes; start its nodes with --etcd"};
}

}  // namespace nessie::internal
