#pragma once

#include <functional>
#include <string_view>

#include "rbmq/commands.h"

namespace rbmq::tool {

/// Standard output, written so that a reader that is slow can be told from one that has stopped.
class Output {
 public:
  /// `on_progress` is called a few times a second for as long as the reader takes anything.
  explicit Output(std::function<void()> on_progress);

  /// Errors: kSystem (a full disk, or a reader that has gone).
  [[nodiscard]] Result<void> write(std::string_view bytes);

 private:
  /// Waits until so much can be written without blocking.
  [[nodiscard]] std::size_t await_room();
  [[nodiscard]] std::size_t unread_bytes() const;
  void note_progress();

  const std::function<void()> on_progress_;
  std::size_t pipe_bytes_ = 0;  ///< 0 if it is not a pipe.
  bool has_reader_ = false;     ///< It is a pipe, a socket or a terminal.
  rocketnet::Clock::time_point next_report_{};
};

}  // namespace rbmq::tool
