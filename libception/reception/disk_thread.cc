#include "reception/disk_thread.h"

#include <algorithm>

#include "reception/client_file.h"

namespace libception {
namespace {

/// The work left on the disk when the next job starts, about 15 ms: soon enough that it never
/// idles, and late enough that the choice is made among all who have come by then.
constexpr std::uint64_t kLeadBytes = 2 << 20;
/// A fixed cost for each job, so that small reads reach the drive several at a time, but not all.
constexpr std::uint64_t kJobBytes = 256 << 10;

}  // namespace

DiskThread::DiskThread(const Options& options, std::size_t depth, std::function<void()> wake)
    : depth_(depth),
      wake_(std::move(wake)),
      scheduler_(options.deadline, options.small_share),
      thread_(std::bind_front(&DiskThread::run, this)) {}

void DiskThread::add(DiskJob job, bool ordered) {
  {
    const Lock lock(mutex_);
    incoming_.push_back({std::move(job), ordered});
  }
  work_.notify_one();
}

void DiskThread::promote(FetchId id) {
  const Lock lock(mutex_);
  scheduler_.promote(id, Clock::now());
  for (IncomingJob& incoming : incoming_) {
    Fetch& fetch = incoming.job.fetch;
    if (fetch.id == id && fetch.urgency == Urgency::kEarly) fetch.urgency = Urgency::kNeeded;
  }
}

void DiskThread::expect_contiguous(FetchId id) {
  const Lock lock(mutex_);
  contiguous_expected_ = id;
}

bool DiskThread::cancel(FetchId id) {
  const Lock lock(mutex_);
  const auto found =
      std::find_if(incoming_.begin(), incoming_.end(),
                   [&](const IncomingJob& incoming) { return incoming.job.fetch.id == id; });
  if (found == incoming_.end()) return scheduler_.remove(id);
  incoming_.erase(found);
  return true;
}

std::vector<DiskThread::Event> DiskThread::take_events() {
  ROCKET_DCHECK(std::this_thread::get_id() != thread_.get_id());
  const Lock lock(mutex_);
  return std::exchange(events_, {});
}

void DiskThread::push_event(const Event& event) {
  events_.push_back(event);
  if (events_.size() == 1) wake_();
}

void DiskThread::run(const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [this] {
    const Lock lock(mutex_);
    work_.notify_one();
  });
  Lock lock(mutex_);
  while (!stop.stop_requested()) {
    // Only the present jobs are admitted, so that a flood of new ones cannot keep the disk idle.
    for (std::size_t left = incoming_.size(); left > 0 && !incoming_.empty(); --left) admit(lock);
    while (!scheduler_.empty() && has_room()) start(*scheduler_.take(Clock::now()), lock);
    if (!reading_.empty()) {
      await_piece(lock);
    } else {
      work_.wait(lock, [&] { return stop.stop_requested() || !incoming_.empty(); });
    }
  }
}

void DiskThread::admit(Lock& lock) {
  if (!incoming_.front().ordered) {
    DiskJob job = std::move(incoming_.front().job);
    incoming_.pop_front();
    return start(std::move(job), lock);
  }
  // The job stays in `incoming_` meanwhile, where it can be promoted or cancelled.
  const DiskJob job = incoming_.front().job;
  lock.unlock();
  const std::uint64_t position = job.file->position_of(job.fetch.range).value_or(0);
  lock.lock();
  if (incoming_.empty() || incoming_.front().job.fetch.id != job.fetch.id) return;
  incoming_.front().job.position += position;
  scheduler_.add(std::move(incoming_.front().job));
  incoming_.pop_front();
}

bool DiskThread::has_room() const {
  std::uint64_t left = 0;
  for (const ActiveRead& reading : reading_) {
    left += kJobBytes + (reading.job.fetch.range.end - reading.awaited);
  }
  if (reading_.size() < depth_) return true;
  // Given a window too, the drive might take that first, and then seek back for the small reads.
  if (reading_.back().job.fetch.urgency == Urgency::kSmall && !scheduler_.small_read_is_next()) {
    return false;
  }
  // Leaving the choice to the last moment risks a short idleness, and may save a whole seek.
  if (reading_.back().job.fetch.id == contiguous_expected_ && scheduler_.awaits_contiguous())
    return false;
  return left <= depth_ * (kLeadBytes + kJobBytes);
}

void DiskThread::start(DiskJob job, Lock& lock) {
  ROCKET_DCHECK(std::this_thread::get_id() == thread_.get_id() && lock.owns_lock());
  const auto started = Clock::now();
  lock.unlock();
  job.file->start_reading(job.fetch.range, job.piece);
  lock.lock();
  // Waiting callers resume now: the kernel blocks each until the page that it wants is in.
  push_event({Event::Kind::kStarted, job.fetch});
  const std::uint64_t begin = job.fetch.range.begin;
  reading_.push_back({std::move(job), begin, started});
}

void DiskThread::await_piece(Lock& lock) {
  lock.unlock();
  ActiveRead& oldest = reading_.front();
  const Fetch fetch = oldest.job.fetch;
  const Range piece{oldest.awaited, std::min(fetch.range.end, oldest.awaited + oldest.job.piece)};
  oldest.job.file->await(piece);
  oldest.awaited = piece.end;
  const Duration took = Clock::now() - oldest.started;
  const bool finished = piece.end == fetch.range.end;
  if (finished) reading_.pop_front();
  lock.lock();
  if (finished) push_event({Event::Kind::kFinished, fetch, took});
}

}  // namespace libception
