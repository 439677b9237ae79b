#include "storage/log.h"

#include <algorithm>

#include "base/environment.h"
#include "rocketnet/log.h"

namespace rocketnet::storage {
namespace {

constexpr Duration kRetryWhileFullEvery = std::chrono::milliseconds(100);
constexpr unsigned kLingerTurns = 8;
constexpr Duration kLongestLinger = std::chrono::microseconds(40);

}  // namespace

Log::Log(Worker& worker, SegmentWriter writer, const LogOptions& options)
    : options_(options),
      written_position_(writer.end()),
      synced_position_(writer.synced()),
      writer_(std::move(writer)),
      writer_thread_(worker, "rocket-log") {
  if (options.sync_interval) sync_thread_.emplace(worker, "rocket-sync");
}

void Log::advance(Time now) {
  if (writer_thread_.collect()) finish_job(now);
  if (sync_thread_ && sync_thread_->collect()) finish_sync(now);
  lingering_ = should_linger(now);
  if (failed() || closed() || writer_thread_.busy()) return;
  start_sync(now);
  if (!lingering_) start_job(now);
}

// A caller's batch may take the worker a few turns to read. If the first of its records had a frame
// to themselves, the rest would wait for two syncs.
bool Log::should_linger(Time now) {
  if (filling_.empty() || stuck_) return false;
  filling_since_ = std::min(filling_since_, now);
  return ++quiet_turns_ <= kLingerTurns && now - filling_since_ < kLongestLinger;
}

Time Log::next_deadline() const {
  const bool syncing = sync_thread_ && sync_thread_->busy();
  const Time due = std::min(writer_thread_.due(), syncing ? sync_thread_->due() : Time::max());
  if (failed() || closed() || writer_thread_.busy()) return due;
  if (lingering_) return {};
  return std::min({due, retry_at_, syncing ? Time::max() : sync_at_});
}

bool Log::wants_roll() const {
  return rolling() || written_position_.offset >= options_.segment_bytes;
}

void Log::start_job(Time now) {
  // Two syncs of one file must not overlap, since only one of them would hear of a failure.
  const bool may_sync = !sync_thread_ || !sync_thread_->busy();
  const bool retries = now >= retry_at_;
  // A roll holds up the writes while it syncs, so it comes when there is little left to sync.
  const bool rolls = wants_roll() && may_sync && (status_ || retries) &&
                     (!sync_thread_ || just_synced_ || synced_ == acknowledged_);
  if (closing_ && std::exchange(stuck_, false)) {  // None of this has been acknowledged.
    filling_.clear();
    writing_.clear();
    job_.sequence = acknowledged_;
  }
  const bool writes = !stuck_ && !filling_.empty();
  const bool closes = closing_ && may_sync;
  if (!writes && !rolls && !closes && !retries && !just_synced_) return;

  job_ = {.sequence = job_.sequence, .syncs = !sync_thread_, .rolls = rolls && !closes};
  if (writes) {
    std::swap(filling_, writing_);
    job_.sequence = appended_;
    filling_since_ = Time::max();
  }
  job_.closes = closes && filling_.empty();
  if (std::exchange(just_synced_, false)) mark_ = syncing_position_.offset;
  retry_at_ = Time::max();
  writer_thread_.start([this] { run_job(); });
}

void Log::run_job() {
  Result<void>& outcome = job_.outcome;
  const bool writes = !writing_.empty();
  if (mark_) outcome = writer_.mark_synced(*std::exchange(mark_, std::nullopt));
  if (outcome && writes) outcome = writer_.write(writing_);
  if (outcome && writes && job_.syncs) {
    outcome = writer_.sync().and_then([this] { return writer_.mark_synced(writer_.end().offset); });
    job_.is_synced = outcome.has_value();
  }
  if (!outcome) return;
  if (job_.closes || job_.rolls) {
    outcome = job_.closes ? writer_.close() : writer_.roll(options_.reserve_bytes);
    // After a roll that has failed late, the next write rolls, so no sync may be left to overlap
    // it.
    job_.is_synced = job_.is_synced || outcome.has_value() || writer_.synced() == writer_.end();
  }
  if (outcome && !job_.closes) outcome = writer_.refill_reserve();
}

void Log::finish_job(Time now) {
  if (failed()) return;
  bytes_written_ = writer_.bytes_written();
  written_position_ = writer_.end();
  synced_position_ = std::max(synced_position_, writer_.synced());
  stuck_ = !writing_.empty();
  closed_ = job_.closes;
  // A job that wanted no roll has not shown that there is room for one.
  const bool untried = job_.outcome && !status_ && !job_.rolls && wants_roll();
  set_status(untried ? status_ : job_.outcome, now);
  if (job_.is_synced) synced_ = acknowledged_ = job_.sequence;
  if (!sync_thread_ || stuck_ || failed()) return;
  acknowledged_ = job_.sequence;
  if (synced_ == acknowledged_) {
    sync_at_ = Time::max();
  } else if (sync_at_ == Time::max()) {
    sync_at_ = internal::saturating_add(now, *options_.sync_interval);
  }
}

void Log::start_sync(Time now) {
  if (!sync_thread_ || sync_thread_->busy() || just_synced_ || closing_) return;
  const bool due = now >= sync_at_ || sync_through_ > synced_;
  if (synced_ == acknowledged_) sync_at_ = Time::max();
  if (synced_ == acknowledged_ || !(due || wants_roll())) return;
  sync_at_ = Time::max();
  syncing_sequence_ = acknowledged_;
  syncing_position_ = written_position_;
  sync_thread_->start([this] { sync_outcome_ = writer_.sync(); });
}

void Log::finish_sync(Time now) {
  if (failed()) return;
  if (!sync_outcome_) return set_status(sync_outcome_, now);
  synced_ = syncing_sequence_;
  synced_position_ = syncing_position_;
  just_synced_ = true;
}

void Log::set_status(const Result<void>& outcome, Time now) {
  const bool full = !outcome && is_disk_full(outcome.error());
  if (full) retry_at_ = now + kRetryWhileFullEvery;
  if (outcome) {
    if (!status_) log(LogLevel::kInfo, "there is room again, so writes are taken");
    status_ = {};
  } else if (!full) {
    stuck_ = true;
    status_ = fail(Errc::kSystem, std::string(outcome.error().message()) +
                                      "; no write is taken until a restart, so check the disk");
    log(LogLevel::kError, status_.error().message());
  } else if (status_) {
    status_ = fail(outcome.error().within("writes are refused for now"));
    log(LogLevel::kError, status_.error().message());
  }
}

}  // namespace rocketnet::storage
