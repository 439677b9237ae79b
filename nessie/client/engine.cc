#include "client/engine.h"

#include <algorithm>

namespace nessie::internal {
namespace {

using std::chrono::milliseconds;

constexpr Duration kTickInterval = milliseconds(1);
constexpr Duration kIdleTickInterval = milliseconds(250);
constexpr RunOptions kNoErrand{.by_node = false};

}  // namespace

Engine::Engine(rocketnet::Worker& worker, std::shared_ptr<ShardMapCache> shard_map_cache,
               ClientOptions options, std::shared_ptr<Cache> cache, const TestHooks& hooks)
    : context_(worker, std::move(shard_map_cache), std::move(options), std::move(cache), hooks),
      cluster_(context_),
      gates_(kGates) {}

void Engine::abort() {
  cluster_.close_all();  // Until now, posted operations own memory in the tasks.
  jobs_.clear();
  context_.scheduler.cancel_all();
}

void Engine::start(Operation& operation, Callback done, const RunOptions* errand) {
  ROCKET_CHECK(open_ < kMaxOpen);
  if (spare_.empty()) spare_.push_back(jobs_.emplace_back(std::make_unique<Job>(cluster_)).get());
  Job& job = *spare_.back();
  spare_.pop_back();
  ++open_;
  job.operation = &operation;
  job.errand = errand != nullptr ? errand : &kNoErrand;
  if (done) job.done = std::move(done);
  job.hash = context_.hash_of(operation.key);
  job.deadline = context_.deadline();
  job.writes = operation.verb != Verb::kGet && operation.verb != Verb::kInspect;
  if (gate_of(job).queued > 0 || !admit(job)) {
    ++gate_of(job).queued;
    queued_.push_back(&job);
  }
}

bool Engine::admit(Job& job) {
  Gate& gate = gate_of(job);
  if (gate.writing != 0 || (job.writes && gate.readers > 0)) return false;
  if (job.writes) {
    gate.writing = 1;
  } else {
    ++gate.readers;
  }
  running_.push_back(&job);
  job.task = job.call.run(*job.operation, job.hash, job.deadline, *job.errand);
  return true;
}

void Engine::admit_queued() {
  std::erase_if(queued_, [this](Job* job) {
    Gate& gate = gate_of(*job);
    if (gate.shut == 0 && admit(*job)) {
      --gate.queued;
      return true;
    }
    gate.shut = 1;
    return false;
  });
  for (const Job* job : queued_) gate_of(*job).shut = 0;
}

std::size_t Engine::reap() {
  std::erase_if(running_, [this](Job* job) {
    if (!job->task.done()) return false;
    job->task = {};
    Gate& gate = gate_of(*job);
    gate.writing = 0;
    if (!job->writes) --gate.readers;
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
    if (job->done) std::exchange(job->done, {})(*job->operation);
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
    const std::size_t count = reap();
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
  const Duration usual = cluster_.restless() ? 2 * kTickInterval : kIdleTickInterval;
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
  wake();
  poll_at_ = context_.scheduler.now() + kTickInterval;
}

void Engine::idle() {
  for (int round = 0; round < 2; ++round) {
    wait({});
    advance();
  }
  context_.worker.poll();  // Sends what that posted.
}

void Engine::leave() {
  wake();
  if (open_ == 0) await(hand_back());
}

void Engine::start_leaving() {
  if (std::exchange(leaving_, true)) return;
  wake();
  context_.scheduler.spawn(leave_when_idle());
}

Task<> Engine::leave_when_idle() {
  WaitGroup fiber(context_.scheduler, Time::max());
  while (open_ > 0) co_await fiber.sleep(kTickInterval);
  co_await hand_back();
  co_await fiber.sleep({});  // Lets the goodbyes be posted.
  has_left_ = true;
}

Task<> Engine::hand_back() {
  WaitGroup fiber(context_.scheduler, context_.scheduler.now() + milliseconds(1000));
  for (cluster_.return_leases(); !cluster_.holds_nothing() && !fiber.overdue();) {
    co_await fiber.sleep(milliseconds(1));
    cluster_.return_leases();
  }
  cluster_.say_goodbye(fiber);
  co_await fiber.wait();
}

ClientStatistics Engine::statistics() const {
  ClientStatistics statistics = context_.statistics;
  cluster_.add_network_counts(statistics);
  return statistics;
}

}  // namespace nessie::internal
