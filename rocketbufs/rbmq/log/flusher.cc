#include "rbmq/log/flusher.h"

#include <algorithm>

#include "rocketnet/log.h"

namespace rbmq::internal::log {
namespace {

constexpr Duration kFullDiskRetry = std::chrono::milliseconds(250);
/// The journal is emptied this long after a change, so that an idle store starts with no replay.
constexpr Duration kCheckpointDelay = std::chrono::seconds(30);

}  // namespace

Flusher::Flusher(Worker& worker, SegmentFiles& files, std::optional<Duration> sync_interval,
                 const StoreSizes& sizes, Hooks hooks)
    : worker_(worker),
      files_(files),
      sync_interval_(sync_interval),
      sizes_(sizes),
      hooks_(std::move(hooks)),
      spare_(files.folder(), sizes),
      writer_(worker, "rbmq-write"),
      committer_(worker, "rbmq-commit"),
      checkpointer_(worker, "rbmq-checkpoint") {}

Result<void> Flusher::start(std::unique_ptr<Journal> journal, const RunRecord& run,
                            const std::vector<SegmentFilePtr>& unsynced) {
  journal_ = std::move(journal);
  run_ = run;
  for (const SegmentFilePtr& file : unsynced) unsynced_files_.emplace(file->id.serial, file);
  batches_.emplace_back().commit.run = run;
  batches_.back().due = Time::min();
  finish_commit(journal_->commit(batches_.back().commit));
  if (status_) {
    std::ignore = files_.folder().remove(kFailureFile);
    const Result<void> taken = spare_.take();
    if (!taken) report(taken.error());
    holds_spare_ = taken.has_value();
  }
  return has_failed() ? status_ : Result<void>();
}

bool Flusher::has_room() const {
  // Producers should be refused then, and not kept waiting.
  if (!status_) return true;
  return waiting_bytes_ + (round_ ? round_->bytes : 0) + copied_bytes_ < sizes_.buffer_bytes &&
         (defers_syncs() || unsynced_bytes_ < 8 * sizes_.buffer_bytes);
}

void Flusher::set_run(const RunRecord& run) {
  run_ = run;
  run_has_changed_ = true;
  commit_then([] {});
}

void Flusher::checkpoint_within(Duration time) {
  checkpoint_at_ =
      std::min(checkpoint_at_, worker_.deadline_after(std::max(time, checkpoint_pause_)));
}

void Flusher::report(const Error& error) {
  if (has_failed()) return;
  const bool was_full = is_full();
  status_ = fail(error);
  is_retrying_ = false;
  if (is_closing_) ++refusals_while_closing_;
  retry_at_ =
      is_full() ? worker_.deadline_after(holds_spare_ ? Duration() : kFullDiskRetry) : Time::max();
  if (was_full && is_full()) return;
  if (has_failed()) {
    status_ = fail(Errc::kSystem, std::string(error.message()) +
                                      "; nothing more is stored until the broker is restarted");
  }
  rocketnet::log(rocketnet::LogLevel::kError, status_.error().message());
  hooks_.status_changed();
}

Result<void> Flusher::close() {
  if (!std::exchange(is_closing_, true)) {
    set_run({run_.boot_id, 0, run_.has_lost});
    wants_last_checkpoint_ = true;
  }
  if (is_full() && !round_ && waiting_bytes_ + unsynced_bytes_ == 0) return {};
  // The spare room should take what is left, so a full disk gets a few more tries.
  if (has_failed() || (is_full() && refusals_while_closing_ > 2)) return status_;

  if (!status_ || wants_last_checkpoint_ || is_checkpointing_ || !waiters_.empty() || round_ ||
      !batches_.empty()) {
    return fail(Errc::kWouldBlock, "the logs are being synced");
  }
  return {};
}

std::size_t Flusher::poll() {
  std::size_t events = writer_.poll() + committer_.poll() + checkpointer_.poll();
  if (retry_at_ != Time::max() && worker_.now() >= retry_at_) {
    retry_at_ = Time::max();
    is_retrying_ = is_full();
  }
  if (is_stopped()) return events;
  // Nothing that needs the spare room is tried again before that is free.
  if (is_retrying_ && holds_spare_) {
    release_spare();
    return events;
  }
  if (may_start_round()) {
    start_round();
    ++events;
  }
  if (const Time when = commit_due(); when != Time::max() && when <= worker_.now()) {
    start_commit();
    ++events;
  }
  if (is_retrying_) retry();
  return events;
}

Time Flusher::due() const {
  const Time earliest = std::min({writer_.due(), committer_.due(), checkpointer_.due(), retry_at_});
  if (is_stopped() || (is_retrying_ && holds_spare_)) return earliest;
  if (may_start_round()) return Time::min();
  const bool awaits_timer = status_ && !is_checkpointing_ && writer_.idle() && committer_.idle();
  return std::min({earliest, commit_due(), awaits_timer ? checkpoint_at_ : Time::max()});
}

bool Flusher::is_checkpoint_due() const {
  if (is_checkpointing_ || is_stopped()) return false;
  // On a full disk the journal may be all that is left to delete.
  return wants_last_checkpoint_ || (is_full() && journal_growth_ > 0) ||
         journal_growth_ >= std::max(sizes_.journal_bytes, 2 * snapshot_bytes_) ||
         log_growth_ >= std::max(sizes_.checkpoint_bytes, 16 * snapshot_bytes_) ||
         (checkpoint_at_ != Time::max() && worker_.now() >= checkpoint_at_);
}

bool Flusher::may_start_round() const {
  // A segment's bytes reach its file in order.
  if (round_ || !writer_.idle() || (!batches_.empty() && batches_.front().commit.writes_extents))
    return false;
  // A little is better left to grow while it could not be committed anyway.
  if (!defers_syncs() && !committer_.idle() && waiting_bytes_ < sizes_.direct_bytes) return false;
  return !enlisted_.empty() || !waiters_.empty() || is_checkpoint_due();
}

Time Flusher::commit_due() const {
  return committer_.idle() && !batches_.empty() ? batches_.front().due : Time::max();
}

void Flusher::start_round() {
  Round& round = round_.emplace(Round{});
  round.shares.reserve(enlisted_.size());
  for (const std::weak_ptr<Client>& enlisted : enlisted_) {
    if (const auto client = enlisted.lock())
      round.shares.push_back({enlisted, client->take_work()});
  }
  enlisted_.clear();
  round.bytes = std::exchange(waiting_bytes_, 0);
  round.waiters.swap(waiters_);
  if (std::exchange(run_has_changed_, false)) round.run = run_;
  appended_bytes_ += round.bytes;
  log_growth_ += round.bytes;
  if (is_checkpoint_due()) {
    is_checkpointing_ = true;
    wants_last_checkpoint_ = false;
    checkpoint_at_ = Time::max();
    journal_growth_ = log_growth_ = 0;
    round.checkpoint = std::make_unique<Checkpoint>();
    round.checkpoint->run = run_;
    hooks_.capture(*round.checkpoint);
  } else if (checkpoint_at_ == Time::max()) {
    checkpoint_within(kCheckpointDelay);
  }
  if (defers_syncs() || !batches_.empty() || round.bytes >= sizes_.direct_bytes)
    return write_round();
  // The commit's own thread writes it, which saves a hand-off.
  add_to_batch(round);
  batches_.back().commit.writes_extents = true;
  round_.reset();
}

void Flusher::write_round() {
  if (!writes_at_once(*round_)) {
    return writer_.add([this] { return write_extents(*round_); },
                       [this](const Result<void>& written) { finish_round(written); });
  }
  const Time began = worker_.now();
  const Result<void> written = write_extents(*round_);
  // The kernel is holding writers back, so the worker keeps out of its way for a while.
  if (const Duration took = worker_.now() - began; took > std::chrono::milliseconds(1))
    may_block_from_ =
        worker_.deadline_after(std::min<Duration>(50 * took, std::chrono::seconds(5)));
  finish_round(written);
}

/// Copying a little into the kernel's cache takes less time than waking a thread.
bool Flusher::writes_at_once(const Round& round) const {
  constexpr std::size_t kMaxShares = 16;
  if (!defers_syncs() || !status_ || round.bytes > sizes_.direct_bytes / 4 ||
      round.shares.size() > kMaxShares || worker_.now() < may_block_from_) {
    return false;
  }
  return std::ranges::all_of(round.shares, [](const Round::Share& share) {
    return std::ranges::all_of(share.work.extents,
                               [](const Extent& extent) { return extent.file->is_open(); });
  });
}

Result<void> Flusher::write_extents(const Round& round) const {
  for (const Round::Share& share : round.shares) {
    for (const Extent& extent : share.work.extents) {
      if (Result<void> written = extent.write(files_); !written) return written;
    }
  }
  return {};
}

void Flusher::finish_round(const Result<void>& written) {
  if (!written) return report(written.error());
  if (has_failed()) return;
  for (const Round::Share& share : round_->shares) {
    const auto client = share.client.lock();
    for (const Extent& extent : share.work.extents) {
      if (client) client->written(*extent.file, extent.end);
    }
  }
  add_to_batch(*round_);
  round_.reset();
}

void Flusher::add_to_batch(Round& round) {
  // Nothing after a checkpoint may go into the file that it replaces.
  if (batches_.empty() || batches_.back().checkpoint ||
      (batches_.size() == 1 && !committer_.idle()))
    batches_.emplace_back().due = worker_.deadline_after(sync_interval_.value_or(Duration()));
  Batch& batch = batches_.back();
  bool is_urgent = !round.waiters.empty() || round.checkpoint;
  for (Round::Share& share : round.shares) {
    for (Extent& extent : share.work.extents) add_to_batch(batch, share, std::move(extent));
    if (!share.work.image.empty())
      batch.commit.images.insert_or_assign(share.work.key, std::move(share.work.image));
    is_urgent |= share.work.is_urgent;
  }
  for (std::function<void()>& waiter : round.waiters) batch.waiters.push_back(std::move(waiter));
  if (round.run) batch.commit.run = round.run;
  batch.checkpoint = std::move(round.checkpoint);
  batch.commit.rolls = batch.checkpoint != nullptr;
  if (is_urgent) batch.due = Time::min();
  unsynced_bytes_ += round.bytes;
}

void Flusher::add_to_batch(Batch& batch, const Round::Share& share, Extent extent) {
  const auto [found, is_new] =
      batch.growth_of.try_emplace(extent.file->id.serial, batch.commit.growths.size());
  if (is_new) {
    batch.commit.growths.push_back({.file = extent.file, .inherited_from = extent.inherited_from});
    batch.clients.push_back(share.client);
  }
  Growth& growth = batch.commit.growths[found->second];
  const bool was_copied = !growth.copied.empty();
  copied_bytes_ -= growth.copied_bytes();
  growth.end = extent.end;
  growth.committed = share.work.committed;
  growth.bytes += extent.bytes.size();
  if ((is_new || was_copied) && !defers_syncs() && !extent.inherited_from &&
      growth.bytes < sizes_.direct_bytes) {
    growth.copied.push_back(std::move(extent));
    copied_bytes_ += growth.bytes;
  } else {
    growth.copied.clear();
  }
}

void Flusher::start_commit() {
  committer_.add([this, commit = &batches_.front().commit] { return journal_->commit(*commit); },
                 [this, began = worker_.now()](const Result<Journal::Committed>& committed) {
                   commit_time_ += worker_.now() - began;
                   finish_commit(committed);
                 });
}

void Flusher::finish_commit(const Result<Journal::Committed>& committed) {
  if (!committed) return report(committed.error());
  if (has_failed()) return;
  Batch batch = std::move(batches_.front());
  batches_.pop_front();
  ++commits_;
  journal_growth_ += committed->journal_bytes;
  journaled_bytes_ += committed->journal_bytes;
  auto next_client = batch.clients.begin();
  for (const Growth& growth : batch.commit.growths) {
    unsynced_bytes_ -= growth.bytes;
    if (!growth.copied.empty()) {
      copied_bytes_ -= growth.bytes;
      unsynced_files_.try_emplace(growth.file->id.serial, growth.file);
    }
    const auto client = (next_client++)->lock();
    if (client && batch.commit.writes_extents) client->written(*growth.file, growth.end);
    if (client) client->durable(*growth.file, growth.end);
  }
  if (batch.checkpoint) {
    batch.checkpoint->number = committed->rolled_to;
    start_checkpoint(std::move(batch.checkpoint));
  }
  for (const std::function<void()>& waiter : batch.waiters) waiter();
}

void Flusher::start_checkpoint(std::shared_ptr<Checkpoint> checkpoint) {
  if (checkpoint->number == 0)
    return finish_checkpoint(*checkpoint, fail(Errc::kLimit, "the disk is full"));
  for (auto& [serial, file] : std::exchange(unsynced_files_, {}))
    checkpoint->unsynced.push_back(std::move(file));
  checkpointer_.add([this, checkpoint] { return journal_->write_checkpoint(*checkpoint); },
                    [this, checkpoint, began = worker_.now()](const Result<std::uint64_t>& bytes) {
                      // Those that only a timer asks for take a small share of the disk's time.
                      checkpoint_pause_ =
                          std::min(10 * (worker_.now() - began), 10 * kCheckpointDelay);
                      finish_checkpoint(*checkpoint, bytes);
                    });
}

void Flusher::finish_checkpoint(const Checkpoint& checkpoint, const Result<std::uint64_t>& bytes) {
  is_checkpointing_ = false;
  if (bytes) {
    ++checkpoints_;
    snapshot_bytes_ = *bytes;
    // A start on a full disk leaves it small. After a failure it is merely as it was.
    if (status_) writer_.add([this] { return spare_.grow(); }, [](const Result<void>&) {});
    return hooks_.checkpointed(checkpoint);
  }
  if (!storage::is_disk_full(bytes.error())) return report(bytes.error());
  for (const SegmentFilePtr& file : checkpoint.unsynced)
    unsynced_files_.try_emplace(file->id.serial, file);
  checkpoint_within(kCheckpointDelay);
}

void Flusher::release_spare() {
  if (!writer_.idle()) return;
  writer_.add([this] { return spare_.release(); },
              [this](const Result<void>& released) {
                holds_spare_ = false;
                if (!released) report(released.error());
              });
}

/// Takes the next step in getting over a full disk: the spare room goes to what is stuck, and
/// appends resume once it can be taken back.
void Flusher::retry() {
  if (!writer_.idle()) return;

  if (round_) return write_round();
  if (!batches_.empty() && (batches_.front().due <= worker_.now() || !committer_.idle())) return;
  writer_.add([this] { return spare_.take(); },
              [this](const Result<void>& room) {
                if (!room) return report(room.error());
                holds_spare_ = true;
                if (!std::exchange(is_retrying_, false)) return;
                status_ = {};
                rocketnet::log(rocketnet::LogLevel::kWarning, "the disk has room again");
                hooks_.status_changed();
              });
}

void Flusher::add_metrics(rocketnet::Metrics& metrics) const {
  const auto count = [&](std::string_view name, std::string_view help, std::uint64_t value) {
    metrics.counter(name, help, static_cast<double>(value));
  };
  count("rbmq_log_appended_bytes_total", "Bytes of batches that were appended.", appended_bytes_);
  count("rbmq_log_journal_bytes_total", "About how many bytes were written to the journal.",
        journaled_bytes_);
  count("rbmq_log_commits_total", "Group commits.", commits_);
  count("rbmq_log_segment_syncs_total", "Syncs of segments and of their folder.", files_.syncs());
  count("rbmq_log_checkpoints_total", "Checkpoints.", checkpoints_);
  metrics.counter("rbmq_log_commit_seconds_total", "Time that group commits have taken.",
                  std::chrono::duration<double>(commit_time_).count());
  metrics.gauge(
      "rbmq_log_unsynced_bytes", "Bytes that were appended and are not yet synced.",
      static_cast<double>(waiting_bytes_ + (round_ ? round_->bytes : 0) + unsynced_bytes_));
  metrics.gauge("rbmq_log_disk_full", "1 while the disk is full.", is_full() ? 1 : 0);
  metrics.gauge("rbmq_log_disk_failed", "1 once a write or a sync has failed.",
                has_failed() ? 1 : 0);
}

}  // namespace rbmq::internal::log
