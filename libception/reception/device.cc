#include "reception/device.h"

#include <sys/eventfd.h>

namespace libception {
namespace {

using std::chrono::milliseconds;

/// A queued fetch holds the client's descriptor, and with it the file system's mount.
constexpr Duration kEarlyFetchLife = milliseconds(2000);
constexpr Duration kLongReadTimeout = milliseconds(1000);
constexpr Duration kFollowEvery = milliseconds(10);
constexpr std::size_t kMaxLongReads = 64;

/// Stands in for a cache that must not be asked. Advice about what is cached costs little.
class Unseen final : public Residency {
 public:
  std::uint64_t cached_up_to(Range range) override { return range.begin; }
  Sight sight() override { return Sight::kNone; }
};

Fd make_bell() {
  Fd bell(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!bell) throw rocketnet::Exception(system_error("cannot create an eventfd"));
  return bell;
}

}  // namespace

Device::Device(DeviceContext& premises, std::size_t disks)
    : premises_(premises),
      understood_(disks > 0),
      planner_(premises.options, premises.budget, counters_),
      follow_timer_(premises.worker, [this] { follow_long_reads(); }),
      bell_(make_bell()),
      bell_watch_(premises.worker, bell_.get(), [this](rocketnet::Readiness) { handle_events(); }),
      disk_(premises.options,
            premises.options.depth != 0 ? premises.options.depth : std::max<std::size_t>(disks, 1),
            [this] { ::eventfd_write(bell_.get(), 1); }) {}

void Device::serve(const PendingRead& visit) {
  if (pending_of_[visit.user] >= premises_.files_per_user)
    return premises_.answer(visit.caller, {});
  // Whoever calls again was not in a long read after all, or has finished it.
  long_reads_.remove_if([&](const LongRead& read) {
    const File& file = *read.visit.file;
    return read.visit.user == visit.user && file.inode() == visit.file->inode() &&
           file.device() == visit.file->device();
  });
  const Plan plan = carry_out(visit);
  if (understood_ && prefetches(premises_.options.mode) && plan.fetch && plan.horizon != 0 &&
      visit.range.end > plan.horizon && long_reads_.size() < kMaxLongReads &&
      visit.file->free_to_ask()) {
    long_reads_.push_back({visit, plan.fetch->id, Clock::now()});
    long_reads_.back().visit.range.begin = plan.horizon;
    if (!follow_timer_.running()) follow_timer_.start(kFollowEvery);
  }
  if (plan.wait_for == 0 || !ordered()) {
    return premises_.answer(visit.caller, {.answer = Answer::kProceed, .granted = plan.granted});
  }
  pending_.at(plan.wait_for).waiters.push_back({visit.caller, plan.granted, Clock::now()});
  awaited_by_.emplace(visit.caller, plan.wait_for);
}

Plan Device::carry_out(const PendingRead& visit) {
  const auto now = Clock::now();
  File& file = *visit.file;
  const Demand demand{
      .file = {visit.user, file.device(), file.inode()},
      .file_size = file.size(),
      .range = {visit.range.begin, std::min(visit.range.end, visit.range.begin + kLargestNeed)},
      .run = visit.run};
  Unseen unseen;
  const Plan plan =
      planner_.plan(demand, understood_ ? static_cast<Residency&>(file) : unseen, now);
  if (plan.fetch) {
    pending_.emplace(plan.fetch->id, Pending{visit.user, plan.fetch->urgency, now});
    ++pending_of_[visit.user];
    windows_in_hand_ += plan.fetch->urgency == Urgency::kSmall ? 0 : 1;
    counters_.most_queued = std::max(counters_.most_queued, ++counters_.queued);
    disk_.add({*plan.fetch, visit.user, now, visit.volume_start, visit.piece, visit.file},
              ordered());
  }
  if (plan.keeps_pace_with != 0) disk_.expect_sequel(plan.keeps_pace_with);
  if (plan.wait_for != 0 && pending_.at(plan.wait_for).urgency == Urgency::kEarly) {
    pending_.at(plan.wait_for).urgency = Urgency::kNeeded;
    disk_.hurry(plan.wait_for);
  }
  return plan;
}

void Device::handle_events() {
  eventfd_t rings = 0;
  ::eventfd_read(bell_.get(), &rings);
  for (const DiskThread::Event& event : disk_.take_events()) {
    if (event.kind == DiskThread::Event::Kind::kFinished) {
      reads_.add(event.took);
      --counters_.reading;
      planner_.finished(event.fetch.id);
      forget(event.fetch.id);
      continue;
    }
    --counters_.queued;
    ++counters_.reading;
    planner_.started(event.fetch);
    Pending& pending = pending_.at(event.fetch.id);
    pending.started = true;
    for (const Waiter& waiter : std::exchange(pending.waiters, {})) {
      waits_.add(Clock::now() - waiter.since);
      awaited_by_.erase(waiter.caller);
      premises_.answer(waiter.caller, {.answer = Answer::kProceed, .granted = waiter.granted});
    }
  }
}

void Device::caller_left(CallerId caller) {
  const auto awaited = awaited_by_.extract(caller);
  if (!awaited) return;
  std::vector<Waiter>& waiters = pending_.at(awaited.mapped()).waiters;
  std::erase_if(waiters, [&](const Waiter& waiter) { return waiter.caller == caller; });
  if (waiters.empty()) cancel(awaited.mapped());
}

void Device::cancel(FetchId id) {
  if (!disk_.cancel(id)) return;
  --counters_.queued;
  planner_.dropped(id);
  forget(id);
  std::erase_if(long_reads_, [&](const LongRead& read) { return read.fetch == id; });
}

void Device::forget(FetchId id) {
  const auto pending = pending_.extract(id);
  --pending_of_[pending.mapped().user];
  windows_in_hand_ -= pending.mapped().urgency == Urgency::kSmall ? 0 : 1;
}

void Device::tidy() {
  const auto now = Clock::now();
  std::vector<FetchId> stale;
  for (const auto& [id, pending] : pending_) {
    if (pending.urgency == Urgency::kEarly && !pending.started &&
        now - pending.since > kEarlyFetchLife) {
      stale.push_back(id);
    }
  }
  for (const FetchId id : stale) cancel(id);
  std::erase_if(pending_of_, [](const auto& entry) { return entry.second == 0; });
  planner_.expire(now);
}

void Device::follow_long_reads() {
  const auto now = Clock::now();
  long_reads_.remove_if([&](LongRead& read) { return !follow(read, now); });
  if (!long_reads_.empty()) follow_timer_.start(kFollowEvery);
}

/// The kernel's readahead gives a long call's progress away: it caches the page after our last
/// window as soon as the call gets there.
bool Device::follow(LongRead& read, Clock::time_point now) {
  Range& rest = read.visit.range;
  File& file = *read.visit.file;
  const auto pending = pending_.find(read.fetch);
  if (pending != pending_.end()) read.last_progress = now;
  if (pending != pending_.end() && !pending->second.started) return true;

  if (file.cached_up_to({rest.begin, rest.begin + 1}) == rest.begin) {
    return now - read.last_progress < kLongReadTimeout;
  }

  const Plan plan = carry_out(read.visit);
  if (plan.horizon <= rest.begin) return false;
  rest.begin = plan.horizon;
  read.fetch = plan.fetch ? plan.fetch->id : plan.wait_for;
  read.last_progress = now;
  return rest.begin < rest.end;
}

Counters Device::counters() const {
  Counters counters = counters_;
  counters.wait_p50_us = waits_.percentile_us(50);
  counters.wait_p99_us = waits_.percentile_us(99);
  counters.read_p50_us = reads_.percentile_us(50);
  counters.read_p99_us = reads_.percentile_us(99);
  return counters;
}

}  // namespace libception
