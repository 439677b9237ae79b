#include "rbmq/parsers.h"

#include <ctime>

#include "base/text.h"
#include "rocketnet/log.h"

namespace rbmq::tool {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Takes the fields of a time off the front of a text in lower case.
class TimeReader {
 public:
  explicit TimeReader(std::string_view text) : rest_(text) {}

  /// Whether nothing is left, and every number was there and within its bounds.
  [[nodiscard]] bool is_complete() const { return is_valid_ && rest_.empty(); }
  [[nodiscard]] bool at_digit() const { return !rest_.empty() && is_digit(rest_.front()); }

  /// Takes the next character if it is one of these.
  bool skip(std::string_view any_of) {
    const bool found = !rest_.empty() && any_of.find(rest_.front()) != std::string_view::npos;
    if (found) rest_.remove_prefix(1);
    return found;
  }
  void expect(std::string_view any_of) { is_valid_ = skip(any_of) && is_valid_; }

  int number(int digits, int most) {
    int value = 0;
    for (; digits > 0 && at_digit(); --digits, rest_.remove_prefix(1))
      value = 10 * value + (rest_.front() - '0');
    is_valid_ = is_valid_ && digits == 0 && value <= most;
    return value;
  }

  /// Reads the digits after a decimal point.
  int milliseconds() {
    int value = 100 * number(1, 9);
    for (int weight = 10; at_digit(); weight /= 10) value += weight * number(1, 9);
    return value;
  }

  /// Reads how far the zone is ahead of UTC, if there is one.
  std::optional<std::chrono::minutes> zone() {
    skip(" ");
    if (skip("z")) return std::chrono::minutes(0);
    const int sign = skip("+") ? 1 : skip("-") ? -1 : 0;
    if (sign == 0) return std::nullopt;
    const int hours = number(2, 23);
    const int minutes = skip(":") || at_digit() ? number(2, 59) : 0;
    return std::chrono::minutes(sign * (60 * hours + minutes));
  }

 private:
  std::string_view rest_;
  bool is_valid_ = true;
};

/// A time with no zone is local, as in ISO 8601.
std::optional<Timestamp> parse_iso_time(std::string_view text) {
  using namespace std::chrono;
  TimeReader reader(text);
  std::tm fields{};
  fields.tm_year = reader.number(4, 9999) - 1900;
  reader.expect("-");
  fields.tm_mon = reader.number(2, 12) - 1;
  reader.expect("-");
  fields.tm_mday = reader.number(2, 31);
  milliseconds fraction{};
  if (reader.skip("t ")) {
    fields.tm_hour = reader.number(2, 23);
    if (reader.skip(":")) fields.tm_min = reader.number(2, 59);
    if (reader.skip(":")) fields.tm_sec = reader.number(2, 60);
    if (reader.skip(".,")) fraction = milliseconds(reader.milliseconds());
  }
  const auto zone = reader.zone();
  const year_month_day date = year(fields.tm_year + 1900) / (fields.tm_mon + 1) / fields.tm_mday;
  if (!reader.is_complete() || !date.ok()) return std::nullopt;
  fields.tm_isdst = -1;
  const seconds whole(zone ? ::timegm(&fields) : std::mktime(&fields));
  return Timestamp(whole - zone.value_or(minutes(0)) + fraction);
}

std::optional<Timestamp> parse_time_ago(std::string_view text) {
  if (text.ends_with("ago")) {
    text.remove_suffix(3);
  } else if (text.starts_with('-')) {
    text.remove_prefix(1);
  }
  const Result<Duration> ago = rocketnet::parse_duration(rocketnet::internal::trim(text));
  if (!ago) return std::nullopt;
  return std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now() - *ago);
}

}  // namespace

Result<std::string> parse_group_name(std::string_view text) {
  // An unset shell variable would otherwise give every worker every message.
  if (text.empty()) return rocketnet::fail(Errc::kInvalidArgument, "a group needs a name");
  return std::string(text);
}

Result<std::string> parse_separator(std::string_view text) {
  if (text.empty() || text.find('\n') != std::string_view::npos)
    return rocketnet::fail(Errc::kInvalidArgument,
                           "give some text within a line, such as : or \\t");
  return text == "\\t" ? "\t" : std::string(text);
}

Result<StartPosition> parse_start(std::string_view text) {
  const std::string word = rocketnet::internal::folded(text);
  if (word == "earliest" || word == "beginning") return StartPosition::earliest();
  if (word == "latest" || word == "end") return StartPosition::latest();
  if (!word.empty() && std::ranges::all_of(word, is_digit)) {
    return rocketnet::parse_count_within(word, 0, INT64_MAX).map([](std::uint64_t offset) {
      return StartPosition::at(static_cast<Offset>(offset));
    });
  }
  std::optional<Timestamp> time = parse_iso_time(word);
  if (!time) time = parse_time_ago(word);
  if (time) return StartPosition::at(std::max(*time, Timestamp()));
  return rocketnet::fail(Errc::kInvalidArgument,
                         rocketnet::quote(text) +
                             " is not earliest, latest, an offset, a time such as "
                             "2026-03-01T08:00Z, or a time ago such as 10m");
}

}  // namespace rbmq::tool
