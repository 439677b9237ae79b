#include "rocketnet/metrics.h"

#include <array>

#include "common/system.h"
#include "libception/control.h"
#include "rocketnet/log.h"

namespace libception {
namespace {

struct MetricField {
  std::string_view name;
  std::uint64_t Counters::*field;
  const char* help;
};

/// As Prometheus has it, a counter's name ends in "_total" and a time's in "_seconds".
constexpr std::array<MetricField, sizeof(Counters) / sizeof(std::uint64_t)> kDeviceMetrics{{
    {"reception_hits_total", &Counters::hits, "Calls whose data was cached or on its way"},
    {"reception_misses_total", &Counters::misses, "Calls whose data was not"},
    {"reception_small_reads_total", &Counters::small_reads, "Fetches that were not widened"},
    {"reception_windows_total", &Counters::windows, "Windows fetched"},
    {"reception_early_windows_total", &Counters::early_windows, "Those not yet asked for"},
    {"reception_evictions_total", &Counters::evictions, "Windows that were evicted unread"},
    {"reception_fetched_bytes_total", &Counters::fetched_bytes, "Read from the disk"},
    {"reception_used_bytes_total", &Counters::used_bytes, "Fetched, and then read by a program"},
    {"reception_wasted_bytes_total", &Counters::wasted_bytes, "Fetched, and evicted or abandoned"},
    {"reception_streams", &Counters::streams, "Streams remembered"},
    {"reception_queued", &Counters::queued, "Fetches waiting"},
    {"reception_reading", &Counters::reading, "Fetches under way"},
    {"reception_most_queued", &Counters::most_queued, "The longest queue so far"},
    {"reception_wait_p50_seconds", &Counters::wait_p50_us, "Of the last 1,024 waits for a turn"},
    {"reception_wait_p99_seconds", &Counters::wait_p99_us, "Of the last 1,024 waits for a turn"},
    {"reception_read_p50_seconds", &Counters::read_p50_us, "Of the last 1,024 fetches"},
    {"reception_read_p99_seconds", &Counters::read_p99_us, "Of the last 1,024 fetches"},
}};
static_assert(!kDeviceMetrics.back().name.empty(), "each counter needs a metric");

}  // namespace

void add_metrics(rocketnet::Metrics& metrics, const Stats& stats) {
  metrics.gauge("reception_mode_info", "The present mode", 1, {{"mode", name_of(stats.mode)}});
  metrics.counter("reception_ignored_total", "Calls about files that are left alone",
                  static_cast<double>(stats.ignored));
  metrics.counter("reception_refused_total", "Calls that made no sense or came past a limit",
                  static_cast<double>(stats.refused));
  for (const DeviceStats& device : stats.devices) {
    const rocketnet::Metrics::Labels labels{{"device", device.name}};
    for (const auto& [name, field, help] : kDeviceMetrics) {
      const auto value = static_cast<double>(device.counters.*field);
      if (name.ends_with("_total")) {
        metrics.counter(name, help, value, labels);
      } else {
        metrics.gauge(name, help, name.ends_with("_seconds") ? value / 1e6 : value, labels);
      }
    }
  }
}

Result<void> check_health(const std::string& socket) {
  if (const Result<Stats> stats = read_stats(socket); !stats) return fail(stats.error());
  if (is_serving(socket)) return {};
  return fail(Errc::kSystem, "shims find no heartbeat beside " + rocketnet::quote(socket) +
                                 "; if its file was removed, restart Reception");
}

}  // namespace libception
