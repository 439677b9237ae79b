#include "reception/disk_thread.h"

#include <algorithm>

#include "reception/file.h"

namespace libception {
namespace {

/// The next job starts when the disk has this much left to do, about 15 ms: soon enough that it
/// never idles, and late enough that the choice is made among all who have come by then.
constexpr std::uint64_t kLeadBytes = 2 << 20;
/// Counted for each job, so that small reads reach the drive several at a time but not all at once.
constexpr std::uint64_t kJobBytes = 256 << 10;

}  // namespace

DiskThread::DiskThread(const Options& options, std::size_t depth, std::function<void()> wake)
    : depth_(depth),
      wake_(std::move(wake)),
      schedule_(options.deadline, options.small_share),
      thread_([this] { run(); }) {}

DiskThread::~DiskThread() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  work_.notify_one();
  thread_.join();
}

void DiskThread::add(Job job, bool ordered) {
  {
    const Lock lock(mutex_);
    arrivals_.push_back({std::move(job), ordered});
  }
  work_.notify_one();
}

void DiskThread::hurry(FetchId id) {
  const Lock lock(mutex_);
  schedule_.hurry(id, Clock::now());
  for (Arrival& arrival : arrivals_) {
    Fetch& fetch = arrival.job.fetch;
    if (fetch.id == id && fetch.urgency == Urgency::kEarly) fetch.urgency = Urgency::kNeeded;
  }
}

void DiskThread::expect_sequel(FetchId id) {
  const Lock lock(mutex_);
  sequel_expected_ = id;
}

bool DiskThread::cancel(FetchId id) {
  const Lock lock(mutex_);
  const auto found = std::find_if(arrivals_.begin(), arrivals_.end(), [&](const Arrival& arrival) {
    return arrival.job.fetch.id == id;
  });
  if (found == arrivals_.end()) return schedule_.remove(id);
  arrivals_.erase(found);
  return true;
}

std::vector<DiskThread::Event> DiskThread::take_events() {
  const Lock lock(mutex_);
  return std::exchange(events_, {});
}

void DiskThread::announce(const Event& event) {
  events_.push_back(event);
  if (events_.size() == 1) wake_();
}

void DiskThread::run() {
  Lock lock(mutex_);
  while (!stopping_) {
    // Only those that are here now, so that a flood of arrivals cannot keep the disk idle.
    for (std::size_t left = arrivals_.size(); left > 0 && !arrivals_.empty(); --left) admit(lock);
    while (!schedule_.empty() && has_room()) start(*schedule_.take(Clock::now()), lock);
    if (!reading_.empty()) {
      await_piece(lock);
    } else {
      work_.wait(lock, [&] { return stopping_ || !arrivals_.empty(); });
    }
  }
}

void DiskThread::admit(Lock& lock) {
  if (!arrivals_.front().ordered) {
    Job job = std::move(arrivals_.front().job);
    arrivals_.pop_front();
    return start(std::move(job), lock);
  }
  // It stays among the arrivals meanwhile, where it can be hurried or cancelled.
  const Job job = arrivals_.front().job;
  lock.unlock();
  const std::uint64_t position = job.file->position_of(job.fetch.range).value_or(0);
  lock.lock();
  if (arrivals_.empty() || arrivals_.front().job.fetch.id != job.fetch.id) return;
  arrivals_.front().job.position += position;
  schedule_.add(std::move(arrivals_.front().job));
  arrivals_.pop_front();
}

bool DiskThread::has_room() const {
  std::uint64_t left = 0;
  for (const Reading& reading : reading_) {
    left += kJobBytes + (reading.job.fetch.range.end - reading.awaited);
  }
  if (reading_.size() < depth_) return true;
  // Given a window too, the drive might take that first, and break its run for the small reads.
  if (reading_.back().job.fetch.urgency == Urgency::kSmall && !schedule_.small_read_is_next()) {
    return false;
  }
  // Leaving the choice to the last moment risks a short idleness, and may save a whole seek.
  if (reading_.back().job.fetch.id == sequel_expected_ && schedule_.awaits_sequel()) return false;
  return left <= depth_ * (kLeadBytes + kJobBytes);
}

void DiskThread::start(Job job, Lock& lock) {
  const auto started = Clock::now();
  lock.unlock();
  job.file->start_reading(job.fetch.range, job.piece);
  lock.lock();
  // Those who wait go on now: the kernel holds each until the very page that it wants is in.
  announce({Event::Kind::kStarted, job.fetch});
  const std::uint64_t begin = job.fetch.range.begin;
  reading_.push_back({std::move(job), begin, started});
}

void DiskThread::await_piece(Lock& lock) {
  lock.unlock();
  Reading& oldest = reading_.front();
  const Fetch fetch = oldest.job.fetch;
  const Range piece{oldest.awaited, std::min(fetch.range.end, oldest.awaited + oldest.job.piece)};
  oldest.job.file->await(piece);
  oldest.awaited = piece.end;
  const Duration took = Clock::now() - oldest.started;
  const bool finished = piece.end == fetch.range.end;
  if (finished) reading_.pop_front();
  lock.lock();
  if (finished) announce({Event::Kind::kFinished, fetch, took});
}

}  // namespace libception
