#include "core/worker_loop.h"

namespace rocketbufs::internal {

void LoopJob::schedule() {
  if (!queued_.exchange(true)) loop_->enqueue(shared_from_this());
}

WorkerLoop::WorkerLoop(const Options& options, std::shared_ptr<ProgressNotifier> progress,
                       std::shared_ptr<ByteBudget> control_budget)
    : options_(options),
      threadless_(options.threads == 0),
      progress_(std::move(progress)),
      control_budget_(std::move(control_budget)),
      worker_(options.worker) {
  tick_timer_.emplace(*worker_, [this] { tick(); });
}

void WorkerLoop::enqueue(std::shared_ptr<LoopJob> job) {
  if (!on_loop_thread()) return post({.job = std::move(job)});
  if (stopped_) return;
  Jobs& jobs = job->kind_ == LoopJob::Kind::kTransfer    ? transfer_jobs_
               : job->kind_ == LoopJob::Kind::kCallbacks ? callback_jobs_
                                                         : accept_jobs_;
  jobs.push(std::move(job));
}

void WorkerLoop::dispatch(std::function<void()> task) {
  // A task from the inbox cannot drain it again, so what it starts must queue behind the rest.
  if (!on_loop_thread() || !draining_.empty()) return post({.task = std::move(task)});
  drain_inbox();  // This call may depend on an earlier one from another thread.
  task();
}

void WorkerLoop::post(InboxItem item) {
  const std::lock_guard lock(inbox_mutex_);
  if (stopped_) return;
  inbox_.push_back(std::move(item));
  if (!inbox_pending_.exchange(true)) worker_->wake();
}

std::size_t WorkerLoop::drain_inbox() {
  if (!inbox_pending_.load(std::memory_order_acquire) || !draining_.empty()) return 0;
  {
    const std::lock_guard lock(inbox_mutex_);
    draining_.swap(inbox_);
    inbox_pending_.store(false);
  }
  for (InboxItem& item : draining_) {
    if (item.job) enqueue(std::move(item.job));
    if (item.task) std::exchange(item.task, nullptr)();
  }
  const std::size_t count = draining_.size();
  draining_.clear();
  return count;
}

std::size_t WorkerLoop::run_some(Jobs& jobs, std::size_t max_count) {
  std::size_t count = 0;
  for (; count < max_count && !jobs.empty(); ++count) {
    const std::shared_ptr<LoopJob> job = jobs.pop();
    ROCKET_DCHECK(job->loop().on_loop_thread());
    job->queued_.exchange(false);
    job->run();
  }
  return count;
}

void WorkerLoop::run_accept_jobs() {
  if (accepting_) return;
  const Scoped accepting(accepting_, true);
  run_some(accept_jobs_, accept_jobs_.size());
}

std::size_t WorkerLoop::run_jobs() {
  // Extra jobs let data pass from an input, through its outputs, to their flushes before a poll.
  constexpr std::size_t kFollowUps = 256;
  std::size_t work = drain_inbox();
  if (!in_callback_) {
    const Scoped calling(in_callback_, true);
    work += accept_jobs_.size();
    run_accept_jobs();
    work += run_some(callback_jobs_, callback_jobs_.size());
  }
  return work + run_some(transfer_jobs_, transfer_jobs_.size() + kFollowUps);
}

std::size_t WorkerLoop::run_once(Duration timeout) {
  const Scoped entered(current_, this);
  std::size_t work = run_jobs();
  work += worker_->poll(work > 0 ? Duration::zero() : timeout);
  work += run_jobs();
  if (work > 0 && !threadless_) progress_->notify(&*worker_);
  return work;
}

void WorkerLoop::run() {
  const Scoped entered(current_, this);
  while (!stopping_ || connections_ > 0) run_once(std::chrono::hours(1));
  std::vector<InboxItem> undrained;
  {
    const std::lock_guard lock(inbox_mutex_);
    stopped_ = true;
    undrained.swap(inbox_);
  }
  // Jobs hold references to the loop, so the queues must be emptied to break the cycle.
  std::exchange(transfer_jobs_, {});
  std::exchange(callback_jobs_, {});
  std::exchange(accept_jobs_, {});
  tick_timer_.reset();
  worker_.reset();
}

void WorkerLoop::stop() {
  dispatch([this] { stopping_ = true; });
}

void WorkerLoop::start_ticking(LoopJob& job) {
  ROCKET_DCHECK(on_loop_thread());
  if (std::exchange(job.ticking_, true)) return;
  ticking_.push_back(job.weak_from_this());
  if (!tick_timer_->running()) tick_timer_->start(kTickPeriod);
}

void WorkerLoop::post_start_ticking(std::shared_ptr<LoopJob> job) {
  if (on_loop_thread()) return start_ticking(*job);
  post({.task = [this, job = std::move(job)] { start_ticking(*job); }});
}

void WorkerLoop::tick() {
  for (const std::weak_ptr<LoopJob>& entry : std::exchange(ticking_, {})) {
    const auto job = entry.lock();
    if (!job) continue;
    job->ticking_ = false;
    if (job->tick()) start_ticking(*job);
  }
}

}  // namespace rocketbufs::internal
