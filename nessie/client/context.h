#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "client/shard_map_cache.h"
#include "nessie/client.h"
#include "protocol/description.h"

namespace rocketnet::storage {
class FileSystem;
struct JournalOptions;
}  // namespace rocketnet::storage

namespace nessie::internal {

class Cache;
class Holds;
class Losses;

/// A safeguard to leave out, so that a test can show that its checker notices.
enum class InjectedFault : std::uint8_t {
  kNone,
  kNoBump,
  kNoConfirm,
  kNoLateCheck,
  kNoShapeCheck,

  kNoNodeChecksum,     ///< A client takes a torn node of a tree for whole.
  kNoNodeGeneration,   ///< It takes whatever a stale pointer leads to.
  kNoFenceCheck,       ///< It takes a leaf for the key's, though that has been split.
  kNoMeganodeConfirm,  ///< It believes a miss or a scan, though the range may have moved.
  kNoCoverageCheck,    ///< A home writes a key that its meganode no longer has.
  kNoRangeCheck,       ///< A transaction commits, though a range that it read has changed.
  kNoRangeLock,        ///< A key can enter such a range between the check and the commit.
};

/// What a simulation sets to reach states that are rare or hidden in a real store.
struct TestHooks {
  std::optional<unsigned> local_node{};
  std::optional<IndexGeometry> index{};          ///< Smaller than any real one.
  std::optional<std::size_t> tree_node_bytes{};  ///< The same.
  bool checksums = true;  ///< Without them the protocol alone must keep values whole, as on shm://.
  InjectedFault fault = InjectedFault::kNone;
  WritePolicy write_policy = WritePolicy::kDirect;        ///< Of a node without etcd.
  std::optional<unsigned> shards_per_node{};              ///< Of any node, whatever its memory.
  rocketnet::storage::FileSystem* file_system = nullptr;  ///< Null for the kernel's.
  /// Makes segments and slices small.
  std::function<void(rocketnet::storage::JournalOptions&)> tune_journal{};
};

/// The state that all parts of one engine share. It belongs to the engine's thread.
struct Context {
  Context(rocketnet::Worker& its_worker, std::shared_ptr<ShardMapCache> store, ClientOptions chosen,
          std::shared_ptr<Cache> shared_cache, const TestHooks& test_hooks)
      : worker(its_worker),
        shard_map_cache(std::move(store)),
        options(std::move(chosen)),
        cache(std::move(shared_cache)),
        hooks(test_hooks),
        scheduler(its_worker),
        random(its_worker.random_seed()) {}

  [[nodiscard]] std::size_t nodes() const { return shards; }
  [[nodiscard]] bool owners_write() const { return write_policy == WritePolicy::kOwned; }
  /// As `ShardMap::fixed`.
  [[nodiscard]] bool has_fixed_map() const { return shard_map_cache->first().fixed(); }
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
  [[nodiscard]] Holds* holds_of(unsigned node) const { return node == own_node ? holds : nullptr; }
  /// The deadline of work that starts now.
  [[nodiscard]] Time deadline() {
    return rocketnet::internal::saturating_add(scheduler.now(), options.timeout);
  }

  rocketnet::Worker& worker;
  const std::shared_ptr<ShardMapCache> shard_map_cache;
  // Every operation needs these parts of the map. A resize changes the first three, during any
  // wait; the `Cluster` keeps them up to date.
  std::size_t shards = shard_map_cache->first().shards;
  unsigned data_nodes = shard_map_cache->first().data_nodes();
  std::uint64_t generation = shard_map_cache->first().generation;
  const WritePolicy write_policy = shard_map_cache->first().write_policy;
  const std::uint64_t key_seed = shard_map_cache->first().store_id;
  const ClientOptions options;
  const std::shared_ptr<Cache> cache;  ///< Null if there is none.
  const TestHooks hooks;
  Scheduler scheduler;
  Random random;  ///< Also the source of versions and stamps.
  const std::uint64_t session = random.next();
  const SlotFormat format{nodes()};  ///< Of use only where clients write.
  const rocketnet::internal::ForkDetector fork;
  ClientStatistics statistics;
  /// Some node lends this client no memory, so the nodes do all its work, whatever the mode.
  bool lacks_memory = false;
  rocketnet::Rights rights = rocketnet::Rights::root();  ///< Its own, as of the last join.

  // A node sets these in its own engines.
  unsigned own_node = 0;
  /// Peers can have this node's CPU perform their atomics.
  bool own_cpu_atomics = false;
  Losses* losses = nullptr;
  Holds* holds = nullptr;
};

}  // namespace nessie::internal
