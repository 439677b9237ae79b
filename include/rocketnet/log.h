#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "rocketnet/export.h"

namespace rocketnet {

enum class LogLevel { kDebug, kInfo, kWarning, kError, kOff };

// Everything here may be called from any thread.

/// Writes one line, with control characters escaped, to standard error or to the sink.
ROCKET_EXPORT void log(LogLevel level, std::string_view line);

/// Lines below `level` are dropped. The default is kWarning.
ROCKET_EXPORT void set_log_level(LogLevel level);

/// Sends lines to `sink`, one call at a time; it must not call anything here. An empty function
/// restores standard error.
ROCKET_EXPORT void set_log_sink(std::function<void(LogLevel, std::string_view)> sink);

/// `text` in double quotes, escaped so that it stays one piece of one line.
[[nodiscard]] ROCKET_EXPORT std::string quote(std::string_view text);

/// The suite's version, such as "0.1.0".
[[nodiscard]] ROCKET_EXPORT std::string_view version();

}  // namespace rocketnet
