#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "nessie/operation.h"

// What `Client::dump` and `Client::restore` take and give.

namespace nessie {

struct DumpProgress {
  /// A key that transactions change during a dump has several, of which the last counts.
  std::uint64_t records = 0;
  std::uint64_t bytes = 0;
};

struct DumpOptions {
  /// Takes all the bytes, or fails. It may block for any time, and is called on other threads, one
  /// call after another.
  std::function<Result<void>(rocketnet::Bytes)> write;
  std::function<void(const DumpProgress&)> on_progress{};
};

/// Which scheme a restored key gets.
enum class RestoredSchemes : std::uint8_t {
  kAuto,     ///< The one that it had. If that was `none`, the store's default.
  kKeep,     ///< The one that it had.
  kDefault,  ///< The store's default.
};

struct RestoreOptions {
  /// Fills some of the buffer and says how much. 0 means the end.
  std::function<Result<std::size_t>(MutableBytes)> read;
  std::function<void(const DumpProgress&)> on_progress{};
  RestoredSchemes schemes = RestoredSchemes::kAuto;
};

}  // namespace nessie
