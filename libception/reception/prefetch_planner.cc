#include "reception/prefetch_planner.h"

#include <algorithm>

namespace libception {
namespace {

/// The distance between the calls of a stream with unread data, which show its progress.
constexpr std::uint64_t kStride = 1 << 20;
constexpr std::uint64_t kLeastWindow = 2 * kGranule;
constexpr std::uint64_t kMaxProbeBytes = 16 << 20;  // It bounds the time that one call takes.

}  // namespace

PrefetchPlanner::PrefetchPlanner(const Options& options, PrefetchBudget& budget, Counters& counters)
    : options_(options), budget_(budget), counters_(counters), ceiling_(options.max_window) {}

FetchPlan PrefetchPlanner::plan(const ReadDemand& demand, Residency& cache, Clock::time_point now) {
  if (options_.mode == Mode::kObserve || demand.file_size <= kSmallFile) {
    return plan_alone(demand, cache);
  }
  const bool small = demand.run <= options_.small_read;
  Stream* stream = find_stream(demand, small);
  if (stream == nullptr && !small) stream = open_stream(demand);
  if (stream == nullptr) return plan_alone(demand, cache);
  stream->last_call = now;
  return plan_in_stream(*stream, demand, cache);
}

PrefetchPlanner::Stream* PrefetchPlanner::find_stream(const ReadDemand& demand, bool small) {
  auto best = streams_.end();
  const auto [first, last] = by_file_.equal_range(demand.file);
  for (auto entry = first; entry != last; ++entry) {
    const Stream& stream = *entry->second;
    // A small read that merely lands in a window must not wait for that window's turn.
    const std::uint64_t reach = small ? stream.position : stream.end;
    const bool continues = demand.range.begin >= stream.origin &&
                           demand.range.end + kStride > stream.position &&
                           demand.range.begin < reach + kGranule;
    if (continues && (best == streams_.end() || stream.end > best->end)) best = entry->second;
  }
  if (best == streams_.end()) return nullptr;
  streams_.splice(streams_.end(), streams_, best);
  return &*best;
}

PrefetchPlanner::Stream* PrefetchPlanner::open_stream(const ReadDemand& demand) {
  const auto [first, last] = by_file_.equal_range(demand.file);
  const bool crowded = static_cast<std::size_t>(std::distance(first, last)) >= kMaxStreamsOfFile;
  if (crowded || streams_.size() >= kMaxStreams) {
    const auto oldest = crowded ? first->second : streams_.begin();
    if (oldest->unfinished > 0) return nullptr;
    retire(oldest);
  }
  const std::uint64_t origin = round_down(demand.range.begin, kGranule);
  streams_.push_back({.file = demand.file, .origin = origin, .position = origin, .end = origin});
  by_file_.emplace(demand.file, std::prev(streams_.end()));
  counters_.streams = streams_.size();
  return &streams_.back();
}

void PrefetchPlanner::retire(Streams::iterator stream) {
  if (stream->unread > stream->position - stream->origin) {
    first_window_ = std::max(kLeastWindow, first_window_ - first_window_ / 8);
  }
  count_waste(*stream);
  auto entry = by_file_.lower_bound(stream->file);
  while (entry->second != stream) ++entry;
  by_file_.erase(entry);
  streams_.erase(stream);
  counters_.streams = streams_.size();
}

void PrefetchPlanner::expire(Clock::time_point now) {
  while (!streams_.empty() && streams_.front().unfinished == 0 &&
         now - streams_.front().last_call >= kAbandonedAfter) {
    retire(streams_.begin());
  }
}

/// Plans a read that belongs to no stream. It gets what the kernel would have read, in its turn.
FetchPlan PrefetchPlanner::plan_alone(const ReadDemand& demand, Residency& cache) {
  const Range around{round_down(demand.range.begin, kGranule),
                     std::min(demand.file_size, round_up(demand.range.end, kGranule))};
  const bool all_around = cache.probe_is_free() && cache.cached_up_to(around) == around.end;
  if (all_around || cache.cached_up_to(demand.range) == demand.range.end) {
    ++counters_.hits;
    return {.granted = all_around ? around : demand.range};
  }
  ++counters_.misses;
  if (options_.mode == Mode::kObserve) return {.granted = around};

  // Programs split even a small request into several reads, and one seek should serve them all.
  Range range{demand.range.begin,
              std::max(demand.range.end, demand.range.begin + options_.small_read)};
  if (demand.file_size <= kSmallFile && range.begin == 0 && prefetches(options_.mode)) {
    range.end = demand.file_size;
  }
  range.end = std::min(range.end, demand.file_size);
  const bool small = range.size() <= kSmallFile;
  counters_.small_reads += small ? 1 : 0;
  const Fetch fetch{++last_id_, range, small ? Urgency::kSmall : Urgency::kNeeded};
  return {.granted = range, .fetch = fetch, .wait_for = fetch.id};
}

FetchPlan PrefetchPlanner::plan_in_stream(Stream& stream, const ReadDemand& demand,
                                          Residency& cache) {
  const Range need = demand.range;
  detect_eviction(stream, need, cache);
  if (!stream.queued && need.end > stream.end) skip_cached(stream, demand, cache);

  FetchPlan plan{.granted = {}, .keeps_pace_with = stream.reading};
  if (!stream.queued && need.end > stream.end)
    plan.fetch = extend(stream, demand, Urgency::kNeeded);
  if (stream.queued && need.end > stream.queued->range.begin) plan.wait_for = stream.queued->id;
  ++(plan.wait_for == 0 ? counters_.hits : counters_.misses);

  // A short stretch of cached data may be the kernel's own readahead, which would otherwise stay
  // just ahead of the stream for ever, a seek at a time.
  const std::uint64_t margin = stream.cold ? stream.last_window / 4 : 2 * kStride;
  const bool nearly_through = need.end + margin >= stream.end;
  if (options_.early_fetch && prefetches(options_.mode) && nearly_through && !stream.queued &&
      stream.end < demand.file_size && budget_.unread < budget_.limit) {
    skip_cached(stream, demand, cache);
    if (stream.cold) plan.fetch = extend(stream, demand, Urgency::kEarly);
  }

  // What is only queued is not granted without a wait, or the kernel would read it out of turn.
  const bool ahead = stream.queued && plan.wait_for == 0;
  std::uint64_t granted_end = ahead ? stream.queued->range.begin : stream.end;
  if (stream.cold) granted_end = std::min(granted_end, round_up(need.end, kStride));
  plan.granted = {round_down(need.begin, kGranule), granted_end};
  plan.horizon = stream.end;
  stream.position = std::max(stream.position, granted_end);
  count_use(stream);
  return plan;
}

void PrefetchPlanner::detect_eviction(Stream& stream, Range need, Residency& cache) {
  // If probing is free, all that the stream counts on is checked, to refetch in good time.
  need.end = std::min(stream.end, cache.probe_is_free() ? need.begin + kMaxProbeBytes : need.end);
  // Pages that are still being read do not count as cached.
  if (stream.unfinished > 0 || need.begin >= need.end ||
      cache.probe_cost() == Residency::ProbeCost::kNone || cache.cached_up_to(need) == need.end) {
    return;
  }
  counters_.evictions += stream.unread > 0 ? 1 : 0;
  // One emptying of the cache is found by stream after stream, but lowers the ceiling only once.
  // The short window at a file's end does not show that a longer one would be evicted.
  if (stream.unread > 0 && stream.last_fetch > last_before_cut_) {
    const std::uint64_t too_much = std::min(ceiling_, std::max(stream.last_window, kUsualWindow));
    ceiling_ = std::max(kLeastWindow, too_much / 2);
    last_before_cut_ = last_id_;
  }
  count_waste(stream);
  stream.position = stream.end = round_down(need.begin, kGranule);
}

void PrefetchPlanner::skip_cached(Stream& stream, const ReadDemand& demand, Residency& cache) {
  if (stream.end >= demand.file_size || (stream.cold && !cache.probe_is_free())) return;
  const std::uint64_t limit = std::min(demand.file_size, stream.end + kMaxProbeBytes);
  std::uint64_t cached = cache.cached_up_to({stream.end, limit});
  if (cached < demand.file_size) cached = round_down(cached, kGranule);
  stream.cold = cached <= stream.end;
  stream.end = std::max(stream.end, cached);
}

Fetch PrefetchPlanner::extend(Stream& stream, const ReadDemand& demand, Urgency urgency) {
  if (urgency == Urgency::kNeeded) {
    stream.end = std::max(stream.end, round_down(demand.range.begin, kGranule));
  }
  // The last window was used.
  if (stream.last_window > 0 && stream.unread <= stream.last_window / 2) {
    first_window_ = std::min(kUsualWindow, first_window_ + first_window_ / 16);
    ceiling_ = std::min<std::uint64_t>(options_.max_window, ceiling_ + ceiling_ / 32);
  }
  stream.kept_pace = stream.reading != 0;
  const std::uint64_t wanted =
      std::max(stream.end + window_for(stream, demand), round_up(demand.range.end, kGranule));
  const Fetch fetch{++last_id_, {stream.end, std::min(wanted, demand.file_size)}, urgency};
  stream.end = fetch.range.end;
  stream.last_window = fetch.range.size();
  stream.last_fetch = fetch.id;
  stream.cold = true;
  stream.queued = fetch;
  ++stream.unfinished;
  by_fetch_.emplace(fetch.id, &stream);
  return fetch;
}

std::uint64_t PrefetchPlanner::window_for(const Stream& stream, const ReadDemand& demand) const {
  if (!prefetches(options_.mode) || budget_.unread >= budget_.limit) return kGranule;
  if (options_.window != 0) return options_.window;

  // A stream that starts in mid-file may be a lookup, and has yet to show that it will continue.
  const std::uint64_t first =
      stream.origin < kStride ? first_window_ : std::min(first_window_, kStride);
  // The further a stream has come, the likelier it is to use a large window. One that keeps pace
  // with the disk needs none, since its windows follow each other without a seek.
  const std::uint64_t travelled = stream.end - stream.origin;
  std::uint64_t window = std::min(first + travelled, kUsualWindow);
  if (!stream.kept_pace && travelled > window) window = std::max(window, travelled - window);
  const std::uint64_t left = demand.file_size - stream.end;
  // The rest is not worth a seek.
  if (left < window + window / 2) window = round_up(left, kGranule);
  const std::uint64_t share = budget_.limit / (budget_.holders + 1);
  return std::max(kGranule, round_down(std::min({window, ceiling_, share}), kGranule));
}

void PrefetchPlanner::started(const Fetch& fetch) {
  counters_.fetched_bytes += fetch.range.size();
  const auto owner = by_fetch_.find(fetch.id);
  if (owner == by_fetch_.end()) {
    counters_.used_bytes += fetch.range.size();
    return;
  }
  ++counters_.windows;
  counters_.early_windows += fetch.urgency == Urgency::kEarly ? 1 : 0;
  Stream& stream = *owner->second;
  ROCKET_CHECK(stream.queued && stream.queued->id == fetch.id);
  stream.queued.reset();
  stream.reading = fetch.id;
  set_unread(stream, stream.unread + fetch.range.size());
  count_use(stream);
}

void PrefetchPlanner::finished(FetchId id) {
  const auto owner = by_fetch_.extract(id);
  if (!owner) return;
  Stream& stream = *owner.mapped();
  --stream.unfinished;
  if (stream.reading == id) stream.reading = 0;
}

void PrefetchPlanner::dropped(FetchId id) {
  const auto owner = by_fetch_.extract(id);
  if (!owner) return;
  Stream& stream = *owner.mapped();
  ROCKET_CHECK(stream.queued && stream.queued->id == id);
  stream.end = stream.queued->range.begin;
  stream.position = std::min(stream.position, stream.end);
  stream.queued.reset();
  --stream.unfinished;
}

void PrefetchPlanner::count_use(Stream& stream) {
  const std::uint64_t fetched_end = stream.queued ? stream.queued->range.begin : stream.end;
  const std::uint64_t ahead = fetched_end - std::min(fetched_end, stream.position);
  const std::uint64_t unread = std::min(stream.unread, ahead);
  counters_.used_bytes += stream.unread - unread;
  set_unread(stream, unread);
}

void PrefetchPlanner::count_waste(Stream& stream) {
  counters_.wasted_bytes += stream.unread;
  set_unread(stream, 0);
}

void PrefetchPlanner::set_unread(Stream& stream, std::uint64_t bytes) {
  ROCKET_DCHECK(stream.unread <= budget_.unread);
  budget_.unread = budget_.unread - stream.unread + bytes;
  budget_.holders = budget_.holders - (stream.unread > 0 ? 1 : 0) + (bytes > 0 ? 1 : 0);
  stream.unread = bytes;
}

}  // namespace libception
