#include "rbmq/native/shared_worker.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <array>

namespace rbmq::internal::native {
namespace {

/// The thread steps in once a whole period of this length has passed with no call.
constexpr timespec kDozeTime{0, 400'000};

}  // namespace

SharedWorker::SharedWorker(const rocketnet::WorkerOptions& options, bool has_thread)
    : has_thread_(has_thread),
      worker_(options),
      bell_(has_thread ? ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1) {
  if (has_thread && !bell_)
    throw rocketnet::Exception(rocketnet::internal::system_error("cannot create an eventfd"));
}

void SharedWorker::start() {
  if (has_thread_) thread_ = std::thread([this] { run(); });
}

void SharedWorker::stop() {
  if (!thread_.joinable()) return;
  is_stopping_ = true;
  ring_bell();
  thread_.join();
}

// With `wait`: each stores its own flag and then loads the other's, so one sees the other.
void SharedWorker::contend() {
  ++contenders_;
  if (is_waiting_in_poll_) worker_.wake();
  mutex_.lock();
  --contenders_;
}

bool SharedWorker::wait(const std::function<bool()>& done, Duration timeout) {
  const Time deadline = worker_.deadline_after(timeout);
  for (bool is_first = true; !done(); is_first = false) {
    const Duration left = deadline - worker_.now();
    if (left <= Duration::zero() && !is_first) return false;
    is_waiting_in_poll_ = true;
    const bool is_alone = contenders_ == 0 && sleepers_ == 0;
    worker_.poll(is_alone ? left : Duration::zero());
    is_waiting_in_poll_ = false;
    if (!is_alone) return sleep(done, deadline);
  }
  return true;
}

bool SharedWorker::sleep(const std::function<bool()>& done, Time deadline) {
  ++sleepers_;
  is_armed_ = false;
  ring_bell();
  holder_.store({}, std::memory_order_relaxed);
  std::unique_lock lock(mutex_, std::adopt_lock);
  const bool is_done = changed_.wait_until(lock, deadline, done);
  lock.release();
  holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  --sleepers_;
  return is_done;
}

void SharedWorker::run() {
  for (std::uint64_t seen = 0; !is_stopping_;) {
    const auto callers_drive = [&] {
      const std::uint64_t calls = calls_.load(std::memory_order_relaxed);
      return std::exchange(seen, calls) != calls && sleepers_ == 0;
    };
    bool is_dozing = callers_drive();
    if (!is_dozing) {
      const std::lock_guard lock(mutex_);
      is_dozing = callers_drive();
      if (!is_dozing) {
        holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
        is_armed_ = worker_.arm();
        holder_.store({}, std::memory_order_relaxed);
        if (!is_armed_) continue;
      }
    }
    await_bell(!is_dozing);
  }
}

void SharedWorker::ring_bell() const { ::eventfd_write(bell_.get(), 1); }

void SharedWorker::await_bell(bool or_worker) const {
  std::array<pollfd, 2> descriptors{{{bell_.get(), POLLIN, 0}, {worker_.descriptor(), POLLIN, 0}}};
  ::ppoll(descriptors.data(), or_worker ? 2 : 1, or_worker ? nullptr : &kDozeTime, nullptr);
  eventfd_t rings = 0;
  if (descriptors[0].revents != 0) ::eventfd_read(bell_.get(), &rings);
}

}  // namespace rbmq::internal::native
