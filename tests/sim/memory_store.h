#pragma once

#include <map>
#include <memory>

#include "cluster/coordination_store.h"
#include "sim/timeline.h"

namespace rocket::sim {

/// Stands in for etcd, on a timeline. Its calls are now and then slow, a write may be applied
/// twice, and one that has failed may be applied later. It must outlive its clients.
class MemoryStore {
 public:
  struct Entry {
    rocketnet::cluster::KeyValue pair;
    rocketnet::cluster::LeaseId lease = 0;
  };
  using Entries = std::map<std::string, Entry>;

  /// One process's way to the store. It must outlive that process's clients.
  struct Path {
    bool open = true;
    rocketnet::cluster::LeaseId lease = 0;  ///< The last one that was granted over it.
  };

  MemoryStore(Timeline& timeline, std::uint64_t seed) : timeline_(timeline), random_(seed) {}

  /// A client on `worker`, whose calls fail within `timeout` while the path or the store is down.
  [[nodiscard]] std::unique_ptr<rocketnet::cluster::CoordinationStore> connect(
      rocketnet::Worker& worker, Path& path, Duration timeout);

  /// Ends a lease early, as an operator can.
  void revoke(rocketnet::cluster::LeaseId lease);
  void go_down() { up_ = false; }
  /// A store that has restarted gives every lease its full time again. One that was paused does
  /// not.
  void come_up(bool restarted);

  /// A test may change them, as an operator who wipes the store or restores a backup would.
  [[nodiscard]] Entries& entries() { return entries_; }
  /// How many writes have taken effect.
  [[nodiscard]] std::uint64_t writes() const { return writes_; }

 private:
  class Client;
  struct Lease {
    Duration time_to_live;
    Time expires_at;
  };

  /// Applies the late writes and the expiries that are due.
  void catch_up();
  [[nodiscard]] rocketnet::Result<bool> put_if(const rocketnet::cluster::ConditionalPut& put);

  Timeline& timeline_;
  Random random_;
  bool up_ = true;
  std::int64_t revision_ = 0;
  rocketnet::cluster::LeaseId last_lease_ = 0;
  std::uint64_t writes_ = 0;
  Entries entries_;
  std::map<rocketnet::cluster::LeaseId, Lease> leases_;
  std::multimap<Time, rocketnet::cluster::ConditionalPut> late_writes_;
};

}  // namespace rocket::sim
