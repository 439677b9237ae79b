#pragma once

#include <functional>

#include "server/server.h"
#include "direct/spans.h"

namespace nessie::internal {

/// Decides when a node without etcd that has been asked to stop may do so. Nothing can take its
/// keys over, so it stays until it has none and its values of other homes have found room, or until
/// every other node is stopping or dead.
class PeerDrain {
 public:
  /// `hand_over_values` gives whether all of them have left the node.
  PeerDrain(Spans& spans, std::function<Task<bool>()> hand_over_values)
      : spans_(spans), hand_over_values_(std::move(hand_over_values)) {}

  /// As `Server::drain`.
  [[nodiscard]] Result<void> drain();
  /// Whether the node was found to be the last of its store, or to be stopping with all the rest.
  [[nodiscard]] bool store_stops() const { return store_stops_; }
  /// Whether the node is the home of keys that the user has not declared a cache.
  [[nodiscard]] Task<bool> holds_keys();

 private:
  Task<> run();
  Task<bool> stops_or_is_dead(unsigned node);

  Spans& spans_;
  std::function<Task<bool>()> hand_over_values_;
  bool started_ = false;
  bool store_stops_ = false;
  Result<void> verdict_ = fail(asking_the_others());
};

}  // namespace nessie::internal
