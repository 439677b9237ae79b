#pragma once

#include <functional>
#include <vector>

#include "direct/block_snapshot.h"
#include "direct/sweeper.h"

namespace nessie::internal {

/// Makes room when a writer finds none, by emptying sparse spans. That is how memory moves between
/// size classes. In a store that evicts, it also chooses what goes.
class Compactor {
 public:
  using Callback = std::function<void(Result<void>)>;

  /// `recall_leases` asks every session to return its own.
  Compactor(SpanProcessor& spans, Sweeper& sweeper, std::function<void()> recall_leases)
      : spans_(spans), sweeper_(sweeper), recall_leases_(std::move(recall_leases)) {}

  /// Asks for room for an entry of this class. `done` gets kNoMemory if the node is full. Success
  /// reserves nothing: others may be quicker. Unless it is `urgent`, the node only gathers some
  /// memory if much lies scattered.
  void request(unsigned class_number, bool urgent, Callback done);

  /// Runs for as long as the node does.
  Task<> serve();

 private:
  struct Request {
    unsigned class_number = 0;
    bool urgent = true;
    Callback done;
  };

  Task<bool> make_room(NodeConnection& self, unsigned class_number);
  Task<> defragment(NodeConnection& self, unsigned class_number);
  [[nodiscard]] std::vector<BlockClaim> plan(const BlockSnapshot& snapshot, std::size_t blocks,
                                             bool evicting);
  Task<> clear(NodeConnection& self, std::vector<BlockClaim> claims, EntryAction action,
               LeaseAllocator::Role role);
  Task<> run_round(NodeConnection& self, std::vector<BlockClaim> claims, EntryAction action);
  Task<> reclaim_all(NodeConnection& self);
  Task<> recount(NodeConnection& self);

  SpanProcessor& spans_;
  Sweeper& sweeper_;
  std::function<void()> recall_leases_;
  Queue<Request> requests_;
  std::uint32_t eviction_cursor_ = 0;  ///< The next block to evict from.
  Time refused_at_{};
};

}  // namespace nessie::internal
