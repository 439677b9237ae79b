#pragma once

#include <functional>
#include <vector>

#include "direct/sweeper.h"
#include "shard/eviction_policy.h"

namespace nessie::internal {

class TableBlocks;

/// Makes room when a writer finds none, by emptying sparse spans. That is how memory moves between
/// size classes. In a store that evicts, it also drops the keys that its `EvictionPolicy` chooses.
/// While nobody asks for room, it gives back the memory that the shard no longer needs. Its plans
/// cover the spans that are lent to tables too.
class Compactor {
 public:
  using Callback = std::function<void(Result<void>)>;
  /// For room for an entry of one class.
  struct Request {
    unsigned class_number = 0;
    bool lent = false;   ///< The entry is a table's.
    bool urgent = true;  ///< Otherwise the node only gathers some memory if much lies scattered.
    /// Gets kNoMemory if the node is full. Success reserves nothing: others may be quicker.
    Callback done;
  };

  /// `recall_leases` asks every session to return its own.
  Compactor(SpanProcessor& spans, Sweeper& sweeper, std::function<void()> recall_leases);

  /// `tables` must last as long as its task.
  void set_tables(TableBlocks& tables) { tables_ = &tables; }
  void request(Request request);
  /// Takes a client's notice and its body, which may be anything.
  void note_uses(const UsedNotice& notice, Bytes hashes);

  /// Runs for as long as the node does.
  Task<> serve();

 private:
  [[nodiscard]] std::uint64_t estimate_entries();
  [[nodiscard]] BlockMap map_with_tables() const;
  Task<bool> make_room(NodeConnection& self, unsigned class_number, bool lent);
  Task<> defragment(NodeConnection& self, unsigned class_number);
  /// These four give whether they changed anything.
  Task<bool> approach_gap(NodeConnection& self, const BlockMap& map, std::size_t blocks);
  Task<bool> evict(NodeConnection& self, std::size_t blocks);
  Task<bool> run_round(NodeConnection& self, const BlockMap::Plan& plan);
  Task<bool> clear(NodeConnection& self, const BlockMap::Plan& plan, LeaseAllocator::Role role);
  Task<> reclaim_all(NodeConnection& self);
  Task<> recount(NodeConnection& self);

  // compactor_trimming.cc
  Task<> give_back(NodeConnection& self);
  Task<> release_chunk(NodeConnection& self, const BlockMap& map, std::uint32_t chunk);

  SpanProcessor& spans_;
  ShardMemory& memory_;
  Sweeper& sweeper_;
  TableBlocks* tables_ = nullptr;
  std::function<void()> recall_leases_;
  EvictionPolicy policy_;
  Queue<Request> requests_;
  Time refused_at_{};
  std::uint64_t estimated_entries_ = 0;
  Time estimated_until_{};
};

}  // namespace nessie::internal
