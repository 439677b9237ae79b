#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "rocketnet/units.h"

// A caller with this tag is sent one `RemoteRegion`. From then on the server returns each message
// as it came, and answers each write-with-immediate with a `SelfTestReceipt`.

namespace rocketnet::internal {

inline constexpr std::string_view kSelfTestTag = "rocketnet-trial/1";
inline constexpr std::size_t kSelfTestRegionBytes = 256 * kKiB;

struct SelfTestReceipt {
  std::uint32_t imm;
  std::uint32_t bytes;
};

}  // namespace rocketnet::internal
