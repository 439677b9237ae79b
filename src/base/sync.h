#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace rocketnet::internal {

inline constexpr std::size_t kCacheLine = 64;

/// One beat of a spin loop.
inline void cpu_relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Orders earlier stores before later loads, as two sides need when each raises a flag and then
/// looks at the other's.
inline void full_fence() { std::atomic_thread_fence(std::memory_order_seq_cst); }

/// The aligned word at `at`, which another process or a device may be using too.
inline std::atomic_ref<std::uint64_t> word_at(std::byte* at) {
  return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(at));
}

}  // namespace rocketnet::internal
