#include "stats_view.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

namespace libception {

std::string as_table(const Stats& stats) {
  std::string text = fmt::format("mode {}; {} calls ignored, {} refused\n", name_of(stats.mode),
                                 stats.ignored, stats.refused);
  if (stats.devices.empty()) return text + "no program has read from a disk that it serves\n";

  std::size_t width = std::string_view("device").size();
  for (const DeviceStats& device : stats.devices) width = std::max(width, device.name.size());
  const auto add_row = [&](std::string_view name, const auto&... cells) {
    text += fmt::format("{:<{}}", name, width);
    text += fmt::format(" {:>8} {:>8} {:>10} {:>10} {:>10} {:>7} {:>5} {:>13} {:>13}\n", cells...);
  };
  const auto milliseconds = [](std::uint64_t median_us, std::uint64_t tail_us) {
    return fmt::format("{}/{}", (median_us + 500) / 1000, (tail_us + 500) / 1000);
  };
  using rocketnet::format_size;
  add_row("device", "hits", "misses", "fetched", "used", "wasted", "streams", "queue",
          "wait p50/p99", "read p50/p99");
  for (const auto& [name, count] : stats.devices) {
    add_row(name, count.hits, count.misses, format_size(count.fetched_bytes),
            format_size(count.used_bytes), format_size(count.wasted_bytes), count.streams,
            count.queued + count.reading,
            milliseconds(count.wait_p50_us, count.wait_p99_us) + " ms",
            milliseconds(count.read_p50_us, count.read_p99_us) + " ms");
  }
  return text;
}

std::string as_json(const Stats& stats) {
  using Json = nlohmann::ordered_json;
  static constexpr std::pair<const char*, std::uint64_t Counters::*> kFields[] = {
      {"hits", &Counters::hits},
      {"misses", &Counters::misses},
      {"small_reads", &Counters::small_reads},
      {"windows", &Counters::windows},
      {"early_windows", &Counters::early_windows},
      {"evictions", &Counters::evictions},
      {"fetched_bytes", &Counters::fetched_bytes},
      {"used_bytes", &Counters::used_bytes},
      {"wasted_bytes", &Counters::wasted_bytes},
      {"streams", &Counters::streams},
      {"queued", &Counters::queued},
      {"reading", &Counters::reading},
      {"most_queued", &Counters::most_queued},
      {"wait_p50_us", &Counters::wait_p50_us},
      {"wait_p99_us", &Counters::wait_p99_us},
      {"read_p50_us", &Counters::read_p50_us},
      {"read_p99_us", &Counters::read_p99_us}};
  static_assert(std::size(kFields) * sizeof(std::uint64_t) == sizeof(Counters));

  Json report;
  report["mode"] = name_of(stats.mode);
  report["ignored"] = stats.ignored;
  report["refused"] = stats.refused;
  report["devices"] = Json::array();
  for (const DeviceStats& device : stats.devices) {
    Json& entry = report["devices"].emplace_back();
    entry["name"] = device.name;
    for (const auto& [name, field] : kFields) entry[name] = device.counters.*field;
  }
  return report.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace libception
