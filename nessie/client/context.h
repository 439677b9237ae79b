#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "client/shard_map_cache.h"
#include "nessie/client.h"
#include "protocol/description.h"

namespace nessie::internal {

class Cache;
class Losses;

/// The nodes of a store.
struct Directory {
  std::vector<std::string> peers;      ///< As the nodes list them. Empty in a store of one.
  std::vector<std::string> addresses;  ///< How to reach each from here.
  /// Set in a store with etcd. Then `addresses` only counts the data nodes.
  std::shared_ptr<ShardMapCache> shard_map_cache{};
  std::string store{};     ///< Its name. If empty, the nodes' names for it are not checked.
  bool needs_tls = false;  ///< No node may be reached in the clear.
};

/// A safeguard to leave out, so that a test can show that its checker notices.
enum class InjectedFault : std::uint8_t { kNone, kNoBump, kNoConfirm, kNoLateCheck };

/// What a simulation sets to reach states that are rare or hidden in a real store.
struct TestHooks {
  std::optional<unsigned> local_node{};
  std::optional<std::uint64_t> slots_per_way{};  ///< Fewer than any real index has.
  bool checksums = true;  ///< Without them the protocol alone must keep values whole, as on shm://.
  InjectedFault fault = InjectedFault::kNone;
};

/// What the parts of one engine share.
struct Context {
  Context(rocketnet::Worker& its_worker, Directory nodes, ClientOptions chosen,
          std::shared_ptr<Cache> shared_cache, const TestHooks& rig)
      : worker(its_worker),
        directory(std::move(nodes)),
        options(std::move(chosen)),
        cache(std::move(shared_cache)),
        hooks(rig),
        scheduler(its_worker),
        random(its_worker.random_seed()) {}

  [[nodiscard]] std::size_t nodes() const { return directory.addresses.size(); }
  [[nodiscard]] bool resilient() const { return directory.shard_map_cache != nullptr; }
  [[nodiscard]] std::uint64_t hash_of(std::string_view key) const {
    return hash_bytes(bytes_of(key), key_seed);
  }
  [[nodiscard]] unsigned home_of(std::uint64_t key_hash) const {
    return static_cast<unsigned>(scale(key_hash, nodes()));
  }
  [[nodiscard]] bool is_node() const { return losses != nullptr; }
  /// Null unless this engine belongs to that node.
  [[nodiscard]] Losses* losses_of(unsigned node) const {
    return node == own_node ? losses : nullptr;
  }
  /// For work that starts now.
  [[nodiscard]] Time deadline() {
    const Time now = scheduler.now();
    return options.timeout < Time::max() - now ? now + options.timeout : Time::max();
  }

  rocketnet::Worker& worker;
  const Directory directory;
  const ClientOptions options;
  const std::shared_ptr<Cache> cache;  ///< Null if there is none.
  const TestHooks hooks;
  Scheduler scheduler;
  Random random;  ///< Also the source of versions and stamps.
  const std::uint64_t session = random.next();
  const SlotFormat format{nodes()};
  const std::uint64_t key_seed =
      resilient() ? directory.shard_map_cache->store() : seed_for(directory.peers);
  const rocketnet::internal::ForkDetector fork;
  ClientStatistics statistics;

  // A node sets these in its own engines.
  unsigned own_node = 0;
  Losses* losses = nullptr;
};

}  // namespace nessie::internal
