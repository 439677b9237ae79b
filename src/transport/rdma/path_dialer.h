#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transport/rdma/path.h"

namespace rocketnet::internal {

/// Sorts the addresses of local cards, the nearest to `peer` first.
void sort_by_nearness(std::vector<std::string>& cards, const Endpoint& peer);

/// A caller's attempts at the first path of a connection, from each card in turn and again where a
/// request may have been lost. The first that is ready wins.
class PathDialer {
 public:
  PathDialer(Path::Setup setup, Endpoint listener);

  [[nodiscard]] Result<void> dial_next();
  /// For `Path::Owner`.
  void on_unanswered();
  [[nodiscard]] bool has_failure() const;
  /// Drops an attempt that has failed, and makes another if that could help. Fails if none can.
  [[nodiscard]] Result<void> handle_failure();
  /// Closes every attempt but `winner`, which may be null.
  void finish(const Path* winner);

 private:
  Path::Setup setup_;  ///< Its cards are in the order in which to try them.
  Endpoint listener_;
  std::vector<std::shared_ptr<Path>> attempts_;
  unsigned dials_ = 0;
};

}  // namespace rocketnet::internal
