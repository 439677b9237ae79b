#pragma once

#include <memory>
#include <new>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "client/shard_map_cache.h"
#include "nessie/client.h"
#include "protocol/message.h"
#include "runtime/budget.h"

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

/// Where a value that is being read goes.
struct Sink {
  MutableBytes buffer{};
  std::string* text = nullptr;  ///< Used instead of `buffer` if set.
  std::size_t limit = kMaxValueBytes;
  Account* replies = nullptr;          ///< What the length of `text` counts towards.
  mutable bool out_of_memory = false;  ///< Why the last `reserve` failed, if it did.

  [[nodiscard]] std::size_t capacity() const { return text != nullptr ? limit : buffer.size(); }

  [[nodiscard]] std::optional<MutableBytes> reserve(std::size_t bytes) const {
    out_of_memory = false;
    if (bytes > capacity()) return std::nullopt;
    if (text == nullptr) return buffer.first(bytes);
    if (replies != nullptr && !has_room_for_reply(*replies, bytes)) return std::nullopt;
    const std::size_t before = text->size();
    try {
      text->resize(bytes);
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
      return std::nullopt;
    }
    if (replies != nullptr) {
      replies->remove(before);
      replies->add(bytes);
    }
    return std::as_writable_bytes(std::span(*text));
  }

  [[nodiscard]] bool fill(Bytes value) const {
    const auto room = reserve(value.size());
    if (room) put_bytes(room->data(), value);
    return room.has_value();
  }
};

}  // namespace nessie::internal
