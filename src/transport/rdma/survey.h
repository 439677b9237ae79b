#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rocketnet/result.h"

// What the verbs library reports about this host, in plain types.

namespace rocketnet::internal {

struct GidFacts {
  unsigned index = 0;
  std::string address{};
  std::string netdev{};  ///< Empty on InfiniBand.
  bool roce_v2 = false;
  bool link_local = false;
};

struct PortFacts {
  unsigned number = 0;
  std::string state{};
  bool active = false;
  bool ethernet = false;
  unsigned mtu_bytes = 0;
  std::vector<GidFacts> gids{};
};

struct DeviceFacts {
  std::string name{};
  std::optional<Error> unusable{};  ///< If set, nothing below is known.
  bool iwarp = false;
  bool atomics = false;
  int max_queue_pairs = 0;
  std::vector<PortFacts> ports{};
};

struct RdmaFacts {
  std::vector<DeviceFacts> devices{};
  std::optional<Error> no_connection_manager{};
  bool left_out = false;  ///< Of this build.
};

[[nodiscard]] RdmaFacts survey_rdma();

}  // namespace rocketnet::internal
