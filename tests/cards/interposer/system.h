#pragma once

// Reaching the real libraries, and the little that the interposer needs of the system.

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cerrno>
#include <chrono>
#include <functional>
#include <string>

// These macros stand in front of functions that the interposer defines.
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/// The function of that name in libibverbs or librdmacm.
#define REAL(name)                                                                \
  ([] {                                                                           \
    static auto* const found =                                                    \
        reinterpret_cast<decltype(&::name)>(::rocket::cards::real_symbol(#name)); \
    return found;                                                                 \
  }())

namespace rocket::cards {

using Clock = std::chrono::steady_clock;

[[nodiscard]] void* real_symbol(const char* name);

/// Ends the process, since a test that went on without its imitation would prove nothing.
[[noreturn]] void die(const std::string& message);

/// Runs `body` on a detached thread that takes none of the program's signals.
void run_in_background(std::function<void()> body);

[[nodiscard]] bool is_readable(int fd);

/// Marks a call into librdmacm. That library calls its own functions and those of libibverbs
/// through the interposer, and such inner calls must not meet the faults a second time.
class InsideLibrary {
 public:
  InsideLibrary() { ++depth_; }
  InsideLibrary(const InsideLibrary&) = delete;
  InsideLibrary& operator=(const InsideLibrary&) = delete;
  ~InsideLibrary() { --depth_; }

  [[nodiscard]] static bool now() { return depth_ > 0; }

 private:
  static inline thread_local int depth_ = 0;
};

// Verbs report a failure in three ways: by a null pointer, by -1, or by the error's number.
inline std::nullptr_t null_with(int cause) {
  errno = cause;
  return nullptr;
}

inline int minus_one_with(int cause) {
  errno = cause;
  return -1;
}

inline int error_number(int cause) { return errno = cause; }

}  // namespace rocket::cards
