#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "rocketnet/doctor.h"
#include "transport/rdma/device_info.h"

namespace rocketnet::internal {

/// A host's devices and limits. `diagnose` takes a copy, so a test needs no host with the faults.
struct HostInfo {
  RdmaInfo rdma{};
  std::vector<std::string> kernel_devices{};    ///< Whether or not the verbs library can use them.
  std::optional<std::uint64_t> locked_bytes{};  ///< Empty if there is no limit on this process.
  std::uint64_t descriptors = 0;
  std::optional<std::uint64_t> mappings{};
};

[[nodiscard]] HostInfo query_host();
[[nodiscard]] std::vector<Finding> diagnose(const HostInfo& info);

}  // namespace rocketnet::internal
