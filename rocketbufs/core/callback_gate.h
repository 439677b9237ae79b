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

/// Lets an object's destructor make sure that none of its callbacks is running, or ever will.
class CallbackGate {
 public:
  /// Held while callbacks run. The gate must outlive it.
  class Pass {
   public:
    explicit Pass(CallbackGate& gate) : gate_(gate), outer_(std::exchange(innermost_, this)) {
      const std::lock_guard lock(gate_.mutex_);
      ++gate_.inside_;
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() {
      innermost_ = outer_;
      const std::lock_guard lock(gate_.mutex_);
      --gate_.inside_;
      gate_.left_.notify_all();
    }

   private:
    friend class CallbackGate;
    static inline thread_local const Pass* innermost_ = nullptr;
    CallbackGate& gate_;
    const Pass* outer_;
  };

  /// To be asked, while holding a `Pass`, before each callback.
  [[nodiscard]] bool is_open() const { return open_.load(std::memory_order_relaxed); }

  /// Waits for other threads' passes. A callback may be destroying its own object.
  void close() {
    std::size_t own = 0;
    for (const Pass* pass = Pass::innermost_; pass != nullptr; pass = pass->outer_) {
      own += &pass->gate_ == this ? 1 : 0;
    }
    std::unique_lock lock(mutex_);
    open_.store(false, std::memory_order_relaxed);
    left_.wait(lock, [&] { return inside_ == own; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable left_;
  std::size_t inside_ = 0;
  std::atomic<bool> open_ = true;
};

/// Runs the application's code, and turns what it throws into an error.
template <class Code>
Result<void> guarded(const Code& code) {
  try {
    code();
    return {};
  } catch (const std::exception& thrown) {
    return fail(Errc::kAborted, std::string("a callback threw: ") + thrown.what());
  } catch (...) {
    return fail(Errc::kAborted, "a callback threw");
  }
}

/// For a failure that has no caller to return to, and no connection to end.
inline void log_if_failed(const Result<void>& outcome) {
  if (!outcome) rocketnet::log(rocketnet::LogLevel::kWarning, outcome.error().message());
}

/// Callbacks that any thread may replace while others run the old ones.
template <class Callbacks>
class Replaceable {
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

  void clear() {
    auto old = std::make_shared<const Callbacks>();
    const std::lock_guard lock(mutex_);
    current_.swap(old);
  }

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const Callbacks> current_ = std::make_shared<const Callbacks>();
};

}  // namespace rocketbufs::internal
