#pragma once

#include <atomic>

// When the shim may make system calls of its own. A seccomp filter can answer any of them by
// killing the program, and cannot be asked first. So the shim works only under filters that are
// known to let it, and stops for good before the program adds one.

namespace libception::shim {

enum class Phase { kStarting, kWorking, kStopped };

alignas(64) inline constinit std::atomic<Phase> phase{Phase::kStarting};

[[nodiscard]] inline bool is_working() { return phase.load() == Phase::kWorking; }

/// Keeps other threads from adding a filter for as long as it is held. Any thread or signal
/// handler may have one. It costs nothing until it is taken.
class Permit {
 public:
  Permit() = default;
  Permit(const Permit&) = delete;
  Permit& operator=(const Permit&) = delete;
  ~Permit() {
    if (held_) holders_.fetch_sub(1);
  }

  /// Whether system calls may be made. Ask again after a wait.
  [[nodiscard]] bool take(Phase expected = Phase::kWorking) {
    // The first look keeps those who come late from delaying `stop_working`.
    if (!held_ && phase.load() == expected) {
      held_ = true;
      holders_.fetch_add(1);
    }
    return held_ && phase.load() == expected;
  }

  /// Makes no system call, and gives up after some seconds.
  static void wait_for_holders();
  /// For the child of a `fork`, which has none of the other threads.
  static void forget_holders() { holders_.store(0); }

 private:
  alignas(64) static inline constinit std::atomic<int> holders_{0};
  bool held_ = false;
};

/// For the constructor: whether this thread has just `allowed` filters, or none.
[[nodiscard]] bool accept_filters(unsigned allowed);

/// Ends `Phase::kStarting`. While the shim works, its own file is mapped as shared, which is how
/// `libception doctor` can tell.
void start_working(const char* shim_path);

/// Returns once no thread is making system calls for the shim, and none will again.
void stop_working();

/// Looks for a filter that was added behind the wrappers' back, and stops the shim if there is one.
/// Under accepted filters it must open a file, and so takes nothing to have changed unless it
/// `may_open` one unnoticed.
[[nodiscard]] bool filters_are_unchanged(bool may_open);

}  // namespace libception::shim
