#include "rocketnet/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>

#include "base/fork.h"
#include "base/text.h"

namespace rocketnet {
namespace {

struct Logging {
  Logging() {
    standard_error.set_pattern("%Y-%m-%d %H:%M:%S.%e %l: %v");
    standard_error.set_level(spdlog::level::trace);
  }

  std::atomic<LogLevel> level{LogLevel::kWarning};
  std::function<void(LogLevel, std::string_view)> sink;
  spdlog::logger standard_error{"rocket", std::make_shared<spdlog::sinks::stderr_sink_st>()};
};

Logging& logging() {
  static auto* const state = new Logging;  // Never destroyed: workers may log during exit.
  return *state;
}

}  // namespace

std::string quote(std::string_view text) {
  return fmt::format("\"{}\"", internal::printable(text, "\"\\"));
}

void log(LogLevel level, std::string_view line) {
  Logging& state = logging();
  if (level == LogLevel::kOff || level < state.level.load(std::memory_order_relaxed)) return;
  const std::string text = internal::printable(line);
  const std::lock_guard lock(internal::process_mutex<Logging>());
  if (state.sink) return state.sink(level, text);
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                               spdlog::level::err};
  state.standard_error.log(kLevels.at(static_cast<std::size_t>(level)), "{}", text);
}

void set_log_level(LogLevel level) { logging().level.store(level, std::memory_order_relaxed); }

void set_log_sink(std::function<void(LogLevel, std::string_view)> sink) {
  const std::lock_guard lock(internal::process_mutex<Logging>());
  logging().sink = std::move(sink);
}

std::string_view version() { return ROCKET_VERSION; }

}  // namespace rocketnet
