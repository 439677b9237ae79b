#pragma once

#include <unordered_set>
#include <vector>

#include "replication/home/donor.h"
#include "shard/mutation_log.h"

namespace nessie::internal {

/// Restores the values of a home that has taken over, from its donor, from copies or by decoding.
/// Values that a request waits for have a task of their own. Each value must match its checksum.
class Repairer {
 public:
  Repairer(NodeContext& context, RolePeers& role_peers, HashIndex& index, Replicator& replicator,
           MutationLog& mutation_log, Donor& donor)
      : context_(context),
        role_peers_(role_peers),
        index_(index),
        replicator_(replicator),
        mutation_log_(mutation_log),
        donor_(donor) {}

  /// Starts the tasks, which end when no value is unrestored.
  void start();
  /// Restores this value ahead of the rest.
  void want(ItemId id);

  /// Whether any value was restored or given up since the last call.
  [[nodiscard]] bool progressed() { return std::exchange(progressed_, false); }

 private:
  using Ids = std::vector<ItemId>;

  Task<> run_task(std::uint16_t task_id, Queue<ItemId>& queue);
  [[nodiscard]] Ids take_batch(Queue<ItemId>& queue);
  Task<> restore(Ids ids, std::uint16_t task_id);
  Task<> fetch_copies(Ids ids, std::uint16_t task_id);
  [[nodiscard]] bool take_copies(const Ids& ids, Bytes copies);
  Task<> decode(Ids ids, std::uint16_t task_id);
  [[nodiscard]] bool unrestored(ItemId id) {
    return index_.item(id).state == Item::State::kUnrestored;
  }
  bool offer(ItemId id, Bytes value);
  void give_up(ItemId id, Bytes residue);

  NodeContext& context_;
  RolePeers& role_peers_;
  HashIndex& index_;
  Replicator& replicator_;
  MutationLog& mutation_log_;
  Donor& donor_;
  Queue<ItemId> remaining_;  ///< Neighbours in a coded heap are neighbours here.
  Queue<ItemId> wanted_;
  std::unordered_set<ItemId> wanted_set_;
  unsigned running_tasks_ = 0;
  bool progressed_ = false;
  bool warned_ = false;
};

}  // namespace nessie::internal
