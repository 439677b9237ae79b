#pragma once

#include <string>
#include <vector>

#include "rocketnet/result.h"

namespace rocketnet::cluster {

/// The members of a cluster that are listed by `--peers`. Each keeps its position for ever, so
/// there are no leases and no terms.
struct StaticMembership {
  /// Spelt in one way, so that nodes can compare their lists. Empty for a node that is alone.
  std::vector<std::string> peers;
  unsigned self = 0;  ///< This node's position.

  /// For the node that listens on `listening`, and that is called `self` unless that is empty.
  /// Errors: kInvalidArgument, also for a list by which the others could never reach it.
  [[nodiscard]] static Result<StaticMembership> create(const std::vector<std::string>& peers,
                                                       const std::vector<std::string>& listening,
                                                       const std::string& self,
                                                       std::size_t max_nodes);
};

}  // namespace rocketnet::cluster
