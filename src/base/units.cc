#include "rocketnet/units.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/environment.h"
#include "base/text.h"
#include "rocketnet/log.h"

namespace rocketnet {
namespace {

struct Quantity {
  double number;
  std::string unit;
};

std::optional<Quantity> split_quantity(std::string_view text) {
  text = internal::trim(text);
  double number = 0;
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, number, std::chars_format::fixed);
  if (parsed.ec != std::errc() || !std::isfinite(number) || number < 0) return std::nullopt;
  return Quantity{number, internal::folded({parsed.ptr, end})};
}

Failure not_a(std::string_view text, std::string_view expected) {
  return fail(Errc::kInvalidArgument, fmt::format("{} is not {}", quote(text), expected));
}

// Beyond this a double no longer counts every byte, and no size is meant seriously.
constexpr double kLargest = 0x1p53;

}  // namespace

Clock::time_point deadline_after(Duration timeout) {
  return internal::saturating_add(Clock::now(), timeout);
}

Result<std::size_t> parse_size(std::string_view text) {
  if (const auto quantity = split_quantity(text)) {
    double bytes = quantity->number;
    if ((quantity->unit.empty() || quantity->unit == "b") && bytes == std::floor(bytes) &&
        bytes < kLargest) {
      return static_cast<std::size_t>(bytes);
    }
    for (const std::string prefix : {"k", "m", "g", "t"}) {
      bytes *= 1024;
      for (const char* suffix : {"", "b", "i", "ib"}) {
        if (quantity->unit == prefix + suffix && bytes < kLargest) {
          return static_cast<std::size_t>(bytes);
        }
      }
    }
  }
  return not_a(text, "a size; write it like 4096, 512k or 4MiB");
}

Result<Duration> parse_duration(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, double>, 9> kUnits{{{"ns", 1},
                                                                       {"us", 1e3},
                                                                       {"ms", 1e6},
                                                                       {"s", 1e9},
                                                                       {"sec", 1e9},
                                                                       {"m", 6e10},
                                                                       {"min", 6e10},
                                                                       {"h", 3.6e12},
                                                                       {"d", 8.64e13}}};
  constexpr double kMax = 0x1p62;  // 146 years, which can still be added to the clock.
  if (const auto quantity = split_quantity(text)) {
    if (quantity->number == 0 && quantity->unit.empty()) return Duration::zero();
    for (const auto& [unit, nanoseconds] : kUnits) {
      const double total = quantity->number * nanoseconds;
      if (quantity->unit == unit && total < kMax) return Duration(std::llround(total));
    }
  }
  return not_a(text, "a time; write it with a unit, like 50us, 250ms or 2s");
}

Result<std::uint64_t> parse_count(std::string_view text) {
  const std::string_view digits = internal::trim(text);
  const char* const end = digits.data() + digits.size();
  std::uint64_t count = 0;
  const auto parsed = std::from_chars(digits.data(), end, count);
  if (parsed.ec != std::errc() || parsed.ptr != end) return not_a(text, "a whole number from 0 up");
  return count;
}

Result<std::uint64_t> parse_count_within(std::string_view text, std::uint64_t least,
                                         std::uint64_t most) {
  auto count = parse_count(text);
  if (count && *count >= least && *count <= most) return count;
  return not_a(text, fmt::format("a whole number from {} to {}", least, most));
}

Result<bool> parse_switch(std::string_view text) {
  const std::string word = internal::folded(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return not_a(text, "true or false");
}

std::string format_size(std::uint64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.4g} {}", value, kUnits.at(unit));
}

}  // namespace rocketnet
