#include "rbmq/printer.h"

#include <fmt/core.h>

#include <ctime>

#include "base/text.h"
#include "rocketnet/log.h"

namespace rbmq::tool {
namespace {

/// Appends it in ISO 8601, and returns false if it has no such form.
bool append_time(std::string& text, Timestamp time) {
  const std::int64_t milliseconds = time.time_since_epoch().count();
  const std::time_t seconds = milliseconds / 1000;
  std::tm fields{};
  if (milliseconds < 0 || ::gmtime_r(&seconds, &fields) == nullptr) return false;
  fmt::format_to(std::back_inserter(text), "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z",
                 fields.tm_year + 1900, fields.tm_mon + 1, fields.tm_mday, fields.tm_hour,
                 fields.tm_min, fields.tm_sec, milliseconds % 1000);
  return true;
}

}  // namespace

bool writes_details(const SubArguments& args) {
  return args.with_partition || args.with_offset || args.with_time || args.with_headers ||
         args.key_separator;
}

Printer::Printer(const SubArguments& args, std::function<void()> on_progress,
                 std::function<void()> on_written)
    : args_(args),
      writes_details_(writes_details(args)),
      output_(std::move(on_progress)),
      on_written_(std::move(on_written)) {}

bool Printer::print(std::string_view topic, std::string_view message, const StoredRecord* record) {
  constexpr std::size_t kGatherBytes = 64 * rocketnet::kKiB;
  if (is_done()) return false;
  ++printed_;
  if (gathered_.size() + message.size() > kGatherBytes) flush();
  if (args_.with_topic) gathered_.append(topic).push_back(' ');
  if (writes_details_) add_details(record);
  if (message.size() > kGatherBytes) {
    flush();
    write(message);
  } else {
    gathered_ += message;
  }
  if (!args_.raw) gathered_ += '\n';
  return true;
}

/// What a message lacks is written as a hyphen, and a missing key as an empty one.
void Printer::add_details(const StoredRecord* record) {
  const auto add_number = [&](std::int64_t number) {
    record == nullptr ? (void)(gathered_ += "- ")
                      : (void)fmt::format_to(std::back_inserter(gathered_), "{} ", number);
  };
  if (args_.with_partition) add_number(record == nullptr ? 0 : record->partition);
  if (args_.with_offset) add_number(record == nullptr ? 0 : record->offset);
  if (args_.with_time)
    gathered_ +=
        record != nullptr && record->time && append_time(gathered_, *record->time) ? " " : "- ";
  if (args_.with_headers) add_headers(record);
  if (!args_.key_separator) return;
  if (record != nullptr && record->key) gathered_ += rocketnet::text_of(*record->key);
  gathered_ += *args_.key_separator;
}

void Printer::add_headers(const StoredRecord* record) {
  using rocketnet::internal::printable;
  constexpr std::string_view kEscaped = " ,=\\";
  if (record == nullptr || record->headers.empty()) return (void)(gathered_ += "- ");
  for (const Header& header : record->headers) {
    gathered_ += printable(header.name, kEscaped);
    if (header.value) gathered_ += "=" + printable(rocketnet::text_of(*header.value), kEscaped);
    gathered_ += ',';
  }
  gathered_.back() = ' ';
}

void Printer::flush() {
  write(gathered_);
  gathered_.clear();
  if (outcome_) on_written_();
}

void Printer::write(std::string_view bytes) {
  if (outcome_ && !bytes.empty()) outcome_ = output_.write(bytes);
}

void Printer::count_gap(std::optional<std::uint64_t> messages) {
  if (gaps_++ == 0) first_gap_after_ = printed_;
  dropped_ += messages.value_or(0);
  outages_ += messages ? 0 : 1;
}

void Printer::on_gap(const Gap& gap) {
  if (is_done()) return;
  count_gap(gap.messages);
  rocketnet::log(rocketnet::LogLevel::kWarning,
                 gap.messages
                     ? fmt::format("too slow for {}; after message {}, messages dropped: {}",
                                   gap.pattern, printed_, *gap.messages)
                     : fmt::format("after message {}, messages on {} may have been missed while it "
                                   "was disconnected",
                                   printed_, gap.pattern));
}

Result<void> Printer::outcome() const {
  if (!outcome_ || gaps_ == 0) return outcome_;
  return rocketnet::fail(Errc::kLost,
                         fmt::format("the output is incomplete, first after message {}; messages "
                                     "dropped: {}; gaps of unknown size: {}",
                                     first_gap_after_, dropped_, outages_));
}

}  // namespace rbmq::tool
