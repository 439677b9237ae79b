#pragma once

#include <algorithm>
#include <atomic>

#include "rbmq/commands.h"

// `rbmq sub` on a stored topic. It reads from the leaders, and so outlives any one broker.

namespace rbmq::tool {

struct Reading {
  const SubArguments& args;
  const Runtime& runtime;  ///< The subscriber's. It has no thread.
  /// It is connected, and has no subscription yet.
  Subscriber subscriber;
  const std::atomic<bool>& stopping;  ///< A signal has come.
};

/// A prefetch beyond what it will print would only keep messages from the other members.
[[nodiscard]] inline std::size_t useful_prefetch(const SubArguments& args) {
  return std::clamp<std::uint64_t>(args.count.value_or(kMaxPrefetch), 1,
                                   args.subscription.prefetch);
}

// Both throw `rocketnet::Exception` if they cannot start.
[[nodiscard]] Result<void> consume_records(Reading& reading);
/// Returns once the acknowledgements of all that it has written are committed.
[[nodiscard]] Result<void> work_in_group(Reading& reading);

}  // namespace rbmq::tool
