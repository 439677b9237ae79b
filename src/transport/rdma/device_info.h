#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rocketnet/result.h"
#include "transport/rdma/quirks.h"

// This host's RDMA devices as the verbs library reports them, in plain types.

namespace rocketnet::internal {

struct GidInfo {
  unsigned index = 0;
  std::string address{};
  std::string netdev{};  ///< Empty on InfiniBand.
  bool roce_v2 = false;
  bool link_local = false;
};

struct PortInfo {
  unsigned number = 0;
  std::string state{};
  bool active = false;
  bool ethernet = false;
  unsigned mtu_bytes = 0;
  std::vector<GidInfo> gids{};
};

struct DeviceInfo {
  std::string name{};
  std::optional<Error> unusable{};     ///< If set, nothing below is known.
  std::optional<Error> unsupported{};  ///< Why it cannot carry `rdma://`.
  std::uint32_t vendor = 0;
  std::uint32_t part = 0;
  std::string driver{};
  std::string firmware{};
  std::optional<unsigned> numa_node{};
  bool atomics = false;  ///< It has them, and they work.
  std::vector<Quirks::Note> quirks{};
  int max_queue_pairs = 0;
  std::vector<PortInfo> ports{};
};

struct RdmaInfo {
  std::vector<DeviceInfo> devices{};
  std::optional<unsigned> library_release{};
  std::optional<Error> no_connection_manager{};
  bool left_out = false;  ///< This build has no RDMA.
};

[[nodiscard]] RdmaInfo query_rdma();

}  // namespace rocketnet::internal
