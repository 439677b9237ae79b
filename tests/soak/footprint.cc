#include "soak/footprint.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "support/files.h"

namespace rocket::soak {
namespace {

struct Measure {
  const char* name;
  std::size_t Footprint::*field;
  std::size_t tolerance;
};

// A node has up to eight descriptors fewer while some of its callers are being restarted.
constexpr std::array kMeasures{Measure{"descriptors", &Footprint::descriptors, 8},
                               Measure{"mappings", &Footprint::mappings, 12},
                               Measure{"KiB", &Footprint::private_kib, 2048}};

/// Unoptimised, `std::count` would be a tenth of the soak's load.
std::size_t count_lines(std::string_view text) {
  std::size_t lines = 0;
  for (std::size_t at = 0; (at = text.find('\n', at)) != std::string_view::npos; ++at) ++lines;
  return lines;
}

}  // namespace

Footprint footprint_of(pid_t process) {
  constexpr std::string_view kLabel = "RssAnon:";
  const std::string folder = fmt::format("/proc/{}/", process);
  const std::string status = test::read_file(folder + "status");
  const std::size_t at = status.find(kLabel);
  if (at == std::string::npos) return {};  // It has just ended, which the stage will report.
  return {static_cast<std::size_t>(
              std::distance(std::filesystem::directory_iterator(folder + "fd"), {})),
          count_lines(test::read_file(folder + "maps")),
          std::stoul(status.substr(at + kLabel.size()))};
}

std::optional<Growth> Growth::of(std::span<const Footprint> samples) {
  const std::size_t quarter = samples.size() / 4;
  if (quarter == 0) return std::nullopt;
  Growth growth;
  for (const auto& [name, field, tolerance] : kMeasures) {
    growth.early_peak.*field =
        std::ranges::max(samples.subspan(quarter, quarter), {}, field).*field;
    growth.late_floor.*field = std::ranges::min(samples.last(quarter), {}, field).*field;
  }
  return growth;
}

std::string Growth::excess() const {
  std::string names;
  for (const auto& [name, field, tolerance] : kMeasures) {
    if (late_floor.*field > early_peak.*field + tolerance) names += fmt::format("[{}]", name);
  }
  return names;
}

std::string Growth::text() const {
  std::string all;
  for (const auto& [name, field, tolerance] : kMeasures) {
    all += fmt::format("{}{} to {} {}", all.empty() ? "" : ", ", early_peak.*field,
                       late_floor.*field, name);
  }
  return all;
}

}  // namespace rocket::soak
