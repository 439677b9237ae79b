#pragma once

#include <array>
#include <coroutine>
#include <cstddef>
#include <exception>
#include <new>
#include <optional>
#include <utility>

// Coroutines let a protocol read from top to bottom while many operations share each round trip.
//
// GCC 12 miscompiles `co_await` inside conditions, so always give its result a name first.

namespace rocketnet::internal {

/// Keeps finished coroutine frames for reuse, so that an operation allocates nothing.
class FramePool {
 public:
  FramePool() = default;
  FramePool(const FramePool&) = delete;
  FramePool& operator=(const FramePool&) = delete;
  ~FramePool();

  static void* allocate(std::size_t bytes) {
    const std::size_t bin = bytes / kStep;
    if (bin >= kBins || spares[bin] == nullptr) [[unlikely]] {
      return allocate_fresh((bin + 1) * kStep);
    }
    ++room;
    return std::exchange(spares[bin], spares[bin]->next);
  }

  static void release(void* frame, std::size_t bytes) {
    const std::size_t bin = bytes / kStep;
    if (bin >= kBins || room == 0) [[unlikely]] {
      ::operator delete(frame);
      return;
    }
    --room;
    spares[bin] = new (frame) Spare{spares[bin]};
  }

 private:
  struct Spare {
    Spare* next;
  };
  static constexpr std::size_t kStep = 64;
  static constexpr std::size_t kBins = 32;

  static void* allocate_fresh(std::size_t bytes);

  [[gnu::tls_model("initial-exec")]] static constinit inline thread_local std::array<Spare*, kBins>
      spares{};
  /// How many more frames this thread may keep: none before its pool exists, or after.
  [[gnu::tls_model("initial-exec")]] static constinit inline thread_local std::size_t room = 0;
};

template <class T>
struct PromiseValue {
  void return_value(T result) { value.emplace(std::move(result)); }
  T collect() { return std::move(*value); }
  std::optional<T> value;
};

template <>
struct PromiseValue<void> {
  void return_void() {}
  void collect() {}
};

/// A coroutine that starts at once. Destroying it cancels it, along with whatever it awaits.
template <class T = void>
class [[nodiscard]] Task {
 public:
  struct Promise : PromiseValue<T> {
    struct Finish : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> self) noexcept {
        return self.promise().waiter;
      }
    };

    // NOLINTNEXTLINE(misc-new-delete-overloads,cert-dcl54-cpp): the sized form is its match.
    static void* operator new(std::size_t bytes) { return FramePool::allocate(bytes); }
    static void operator delete(void* frame, std::size_t bytes) {
      FramePool::release(frame, bytes);
    }

    Task get_return_object() { return Task(std::coroutine_handle<Promise>::from_promise(*this)); }
    std::suspend_never initial_suspend() noexcept { return {}; }
    Finish final_suspend() noexcept { return {}; }
    void unhandled_exception() noexcept { std::terminate(); }

    std::coroutine_handle<> waiter = std::noop_coroutine();
  };
  using promise_type = Promise;  // NOLINT(readability-identifier-naming): the language's name.

  Task() = default;
  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Task& operator=(Task&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Task() {
    if (handle_) handle_.destroy();
  }

  [[nodiscard]] bool done() const { return !handle_ || handle_.done(); }

  [[nodiscard]] bool await_ready() const { return handle_.done(); }
  void await_suspend(std::coroutine_handle<> waiter) { handle_.promise().waiter = waiter; }
  T await_resume() { return handle_.promise().collect(); }

 private:
  explicit Task(std::coroutine_handle<Promise> handle) : handle_(handle) {}
  std::coroutine_handle<Promise> handle_;
};

}  // namespace rocketnet::internal
