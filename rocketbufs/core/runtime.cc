#include "rocketbufs/runtime.h"

#include "core/loop_pool.h"
#include "core/ring_budget.h"
#include "core/ring_store.h"

namespace rocketbufs {

using rocketnet::fail;

void add_settings(rocketnet::Settings& settings, Options& options) {
  using rocketnet::into;
  using rocketnet::parse_duration;
  const auto add_cpu = [&options](std::string_view text) {
    unsigned cpu = 0;
    return rocketnet::count_into(cpu)(text).map([&] { options.cpus.push_back(cpu); });
  };
  settings.insert(settings.end(),
                  {{"threads", "N", "Worker threads", rocketnet::count_into(options.threads)},
                   {"cpu", "N", "Pin a worker thread to this CPU; may be repeated", add_cpu, true},
                   {"memory-budget", "SIZE", "Memory for all rings together (default 512M)",
                    into(options.memory_budget, rocketnet::parse_size)},
                   {"idle-after", "TIME", "Release a ring after this long unused (default 5s)",
                    into(options.idle_after, parse_duration)},
                   {"block-timeout", "TIME", "Longest wait for room or for an answer (default 30s)",
                    into(options.block_timeout, parse_duration)},
                   {"linger", "TIME", "How long closing waits for unsent data (default 2s)",
                    into(options.linger, parse_duration)},
                   {"retry-for", "TIME", "How long to retry a refused connection (default 2s)",
                    into(options.retry_for, parse_duration)},
                   {"max-connections", "N", "Connections for each listener (default 16384)",
                    rocketnet::count_into(options.max_connections, 1)}});
  rocketnet::add_settings(settings, options.worker);
  rocketnet::add_settings(settings, options.network);
}

Result<Options> load_options(const std::string& path) {
  Options options;
  rocketnet::Settings settings;
  add_settings(settings, options);
  return rocketnet::load_config(path, settings).map([&] { return options; });
}

std::size_t largest_delivery_within(std::size_t budget_bytes) {
  return internal::RingStore::largest_ring_within(budget_bytes);
}

Runtime::Runtime(const Options& options)
    : pool_(internal::make_fork_safe<internal::LoopPool>(options)) {}

Runtime Runtime::shared() {
  struct Default {
    std::weak_ptr<internal::LoopPool> pool;
  };
  static auto* const state = new Default;  // Never destroyed: its users may be static objects.
  const auto current = [] {
    auto pool = state->pool.lock();
    return pool && !pool->is_inherited() ? pool : nullptr;
  };
  std::mutex& mutex = rocketnet::internal::process_mutex<Default>();
  if (auto pool = (std::lock_guard(mutex), current())) return Runtime(std::move(pool));
  Runtime fresh;  // This is made unlocked, since starting a worker takes other process-wide locks.
  const std::lock_guard lock(mutex);
  if (auto pool = current()) return Runtime(std::move(pool));
  state->pool = fresh.pool_;
  return fresh;
}

std::size_t Runtime::poll(Duration timeout) const {
  pool_->throw_if_inherited();
  if (!pool_->threadless() || pool_->in_callback()) return 0;
  const auto pool = pool_;  // A callback may destroy this copy.
  return pool->loops().front()->run_once(timeout);
}

Result<void> Runtime::wait_until(const std::function<bool()>& done, Duration timeout) const {
  if (is_inherited()) return internal::fail_inherited();
  if (in_callback() && !done()) {
    return fail(Errc::kDeadlock, "a callback cannot wait for other callbacks of its own runtime");
  }
  return pool_->wait(done, timeout);
}

void Runtime::wake() const {
  if (is_inherited()) return;
  if (pool_->threadless()) pool_->loops().front()->worker().wake();
  pool_->progress().notify();
}

Result<void> Runtime::ping(Duration timeout) const { return pool_->wait_for_loops(timeout); }

bool Runtime::in_callback() const { return pool_->in_callback(); }

std::size_t Runtime::memory_used() const { return is_inherited() ? 0 : pool_->budget()->used(); }

Duration Runtime::memory_wait() const {
  return is_inherited() ? Duration::zero() : pool_->budget()->longest_wait();
}

bool Runtime::is_inherited() const { return pool_->is_inherited(); }

const Options& Runtime::options() const { return pool_->options(); }

}  // namespace rocketbufs
