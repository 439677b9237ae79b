#include "rocketnet/reload.h"

#include <fmt/core.h>

#include <vector>

#include "base/fork.h"
#include "rocketnet/log.h"

namespace rocketnet {

struct ReloadHook::State {
  /// Guarded by `process_mutex<State>`. Never destroyed, since a hook may be a static object.
  static std::vector<std::shared_ptr<State>>& all() {
    static auto* const hooks = new std::vector<std::shared_ptr<State>>;
    return *hooks;
  }

  Result<void> run() {
    if (fork_detector.in_child()) return {};  // Its owner is the parent's.
    const std::lock_guard lock(mutex);
    return reread ? reread() : Result<void>();
  }

  std::mutex mutex;
  std::function<Result<void>()> reread;  ///< Empty once the hook is destroyed.
  internal::ForkDetector fork_detector;
};

ReloadHook::ReloadHook(std::function<Result<void>()> reread) : state_(std::make_shared<State>()) {
  state_->reread = std::move(reread);
  const std::lock_guard lock(internal::process_mutex<State>());
  State::all().push_back(state_);
}

ReloadHook::~ReloadHook() {
  if (state_->fork_detector.in_child()) return;
  {
    const std::lock_guard lock(state_->mutex);
    state_->reread = nullptr;
  }
  const std::lock_guard lock(internal::process_mutex<State>());
  std::erase(State::all(), state_);
}

Result<void> reload() {
  const auto hooks = [] {
    const std::lock_guard lock(internal::process_mutex<ReloadHook::State>());
    return ReloadHook::State::all();
  }();
  Result<void> outcome;
  for (const auto& hook : hooks) {
    const Result<void> reread = hook->run();
    if (reread) continue;
    log(LogLevel::kError, fmt::format("keeping the old one: {}", reread.error().message()));
    if (outcome) outcome = reread;
  }
  return outcome;
}

}  // namespace rocketnet
