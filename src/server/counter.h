#pragma once

#include <atomic>
#include <cstdint>

namespace rocketnet::internal {

/// A statistic that one thread changes, at the cost of a plain addition, and that any may read.
class Counter {
 public:
  void add(std::uint64_t count = 1) { set(get() + count); }
  void set(std::uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_ = 0;
};

}  // namespace rocketnet::internal
