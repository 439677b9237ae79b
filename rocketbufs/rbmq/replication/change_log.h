#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "async/task.h"
#include "cluster/coordination_store.h"
#include "rbmq/replication/cluster_state.h"

namespace rbmq::internal::replication {

using rocketnet::internal::Task;

/// Where the changes to the metadata are kept, in order. It replaces the old ones with a snapshot.
///
/// It belongs to one worker, takes one call at a time, and must be closed before an open call's
/// task is destroyed.
class ChangeLog {
 public:
  struct News {
    /// What to apply, in order, to reach the latest state.
    std::vector<std::string> texts{};
    /// The incarnations of the brokers that have a lease.
    std::set<std::uint64_t> leased{};
    /// Unless this is set, a broker without one may only have shared an outage with this one.
    bool steady = false;
  };

  ChangeLog() = default;
  ChangeLog(const ChangeLog&) = delete;
  ChangeLog& operator=(const ChangeLog&) = delete;
  virtual ~ChangeLog() = default;

  /// What follows the state. Unless `cluster` is empty, the log must be that cluster's.
  /// Errors: kNotFound (it is not, or has gone back in time), kUnsupported, kLost, and the store's.
  [[nodiscard]] virtual Task<Result<News>> read(std::string cluster) = 0;
  /// Tries to make `change` the next, once the state has had all that `read` gave. Only the next
  /// `read` tells whether it is. After a failure it may still arrive, until another has taken its
  /// place, and no other may be tried until then.
  [[nodiscard]] virtual Task<Result<void>> append(std::string cluster, std::string change) = 0;

  /// Starts to end in good order, and is called until it returns true.
  [[nodiscard]] virtual bool finish() = 0;
  /// Abandons the open call, and gives up the lease. Only destruction may follow.
  virtual void close() = 0;
};

// `state` must outlive either log.

/// The log of a broker that is alone, in a folder of its own. Its first `read` gives all that was
/// found. It blocks. Errors: those of `storage::replay` and `Journal::open`.
[[nodiscard]] Result<std::unique_ptr<ChangeLog>> open_file_change_log(
    Worker& worker, const rocketnet::storage::Folder& folder, const ClusterState& state);

struct SharedLogOptions {
  std::string cluster_name;
  std::chrono::seconds lease{};
  std::uint64_t incarnation = 0;
};

/// The log of a cluster. Each `read` also keeps this broker's lease.
[[nodiscard]] std::unique_ptr<ChangeLog> open_shared_change_log(
    Worker& worker, std::unique_ptr<rocketnet::cluster::CoordinationStore> store,
    const SharedLogOptions& options, const ClusterState& state);

}  // namespace rbmq::internal::replication
