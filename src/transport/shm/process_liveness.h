#pragma once

#include <linux/futex.h>

#include <atomic>
#include <cstdint>

#include "base/system.h"
#include "memory/mapping.h"

namespace rocketnet::internal {

/// A word of shared memory that the kernel marks when a process dies: a robust futex, held by a
/// thread that never ends. A mapping outlives its owner, so using one would prove nothing.
class ProcessLiveness {
 public:
  /// This process's page, to pass to peers. The descriptor is never closed.
  [[nodiscard]] static Result<const Fd*> own();

  /// Watches the page that a peer sent.
  [[nodiscard]] static Result<ProcessLiveness> watch(const Fd& file);

  [[nodiscard]] bool alive() const {
    const auto* word = reinterpret_cast<const std::atomic<std::uint32_t>*>(page_.data());
    return (word->load(std::memory_order_acquire) & FUTEX_OWNER_DIED) == 0;
  }

 private:
  Mapping page_;
};

}  // namespace rocketnet::internal
