#include "durability/progress.h"

#include <fmt/core.h>

#include <numeric>

#include "rocketnet/log.h"

namespace nessie::internal {

decltype(rocketnet::storage::ReplayHandlers::on_progress) ReadingProgress::handler(
    std::size_t journal) {
  return [this, journal, last = std::uint64_t{0}](std::uint64_t read, std::uint64_t total) mutable {
    // A log may have millions of small frames.
    if (read - last >= kMiB) update(journal, last = read, total);
  };
}

void ReadingProgress::update(std::size_t journal, std::uint64_t bytes_read,
                             std::uint64_t total_bytes) {
  const std::lock_guard lock(mutex_);
  parts_.at(journal) =
      static_cast<double>(bytes_read) / static_cast<double>(std::max(total_bytes, bytes_read));
  const Time now = Clock::now();
  if (now < next_line_at_) return;
  next_line_at_ = now + kInterval;
  const double done =
      std::accumulate(parts_.begin(), parts_.end(), 0.0) / static_cast<double>(parts_.size());
  rocketnet::log(rocketnet::LogLevel::kInfo, fmt::format("{}: {:.0f}%", action_, 100 * done));
}

}  // namespace nessie::internal
