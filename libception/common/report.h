#pragma once

#include <array>
#include <cstdint>

#include "libception/control.h"
#include "common/protocol.h"

namespace libception {

inline constexpr std::size_t kMaxDevices = 128;

/// The answer to Verb::kStats and Verb::kSetMode. Only the devices in use are sent.
struct Report {
  struct Device {
    std::array<char, 64> name{};  ///< Padded with zeros.
    Counters counters;
  };

  std::uint32_t magic = kMagic;
  Answer answer = Answer::kProceed;
  std::uint64_t mode = 0;
  std::uint64_t ignored = 0;
  std::uint64_t refused = 0;
  std::array<Device, kMaxDevices> devices{};
};
static_assert(std::has_unique_object_representations_v<Report>, "padding would leak memory");

inline constexpr std::size_t kReportHeaderBytes = offsetof(Report, devices);

}  // namespace libception
