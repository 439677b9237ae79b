#pragma once

#include <atomic>
#include <cstdint>

#include "rocketnet/region.h"
#include "server/background_thread.h"

namespace nessie::internal {

/// Commits parts of a sparse region ahead of need, on a thread of its own, since a huge page can
/// take the kernel milliseconds to find and to zero. Use it from one thread.
class PageCommitter {
 public:
  /// If the thread cannot be started, the caller's does the work.
  explicit PageCommitter(rocketnet::Region region);

  /// Starts to commit a range. Returns false, and does nothing, if the host cannot spare it.
  bool commit(std::size_t offset, std::size_t bytes);
  /// What it has yet to commit. Release nothing until this is 0, or that may be committed again.
  [[nodiscard]] std::size_t pending_bytes() const { return pending_bytes_.load(); }
  /// Has the C library give back the heap memory that the process has freed.
  void trim_heap();

 private:
  rocketnet::Region region_;
  std::atomic<std::size_t> pending_bytes_{0};
  bool started_ = false;
  rocketnet::internal::BackgroundThread thread_;  ///< Last, since its tasks use the others.
};

}  // namespace nessie::internal
