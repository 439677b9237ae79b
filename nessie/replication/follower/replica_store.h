#pragma once

#include <map>
#include <string>
#include <vector>

#include "replication/follower/parity.h"
#include "replication/follower/replica_entry.h"
#include "replication/node_context.h"

namespace nessie::internal {

/// The data that a node holds for the homes that it follows in one coding group: a record of each
/// protected key, copies, and parities. protocol/peer_requests.h describes the requests. Each fails
/// with kDenied if it is from a home that has been replaced.
class ReplicaStore final : private JournalPart {
 public:
  /// An empty one for `role`, in a store with the counts of nodes and slots of `shape`.
  ReplicaStore(const ClusterConfig& shape, unsigned role, unsigned group);
  /// Puts it to work. It must not move afterwards. Only `replay` and `resume` may come before.
  void attach(NodeContext& context);

  /// Applies one of its records from a journal. Returns false if that makes no sense.
  [[nodiscard]] bool replay(const JournalHead& head, Bytes body);
  /// Follows a restart. If it is `behind`, it is not in sync until each home says so again.
  void resume(std::uint64_t slots, bool behind);

  [[nodiscard]] Result<void> append(const Envelope& from, const BatchHead& head, Bytes changes);
  /// Answers a `SealRequest`, `ListRequest`, `CopiesRequest` or `ParityRequest`.
  [[nodiscard]] Result<std::string> answer(const Envelope& from, const RpcMessage& request);

  /// Adds its bytes, and whether it is still being filled.
  void report(NodeStatus& status) const;
  void report(NodeCondition& condition) const;

 private:
  struct Batch {
    std::uint64_t through = 0;
    std::string changes;
  };
  /// The state that this follower holds for one shard.
  struct ShardReplica {
    unsigned position = 0;  ///< Among that shard's followers.
    std::uint64_t term = 0;
    std::uint32_t stream = 0;  ///< The latest of that term.
    bool following = false;    ///< That stream has not been discarded.
    std::uint64_t number = 0;
    std::uint64_t through = 0;
    std::optional<std::uint64_t>
        synced_from;  ///< The sequence number since which it has lacked nothing.
    std::vector<ReplicaEntry> items;
    std::size_t entry_count = 0;
    std::size_t coded_items = 0;
    Queue<Batch> tail;
    std::uint64_t dropped_through = 0;
    std::uint64_t committed = 0;
    // These matter only with disks.
    std::uint64_t batch_term = 0;  ///< Of the last batch that it took.
    RequiredChanges required{};
    bool filled = false;     ///< It has had the whole snapshot.
    bool confirmed = false;  ///< The home has gone on from it since this node started.
  };
  /// The body of kReplicaState, and the start of kReplicaBatch's.
  struct StoredReplica;
  /// How far a snapshot has got: through the entries of each shard, and then the chunks.
  struct Walk {
    unsigned shard = 0;
    ItemId item = 0;
    std::vector<std::pair<SchemeCode, std::uint64_t>> chunks{};
  };

  [[nodiscard]] Result<ShardReplica*> replica_for(const Envelope& from);
  [[nodiscard]] Result<void> open_stream(ShardReplica& replica, const BatchHead& head);
  [[nodiscard]] bool apply_all(unsigned shard, Bytes changes);
  void apply(unsigned shard, const Change& change);
  void extend_tail(ShardReplica& replica, const BatchHead& head, Bytes changes);
  void discard(ShardReplica& replica);
  void discard_all();
  void forget(ShardReplica& replica);
  [[nodiscard]] Parity& parity(SchemeCode scheme, unsigned position);

  // replica_store_disk.cc
  [[nodiscard]] static StoredReplica stored(const ShardReplica& replica);
  static void restore(ShardReplica& replica, const StoredReplica& state);
  void store_batch(unsigned shard, const BatchHead& head, Bytes changes);
  [[nodiscard]] bool replay_chunk(Bytes body);
  [[nodiscard]] std::uint64_t snapshot_bytes() const override;
  void begin_snapshot() override;
  bool continue_snapshot(std::size_t bytes) override;

  // replica_store_recovery.cc
  template <class Visit>
  void for_each_in_tail(ShardReplica& replica, std::uint64_t after, Visit visit);
  [[nodiscard]] std::string seal(ShardReplica& replica);
  [[nodiscard]] Result<std::string> list(const ShardReplica& replica, ItemId first);
  [[nodiscard]] Result<std::string> copies(const ShardReplica& replica, Bytes body);
  [[nodiscard]] Result<std::string> read_parity(unsigned position, const ParityRequest& request,
                                                Bytes body);

  ClusterConfig shape_;
  unsigned group_;
  NodeContext* context_ = nullptr;
  NodeJournal* journal_ = nullptr;
  Walk walk_;
  std::vector<ShardReplica> replicas_;  ///< By shard.
  std::map<SchemeCode, Parity> parities_;
  std::map<SchemeCode, std::size_t> entry_bytes_;
  std::vector<Change> batch_;  ///< The one being applied.
  BufferPool buffers_;
};

}  // namespace nessie::internal
