#include "rocketbufs/runtime.h"

#include "ring/budget.h"
#include "runtime/pool.h"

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

Runtime::Runtime(const Options& options)
    : pool_(std::make_shared<internal::Pool>(
          options, std::make_shared<internal::Budget>(options.memory_budget, "memory-budget"))) {}

Runtime Runtime::shared() {
  struct Default {
    std::mutex mutex;
    std::weak_ptr<internal::Pool> pool;
  };
  static auto* const state = new Default;  // Never destroyed: its users may be static objects.
  const std::lock_guard lock(state->mutex);
  if (auto pool = state->pool.lock()) return Runtime(std::move(pool));
  Runtime fresh;
  state->pool = fresh.pool_;
  return fresh;
}

std::size_t Runtime::poll(Duration timeout) const {
  if (!pool_->threadless() || pool_->in_callback()) return 0;
  const auto pool = pool_;  // A callback may destroy this copy.
  return pool->loops().front()->turn(timeout);
}

Result<void> Runtime::wait_until(const std::function<bool()>& done, Duration timeout) const {
  if (in_callback() && !done()) {
    return fail(Errc::kDeadlock, "a callback cannot wait for other callbacks of its own runtime");
  }
  return pool_->wait(done, timeout);
}

void Runtime::wake() const {
  if (pool_->threadless()) pool_->loops().front()->worker().wake();
  pool_->progress().announce();
}

Result<void> Runtime::ping(Duration timeout) const { return pool_->catch_up(timeout); }

bool Runtime::in_callback() const { return pool_->in_callback(); }

std::size_t Runtime::memory_used() const { return pool_->budget()->used(); }

const Options& Runtime::options() const { return pool_->options(); }

}  // namespace rocketbufs
