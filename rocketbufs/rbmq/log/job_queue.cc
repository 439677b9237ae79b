#include "rbmq/log/job_queue.h"

namespace rbmq::internal::log {

JobQueue::JobQueue(Worker& worker, const char* name, std::size_t threads) {
  while (lanes_.size() < threads) lanes_.push_back(std::make_unique<Lane>(worker, name));
}

void JobQueue::enqueue(Job job) {
  ++open_;
  waiting_.push_back(std::move(job));
  start_waiting();
}

void JobQueue::start_waiting() {
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    if (waiting_.empty() || lane->thread.busy()) continue;
    lane->job = std::move(waiting_.front());
    waiting_.pop_front();
    lane->thread.start([job = &lane->job] { job->work(); });
  }
}

std::size_t JobQueue::poll() {
  if (idle()) return 0;
  std::size_t ended = 0;
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    if (!lane->thread.collect()) continue;
    const Job job = std::exchange(lane->job, {});
    --open_;
    ++ended;
    start_waiting();
    job.done();
  }
  return ended;
}

Time JobQueue::due() const {
  Time earliest = Time::max();
  for (const auto& lane : lanes_) earliest = std::min(earliest, lane->thread.due());
  return earliest;
}

}  // namespace rbmq::internal::log
