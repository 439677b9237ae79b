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
  Compactor(Spans& spans, Sweeper& sweeper, std::function<void()> recall_leases)
      : spans_(spans), sweeper_(sweeper), recall_leases_(std::move(recall_leases)) {}

  /// `done` gets kNoMemory if the node is full. Success reserves nothing: others may be quicker.
  /// Unless it is `urgent`, the node only gathers some memory if much lies scattered.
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
  Task<> make_slack(NodeConnection& self, unsigned class_number);
  [[nodiscard]] std::vector<Hold> plan(const BlockSnapshot& survey, std::size_t blocks,
                                       bool evicting);
  Task<> clear(NodeConnection& self, std::vector<Hold> holds, Treatment treatment,
               LeaseAllocator::Role role);
  Task<> run_round(NodeConnection& self, std::vector<Hold> holds, Treatment treatment);
  Task<> scrape(NodeConnection& self);
  Task<> recount(NodeConnection& self);

  Spans& spans_;
  Sweeper& sweeper_;
  std::function<void()> recall_leases_;
  Queue<Request> requests_;
  std::uint32_t hand_ = 0;  ///< Where eviction goes on.
  Time refused_at_{};
};

}  // namespace nessie::internal
