#include "core/loop.h"

namespace rocketbufs::internal {

void Job::schedule() {
  if (!queued_.exchange(true)) loop_->enqueue(shared_from_this());
}

Loop::Loop(const Options& options, std::shared_ptr<Progress> progress,
           std::shared_ptr<ControlBudget> control_budget)
    : options_(options),
      threadless_(options.threads == 0),
      progress_(std::move(progress)),
      control_budget_(std::move(control_budget)),
      worker_(options.worker) {
  sweeper_.emplace(*worker_, [this] { sweep(); });
}

void Loop::enqueue(std::shared_ptr<Job> job) {
  if (!is_here()) return mail({.job = std::move(job)});
  if (stopped_) return;
  Jobs& jobs = job->kind_ == Job::Kind::kPlumbing    ? plumbing_
               : job->kind_ == Job::Kind::kCallbacks ? callbacks_
                                                     : arrivals_;
  jobs.push(std::move(job));
}

void Loop::dispatch(std::function<void()> task) {
  if (!is_here()) return mail({.task = std::move(task)});
  open_mail();  // Another thread's earlier call may be what this one follows from.
  task();
}

void Loop::mail(Parcel parcel) {
  const std::lock_guard lock(mail_mutex_);
  if (stopped_) return;
  mail_.push_back(std::move(parcel));
  if (!has_mail_.exchange(true)) worker_->wake();
}

std::size_t Loop::open_mail() {
  if (!has_mail_.load(std::memory_order_acquire) || !opened_.empty()) return 0;
  {
    const std::lock_guard lock(mail_mutex_);
    opened_.swap(mail_);
    has_mail_.store(false);
  }
  for (Parcel& parcel : opened_) {
    if (parcel.job) enqueue(std::move(parcel.job));
    if (parcel.task) std::exchange(parcel.task, nullptr)();
  }
  const std::size_t count = opened_.size();
  opened_.clear();
  return count;
}

std::size_t Loop::run_some(Jobs& jobs, std::size_t most) {
  std::size_t count = 0;
  for (; count < most && !jobs.empty(); ++count) {
    const std::shared_ptr<Job> job = jobs.pop();
    job->queued_.exchange(false);
    job->run();
  }
  return count;
}

void Loop::admit_callers() {
  if (admitting_) return;
  const Scoped admitting(admitting_, true);
  run_some(arrivals_, arrivals_.size());
}

std::size_t Loop::run_jobs() {
  // Lets data pass from an input, through its outputs, to their flushes before the next poll.
  constexpr std::size_t kFollowUps = 256;
  std::size_t work = open_mail();
  if (!in_callback_) {
    const Scoped calling(in_callback_, true);
    work += arrivals_.size();
    admit_callers();
    work += run_some(callbacks_, callbacks_.size());
  }
  return work + run_some(plumbing_, plumbing_.size() + kFollowUps);
}

std::size_t Loop::turn(Duration timeout) {
  const Scoped entered(current_, this);
  std::size_t work = run_jobs();
  work += worker_->poll(work > 0 ? Duration::zero() : timeout);
  work += run_jobs();
  if (work > 0 && !threadless_) progress_->announce(&*worker_);
  return work;
}

void Loop::run() {
  const Scoped entered(current_, this);
  while (!stopping_ || connections_ > 0) turn(std::chrono::hours(1));
  std::vector<Parcel> unopened;
  {
    const std::lock_guard lock(mail_mutex_);
    stopped_ = true;
    unopened.swap(mail_);
  }
  // Jobs point back here.
  std::exchange(plumbing_, {});
  std::exchange(callbacks_, {});
  std::exchange(arrivals_, {});
  sweeper_.reset();
  worker_.reset();
}

void Loop::stop() {
  dispatch([this] { stopping_ = true; });
}

void Loop::start_sweeping(Job& job) {
  if (std::exchange(job.swept_, true)) return;
  swept_.push_back(job.weak_from_this());
  if (!sweeper_->running()) sweeper_->start(kSweepPeriod);
}

void Loop::start_sweeping_soon(std::shared_ptr<Job> job) {
  if (is_here()) return start_sweeping(*job);
  mail({.task = [this, job = std::move(job)] { start_sweeping(*job); }});
}

void Loop::sweep() {
  for (const std::weak_ptr<Job>& entry : std::exchange(swept_, {})) {
    const auto job = entry.lock();
    if (!job) continue;
    job->swept_ = false;
    if (job->sweep()) start_sweeping(*job);
  }
}

}  // namespace rocketbufs::internal
