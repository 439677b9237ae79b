#pragma once

#include <algorithm>
#include <chrono>
#include <ctime>

#include "core/common.h"

namespace rocketbufs::internal {

/// Ends a run of slow arrival callbacks, so that the sender gets credit and control messages
/// meanwhile, and can tell a slow subscriber from a stopped one.
///
/// It looks at the coarse clock after 1, 2, 4 ... deliveries of a turn and then after every 32,
/// and only if another is waiting.
class TurnLimit {
 public:
  void start_turn() {
    deliveries_ = 0;
    next_look_ = 1;
    reached_ = false;
  }
  void note_delivery() { ++deliveries_; }

  /// To be asked when another delivery is waiting. Once true, it stays so for the turn.
  [[nodiscard]] bool check() { return deliveries_ >= next_look_ && (reached_ || look()); }
  [[nodiscard]] bool was_reached() const { return reached_; }

 private:
  bool look() {
    constexpr Duration kMaxTurn = std::chrono::milliseconds(100);
    constexpr std::size_t kMaxStride = 32;
    timespec coarse{};
    ::clock_gettime(CLOCK_MONOTONIC_COARSE, &coarse);
    const Duration now = std::chrono::seconds(coarse.tv_sec) + Duration(coarse.tv_nsec);
    reached_ = now - last_reached_ >= kMaxTurn;
    if (reached_) {
      last_reached_ = now;
    } else {
      next_look_ = deliveries_ + std::min(deliveries_, kMaxStride);
    }
    return reached_;
  }

  std::size_t deliveries_ = 0;
  std::size_t next_look_ = 1;
  bool reached_ = false;
  /// Stands in for the start of the turn, which would cost every turn a look at the clock.
  Duration last_reached_{};
};

}  // namespace rocketbufs::internal
