#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "format/common.h"
#include "storage/replay.h"

namespace nessie::internal {

/// Logs every few seconds how far the reading of some journals has got. Any thread may use it.
class ReadingProgress {
 public:
  /// `action` begins each line, as in "loading /var/lib/nessie".
  ReadingProgress(std::string action, std::size_t journals)
      : action_(std::move(action)), parts_(journals) {}

  /// For the replay of one of the journals, which must not outlive this.
  [[nodiscard]] decltype(rocketnet::storage::ReplayHandlers::on_progress) handler(
      std::size_t journal);

 private:
  static constexpr Duration kInterval = std::chrono::seconds(2);

  void update(std::size_t journal, std::uint64_t bytes_read, std::uint64_t total_bytes);

  const std::string action_;
  std::mutex mutex_;
  std::vector<double> parts_;  ///< From 0 to 1. Journals are about equal in length.
  Time next_line_at_ = Clock::now() + kInterval;
};

}  // namespace nessie::internal
