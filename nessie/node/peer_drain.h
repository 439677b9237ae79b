#pragma once

#include "node/server.h"
#include "node/spans.h"

namespace nessie::internal {

/// Decides when a node without etcd that has been asked to stop may do so. Nothing can take its
/// keys over, so it stays until it has none, or until every other node is stopping or dead.
class PeerDrain {
 public:
  explicit PeerDrain(Spans& spans) : spans_(spans) {}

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
  bool started_ = false;
  bool store_stops_ = false;
  Result<void> verdict_ = fail(asking_the_others());
};

}  // namespace nessie::internal
