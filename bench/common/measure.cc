#include "common/measure.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "rocketnet/log.h"

namespace rocket::bench {
namespace {

// A bucket is a duration's leading bits, and how far they are shifted.
constexpr unsigned kKeptBits = 8;
constexpr std::size_t kBuckets = std::size_t{64} << kKeptBits;

std::size_t bucket_of(std::uint64_t nanoseconds) {
  const auto shift = static_cast<std::size_t>(std::bit_width(nanoseconds >> kKeptBits));
  return shift << kKeptBits | nanoseconds >> shift;
}

double middle_of(std::size_t bucket) {
  const auto shift = static_cast<int>(bucket >> kKeptBits);
  const auto leading = static_cast<double>(bucket % (1U << kKeptBits));
  return std::ldexp(leading + 0.5, shift) - 0.5;
}

}  // namespace

void give_up(std::string why) {
  throw rocketnet::Exception({rocketnet::Errc::kSystem, std::move(why)});
}

void report(const Figures& figures) {
  std::string members;
  for (const auto& [name, value] : figures) {
    if (!std::isfinite(value)) give_up(name + " has no value; give the run a longer --duration");
    members += fmt::format("{}\"{}\": {:.9g}", members.empty() ? "" : ", ", name, value);
  }
  rocketnet::must(cli::print("{" + members + "}\n"));
}

void announce_ready(std::string_view where) {
  rocketnet::log(rocketnet::LogLevel::kInfo, fmt::format("ready: {}", where));
}

cli::Command command(std::string_view program, std::string_view name, std::string summary,
                     std::string_view example_address, std::string& address,
                     rocketnet::Settings settings, std::function<void()> run) {
  return {.name = std::string(name),
          .summary = std::move(summary),
          .examples = {fmt::format("{} {} {}", program, name, example_address)},
          .arguments = {{"ADDR", fmt::format("Such as {}", example_address),
                         rocketnet::into(address, rocketnet::parse_text)}},
          .settings = std::move(settings),
          .run = [run = std::move(run)] {
            run();
            return rocketnet::Result<void>();
          }};
}

void add_settings(rocketnet::Settings& settings, Timing& timing) {
  using rocketnet::into;
  settings.push_back({"warm-up", "TIME", "Run this long before measuring (default 100ms)",
                      into(timing.warm_up, rocketnet::parse_duration)});
  settings.push_back({"duration", "TIME", "Measure for this long (default 1s)",
                      into(timing.duration, rocketnet::parse_duration)});
}

void Pacer::read_clock() {
  constexpr std::chrono::microseconds kBetweenReadings{20};
  // Steps that only fill a queue are quick, and say little of those that will wait for it.
  constexpr std::uint64_t kMaxStride = 256;
  if (phase_ == Phase::kOver) return;
  const auto now = Clock::now();
  if (phase_began_ == Clock::time_point{}) phase_began_ = now;
  steps_ += stride_;
  if (phase_ == Phase::kWarmUp && now - phase_began_ >= timing_.warm_up) {
    phase_ = Phase::kMeasured;
    phase_began_ = now;
    steps_ = 0;
  } else if (phase_ == Phase::kMeasured && now - phase_began_ >= timing_.duration) {
    phase_ = Phase::kOver;
  }
  const bool quick = now - std::exchange(last_reading_, now) < kBetweenReadings;
  stride_ = std::clamp<std::uint64_t>(quick ? 2 * stride_ : stride_ / 2, 1, kMaxStride);
  steps_left_ = stride_;
}

double Pacer::rate() const {
  return static_cast<double>(steps_) /
         std::chrono::duration<double>(last_reading_ - phase_began_).count();
}

Latencies::Latencies() : buckets_(kBuckets) {}

void Latencies::record(Duration latency) {
  ++buckets_[bucket_of(std::max<std::int64_t>(latency.count(), 0))];
  ++count_;
}

void Latencies::merge(const Latencies& other) {
  for (std::size_t i = 0; i < kBuckets; ++i) buckets_[i] += other.buckets_[i];
  count_ += other.count_;
}

double Latencies::quantile_us(double fraction) const {
  const double rank = std::max(1.0, fraction * static_cast<double>(count_));
  std::uint64_t seen = 0;
  for (std::size_t i = 0; i < kBuckets; ++i) {
    seen += buckets_[i];
    if (static_cast<double>(seen) >= rank) return middle_of(i) / 1000;
  }
  give_up("nothing was timed; give the run a longer --duration");
}

Figures Latencies::figures() const {
  return {{"median_us", quantile_us(0.5)},
          {"p99_us", quantile_us(0.99)},
          {"samples", static_cast<double>(count_)}};
}

}  // namespace rocket::bench
