#pragma once

#include <atomic>

// The rule for when the shim may make its own system calls. A seccomp filter can kill the program
// for any of them, and cannot be queried first. So the shim works only under filters that are known
// to allow it, and stops for good before the program adds one.

namespace libception::shim {

enum class Phase { kStarting, kWorking, kStopped };

alignas(64) inline constinit std::atomic<Phase> phase{Phase::kStarting};

[[nodiscard]] inline bool is_working() { return phase.load() == Phase::kWorking; }

/// A guard that keeps other threads from adding a seccomp filter while it is held. Any thread or
/// signal handler may have one. It costs nothing until it is acquired.
class SyscallGuard {
 public:
  SyscallGuard() = default;
  SyscallGuard(const SyscallGuard&) = delete;
  SyscallGuard& operator=(const SyscallGuard&) = delete;
  ~SyscallGuard() {
    if (held_) holders_.fetch_sub(1);
  }

  /// Acquires the guard, and returns whether system calls may be made. Call it again after a wait.
  [[nodiscard]] bool try_acquire(Phase expected = Phase::kWorking) {
    // The first check keeps latecomers from delaying `stop_working`.
    if (!held_ && phase.load() == expected) {
      held_ = true;
      holders_.fetch_add(1);
    }
    return held_ && phase.load() == expected;
  }

  /// Waits until no guard is held. It makes no system call, and gives up after some seconds.
  static void wait_for_holders();
  /// Resets the count in the child of a `fork`, which has none of the other threads.
  static void forget_holders() { holders_.store(0); }

 private:
  alignas(64) static inline constinit std::atomic<int> holders_{0};
  bool held_ = false;
};

/// Records this thread's filters at start-up. Returns whether there are none, or just `allowed`.
[[nodiscard]] bool accept_filters(unsigned allowed);

/// Ends `Phase::kStarting`. While the shim works, its own file is mapped as shared, which is how
/// `libception doctor` can tell.
void start_working(const char* shim_path);

/// Stops the shim for good, and returns once no thread is making system calls for it.
void stop_working();

/// Checks for a filter that was added without a wrapper, and stops the shim if there is one. Under
/// accepted filters it must open a file, so it assumes no change unless it `may_open` one
/// unobserved.
[[nodiscard]] bool filters_are_unchanged(bool may_open);

}  // namespace libception::shim
