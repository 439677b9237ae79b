#include <algorithm>

#include "rbmq/log/disk_log.h"
#include "rocketnet/log.h"

namespace rbmq::internal::log {
namespace {

/// A log that keeps changing is looked at this often.
constexpr Millis kUpkeepPeriod = 500;
/// The time of day may jump, so no wait that depends on it is longer.
constexpr Millis kLongestUpkeepWait = Millis{60} * 60 * 1000;

/// Compaction waits for this much, or for this long, so that its syncs are worth their cost.
constexpr std::uint64_t kCompactionBytes = 16 * kMiB;
constexpr Millis kCompactionDelay = 10'000;
/// Rewriting a log of this size costs so little that the default dirty ratio is not waited for.
constexpr std::uint64_t kModestLogBytes = 4 * kMiB;
constexpr std::size_t kMaxCleanings = 16;

/// The time from which retention counts.
Millis latest_time(const Segment& segment) {
  return segment.end.max_time >= 0 ? segment.end.max_time : segment.appended_at;
}

/// How long it is until a record of this time is older than `cutoff` is now.
Millis wait_to_pass(Millis time, Millis cutoff) {
  return std::min(time, cutoff + kLongestUpkeepWait) - cutoff + 1;
}

}  // namespace

void DiskLog::keep_up_within(Millis delay) {
  const Time when = context_.worker.deadline_after(
      std::chrono::milliseconds(std::clamp<Millis>(delay, 0, kLongestUpkeepWait)));
  if (when >= upkeep_at_ || is_removed_) return;
  context_.upkeep.erase({upkeep_at_, state_->id.key()});
  context_.upkeep.emplace(upkeep_at_ = when, state_->id.key());
}

void DiskLog::keep_up_soon() {
  const bool has_any =
      config_.compacts || (config_.deletes && (config_.retention_ms || config_.retention_bytes));
  if ((has_any || !front()) && !std::exchange(is_upkeep_soon_, true)) keep_up_within(kUpkeepPeriod);
}

void DiskLog::keep_up() {
  upkeep_at_ = Time::max();
  is_upkeep_soon_ = false;
  // Each of these asks again when it ends.
  if (!is_open_ || compaction_ || is_seeking_front_ || !cuts_.empty()) return;
  if (context_.is_closing || context_.flusher.has_failed()) return;
  const Millis now = time_of_day(context_.worker);
  if (config_.deletes) drop_expired_segments(now);
  if (state_->segments.empty()) return;
  trim_first_segment(now);
  if (!config_.compacts || waits_for_cleaner_ || state_->damage || !status()) return;
  const std::optional<Millis> due = compaction_time(now);
  if (!due) return;
  const Millis wait = std::max(*due, compaction_paused_until_) - now;
  if (wait > 0) return keep_up_within(wait);
  waits_for_cleaner_ = true;
  context_.waiting_for_cleaner.push_back(weak_from_this());
}

std::optional<DiskLog::Front> DiskLog::front() const {
  if (state_->segments.empty()) return Front{};
  const Segment& first = state_->segments.front();
  if (front_.segment == first.file->id.serial && front_.start == state_->start) return front_;
  if (state_->start > first.base()) return {};
  return Front{.max_time = first.first_time};
}

void DiskLog::drop_expired_segments(Millis now) {
  std::uint64_t left = segment_bytes_;
  Offset start = state_->start;
  for (const Segment& segment : state_->segments) {
    left -= segment.end.position;
    const bool is_old = config_.retention_ms && latest_time(segment) < now - *config_.retention_ms;
    const bool is_surplus = config_.retention_bytes && left >= *config_.retention_bytes;
    if (segment.end.offset > settled() || !(is_old || is_surplus)) break;
    start = segment.end.offset;
  }
  raise_start(start);
}

/// Raises the start within the first segment, so that retention need not wait for all of it. That
/// takes a read and a sync, so it lets the log overshoot a little first.
void DiskLog::trim_first_segment(Millis now) {
  const Segment& first = state_->segments.front();
  const std::optional<Front> known = front();
  bool is_due = !known;
  Millis cutoff = INT64_MIN;
  if (config_.deletes && config_.retention_ms) {
    const Millis oldest = now - *config_.retention_ms;
    const Millis overdue = oldest - std::max(*config_.retention_ms / 16, kUpkeepPeriod);
    if (latest_time(first) >= oldest) keep_up_within(wait_to_pass(latest_time(first), oldest));
    if (first.end.max_time >= 0) {
      cutoff = oldest;
      if (known && known->max_time >= overdue)
        keep_up_within(wait_to_pass(known->max_time, overdue));
      is_due |= known && known->max_time < overdue;
    }
  }
  std::uint64_t surplus = 0;
  if (config_.deletes && config_.retention_bytes && segment_bytes_ > *config_.retention_bytes) {
    surplus = segment_bytes_ - *config_.retention_bytes;
    is_due |=
        known && surplus >= known->position + std::max(known->bytes, *config_.retention_bytes / 8);
  }
  const bool may_pass = !known || std::max(known->end_offset, state_->start + 1) <= settled();
  if (is_due && may_pass) seek_front(cutoff, surplus);
}

void DiskLog::seek_front(Millis cutoff, std::uint64_t position) {
  is_seeking_front_ = context_.was_used = true;
  context_.readers.add(
      [&medium = context_.medium, view = state_->view_of(state_->segments.front()), cutoff,
       position, start = state_->start, limit = settled()] {
        const auto is_passed = [&](const Place& end) {
          return end.offset <= start ||
                 (end.offset <= limit && (end.max_time < cutoff || end.position <= position));
        };
        return SegmentReader::open(medium, view).map([&](SegmentReader reader) {
          return reader.walk(reader.last_block(is_passed), start,
                             [&](Place place, const BatchHeader& header, Bytes) {
                               place.max_time = -1;
                               return is_passed(place.after(header));
                             });
        });
      },
      guarded(
          [this, layout = layout_, start = state_->start](const Result<SegmentReader::Stop>& stop) {
            is_seeking_front_ = false;
            keep_up_within(kUpkeepPeriod);
            if (!stop || layout != layout_ || start != state_->start || !cuts_.empty()) return;
            if (stop->flaw) note_flaw(*stop->flaw);
            raise_start(stop->place.offset);
            if (layout != layout_) return;
            Segment& first = state_->segments.front();
            front_ = {first.file->id.serial, state_->start, stop->place.position};
            if (const auto& batch = stop->batch) {
              front_.max_time = batch->max_time;
              front_.end_offset = batch->end_offset();
              front_.bytes = batch->bytes;
            }
            // Damage goes only with its whole segment.
            if (stop->flaw) front_.end_offset = INT64_MAX;
            // The room comes back only with the whole file, so that must stop growing.
            if (front_.position > first.end.position / 4) first.is_sealed = true;
          }));
}

std::optional<Millis> DiskLog::compaction_time(Millis now) {
  std::optional<Millis> due;
  const auto bring_forward = [&](Millis time) { due = std::min(due.value_or(time), time); };
  if (!state_->cleanings.empty())
    bring_forward(state_->cleanings.front().time + config_.delete_retention_ms);
  const Offset dirty_from = std::max(state_->cleaned, state_->start);
  if (settled() <= dirty_from) return due;
  if (!dirty_since_) dirty_since_ = now;
  std::uint64_t clean = 0;
  std::uint64_t dirty = 0;
  for (const Segment& segment : state_->segments) {
    const Millis ripe_at = (segment.is_sealed ? segment.appended_at : segment.opened_at) +
                           config_.min_compaction_lag_ms;
    if (segment.end.offset > dirty_from && ripe_at > now) {
      keep_up_within(ripe_at - now);
      break;
    }
    (segment.end.offset > dirty_from ? dirty : clean) += segment.end.position;
  }
  if (dirty == 0) return due;
  const bool is_modest =
      clean <= kModestLogBytes && config_.min_dirty_ratio <= TopicConfig{}.min_dirty_ratio;
  if (is_modest ||
      static_cast<double>(dirty) >= config_.min_dirty_ratio * static_cast<double>(clean + dirty)) {
    bring_forward(dirty >= kCompactionBytes
                      ? now
                      : *dirty_since_ + std::min(kCompactionDelay, config_.segment_ms));
  }
  if (config_.max_compaction_lag_ms) bring_forward(*dirty_since_ + *config_.max_compaction_lag_ms);
  if (compaction_is_unfinished_) bring_forward(now);
  return due;
}

std::shared_ptr<CompactionPlan> DiskLog::plan_compaction(Millis now) {
  auto plan = std::make_shared<CompactionPlan>();
  plan->start = state_->start;
  plan->cleaned = state_->cleaned;
  for (const Cleaning& cleaning : state_->cleanings) {
    if (cleaning.time + config_.delete_retention_ms > now) break;
    plan->tombstones_expired_before = cleaning.offset;
  }
  const Offset dirty_from = std::max(state_->cleaned, state_->start);
  const Millis ripe = now - config_.min_compaction_lag_ms;
  Segment& last = state_->segments.back();
  if (last.opened_at <= ripe && (last.end.offset <= settled() || last.base() <= dirty_from))
    last.is_sealed = true;
  std::uint64_t group_bytes = 0;
  Offset end = 0;
  for (const Segment& segment : state_->segments) {
    if (!segment.is_sealed || segment.end.offset > settled()) break;
    if (segment.base() >= state_->cleaned && segment.appended_at > ripe) {
      keep_up_within(segment.appended_at - ripe);
      break;
    }
    group_bytes += segment.end.position;
    if (plan->groups.empty() || group_bytes > config_.segment_bytes) {
      const SegmentId id{state_->id, segment.base(), context_.next_serial()};
      plan->groups.push_back({{}, std::make_shared<SegmentFile>(id, true)});
      group_bytes = segment.end.position;
    }
    plan->groups.back().sources.push_back(state_->view_of(segment));
    plan->groups.back().appended_at = segment.appended_at;
    end = segment.end.offset;
  }
  if (end == 0 || (end <= dirty_from && plan->tombstones_expired_before == 0)) return nullptr;
  for (const EpochStart& epoch : state_->epochs) plan->pinned.push_back(epoch.offset);
  context_.producers.expire(now);
  for (const Producer& producer : state_->producers.all()) {
    for (std::size_t i = 0; i < producer.count; ++i)
      plan->pinned.push_back(producer.batches[i].base_offset);
  }
  std::ranges::sort(plan->pinned);
  plan->seed = context_.worker.random_seed();
  return plan;
}

void DiskLog::start_compaction() {
  waits_for_cleaner_ = false;
  if (is_removed_ || !config_.compacts || state_->segments.empty() || state_->damage ||
      !cuts_.empty() || !status()) {
    return;
  }
  compaction_ = plan_compaction(time_of_day(context_.worker));
  if (compaction_) compact_group(make_compaction(context_.medium, compaction_), 0);
}

void DiskLog::compact_group(const CompactionStep& step, std::size_t group) {
  context_.cleaner.add(step, [&context = context_, self = weak_from_this(), plan = compaction_,
                              step, group](Result<Compacted> result) {
    context.was_used = true;
    if (plan->is_cancelled) result = fail(Errc::kAborted, "the log has changed");
    const bool has_succeeded = result && !result->flaw;
    if (!has_succeeded) context.janitor.remove({plan->groups[group].output});
    const std::shared_ptr<DiskLog> log = self.lock();
    if (!log) return;
    if (has_succeeded && result->segment) log->replace_segments(std::move(*result->segment));
    if (has_succeeded && !result->is_last) return log->compact_group(step, group + 1);
    log->finish_compaction(*plan, result);
  });
}

void DiskLog::replace_segments(Segment compacted) {
  const Offset end = compacted.end.offset;
  const auto first = state_->segment_at(compacted.base());
  const auto kept = state_->segment_at(end);
  std::vector<SegmentFilePtr> replaced;
  for (auto segment = first; segment != kept; ++segment) replaced.push_back(segment->file);
  state_->segments.insert(state_->segments.erase(first, kept), std::move(compacted));
  // The rest of the plan still holds.
  std::shared_ptr<CompactionPlan> plan = std::exchange(compaction_, nullptr);
  note_new_layout();
  compaction_ = std::move(plan);
  // A chunk that also has unwritten batches must stay, and its older ones are still true.
  std::erase_if(chunks_, [&](const std::weak_ptr<Chunk>& known) {
    const std::shared_ptr<Chunk> chunk = known.lock();
    return !chunk || (chunk->begin < end && chunk->end_offset() <= written_);
  });
  tail_.reset();
  request_image();
  context_.flusher.commit_then(
      [&janitor = context_.janitor, replaced] { janitor.remove(replaced); });
}

void DiskLog::finish_compaction(const CompactionPlan& plan, const Result<Compacted>& compacted) {
  compaction_.reset();
  keep_up_within(0);
  const Millis now = time_of_day(context_.worker);
  if (!compacted) {
    if (compacted.error().code() == Errc::kAborted && (status() || context_.is_closing)) return;
    compaction_paused_until_ = now + 3 * kCompactionDelay;
    return rocketnet::log(rocketnet::LogLevel::kWarning,
                          compacted.error().within("a compaction is put off").message());
  }
  if (compacted->flaw) return note_flaw(*compacted->flaw);
  ++context_.compactions;
  std::vector<Cleaning>& cleanings = state_->cleanings;
  std::erase_if(cleanings, [&](const Cleaning& cleaning) {
    return cleaning.offset <= std::min(plan.tombstones_expired_before, compacted->cleaned);
  });
  if (compacted->has_new_tombstones) {
    // Merging the last two only keeps some tombstones for longer.
    if (cleanings.size() == kMaxCleanings) cleanings.pop_back();
    cleanings.push_back({compacted->cleaned, now});
  }
  state_->cleaned = std::max(state_->cleaned, compacted->cleaned);
  compaction_is_unfinished_ = compacted->cleaned < plan.groups.back().sources.back().end.offset;
  dirty_since_.reset();
  request_image();
}

}  // namespace rbmq::internal::log
