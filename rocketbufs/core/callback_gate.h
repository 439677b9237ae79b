#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <mutex>
#include <string>

#include "core/common.h"
#include "rocketnet/log.h"

namespace rocketbufs::internal {

/// A guard by which a destructor ensures that none of its object's callbacks runs, now or later.
class CallbackGate {
 public:
  /// Marks this thread as running callbacks. The gate must outlive it.
  class Scope {
   public:
    explicit Scope(CallbackGate& gate) : gate_(gate), outer_(std::exchange(innermost_, this)) {
      const std::lock_guard lock(gate_.mutex_);
      ++gate_.active_scopes_;
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      innermost_ = outer_;
      const std::lock_guard lock(gate_.mutex_);
      --gate_.active_scopes_;
      gate_.scope_ended_.notify_all();
    }

   private:
    friend class CallbackGate;
    static inline thread_local const Scope* innermost_ = nullptr;
    CallbackGate& gate_;
    const Scope* outer_;
  };

  /// Whether callbacks may still run. Check it inside a `Scope`, before each callback.
  [[nodiscard]] bool is_open() const { return open_.load(std::memory_order_relaxed); }

 protected:
  /// Closes the gate. It waits for other threads only, as a callback may destroy its own object.
  void close_gate() {
    std::size_t own = 0;
    for (const Scope* scope = Scope::innermost_; scope != nullptr; scope = scope->outer_) {
      own += &scope->gate_ == this ? 1 : 0;
    }
    std::unique_lock lock(mutex_);
    open_.store(false, std::memory_order_relaxed);
    scope_ended_.wait(lock, [&] { return active_scopes_ == own; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable scope_ended_;
  std::size_t active_scopes_ = 0;
  std::atomic<bool> open_ = true;
};

/// Runs the application's code, and turns what it throws into an error.
template <class Code>
Result<void> catch_exceptions(const Code& code) {
  try {
    code();
    return {};
  } catch (const std::exception& thrown) {
    return fail(Errc::kAborted, std::string("a callback threw: ") + thrown.what());
  } catch (...) {
    return fail(Errc::kAborted, "a callback threw");
  }
}

/// Logs a failure that has no caller to return to, and no connection to close.
inline void log_if_failed(const Result<void>& outcome) {
  if (!outcome) rocketnet::log(rocketnet::LogLevel::kWarning, outcome.error().message());
}

/// An object's callbacks, behind their gate. Any thread may replace one while others run the old.
template <class Callbacks>
class CallbackSet : public CallbackGate {
 public:
  [[nodiscard]] std::shared_ptr<const Callbacks> get() const {
    const std::lock_guard lock(mutex_);
    return current_;
  }

  template <class Member>
  void set(Member Callbacks::*member, std::type_identity_t<Member> callback) {
    std::shared_ptr<const Callbacks> old;  // What it captured is destroyed outside the lock.
    const std::lock_guard lock(mutex_);
    auto changed = std::make_shared<Callbacks>(*current_);
    (*changed).*member = std::move(callback);
    old = std::exchange(current_, std::move(changed));
  }

  /// Runs one callback, if it is set and the gate is open. An exception is logged.
  template <class Member, class... Arguments>
  void call(Member Callbacks::*member, Arguments&&... arguments) {
    const Scope scope(*this);
    const auto callbacks = get();
    if (!((*callbacks).*member) || !is_open()) return;
    log_if_failed(catch_exceptions([&] { ((*callbacks).*member)(arguments...); }));
  }

  /// Closes the gate, and then destroys the callbacks.
  void close() {
    close_gate();
    auto old = std::make_shared<const Callbacks>();
    const std::lock_guard lock(mutex_);
    current_.swap(old);
  }

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const Callbacks> current_ = std::make_shared<const Callbacks>();
};

}  // namespace rocketbufs::internal
