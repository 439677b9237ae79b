#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

// A child of `fork` inherits copies of its parent's objects, but shares their sockets, timers and
// shared memory with the parent, and has none of their threads. It must neither use such an object
// nor run its destructor.

namespace rocketnet::internal {

/// Tells an object whether it is in a child of the process that made it.
class ForkDetector {
 public:
  ForkDetector() : forks_(&fork_count()), forks_at_birth_(forks_->load()) {}

  /// Cheap enough for a data path: it makes no call.
  [[nodiscard]] bool in_child() const {
    return forks_->load(std::memory_order_relaxed) != forks_at_birth_;
  }

 private:
  /// Each library has a count of its own, so a detector remembers which one it was made with.
  static const std::atomic<std::uint32_t>& fork_count() {
    static std::atomic<std::uint32_t> count{0};
    [[maybe_unused]] static const int registered =
        ::pthread_atfork(nullptr, nullptr, [] { ++count; });
    return count;
  }

  const std::atomic<std::uint32_t>* forks_;
  std::uint32_t forks_at_birth_;
};

/// Keeps an inherited object from ever being destroyed, where a leak checker can still see it.
inline void never_destroy(std::shared_ptr<const void> object) {
  struct Kept {
    std::shared_ptr<const void> object;
    Kept* next;
  };
  static std::atomic<Kept*> head{nullptr};
  auto* const kept = new Kept{std::move(object), nullptr};
  kept->next = head.exchange(kept);
}

/// Makes an object that is destroyed as usual in this process, and never in a child of `fork`.
template <class T, class... Arguments>
std::shared_ptr<T> make_fork_safe(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [origin = ForkDetector()](T* object) {
            std::unique_ptr<T> owned(object);
            if (origin.in_child()) never_destroy(std::move(owned));
          }};
}

/// The one mutex of `Tag`, for state that a whole process shares. `fork` waits for it, so a child
/// never finds it locked. Take no other such mutex while holding it, and so do not log.
template <class Tag>
std::mutex& process_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registered =
      ::pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

}  // namespace rocketnet::internal
