#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>

#include "base/byte_budget.h"
#include "rocketnet/units.h"
#include "server/stream_buffers.h"

namespace rocketnet::internal {

/// The bound on a `StreamServer`'s buffers beyond each connection's allowance, with the queues of
/// the connections that wait for it, by id. Half is for input and half for output.
///
/// While the input's half is full, no buffer grows but one, whose connection has the `overdraft`
/// until its request has run. So some request can always be completed, whatever its size. The
/// servers of one listener take turns at that, so the overdraft does not grow with their number.
/// While the output's half is full, no request that adds to it begins. Its last quarter is kept for
/// connections whose replies have been short, so that those need not queue behind the others.
struct StreamBudget {
  static constexpr std::size_t kAllowanceBytes = 64 * kKiB;

  explicit StreamBudget(std::size_t bytes) : input(bytes / 2), output(bytes / 2) {}

  // When memory is short, an idle connection gives back what it can.
  [[nodiscard]] bool input_is_short() const { return input.used() > input.limit() / 2; }
  [[nodiscard]] bool output_is_short() const { return output_held() > output.limit() / 2; }

  [[nodiscard]] std::size_t output_held() const { return output.used() + shared.total(); }
  [[nodiscard]] bool output_is_overrun() const { return output_held() > output.limit(); }
  [[nodiscard]] std::size_t room_for_long_replies() const { return output.limit() / 4 * 3; }
  /// Each open request is expected to bring a reply as large as the largest recent one.
  [[nodiscard]] bool output_is_full(bool for_long_replies) const {
    return output_held() + open_requests * largest_reply >
           (for_long_replies ? room_for_long_replies() : output.limit());
  }

  ByteBudget input;
  ByteBudget output;
  SharedBytes shared;
  std::size_t open_requests = 0;
  std::size_t largest_reply = 0;
  std::uint64_t overdraft = 0;
  std::deque<std::uint64_t> awaiting_input;
  /// Indexed by whether their replies have been long.
  std::array<std::deque<std::uint64_t>, 2> awaiting_output;
};

}  // namespace rocketnet::internal
