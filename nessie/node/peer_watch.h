#pragma once

#include <vector>

#include "node/sweeper.h"

namespace nessie::internal {

/// Keeps this node's view of the others, and empties the slots that point into a dead one.
/// A node is dead once its address refuses connections, or another incarnation answers there.
/// Silence proves nothing.
class PeerWatch {
 public:
  PeerWatch(Spans& spans, Sweeper& sweeper)
      : spans_(spans), sweeper_(sweeper), warned_(spans.context().nodes()) {}

  /// Cheap. Call it whenever the links may have changed.
  void update();

  /// Runs for as long as the node does.
  Task<> purge_for_ever();

 private:
  void warn_of_disagreement(unsigned node);
  Task<bool> purge(Link& self, std::uint64_t first, std::uint64_t end);

  Spans& spans_;
  Sweeper& sweeper_;
  std::vector<bool> warned_;
  bool purge_due_ = false;
};

}  // namespace nessie::internal
