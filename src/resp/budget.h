#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <unordered_map>

#include "rocketnet/units.h"

namespace rocketnet::resp {

/// Counts each buffer that is lent to many connections once.
class SharedBytes {
 public:
  void add(const void* owner, std::size_t bytes) {
    Use& use = uses_[owner];
    ++use.count;
    total_ += bytes - std::min(bytes, use.bytes);
    use.bytes = std::max(use.bytes, bytes);
  }

  void remove(const void* owner) {
    const auto use = uses_.find(owner);
    if (--use->second.count > 0) return;
    total_ -= use->second.bytes;
    uses_.erase(use);
  }

  [[nodiscard]] std::size_t total() const { return total_; }

 private:
  struct Use {
    std::size_t count = 0;
    std::size_t bytes = 0;
  };

  std::unordered_map<const void*, Use> uses_;
  std::size_t total_ = 0;
};

/// The sum of a port's buffers beyond each connection's allowance: half for input, half for output.
/// Connections are named by their ids.
///
/// While the input's half is full, no buffer grows but one, whose connection has the `overdraft`
/// until its command has run. So some command can always be completed, whatever its size.
/// While the output's half is full, no command that adds to it begins. Its last quarter is kept for
/// connections whose replies have been short, so that those need not queue behind the others.
struct Budget {
  static constexpr std::size_t kAllowanceBytes = 64 * kKiB;

  [[nodiscard]] std::size_t spare_input() const { return half - std::min(half, input); }
  /// An idle connection should give back what it can.
  [[nodiscard]] bool input_is_short() const { return input > half / 2; }
  [[nodiscard]] bool output_is_short() const { return output_held() > half / 2; }
  [[nodiscard]] std::size_t output_held() const { return output + shared.total(); }
  [[nodiscard]] bool output_is_overrun() const { return output_held() > half; }
  /// Each open command may bring a reply as large as the largest of late.
  [[nodiscard]] std::size_t output_expected() const {
    return output_held() + open_commands * largest_reply;
  }
  [[nodiscard]] std::size_t room_for_long_replies() const { return half / 4 * 3; }
  [[nodiscard]] bool output_is_full(bool for_long_replies) const {
    return output_expected() > (for_long_replies ? room_for_long_replies() : half);
  }

  const std::size_t half;
  std::size_t input = 0;
  std::size_t output = 0;
  SharedBytes shared{};
  std::size_t open_commands = 0;
  std::size_t largest_reply = 0;
  std::uint64_t overdraft = 0;
  std::deque<std::uint64_t> awaiting_input{};
  /// By whether their replies have been long.
  std::array<std::deque<std::uint64_t>, 2> awaiting_output{};
};

}  // namespace rocketnet::resp
