#pragma once

#include <atomic>

namespace libception::shim {

/// A hint that threads and signal handlers share without a lock. Updates may be lost, and that
/// costs a prefetch at most. It compiles to plain loads and stores.
template <class T>
class RelaxedAtomic {
 public:
  [[nodiscard]] T get() const { return value_.load(std::memory_order_relaxed); }
  void set(T value) { value_.store(value, std::memory_order_relaxed); }

 private:
  std::atomic<T> value_{};
};

}  // namespace libception::shim
