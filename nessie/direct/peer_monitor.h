#pragma once

#include <optional>
#include <vector>

#include "direct/sweeper.h"
#include "rocketnet/log.h"

namespace nessie::internal {

/// The failure detector of a direct store. It keeps this node's view of the others, and empties the
/// slots that point into a dead one. A node is dead once its address refuses connections, or
/// another incarnation answers there. Silence proves nothing. It also learns from the others
/// whether this node has been dead itself.
class PeerMonitor {
 public:
  PeerMonitor(SpanProcessor& spans, Sweeper& sweeper)
      : spans_(spans),
        sweeper_(sweeper),
        warned_(spans.context().nodes()),
        asked_(spans.context().nodes()) {
    spans.memory().losses().set_undecided(spans.context().nodes() > 1);
    spans.memory().table_losses().set_undecided(spans.context().nodes() > 1);
  }

  /// Updates the view, cheaply. Call it whenever the links may have changed.
  void update();

  /// Runs for as long as the node does.
  Task<> purge_for_ever();
  /// Tells the others that this node ends without keys, so that its successor has lost none.
  Task<> announce_leaving_empty();

 private:
  /// How long a new node waits for a silent peer before it takes unknown keys for absent.
  static constexpr Duration kDecisionTimeout = std::chrono::seconds(1);

  void look_for_predecessor();
  void warn_of_disagreement(unsigned node);
  /// Logs news of a peer once for each pair of nodes, however many shards they have.
  void report(unsigned node, rocketnet::LogLevel level, std::string_view text);
  Task<bool> purge(NodeConnection& self, std::uint64_t first, std::uint64_t end);

  SpanProcessor& spans_;
  Sweeper& sweeper_;
  std::vector<bool> warned_;
  std::vector<bool> asked_;  ///< Whether each peer has said what it knows of a predecessor.
  /// Counted from the first update, since the node may take long to allocate its other shards.
  std::optional<Time> decide_by_;
  bool purge_due_ = false;
};

}  // namespace nessie::internal
