#include "client/engine.h"

#include <algorithm>

namespace nessie::internal {
namespace {

using std::chrono::milliseconds;

constexpr Duration kTickInterval = milliseconds(1);
constexpr Duration kIdleTickInterval = milliseconds(250);
constexpr std::size_t kMaxKeptUses = 64;
constexpr RunOptions kClientRunOptions{.by_node = false};

}  // namespace

Engine::Engine(rocketnet::Worker& worker, std::shared_ptr<ShardMapCache> shard_map_cache,
               ClientOptions options, std::shared_ptr<Cache> cache, const TestHooks& hooks)
    : context_(worker, std::move(shard_map_cache), std::move(options), std::move(cache), hooks),
      cluster_(context_) {}

void Engine::abort() {
  cluster_.close_all();  // Until now, posted operations own memory in the tasks.
  jobs_.clear();
  lent_runners_.clear();
  context_.scheduler.cancel_all();
}

Engine::Job& Engine::take_job() {
  ROCKET_CHECK(open_ < kMaxOpen);
  if (spare_.empty()) spare_.push_back(jobs_.emplace_back(std::make_unique<Job>(cluster_)).get());
  Job& job = *spare_.back();
  spare_.pop_back();
  ++open_;
  return job;
}

void Engine::start(Operation& operation, Callback done, const RunOptions* run_options) {
  Job& job = take_job();
  job.operation = &operation;
  job.run_options = run_options != nullptr ? run_options : &kClientRunOptions;
  if (done) job.done = std::move(done);
  job.hash = operation.table ? hash_in_table(context_.key_seed, *operation.table, operation.key)
                             : context_.hash_of(operation.key);
  job.deadline = context_.deadline();
  job.writes = operation.verb != Verb::kGet && operation.verb != Verb::kInspect;
  admit_or_queue(job);
}

void Engine::start(MultiKeyWork& work) {
  Job& job = take_job();
  job.work = &work;
  work.list_keys(job.uses);
  admit_or_queue(job);
}

OperationRunner* Engine::borrow_runner() {
  if (idle_runners_.empty()) {
    if (lent_runners_.size() == kMaxLentRunners) return nullptr;
    return lent_runners_.emplace_back(std::make_unique<OperationRunner>(cluster_)).get();
  }
  OperationRunner* const runner = idle_runners_.back();
  idle_runners_.pop_back();
  return runner;
}

void Engine::admit_or_queue(Job& job) {
  bool free = true;
  for_each_lock(job, [&](const KeyLock& lock, bool writes) {
    free = free && lock.queued == 0 && lock.is_free(writes);
  });
  if (free) return admit(job);
  for_each_lock(job, [](KeyLock& lock, bool /*writes*/) { ++lock.queued; });
  queued_.push_back(&job);
}

void Engine::admit(Job& job) {
  for_each_lock(job, [](KeyLock& lock, bool writes) { ++lock.holders(writes); });
  running_.push_back(&job);
  job.task = job.work != nullptr
                 ? job.work->run(*this, job.runner)
                 : job.runner.run(*job.operation, job.hash, job.deadline, *job.run_options);
}

void Engine::admit_queued() {
  std::erase_if(queued_, [this](Job* job) {
    bool free = true;
    for_each_lock(*job, [&](const KeyLock& lock, bool writes) {
      free = free && !lock.blocked && lock.is_free(writes);
    });
    for_each_lock(*job, [free](KeyLock& lock, bool /*writes*/) {
      free ? void(--lock.queued) : void(lock.blocked = true);
    });
    if (free) admit(*job);
    return free;
  });
  for (const Job* job : queued_) {
    for_each_lock(*job, [](KeyLock& lock, bool /*writes*/) { lock.blocked = false; });
  }
}

std::size_t Engine::finish_jobs() {
  std::erase_if(running_, [this](Job* job) {
    if (!job->task.done()) return false;
    job->task = {};
    for_each_key(*job,
                 [this](std::uint64_t hash, bool writes) { key_locks_.release(hash, writes); });
    job->uses.clear();
    if (job->uses.capacity() > kMaxKeptUses) job->uses.shrink_to_fit();
    ended_.push(job);
    return true;
  });
  const std::size_t count = ended_.size();
  if (count > 0 && !queued_.empty()) admit_queued();
  // Each leaves the queue before its callback, which may throw.
  while (!ended_.empty()) {
    Job* const job = ended_.pop();
    --open_;
    spare_.push_back(job);
    if (job->work != nullptr) {
      std::exchange(job->work, nullptr)->finish(*this);
    } else if (job->done) {
      std::exchange(job->done, {})(*job->operation);
    }
  }
  return count;
}

std::size_t Engine::advance() {
  // Callbacks that always start more work must not keep the caller here for ever.
  constexpr std::size_t kMaxEnded = 4 * kMaxOpen;
  Scheduler& scheduler = context_.scheduler;
  std::size_t ended = 0;
  scheduler.wake_sleepers();
  while (ended < kMaxEnded) {
    cluster_.flush();
    if (scheduler.run_ready()) continue;
    const std::size_t count = finish_jobs();
    ended += count;
    if (count > 0) continue;
    if (scheduler.recently() < tick_at_) break;
    tick_at_ = scheduler.now() + kTickInterval;
    cluster_.tick();
  }
  return ended;
}

Duration Engine::time_to_next_deadline() {
  Scheduler& scheduler = context_.scheduler;
  if (scheduler.has_ready()) return {};
  const Duration usual = cluster_.has_pending_work() ? 2 * kTickInterval : kIdleTickInterval;
  const Time alarm = scheduler.next_wakeup();
  scheduler.time_passed();
  return alarm == Time::max() ? usual : std::clamp<Duration>(alarm - scheduler.now(), {}, usual);
}

std::size_t Engine::poll(Duration timeout) {
  const std::size_t ended = advance();
  // Over shared memory nothing needs the worker, except to bring the nodes' notices.
  if (ended > 0 && context_.scheduler.recently() < poll_at_) return ended;
  wait(ended > 0 ? Duration{} : timeout);
  return ended + advance();
}

void Engine::wait(Duration timeout) {
  context_.worker.poll(std::min(timeout, time_to_next_deadline()));
  refresh_time();
  poll_at_ = context_.scheduler.now() + kTickInterval;
}

void Engine::idle() {
  for (int round = 0; round < 2; ++round) {
    wait({});
    advance();
  }
  context_.worker.poll();  // Sends what that posted.
}

void Engine::close() {
  refresh_time();
  if (open_ == 0) await(release_leases());
}

void Engine::start_closing() {
  if (std::exchange(closing_, true)) return;
  refresh_time();
  context_.scheduler.spawn(close_when_idle());
}

Task<> Engine::close_when_idle() {
  WaitGroup group(context_.scheduler, Time::max());
  while (open_ > 0) co_await group.sleep(kTickInterval);
  co_await release_leases();
  co_await group.sleep({});  // Lets the goodbyes be posted.
  closed_ = true;
}

Task<> Engine::release_leases() {
  WaitGroup group(context_.scheduler, context_.scheduler.now() + milliseconds(1000));
  for (cluster_.return_leases(); !cluster_.holds_nothing() && !group.overdue();) {
    co_await group.sleep(milliseconds(1));
    cluster_.return_leases();
  }
  cluster_.send_goodbye(group);
  co_await group.wait();
}

ClientStatistics Engine::statistics() const {
  ClientStatistics statistics = context_.statistics;
  cluster_.add_network_counts(statistics);
  return statistics;
}

}  // namespace nessie::internal
