#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "common/system.h"

namespace libception {

/// The latest 1,024 latencies, so that percentiles describe the present and not the whole run.
class LatencyWindow {
 public:
  void add(Duration latency) { samples_[count_++ % samples_.size()] = latency; }

  [[nodiscard]] std::uint64_t percentile_us(std::size_t percent) const {
    std::vector<Duration> kept(samples_.begin(),
                               samples_.begin() + std::min(count_, samples_.size()));
    if (kept.empty()) return 0;
    const auto nth = kept.begin() + static_cast<std::ptrdiff_t>(kept.size() * percent / 100);
    std::nth_element(kept.begin(), nth, kept.end());
    return std::chrono::duration_cast<std::chrono::microseconds>(*nth).count();
  }

 private:
  std::array<Duration, 1024> samples_{};
  std::size_t count_ = 0;
};

}  // namespace libception
