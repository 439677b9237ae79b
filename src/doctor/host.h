#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "transport/rdma/survey.h"
#include "rocketnet/doctor.h"

namespace rocketnet::internal {

/// Gathering is apart from judging, so that faults can be judged without a host that has them.
struct HostFacts {
  RdmaFacts rdma{};
  std::vector<std::string> kernel_devices{};    ///< Whether or not the verbs library can use them.
  std::optional<std::uint64_t> locked_bytes{};  ///< Empty if there is no limit on this process.
  std::uint64_t descriptors = 0;
  std::optional<std::uint64_t> mappings{};
};

[[nodiscard]] HostFacts gather_host_facts();
[[nodiscard]] std::vector<Finding> diagnose(const HostFacts& facts);

}  // namespace rocketnet::internal
