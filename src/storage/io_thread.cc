#include "storage/io_thread.h"

#include <pthread.h>

#include "base/check.h"

namespace rocketnet::storage {

IoThread::IoThread(Worker& worker, const char* name) : worker_(worker) {
  if (worker.environment() != nullptr) return;
  thread_ = std::thread([this] { run(); });
  ::pthread_setname_np(thread_.native_handle(), name);
}

IoThread::~IoThread() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void IoThread::start(std::function<void()> job) {
  ROCKET_CHECK(!busy_);
  busy_ = true;
  job_ = std::move(job);
  if (!thread_.joinable()) {
    // Now and then a job is slow, so that those of other threads overtake it.
    const std::uint64_t longest_us = worker_.random_seed() % 16 == 0 ? 20'000 : 1'000;
    due_ = worker_.now() + std::chrono::microseconds(worker_.random_seed() % longest_us);
    return;
  }
  {
    const std::lock_guard lock(mutex_);
    has_job_ = true;
  }
  changed_.notify_one();
}

bool IoThread::collect() {
  if (!busy_) return false;
  if (thread_.joinable()) {
    if (!ended_.load(std::memory_order_acquire)) return false;
    ended_.store(false, std::memory_order_relaxed);
  } else {
    if (worker_.now() < due_) return false;
    due_ = Time::max();
    job_();
  }
  busy_ = false;
  return true;
}

void IoThread::run() {
  for (;;) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return has_job_ || stopping_; });
      if (stopping_) return;
      has_job_ = false;
    }
    job_();
    ended_.store(true, std::memory_order_release);
    worker_.wake();
  }
}

}  // namespace rocketnet::storage
