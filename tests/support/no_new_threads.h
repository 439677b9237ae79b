#pragma once

#include <pthread.h>

#include <cstddef>

namespace rocket::test {

/// Keeps this process from starting threads while it lives, by asking for stacks that cannot be
/// mapped.
class NoNewThreads {
 public:
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  static constexpr bool kWorks = false;  ///< A sanitizer chooses the stacks itself.
#else
  static constexpr bool kWorks = true;
#endif

  NoNewThreads() {
    ::pthread_getattr_default_np(&defaults_);
    ::pthread_attr_getstacksize(&defaults_, &usual_bytes_);
    set_stack_size(std::size_t{1} << 50);
  }
  NoNewThreads(const NoNewThreads&) = delete;
  NoNewThreads& operator=(const NoNewThreads&) = delete;
  ~NoNewThreads() {
    set_stack_size(usual_bytes_);
    ::pthread_attr_destroy(&defaults_);
  }

 private:
  void set_stack_size(std::size_t bytes) {
    ::pthread_attr_setstacksize(&defaults_, bytes);
    ::pthread_setattr_default_np(&defaults_);
  }

  pthread_attr_t defaults_{};
  std::size_t usual_bytes_ = 0;
};

}  // namespace rocket::test
