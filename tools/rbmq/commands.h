#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "rocketbufs/rbmq.h"

namespace rbmq::tool {

/// How often a wait that has no natural end looks up for a signal.
inline constexpr Duration kGlance = std::chrono::milliseconds(100);

struct ClientJob {
  Options options;
  std::string address;
  std::string topic;
};

struct PubJob : ClientJob {
  std::optional<std::size_t> chunk_bytes;
  std::uint64_t wait_subscribers = 0;
};

struct SubJob : ClientJob {
  std::optional<std::uint64_t> count;
  bool raw = false;
};

/// Publishes standard input, and returns once the broker has passed it all on.
[[nodiscard]] Result<void> publish_input(const PubJob& job);

/// Writes messages to standard output until the count, a signal or the broker's end.
[[nodiscard]] Result<void> print_messages(const SubJob& job);

}  // namespace rbmq::tool
