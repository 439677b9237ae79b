#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/cli.h"
#include "rocketnet/config.h"
#include "rocketnet/units.h"

// Timing and reporting, for every benchmark. Failures are thrown, as `rocketnet::Exception`.

namespace rocket::bench {

using rocketnet::Bytes;
using rocketnet::Clock;
using rocketnet::Duration;
using rocketnet::MutableBytes;

/// How long a benchmark waits for its other end, which a person may be starting on another host.
inline constexpr std::chrono::seconds kTimeout{60};

[[noreturn]] void give_up(std::string why);

/// Named results. A name ends in its unit, as in "median_us".
using Figures = std::vector<std::pair<std::string, double>>;

/// Prints one JSON object on one line of standard output, for the runner.
void report(const Figures& figures);

/// Logs "ready: `where`", which tells the runner that the other end may start.
void announce_ready(std::string_view where);

/// The command `program name ADDR`, which stores ADDR in `address` and then calls `run`.
[[nodiscard]] cli::Command command(std::string_view program, std::string_view name,
                                   std::string summary, std::string_view example_address,
                                   std::string& address, rocketnet::Settings settings,
                                   std::function<void()> run);

struct Timing {
  Duration warm_up = std::chrono::milliseconds(100);
  Duration duration = std::chrono::seconds(1);
};

/// Appends `--warm-up` and `--duration`.
void add_settings(rocketnet::Settings& settings, Timing& timing);

enum class Phase : std::uint8_t { kWarmUp, kMeasured, kOver };

/// Leads a loop through a `Timing`, from its first step on. The faster the loop, the more steps
/// pass between readings of the clock.
class Pacer {
 public:
  explicit Pacer(const Timing& timing) : timing_(timing) {}

  /// The phase of the next step. At least one step is measured.
  Phase step() {
    if (--steps_left_ == 0) read_clock();
    return phase_;
  }

  /// Measured steps per second, once the phase is kOver.
  [[nodiscard]] double rate() const;

 private:
  void read_clock();

  Timing timing_;
  Phase phase_ = Phase::kWarmUp;
  std::uint64_t stride_ = 1;
  std::uint64_t steps_left_ = 1;
  std::uint64_t steps_ = 0;  ///< Of this phase, up to the last reading.
  Clock::time_point phase_began_{};
  Clock::time_point last_reading_{};
};

/// A histogram of durations, in constant memory and true to 0.4%.
class Latencies {
 public:
  Latencies();

  void record(Duration latency);
  void merge(const Latencies& other);

  /// `fraction` of the durations are no longer than this. Throws if none was recorded.
  [[nodiscard]] double quantile_us(double fraction) const;
  /// "median_us", "p99_us" and "samples".
  [[nodiscard]] Figures figures() const;

 private:
  std::vector<std::uint64_t> buckets_;
  std::uint64_t count_ = 0;
};

}  // namespace rocket::bench
