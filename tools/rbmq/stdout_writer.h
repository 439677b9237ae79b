#pragma once

#include <functional>
#include <string_view>

#include "rbmq/commands.h"

namespace rbmq::tool {

/// A writer of standard output that can tell a slow reader from a stopped one.
class StdoutWriter {
 public:
  /// `on_progress` is called a few times a second for as long as the reader takes anything.
  explicit StdoutWriter(std::function<void()> on_progress);

  /// Writes all of `bytes`. Errors: kSystem (a full disk, or a reader that has gone).
  [[nodiscard]] Result<void> write(std::string_view bytes);

 private:
  /// Waits for room, and returns how much can be written without blocking.
  [[nodiscard]] std::size_t await_room();
  [[nodiscard]] std::size_t unread_bytes() const;
  void report_progress();

  const std::function<void()> on_progress_;
  std::size_t pipe_bytes_ = 0;  ///< 0 if it is not a pipe.
  bool has_reader_ = false;     ///< It is a pipe, a socket or a terminal.
  rocketnet::Clock::time_point next_report_{};
};

}  // namespace rbmq::tool
