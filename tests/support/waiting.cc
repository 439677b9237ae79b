#include "support/waiting.h"

#include <future>

namespace rocket::test {

using namespace rocketnet;
using namespace std::chrono_literals;

bool eventually(const std::function<bool()>& condition, const Workers& workers, Duration timeout) {
  constexpr int kTurnsBeforeNap = 64;
  const auto deadline = deadline_after(timeout);
  for (int quiet = workers.empty() ? kTurnsBeforeNap : 0; !condition();) {
    if (Clock::now() >= deadline) return false;
    std::size_t events = 0;
    for (Worker* worker : workers) events += worker->poll();
    quiet = events > 0 ? 0 : quiet + 1;
    if (quiet < kTurnsBeforeNap) continue;
    if (workers.size() == 1) {
      if (workers.front()->poll(1ms) > 0) quiet = 0;
    } else {
      std::this_thread::sleep_for(workers.empty() ? 1ms : 200us);
    }
  }
  return true;
}

void idle_for(Duration time, const Workers& workers) {
  (void)eventually([] { return false; }, workers, time);
}

WorkerThread::WorkerThread(const WorkerOptions& options)
    : worker_(options), thread_([this] {
        while (!stopping_) worker_.poll(1h);
      }) {}

void WorkerThread::run(const std::function<void(Worker&)>& task) {
  const auto job = std::make_shared<std::packaged_task<void()>>([&] { task(worker_); });
  auto done = job->get_future();
  must(worker_.submit([job] { (*job)(); }));
  done.get();
}

void WorkerThread::stop() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  worker_.wake();
  thread_.join();
}

}  // namespace rocket::test
