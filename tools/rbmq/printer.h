#pragma once

#include <functional>
#include <string>

#include "rbmq/stdout_writer.h"

namespace rbmq::tool {

/// Whether anything of a record is to be written besides its topic and its value.
[[nodiscard]] bool writes_details(const SubArguments& args);

/// Writes the messages of `rbmq sub` to standard output, gathering small ones to save system calls.
class Printer {
 public:
  /// `on_progress` is `StdoutWriter`'s. `on_written` runs whenever all the messages that `print`
  /// has taken have been written, which is when a group's may be acknowledged.
  Printer(const SubArguments& args, std::function<void()> on_progress,
          std::function<void()> on_written);

  /// Returns false, and takes nothing, once it `is_done`. `record` may be null.
  bool print(std::string_view topic, std::string_view message, const StoredRecord* record);
  void flush();
  /// Logs and counts a gap, unless it is done.
  void on_gap(const Gap& gap);
  /// Only counts one, of so many messages or of unknown size.
  void count_gap(std::optional<std::uint64_t> messages);

  [[nodiscard]] bool is_done() const { return printed_ == args_.count || !outcome_; }
  /// How many more messages it takes.
  [[nodiscard]] std::uint64_t wanted() const { return args_.count.value_or(UINT64_MAX) - printed_; }
  /// Returns the command's result. Errors: why it could not write, or kLost.
  [[nodiscard]] Result<void> outcome() const;

 private:
  void add_details(const StoredRecord* record);
  void add_headers(const StoredRecord* record);
  void write(std::string_view bytes);

  const SubArguments& args_;
  const bool writes_details_;
  StdoutWriter output_;
  const std::function<void()> on_written_;
  std::string gathered_;
  std::uint64_t printed_ = 0;
  std::uint64_t gaps_ = 0;
  std::uint64_t first_gap_after_ = 0;
  std::uint64_t dropped_ = 0;
  std::uint64_t outages_ = 0;
  Result<void> outcome_;
};

}  // namespace rbmq::tool
