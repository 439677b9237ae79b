#include "core/budget.h"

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

Budget::Budget(std::size_t bytes, const char* name)
    : total_(bytes), name_(name), max_regions_(quarter_of_descriptors()) {}

std::size_t Budget::share(std::size_t total, Purpose purpose) {
  if (purpose == Purpose::kSpeed) return total / 2;
  return purpose == Purpose::kLargeDelivery ? total - total / 8 : total;
}

std::size_t Budget::largest_slab_bytes() const {
  return std::bit_ceil(std::clamp(total_ / (max_regions_ / 2), kMiB, 64 * kMiB));
}

Budget::Charge Budget::charge(const Request& request, Job* waiter) {
  if (request.purpose == Purpose::kSpeed && is_short()) return {};
  const std::lock_guard lock(mutex_);
  const std::size_t ceiling = share(total_, request.purpose);
  const std::size_t room = ceiling - std::min(used_, ceiling);
  const std::size_t regions = request.is_exempt ? 0 : 1;
  const bool fits = request.least_bytes <= room && Clock::now() >= closed_until_ &&
                    (request.is_exempt || regions_ < share(max_regions_, request.purpose));
  if (!may_go(request.purpose, waiter, fits)) return {};

  std::size_t bytes = request.most_bytes;
  while (bytes > request.least_bytes && bytes > room / 2) bytes /= 2;
  used_ += bytes;
  regions_ += regions;
  return {bytes, {this, [budget = shared_from_this(), bytes, regions](void*) {
                    budget->refund(bytes, regions);
                  }}};
}

/// If not, gives `waiter` a place in line.
bool Budget::may_go(Purpose purpose, Job* waiter, bool fits) {
  if (purpose == Purpose::kSpeed) return fits;
  Line& line = lines_.at(static_cast<std::size_t>(purpose));
  if (fits && (line.jobs.empty() || line.jobs.front().get() == waiter)) return true;
  const auto now = Clock::now();
  short_until_ = now + 2 * kSweepPeriod;
  if (waiter == nullptr || line.places.contains(waiter)) return false;
  if (line.jobs.empty()) line.head_since = now;
  line.places.emplace(waiter, line.jobs.insert(line.jobs.end(), waiter->shared_from_this()));
  return false;
}

void Budget::leave_line(const Job& waiter) {
  const std::lock_guard lock(mutex_);
  for (Line& line : lines_) {
    const auto place = line.places.extract(&waiter);
    if (!place) continue;
    if (place.mapped() == line.jobs.begin()) line.head_since = Clock::now();
    line.jobs.erase(place.mapped());
  }
  call_next();
}

void Budget::note_failure(const Error& why, Purpose purpose, Job* waiter) {
  constexpr Duration kBetweenWarnings = std::chrono::seconds(10);
  const auto now = Clock::now();
  {
    const std::lock_guard lock(mutex_);
    closed_until_ = now + kSweepPeriod / 2;
    (void)may_go(purpose, waiter, false);
    if (now < quiet_until_) return;
    quiet_until_ = now + kBetweenWarnings;
  }
  rocketnet::log(rocketnet::LogLevel::kWarning, why.within("deliveries wait for a ring").message());
}

void Budget::refund(std::size_t bytes, std::size_t regions) {
  const std::lock_guard lock(mutex_);
  used_ -= bytes;
  regions_ -= regions;
  call_next();
}

void Budget::call_next() {
  for (const Line& line : lines_) {
    if (!line.jobs.empty()) line.jobs.front()->schedule();
  }
}

bool Budget::is_short() const {
  const std::lock_guard lock(mutex_);
  return !lines_[0].jobs.empty() || !lines_[1].jobs.empty() || Clock::now() < short_until_;
}

Duration Budget::longest_wait() const {
  const std::lock_guard lock(mutex_);
  Duration longest{};
  for (const Line& line : lines_) {
    if (!line.jobs.empty()) longest = std::max<Duration>(longest, Clock::now() - line.head_since);
  }
  return longest;
}

std::size_t Budget::used() const {
  const std::lock_guard lock(mutex_);
  return used_;
}

}  // namespace rocketbufs::internal
