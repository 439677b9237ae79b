#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "core/common.h"

namespace rocketbufs::internal {

/// What the subscriptions of one rOut, on whichever loops, report to it and need to know of it.
struct OutputStats {
  std::atomic<std::uint64_t> deliveries = 0;
  std::atomic<std::uint64_t> transfers = 0;
  std::atomic<std::uint64_t> bytes_sent = 0;
  std::atomic<std::uint64_t> bytes_spliced = 0;
  std::atomic<std::size_t> stalled = 0;
  /// Each costs the peer a reply, so it is on only if a callback wants to know.
  std::atomic<bool> confirm_writes = false;
  std::atomic<bool> follow_consumption = false;
  std::atomic<bool> watch_stalls = false;

  /// A subscriber has gone with data outstanding.
  void note_loss(const Error& why) {
    const std::lock_guard lock(mutex_);
    if (!loss_) loss_ = why;
  }

  [[nodiscard]] std::optional<Error> take_loss() {
    const std::lock_guard lock(mutex_);
    return std::exchange(loss_, std::nullopt);
  }

 private:
  std::mutex mutex_;
  std::optional<Error> loss_;
};

/// A flush gives one to each subscription, which drops it when its subscriber has caught up.
struct FlushToken {
  std::atomic<bool> abandoned = false;
};

}  // namespace rocketbufs::internal
