#include "core/ring_budget.h"

#include <sys/resource.h>

#include <algorithm>
#include <bit>

#include "rocketnet/log.h"

namespace rocketbufs::internal {
namespace {

std::size_t quarter_of_descriptors() {
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  return std::max<std::size_t>(descriptors.rlim_cur / 4, 2);
}

}  // namespace

RingBudget::RingBudget(std::size_t bytes, const char* name)
    : total_(bytes), name_(name), max_regions_(quarter_of_descriptors()) {}

std::size_t RingBudget::limit_for(std::size_t total, Purpose purpose) {
  if (purpose == Purpose::kGrowth) return total / 2;
  return purpose == Purpose::kLargeDelivery ? total - total / 8 : total;
}

std::size_t RingBudget::largest_slab_bytes() const {
  return std::bit_ceil(std::clamp(total_ / (max_regions_ / 2), kMiB, 64 * kMiB));
}

RingBudget::Charge RingBudget::charge(const Request& request, LoopJob* waiter) {
  if (request.purpose == Purpose::kGrowth && is_under_pressure()) return {};
  const std::lock_guard lock(mutex_);
  const std::size_t ceiling = limit_for(total_, request.purpose);
  const std::size_t room = ceiling - std::min(used_, ceiling);
  const std::size_t regions = request.is_exempt ? 0 : 1;
  const bool fits = request.min_bytes <= room && Clock::now() >= refuse_until_ &&
                    (request.is_exempt || regions_ < limit_for(max_regions_, request.purpose));
  if (!admit_or_enqueue(request.purpose, waiter, fits)) return {};

  std::size_t bytes = request.max_bytes;
  while (bytes > request.min_bytes && bytes > room / 2) bytes /= 2;
  used_ += bytes;
  regions_ += regions;
  return {bytes, {this, [budget = shared_from_this(), bytes, regions](void*) {
                    budget->refund(bytes, regions);
                  }}};
}

/// Returns whether the request may proceed now. If not, queues `waiter`.
bool RingBudget::admit_or_enqueue(Purpose purpose, LoopJob* waiter, bool fits) {
  if (purpose == Purpose::kGrowth) return fits;
  WaitQueue& queue = wait_queues_.at(static_cast<std::size_t>(purpose));
  if (fits && (queue.jobs.empty() || queue.jobs.front().get() == waiter)) return true;
  const auto now = Clock::now();
  pressure_until_ = now + 2 * kTickPeriod;
  if (waiter == nullptr || queue.positions.contains(waiter)) return false;
  if (queue.jobs.empty()) queue.head_since = now;
  queue.positions.emplace(waiter, queue.jobs.insert(queue.jobs.end(), waiter->shared_from_this()));
  return false;
}

void RingBudget::cancel_wait(const LoopJob& waiter) {
  const std::lock_guard lock(mutex_);
  for (WaitQueue& queue : wait_queues_) {
    const auto position = queue.positions.extract(&waiter);
    if (!position) continue;
    if (position.mapped() == queue.jobs.begin()) queue.head_since = Clock::now();
    queue.jobs.erase(position.mapped());
  }
  wake_next_waiters();
}

void RingBudget::record_failure(const Error& why, Purpose purpose, LoopJob* waiter) {
  constexpr Duration kBetweenWarnings = std::chrono::seconds(10);
  const auto now = Clock::now();
  {
    const std::lock_guard lock(mutex_);
    refuse_until_ = now + kTickPeriod / 2;
    (void)admit_or_enqueue(purpose, waiter, false);
    if (now < next_warning_) return;
    next_warning_ = now + kBetweenWarnings;
  }
  rocketnet::log(rocketnet::LogLevel::kWarning, why.within("deliveries wait for a ring").message());
}

void RingBudget::refund(std::size_t bytes, std::size_t regions) {
  const std::lock_guard lock(mutex_);
  ROCKET_CHECK(bytes <= used_ && regions <= regions_);
  used_ -= bytes;
  regions_ -= regions;
  wake_next_waiters();
}

void RingBudget::wake_next_waiters() {
  for (const WaitQueue& queue : wait_queues_) {
    if (!queue.jobs.empty()) queue.jobs.front()->schedule();
  }
}

bool RingBudget::is_under_pressure() const {
  const std::lock_guard lock(mutex_);
  return !wait_queues_[0].jobs.empty() || !wait_queues_[1].jobs.empty() ||
         Clock::now() < pressure_until_;
}

Duration RingBudget::longest_wait() const {
  const std::lock_guard lock(mutex_);
  Duration longest{};
  for (const WaitQueue& queue : wait_queues_) {
    if (!queue.jobs.empty()) longest = std::max<Duration>(longest, Clock::now() - queue.head_since);
  }
  return longest;
}

std::size_t RingBudget::used() const {
  const std::lock_guard lock(mutex_);
  return used_;
}

}  // namespace rocketbufs::internal
