#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "nessie/operation.h"
#include "nessie/scheme.h"
#include "nessie/statistics.h"
#include "rocketnet/config.h"
#include "rocketnet/export.h"
#include "rocketnet/options.h"

namespace nessie {

/// The most shards of a store. Each of a node's threads has one for each `kMaxNodeBytes` of its
/// part of the memory, or part of that.
inline constexpr std::size_t kMaxNodes = 128;
inline constexpr std::size_t kMaxNodeBytes = 64 * rocketnet::kGiB;
/// The most threads of a node or a gateway.
inline constexpr unsigned kMaxThreads = 16;

/// When a node with a data directory acknowledges a write.
enum class SyncMode : std::uint8_t {
  kAlways,    ///< Once it is on the disk. Nothing is lost, even when the power fails.
  kInterval,  ///< Once the kernel has it. A power failure loses about `sync_interval` of writes.
  kSnapshot,  ///< At once. Any crash loses the writes that followed the last snapshot.
};

/// The settings of a `Node`. Each has a flag of `nessie serve`.
struct NodeOptions {
  /// The addresses to serve on.
  std::vector<std::string> listen{};
  /// The address of every node, this one included, in the same order everywhere. Empty for a store
  /// of one.
  std::vector<std::string> peers{};
  /// Which of `peers` this is. Needed only if `listen` does not show it.
  /// With etcd, the address that others are to use, if that is not the first of `listen`.
  std::string self{};
  /// The most memory for keys and values. It is taken as needed and given back, and the index comes
  /// on top. 0 means the default that `memory_limit` gives.
  std::size_t memory_bytes = 0;
  /// How many keys the index must hold. 0 means one for every 128 bytes of memory.
  std::uint64_t keys = 0;
  /// The number of index slots that a key can be in: 2, 3 or 4.
  unsigned ways = 3;
  /// When full, drops the least used keys, like a cache, instead of refusing the write.
  bool evict = false;
  /// How long a replaced value stays intact. A slower reader pays one more round trip; safety
  /// does not depend on it. By default 1 ms if only `shm://` is served, and else 10 ms.
  std::optional<Duration> grace{};
  /// Lets this user's clients on this host use shared memory, whatever address they were given.
  bool shortcut = true;
  /// Takes the memory from the kernel's pool of 2 MiB pages.
  bool huge_pages = false;
  /// Lets holders of credentials that may read everything map the memory over `shm://`. That is
  /// faster, but they keep the mapping after a revocation, until the node is restarted.
  bool map_for_credentials = false;
  /// With `cluster.etcd`, the node joins a store that survives lost nodes. Leave `peers` empty
  /// then.
  ClusterOptions cluster{};
  rocketnet::NetworkOptions network{};
  rocketnet::WorkerOptions worker{};
  /// The keys and the memory are divided among this many threads: the same number on all `peers`,
  /// and 1 with etcd. Each further thread listens on the next port, or on `shm://NAME.1` and so on.
  unsigned threads = 1;
  /// The folder in which the node keeps its keys, made if it is missing. Empty for a node that
  /// keeps nothing. All the nodes of a store have one, each its own, or none has.
  std::string data_dir{};
  SyncMode sync = SyncMode::kAlways;
  Duration sync_interval = std::chrono::seconds(1);  ///< With `SyncMode::kInterval`.
  /// Writes a snapshot this often, if anything has changed. By default that is every minute with
  /// `SyncMode::kSnapshot`, and otherwise only when the log has grown long.
  std::optional<Duration> snapshot_interval{};
  /// About how much of a table lies together on one shard, in a store that has several.
  std::size_t meganode_bytes = 64 * rocketnet::kMiB;
};

/// Appends the settings that fill `options`, which must outlive them.
ROCKET_EXPORT void add_settings(rocketnet::Settings& settings, NodeOptions& options);

/// `options.memory_bytes`, or if that is 0 the default: half the memory of the host or the cgroup,
/// a quarter with etcd, and 256 MiB where it must be committed at the start (`rdma://`,
/// `huge_pages`).
[[nodiscard]] ROCKET_EXPORT std::size_t memory_limit(const NodeOptions& options);

/// A node of a store: it lends this process's memory, and serves on threads of its own.
/// The keys whose home it is, and the values that it holds, end with the process, unless a scheme
/// protects them or it has a data directory.
class ROCKET_EXPORT Node {
 public:
  /// Returns once it has loaded its data directory and is listening; its peers may start later.
  /// Errors: kInvalidArgument, kNoMemory, kRefused (no etcd), and those of `Worker::listen`. For
  /// the data directory: kExists (in use), kLost (damaged, or out of date), kUnsupported (of a
  /// later format), kDenied, kLimit (the disk is full), kSystem.
  [[nodiscard]] static Result<Node> start(const NodeOptions& options);
  Node(Node&& other) noexcept;
  Node& operator=(Node&& other) noexcept;
  /// Calls `stop`, and logs its error. To lose nothing, `drain` first.
  ~Node();

  /// The addresses that it listens on: those of `NodeOptions::listen`, with the real port in place
  /// of 0. Clients find those of its further threads by themselves.
  [[nodiscard]] const std::vector<std::string>& addresses() const;

  // Any thread may call these four. Each fails with kTimeout if one of its threads is stuck, and
  // with kClosed after `stop`.

  /// What `Client::status` would say of this node.
  [[nodiscard]] NodeStatus status() const;
  /// Succeeds if the node can do its work now. It is cheap, whatever the node holds.
  [[nodiscard]] Result<void> check_health() const;
  /// Succeeds if it is healthy and is not leaving, and with etcd if any one node could now leave
  /// the store without having to wait.
  [[nodiscard]] Result<void> check_ready() const;
  /// Starts to leave the store, which cannot be undone, and succeeds once there is nothing more to
  /// wait for: no data needs the node, or the whole store is stopping. Until then the node goes on
  /// serving. Errors: kWouldBlock after `timeout`, which says what it waits for.
  [[nodiscard]] Result<void> drain(Duration timeout);

  /// Ends the node without waiting for the rest of the store. Without etcd, it first hands the
  /// values that it holds for other nodes' keys over to those nodes, or syncs its data directory.
  /// Errors: kLost (data has ended with the node, in a store that goes on or was to keep it).
  [[nodiscard]] Result<void> stop();

 private:
  class ROCKET_HIDDEN Impl;
  explicit Node(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace nessie
