#pragma once

#include <array>
#include <cstdint>

#include "common/protocol.h"
#include "libception/control.h"

namespace libception {

inline constexpr std::size_t kMaxDevices = 128;

/// The reply to kStats and kSetMode. Only the devices in use are sent.
struct StatsReply {
  struct Device {
    std::array<char, 64> name{};  ///< Padded with zeros.
    Counters counters;
  };

  std::uint32_t magic = kMagic;
  ReplyCode code = ReplyCode::kProceed;
  std::uint64_t mode = 0;
  std::uint64_t ignored = 0;
  std::uint64_t refused = 0;
  std::array<Device, kMaxDevices> devices{};
};
static_assert(std::has_unique_object_representations_v<StatsReply>, "padding would leak memory");

inline constexpr std::size_t kReportHeaderBytes = offsetof(StatsReply, devices);

}  // namespace libception
