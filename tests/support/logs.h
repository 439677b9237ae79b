#pragma once

#include <mutex>
#include <string>

#include "rocketnet/log.h"

namespace rocket::test {

/// Collects this process's log, from every thread, in place of standard error.
class LogCapture {
 public:
  explicit LogCapture(rocketnet::LogLevel level = rocketnet::LogLevel::kInfo) {
    rocketnet::set_log_level(level);
    rocketnet::set_log_sink([this](rocketnet::LogLevel, std::string_view line) {
      const std::lock_guard lock(mutex_);
      text_.append(line).append("\n");
    });
  }
  ~LogCapture() {
    rocketnet::set_log_sink({});
    rocketnet::set_log_level(rocketnet::LogLevel::kWarning);
  }

  [[nodiscard]] std::string text() const {
    const std::lock_guard lock(mutex_);
    return text_;
  }
  [[nodiscard]] bool has(std::string_view part) const {
    return text().find(part) != std::string::npos;
  }

 private:
  mutable std::mutex mutex_;
  std::string text_;
};

}  // namespace rocket::test
