#include "reception/device_queue.h"

#include <sys/eventfd.h>

namespace libception {
namespace {

using std::chrono::milliseconds;

/// How long an early fetch may wait. It holds the client's descriptor, and so the mount.
constexpr Duration kEarlyFetchLife = milliseconds(2000);
constexpr Duration kLongReadTimeout = milliseconds(1000);
constexpr Duration kFollowEvery = milliseconds(10);
constexpr std::size_t kMaxLongReads = 64;

/// Reports nothing as cached, where probing could block. Advice about cached data costs little.
class UnknownResidency final : public Residency {
 public:
  std::uint64_t cached_up_to(Range range) override { return range.begin; }
  ProbeCost probe_cost() override { return ProbeCost::kNone; }
};

Fd make_event_fd() {
  Fd event_fd(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!event_fd) throw rocketnet::Exception(system_error("cannot create an eventfd"));
  return event_fd;
}

}  // namespace

DeviceQueue::DeviceQueue(DeviceContext& context, std::size_t disks)
    : context_(context),
      has_known_disks_(disks > 0),
      planner_(context.options, context.budget, counters_),
      follow_timer_(context.worker, [this] { follow_long_reads(); }),
      event_fd_(make_event_fd()),
      event_watch_(context.worker, event_fd_.get(),
                   [this](rocketnet::Readiness) { handle_events(); }),
      disk_(context.options,
            context.options.depth != 0 ? context.options.depth : std::max<std::size_t>(disks, 1),
            [this] { ::eventfd_write(event_fd_.get(), 1); }) {}

void DeviceQueue::serve(const PendingRead& pending_read) {
  ROCKET_DCHECK(on_own_thread());
  if (pending_of_[pending_read.user] >= context_.files_per_user)
    return context_.answer(pending_read.caller, {});
  // A caller that asks again was not in a long read after all, or has finished it.
  long_reads_.remove_if([&](const LongRead& read) {
    const ClientFile& file = *read.pending_read.file;
    return read.pending_read.user == pending_read.user &&
           file.inode() == pending_read.file->inode() &&
           file.device() == pending_read.file->device();
  });
  const FetchPlan plan = plan_and_queue(pending_read);
  if (has_known_disks_ && prefetches(context_.options.mode) && plan.fetch && plan.horizon != 0 &&
      pending_read.range.end > plan.horizon && long_reads_.size() < kMaxLongReads &&
      pending_read.file->probe_is_free()) {
    long_reads_.push_back({pending_read, plan.fetch->id, Clock::now()});
    long_reads_.back().pending_read.range.begin = plan.horizon;
    if (!follow_timer_.running()) follow_timer_.start(kFollowEvery);
  }
  if (plan.wait_for == 0 || !ordered()) {
    return context_.answer(pending_read.caller,
                           {.code = ReplyCode::kProceed, .granted = plan.granted});
  }
  pending_.at(plan.wait_for).waiters.push_back({pending_read.caller, plan.granted, Clock::now()});
  awaited_by_.emplace(pending_read.caller, plan.wait_for);
}

FetchPlan DeviceQueue::plan_and_queue(const PendingRead& pending_read) {
  const auto now = Clock::now();
  ClientFile& file = *pending_read.file;
  const ReadDemand demand{
      .file = {pending_read.user, file.device(), file.inode()},
      .file_size = file.size(),
      .range = {pending_read.range.begin,
                std::min(pending_read.range.end, pending_read.range.begin + kLargestNeed)},
      .run = pending_read.run};
  UnknownResidency unknown;
  const FetchPlan plan =
      planner_.plan(demand, has_known_disks_ ? static_cast<Residency&>(file) : unknown, now);
  if (plan.fetch) {
    pending_.emplace(plan.fetch->id, PendingFetch{pending_read.user, plan.fetch->urgency, now});
    ++pending_of_[pending_read.user];
    pending_windows_ += plan.fetch->urgency == Urgency::kSmall ? 0 : 1;
    counters_.most_queued = std::max(counters_.most_queued, ++counters_.queued);
    disk_.add({*plan.fetch, pending_read.user, now, pending_read.volume_start, pending_read.piece,
               pending_read.file},
              ordered());
  }
  if (plan.keeps_pace_with != 0) disk_.expect_contiguous(plan.keeps_pace_with);
  if (plan.wait_for != 0 && pending_.at(plan.wait_for).urgency == Urgency::kEarly) {
    pending_.at(plan.wait_for).urgency = Urgency::kNeeded;
    disk_.promote(plan.wait_for);
  }
  return plan;
}

void DeviceQueue::handle_events() {
  ROCKET_DCHECK(on_own_thread());
  eventfd_t count = 0;
  ::eventfd_read(event_fd_.get(), &count);
  for (const DiskThread::Event& event : disk_.take_events()) {
    if (event.kind == DiskThread::Event::Kind::kFinished) {
      ROCKET_CHECK(pending_.at(event.fetch.id).started);
      reads_.add(event.took);
      --counters_.reading;
      planner_.finished(event.fetch.id);
      forget(event.fetch.id);
      continue;
    }
    --counters_.queued;
    ++counters_.reading;
    planner_.started(event.fetch);
    PendingFetch& pending = pending_.at(event.fetch.id);
    ROCKET_CHECK(!pending.started);
    pending.started = true;
    for (const Waiter& waiter : std::exchange(pending.waiters, {})) {
      waits_.add(Clock::now() - waiter.since);
      awaited_by_.erase(waiter.caller);
      context_.answer(waiter.caller, {.code = ReplyCode::kProceed, .granted = waiter.granted});
    }
  }
}

void DeviceQueue::caller_left(CallerId caller) {
  ROCKET_DCHECK(on_own_thread());
  const auto awaited = awaited_by_.extract(caller);
  if (!awaited) return;
  std::vector<Waiter>& waiters = pending_.at(awaited.mapped()).waiters;
  std::erase_if(waiters, [&](const Waiter& waiter) { return waiter.caller == caller; });
  if (waiters.empty()) cancel(awaited.mapped());
}

void DeviceQueue::cancel(FetchId id) {
  if (!disk_.cancel(id)) return;
  --counters_.queued;
  planner_.dropped(id);
  forget(id);
  std::erase_if(long_reads_, [&](const LongRead& read) { return read.fetch == id; });
}

void DeviceQueue::forget(FetchId id) {
  const auto pending = pending_.extract(id);
  --pending_of_[pending.mapped().user];
  pending_windows_ -= pending.mapped().urgency == Urgency::kSmall ? 0 : 1;
}

void DeviceQueue::tick() {
  ROCKET_DCHECK(on_own_thread());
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

void DeviceQueue::follow_long_reads() {
  const auto now = Clock::now();
  long_reads_.remove_if([&](LongRead& read) { return !follow(read, now); });
  if (!long_reads_.empty()) follow_timer_.start(kFollowEvery);
}

/// Prefetches for a long read, and returns whether to continue. The kernel's readahead shows its
/// progress, by caching the page after our last window as soon as the read gets there.
bool DeviceQueue::follow(LongRead& read, Clock::time_point now) {
  Range& rest = read.pending_read.range;
  ClientFile& file = *read.pending_read.file;
  const auto pending = pending_.find(read.fetch);
  if (pending != pending_.end()) read.last_progress = now;
  if (pending != pending_.end() && !pending->second.started) return true;

  if (file.cached_up_to({rest.begin, rest.begin + 1}) == rest.begin) {
    return now - read.last_progress < kLongReadTimeout;
  }

  const FetchPlan plan = plan_and_queue(read.pending_read);
  if (plan.horizon <= rest.begin) return false;
  rest.begin = plan.horizon;
  read.fetch = plan.fetch ? plan.fetch->id : plan.wait_for;
  read.last_progress = now;
  return rest.begin < rest.end;
}

Counters DeviceQueue::counters() const {
  Counters counters = counters_;
  counters.wait_p50_us = waits_.percentile_us(50);
  counters.wait_p99_us = waits_.percentile_us(99);
  counters.read_p50_us = reads_.percentile_us(50);
  counters.read_p99_us = reads_.percentile_us(99);
  return counters;
}

}  // namespace libception
