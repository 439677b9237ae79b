#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "replication/follower/replica_store.h"
#include "replication/home/home_image.h"

namespace nessie::internal {

/// All that a `NodeJournal` holds, as its replay builds it up in memory.
class RoleImage {
 public:
  RoleImage() : RoleImage({.memory_bytes = UINT64_MAX, .slots = kNoItem}) {}
  /// A record that needs a larger shard than `limit` counts as damage.
  explicit RoleImage(const Capacity& limit) : max_slots_(limit.slots) {
    shape_.memory_bytes = limit.memory_bytes;
  }

  /// Applies the records of one frame. Errors: kLost.
  [[nodiscard]] Result<void> replay(Bytes payload);
  /// Begins a term, as a kRole does. Returns false if no store could have it.
  [[nodiscard]] bool begin_term(const RoleRecord& record);

  /// Nothing if the journal has no record.
  [[nodiscard]] const std::optional<RoleRecord>& role() const { return role_; }
  /// Of the last record.
  [[nodiscard]] std::uint64_t sequence() const { return sequence_; }

  std::deque<ReplicaStore> replica_stores;  ///< By group.
  std::vector<HomeImage> homes;             ///< The same, for a data role.

 private:
  [[nodiscard]] bool apply(const JournalHead& head, Bytes body);

  std::uint64_t max_slots_;
  std::optional<RoleRecord> role_;
  ClusterConfig shape_;
  std::uint64_t sequence_ = 0;
  std::uint64_t snapshot_end_ = 0;
};

}  // namespace nessie::internal
