#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "core/common.h"

namespace rocketbufs::internal {

/// The counters and flags that one rOut shares with its subscriptions, on all loops.
struct OutputStats {
  std::atomic<std::uint64_t> deliveries = 0;
  std::atomic<std::uint64_t> transfers = 0;
  std::atomic<std::uint64_t> bytes_sent = 0;
  std::atomic<std::uint64_t> bytes_spliced = 0;
  std::atomic<std::size_t> stalled = 0;
  /// Optional reports. Each costs the peer a reply, so it is on only if a callback needs it.
  std::atomic<bool> confirm_writes = false;
  std::atomic<bool> follow_consumption = false;
  std::atomic<bool> watch_stalls = false;

  /// Records that a subscriber has left with data outstanding.
  void record_loss(const Error& why) {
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

/// A token that a flush gives each subscription, which drops it when its subscriber has caught up.
struct FlushToken {
  std::atomic<bool> abandoned = false;
};

}  // namespace rocketbufs::internal
