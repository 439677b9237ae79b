#include "core/loop_pool.h"

#include <fmt/core.h>
#include <pthread.h>

#include <algorithm>

#include "base/thread.h"
#include "core/ring.h"
#include "core/ring_budget.h"

namespace rocketbufs::internal {
namespace {

constexpr unsigned kMaxThreads = 1024;

Result<void> check_options(const Options& options) {
  if (options.threads > kMaxThreads)
    return fail(Errc::kInvalidArgument, "a runtime has at most 1,024 threads");
  if (options.memory_budget < 2 * kLargestSliceBytes) {
    return fail(Errc::kInvalidArgument,
                fmt::format("a memory-budget of {} is too small for a ring; give at least 128 KiB, "
                            "with its unit, as in 512M",
                            format_size(options.memory_budget)));
  }
  if (options.block_timeout <= Duration::zero()) {
    return fail(Errc::kInvalidArgument,
                "with a block-timeout of 0 every wait would fail; give a time such as 30s");
  }
  if (options.max_connections == 0)
    return fail(Errc::kInvalidArgument, "max-connections must be at least 1");
  return {};
}

Result<void> pin(std::thread& thread, unsigned cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  if (::pthread_setaffinity_np(thread.native_handle(), sizeof set, &set) == 0) return {};
  return fail(Errc::kInvalidArgument,
              fmt::format("cannot pin a worker to CPU {}; lscpu lists the CPUs", cpu));
}

}  // namespace

LoopPool::LoopPool(const Options& options)
    : budget_(std::make_shared<RingBudget>(options.memory_budget, "memory-budget")) {
  rocketnet::must(check_options(options));
  const auto progress = std::make_shared<ProgressNotifier>();
  const auto control = std::make_shared<ByteBudget>(std::max(options.memory_budget / 4, 16 * kMiB));
  while (loops_.size() < std::max(1U, options.threads)) {
    loops_.push_back(std::make_shared<WorkerLoop>(options, progress, control));
  }
  try {
    for (std::size_t i = 0; i < options.threads; ++i) {
      std::thread& thread = threads_.emplace_back([loop = loops_[i]] { loop->run(); });
      ::pthread_setname_np(thread.native_handle(), "rocketbufs");
      if (!options.cpus.empty())
        rocketnet::must(pin(thread, options.cpus[i % options.cpus.size()]));
    }
  } catch (const std::system_error& exception) {
    stop();
    throw rocketnet::Exception(rocketnet::internal::cannot_start_thread(exception));
  } catch (...) {
    stop();
    throw;
  }
}

LoopPool::~LoopPool() { stop(); }

void LoopPool::stop() {
  for (const auto& loop : loops_) loop->stop();
  if (threadless()) loops_.front()->run();
  for (std::thread& thread : threads_) {
    // A callback may drop the last reference. Its thread owns its loop, and ends by itself.
    if (thread.get_id() == std::this_thread::get_id()) {
      thread.detach();
    } else {
      thread.join();
    }
  }
}

WorkerLoop* LoopPool::own_loop() const {
  const auto own =
      std::ranges::find_if(loops_, [](const auto& loop) { return loop->on_loop_thread(); });
  return own == loops_.end() ? nullptr : own->get();
}

bool LoopPool::in_callback() const {
  const WorkerLoop* const loop = own_loop();
  return loop != nullptr && loop->in_callback();
}

Result<void> LoopPool::wait_for_loops(Duration timeout) {
  if (is_inherited()) return fail_inherited();
  const auto behind = std::make_shared<std::atomic<std::size_t>>(loops_.size());
  for (const auto& loop : loops_) loop->dispatch([behind] { --*behind; });
  return wait([&] { return *behind == 0; }, timeout);
}

Result<void> LoopPool::wait(const std::function<bool()>& done, Duration timeout,
                            const std::function<bool()>& try_unblock) {
  if (done()) return {};
  const auto keep = shared_from_this();
  const auto deadline = deadline_after(timeout);
  const bool spins = options().worker.wait != rocketnet::WaitPolicy::kSleep;
  WorkerLoop* const loop = own_loop();
  ProgressNotifier::Waiter waiter(progress(),
                                  loop != nullptr && !threadless() ? &loop->worker() : nullptr);
  if (!threadless() && done()) return {};
  do {
    if (loop == nullptr) {
      waiter.sleep(spins ? options().worker.spin : Duration::zero(), deadline);
    } else if (loop->in_callback() && try_unblock && !try_unblock()) {
      return fail(Errc::kDeadlock, "a callback cannot wait for data that it has yet to consume");
    } else {
      loop->run_once(deadline - Clock::now());
    }
    if (done()) return {};
  } while (Clock::now() < deadline);
  return fail(Errc::kTimeout, "the wait timed out; a peer may be stopped or slow");
}

}  // namespace rocketbufs::internal
