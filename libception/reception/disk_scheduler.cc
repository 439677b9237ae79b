#include "reception/disk_scheduler.h"

#include <algorithm>

namespace libception {
namespace {

using std::chrono::milliseconds;

// The costs of a 7200 rpm disk. They cannot be measured, since jobs overlap on the disk.
constexpr Duration kBatchCost = milliseconds(8);  // The time to leave the sweep and come back.
constexpr Duration kSmallReadCost = milliseconds(6);
constexpr std::size_t kLargestBatch = 32;
constexpr std::uint64_t kMaxRun = 16 << 20;     // Small reads wait for a run: about 0.1 s.
constexpr std::uint64_t kMaxRound = 512 << 20;  // One run for each waiter: about 4 s.
constexpr std::uint64_t kSeekBytes = 1 << 20;   // A seek takes about as long as reading this.

}  // namespace

DiskScheduler::DiskScheduler(Duration deadline, std::size_t small_share_percent)
    : deadline_(deadline), small_share_percent_(small_share_percent) {}

void DiskScheduler::add(DiskJob job) {
  // A user who was idle has built up no credit.
  std::uint64_t& served = served_[job.user];
  served = std::max(served, turn_);
  jobs_.push_back(std::move(job));
}

void DiskScheduler::promote(FetchId id, Clock::time_point now) {
  for (DiskJob& job : jobs_) {
    if (job.fetch.id != id || job.fetch.urgency != Urgency::kEarly) continue;
    job.fetch.urgency = Urgency::kNeeded;
    job.arrived = now;
  }
}

bool DiskScheduler::remove(FetchId id) {
  return std::erase_if(jobs_, [&](const DiskJob& job) { return job.fetch.id == id; }) > 0;
}

std::size_t DiskScheduler::count(Urgency urgency) const {
  return std::count_if(jobs_.begin(), jobs_.end(),
                       [&](const DiskJob& job) { return job.fetch.urgency == urgency; });
}

bool DiskScheduler::run_may_go_on() const {
  return run_ > 0 && run_ < kMaxRun && run_ * count(Urgency::kNeeded) < kMaxRound;
}

bool DiskScheduler::is_contiguous(const DiskJob& job) const {
  return job.position == head_ && job.fetch.urgency != Urgency::kSmall;
}

bool DiskScheduler::awaits_contiguous() const {
  return run_may_go_on() && std::none_of(jobs_.begin(), jobs_.end(),
                                         [&](const DiskJob& job) { return is_contiguous(job); });
}

bool DiskScheduler::small_read_is_next() const {
  return count(Urgency::kSmall) > 0 && (batch_left_ > 0 || count(Urgency::kNeeded) == 0);
}

Urgency DiskScheduler::next_kind(Clock::time_point now) {
  const std::size_t small = count(Urgency::kSmall);
  const bool contended = count(Urgency::kNeeded) > 0;
  batch_left_ = std::min(batch_left_, small);
  if (batch_left_ == 0 && small > 0 && contended && now >= next_batch_) {
    batch_left_ = std::min(small, kLargestBatch);
    batch_began_ = now;
    next_batch_ = now + (kBatchCost + kSmallReadCost * batch_left_) * 100 / small_share_percent_;
  }
  if (batch_left_ > 0) {
    --batch_left_;
    return Urgency::kSmall;
  }
  if (contended) return Urgency::kNeeded;
  return small > 0 ? Urgency::kSmall : Urgency::kEarly;
}

std::vector<DiskJob>::iterator DiskScheduler::choose(Urgency urgency) {
  // This finds the oldest job of the user who has been served least.
  const auto by_turn = [&](const DiskJob& job) {
    return std::tuple(job.fetch.urgency != urgency, served_[job.user], job.arrived);
  };
  const auto oldest =
      std::min_element(jobs_.begin(), jobs_.end(),
                       [&](const DiskJob& a, const DiskJob& b) { return by_turn(a) < by_turn(b); });
  // A small read that lost its place in a batch to a later one would wait out a second pause.
  const bool small = urgency == Urgency::kSmall;
  auto last = oldest->arrived + deadline_;
  if (small && oldest->arrived <= batch_began_) last = std::min(last, batch_began_);
  // The drive has a whole batch at once, and takes the nearest first. Doing likewise tells us where
  // that leaves its head, and the sweep resumes at the window nearest to there.
  const bool either_way = small || run_ == 0;
  const auto by_distance = [&, user = oldest->user](const DiskJob& job) {
    const bool eligible = job.fetch.urgency == urgency && job.user == user && job.arrived <= last;
    // The difference wraps, which puts what lies behind the head after all that lies ahead of it.
    const std::uint64_t ahead = job.position - head_;
    return std::pair(!eligible, either_way ? std::min(ahead, -ahead) : ahead);
  };
  return std::min_element(jobs_.begin(), jobs_.end(), [&](const DiskJob& a, const DiskJob& b) {
    return by_distance(a) < by_distance(b);
  });
}

std::optional<DiskJob> DiskScheduler::take(Clock::time_point now) {
  if (jobs_.empty()) return std::nullopt;
  auto chosen = std::find_if(jobs_.begin(), jobs_.end(),
                             [&](const DiskJob& job) { return is_contiguous(job); });
  if (chosen == jobs_.end() || !run_may_go_on()) {
    chosen = choose(next_kind(now));
    run_ = 0;
  }
  DiskJob job = std::move(*chosen);
  jobs_.erase(chosen);
  if (job.fetch.urgency != Urgency::kSmall) run_ += job.fetch.range.size();
  head_ = job.position + job.fetch.range.size();
  turn_ = std::max(turn_, served_[job.user]);
  served_[job.user] += kSeekBytes + job.fetch.range.size();
  if (jobs_.empty()) served_.clear();
  return job;
}

}  // namespace libception
