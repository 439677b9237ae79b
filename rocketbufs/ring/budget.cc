#include "ring/budget.h"

#include <sys/resource.h>

#include <algorithm>

#include "ring/ring.h"

namespace rocketbufs::internal {
namespace {

bool is_large(std::size_t region_bytes) { return region_bytes > 2 * kLargestSliceBytes; }

}  // namespace

Budget::Budget(std::size_t bytes, const char* name) : total_(bytes), name_(name) {
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  most_large_regions_ = descriptors.rlim_cur / 4;
}

std::size_t Budget::ceiling(Purpose purpose) const {
  if (purpose == Purpose::kSpeed) return total_ / 2;
  return purpose == Purpose::kLargeDelivery ? total_ - total_ / 8 : total_;
}

Budget::Charge Budget::charge(std::size_t bytes, Purpose purpose, Job* waiter) {
  if (purpose == Purpose::kSpeed && is_short()) return nullptr;
  const std::lock_guard lock(mutex_);
  const bool fits = used_ + bytes <= ceiling(purpose) &&
                    (!is_large(bytes) || large_regions_ < most_large_regions_);
  if (purpose == Purpose::kSpeed) {
    if (!fits) return nullptr;
  } else if (Line& line = lines_.at(static_cast<std::size_t>(purpose));
             !fits || (!line.empty() && line.front().get() != waiter)) {
    short_until_ = Clock::now() + 2 * kSweepPeriod;
    const auto is_waiter = [&](const auto& job) { return job.get() == waiter; };
    if (waiter != nullptr && std::ranges::none_of(line, is_waiter)) {
      line.push_back(waiter->shared_from_this());
    }
    return nullptr;
  }
  used_ += bytes;
  large_regions_ += is_large(bytes) ? 1 : 0;
  return {this, [budget = shared_from_this(), bytes](void*) { budget->refund(bytes); }};
}

void Budget::leave_line(const Job& waiter) {
  const std::lock_guard lock(mutex_);
  for (Line& line : lines_) line.remove_if([&](const auto& job) { return job.get() == &waiter; });
  call_next();
}

void Budget::refund(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  used_ -= bytes;
  large_regions_ -= is_large(bytes) ? 1 : 0;
  call_next();
}

void Budget::call_next() {
  for (const Line& line : lines_) {
    if (!line.empty()) line.front()->schedule();
  }
}

bool Budget::is_short() const {
  const std::lock_guard lock(mutex_);
  return !lines_[0].empty() || !lines_[1].empty() || Clock::now() < short_until_;
}

std::size_t Budget::used() const {
  const std::lock_guard lock(mutex_);
  return used_;
}

}  // namespace rocketbufs::internal
