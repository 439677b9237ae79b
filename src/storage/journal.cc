#include "storage/journal.h"

#include <algorithm>

#include "base/environment.h"
#include "base/thread.h"
#include "rocketnet/log.h"

namespace rocketnet::storage {
namespace {

/// A snapshot's frame is this many slices.
constexpr std::size_t kSlicesPerFrame = 4;
/// Each start makes a segment, however short, so their number calls for a snapshot too.
constexpr std::uint64_t kMaxShortSegments = 256;
constexpr Duration kFirstSnapshotRetry = std::chrono::seconds(1);
constexpr Duration kLongestSnapshotRetry = std::chrono::seconds(16);

/// Without a log, no room needs to be kept for one.
LogOptions log_options_of(const JournalOptions& options) {
  return options.snapshots_only ? LogOptions{.reserve_bytes = 0} : options.log;
}

}  // namespace

Result<void> Journal::create(const Folder& folder, Content content, std::uint64_t id) {
  return SegmentWriter::create(folder, content, id);
}

Result<std::unique_ptr<Journal>> Journal::open(Worker& worker, Folder folder,
                                               const JournalState& state, SnapshotSource& source,
                                               const JournalOptions& options) {
  const LogOptions log_options = log_options_of(options);
  Result<SegmentWriter> writer =
      SegmentWriter::open(folder, options.content, state,
                          {log_options.reserve_bytes, !log_options.sync_interval.has_value()});
  if (!writer) return fail(writer.error());
  if (state.torn) log(LogLevel::kWarning, describe_tear(folder, state));
  const Result<JournalFiles> files = list_journal(folder);
  if (!files) return fail(files.error());
  Result<void> tidied = remove_files_before(folder, state.snapshot);
  for (const std::string& name : files->temporaries) {
    if (tidied) tidied = folder.remove(name);
  }
  if (!tidied) return fail(tidied.error());
  return internal::catch_errors([&] {
    return std::unique_ptr<Journal>(
        new Journal(worker, std::move(folder), state, std::move(*writer), source, options));
  });
}

Journal::Journal(Worker& worker, Folder folder, const JournalState& state, SegmentWriter writer,
                 SnapshotSource& source, const JournalOptions& options)
    : folder_(std::move(folder)),
      id_(state.id),
      source_(source),
      options_(options),
      log_(worker, std::move(writer), log_options_of(options)),
      file_bytes_(state.snapshot_bytes + state.log_bytes),
      first_segment_(state.snapshot),
      last_snapshot_at_(worker.now()),
      thread_(worker, "rocket-snapshot") {}

// Without a log, writes that cannot be saved would be lost without a word, so they are refused.
const Result<void>& Journal::status() const {
  return log_.status() && options_.snapshots_only ? snapshot_status_ : log_.status();
}

std::byte* Journal::append(std::size_t bytes, std::uint64_t sequence) {
  appended_ = sequence;
  bytes_since_begin_ += bytes;
  if (!options_.snapshots_only) return log_.append(bytes, sequence);
  // The changes that are made during the walk go between its slices, which makes the file exact.
  return (phase_ == Phase::kWalking ? filling_ : ignored_).extend(bytes);
}

void Journal::advance(Time now) {
  log_.advance(now);
  if (thread_.collect()) finish_job(now);
  if (phase_ != Phase::kIdle || now >= snapshot_due()) {
    advance_snapshot(now);
    log_.advance(now);
  }
  if (options_.snapshots_only) {
    ignored_.clear();
    // Changes that outran the walk would make its file grow without bound.
    const bool behind = phase_ == Phase::kWalking &&
                        (filling_.payload_bytes() >= options_.max_backlog_bytes ||
                         bytes_since_begin_ > walked_bytes_ / 2 + options_.max_backlog_bytes);
    if (!closing_ && !behind) acknowledged_ = appended_;
  }
  if (closing_ && phase_ == Phase::kIdle && snapshot_due() == Time::max()) {
    log_.close();
    log_.advance(now);
  }
}

Time Journal::next_deadline() const {
  Time due = std::min(log_.next_deadline(), thread_.due());
  if (phase_ == Phase::kIdle) due = std::min(due, snapshot_due());
  if (phase_ == Phase::kWalking) due = std::min(due, slice_due());
  return due;
}

Time Journal::snapshot_due() const {
  if (closing_) {
    const bool needed = requested_ || (options_.snapshots_only && has_unsaved_changes());
    return needed && !last_chance_ ? Time() : Time::max();
  }
  if (!log_.status()) return Time::max();
  const std::uint64_t live = source_.snapshot_bytes() + underestimate_;
  const std::uint64_t stored = file_bytes_ + log_.bytes_written() - log_bytes_counted_;
  const std::uint64_t segments = log_.synced_position().segment - first_segment_;
  const bool wasteful = stored > live + std::max(live, options_.min_garbage_bytes) ||
                        (segments > kMaxShortSegments &&
                         segments - kMaxShortSegments > stored / options_.log.segment_bytes);
  if (requested_ || wasteful) return retry_at_;
  if (!options_.snapshot_interval || !has_unsaved_changes()) return Time::max();
  return std::max(retry_at_,
                  internal::saturating_add(last_snapshot_at_, *options_.snapshot_interval));
}

Time Journal::slice_due() const {
  if (filling_.payload_bytes() >= kSlicesPerFrame * options_.slice_bytes && thread_.busy()) {
    return Time::max();
  }
  if (hurried_ || closing_ || walked_bytes_ <= 2 * bytes_since_begin_) return {};
  const std::chrono::duration<double> paced(
      static_cast<double>(walked_bytes_ - 2 * bytes_since_begin_) /
      static_cast<double>(options_.snapshot_bytes_per_second));
  return began_at_ + std::chrono::duration_cast<Duration>(paced);
}

void Journal::advance_snapshot(Time now) {
  if (phase_ == Phase::kIdle) {
    phase_ = Phase::kRolling;
    hurried_ = std::exchange(requested_, false);
    last_chance_ = closing_;
    log_.request_roll();
    if (!log_.failed()) return;
  }
  const bool may_abandon = phase_ < Phase::kPublishing && !thread_.busy();
  // The log needs the room more, and holds all that the snapshot would.
  if (may_abandon && !log_.status()) return abandon_snapshot(log_.status(), now);
  if (may_abandon && closing_ && !options_.snapshots_only && !hurried_) {
    return abandon_snapshot({}, now);
  }
  if (phase_ == Phase::kRolling && !log_.rolling()) begin_walk(now);
  if (phase_ == Phase::kWalking) walk(now);
  // The walk has seen changes that a crash could still take from the log, perhaps half of a run.
  if (phase_ == Phase::kAwaitingLog && !thread_.busy() &&
      (options_.snapshots_only || log_.synced() >= ended_after_)) {
    phase_ = Phase::kPublishing;
    std::swap(filling_, writing_);
    thread_.start([this] {
      outcome_ = writer_->write(writing_).and_then([this] { return writer_->publish(); });
    });
  }
}

// Every record of the earlier segments was appended before now, so the walk will show it.
void Journal::begin_walk(Time now) {
  phase_ = Phase::kWalking;
  began_at_ = now;
  began_after_ = appended_;
  log_bytes_at_begin_ = log_.bytes_written();
  walked_bytes_ = bytes_since_begin_ = 0;
  number_ = log_.synced_position().segment;
  writer_.emplace(folder_, FileLabel{FileKind::kSnapshot, options_.content, id_, number_,
                                     source_.begin_snapshot()});
}

void Journal::walk(Time now) {
  if (now >= slice_due()) {
    const std::size_t before = filling_.payload_bytes();
    const bool more = source_.continue_snapshot(filling_, options_.slice_bytes);
    walked_bytes_ += filling_.payload_bytes() - before;
    if (!more) {
      phase_ = Phase::kAwaitingLog;
      ended_after_ = appended_;
      log_.request_sync();
      return;
    }
  }
  if (thread_.busy() || filling_.payload_bytes() < kSlicesPerFrame * options_.slice_bytes) return;
  std::swap(filling_, writing_);
  thread_.start([this] { outcome_ = writer_->write(writing_); });
}

void Journal::finish_job(Time now) {
  if (const Result<void> outcome = std::exchange(outcome_, {}); !outcome) {
    return abandon_snapshot(outcome, now);
  }
  if (phase_ == Phase::kPublishing) {
    saved_ = options_.snapshots_only ? ended_after_ : began_after_;
    file_bytes_ = writer_->bytes_written();
    log_bytes_counted_ = log_bytes_at_begin_;
    underestimate_ = walked_bytes_ - std::min(walked_bytes_, source_.snapshot_bytes());
    first_segment_ = number_;
    last_snapshot_at_ = now;
    snapshot_status_ = {};
    retry_after_ = {};
    log(LogLevel::kDebug, "wrote " + quote(folder_.path_of(snapshot_name(number_))));
  } else if (phase_ != Phase::kDiscarding) {
    return;
  }
  phase_ = Phase::kIdle;
  writer_.reset();
  filling_ = {};
  writing_ = {};
}

void Journal::abandon_snapshot(const Result<void>& why, Time now) {
  if (!why) {
    const Error error = why.error().within("no snapshot can be written");
    if (snapshot_status_) log(LogLevel::kWarning, error.message());
    snapshot_status_ = fail(error);
    retry_after_ = std::clamp(2 * retry_after_, kFirstSnapshotRetry, kLongestSnapshotRetry);
    retry_at_ = now + retry_after_;
  }
  requested_ = requested_ || hurried_;
  phase_ = Phase::kDiscarding;
  filling_.clear();
  thread_.start([this] {
    if (writer_) writer_->discard();
  });
}

Result<void> Journal::close_outcome() const {
  if (synced() >= acknowledged() && !requested_) return {};
  const Result<void>& cause = log_.status() ? snapshot_status_ : log_.status();
  return fail(Errc::kLost, "the latest writes may not be on the disk" +
                               (cause ? "" : ": " + std::string(cause.error().message())));
}

}  // namespace rocketnet::storage
