#include "rbmq/groups/record_supply.h"

#include <fmt/core.h>

namespace rbmq::internal::groups {
namespace {

using Stage = Unfinished::Stage;

/// For each of a group's three buffers, which one last record may exceed.
constexpr std::size_t kMaxBufferBytes = 4 * kMiB;
constexpr std::size_t kMaxReadAhead = 16'384;
constexpr std::size_t kDeadLettersAtOnce = 1024;
constexpr Millis kDeadLetterRetryMs = 10'000;
constexpr Duration kOrderPatience = std::chrono::seconds(2);

}  // namespace

RecordSupply::RecordSupply(QueueContext& context, DurableGroup& group, SharedDeferred& task,
                           Time not_before)
    : context_(context),
      group_(group),
      task_(task),
      not_before_(not_before),
      first_version_(group.save(GroupInfo::Phase::kDealing)),
      commit_observer_(group.committed(), [this] { on_committed(); }),
      buffers_(context.buffers, kBufferAllowanceBytes),
      reader_(context, group, task),
      due_timer_(context.worker, [&task] { task.schedule(); }),
      rereader_(context, group, task, *this) {
  group_.acks().for_each([this](Place place, Unfinished& record) {
    put_back(place, record);
    return false;
  });
}

bool RecordSupply::run(std::size_t demand) {
  if (!topic_ends_.empty() && rewind()) return false;
  demand_ = demand;
  is_short_ = false;
  release_due();
  if (demand > 0 && !parked_.empty()) {
    for (const Place& place : std::exchange(parked_, {})) rereader_.want(place);
    keep_order();
  }
  if (dead_letters_) dead_letters_->run();
  if (dead_in_progress_ == 0) {
    for (; !dead_.empty() && dead_in_progress_ < kDeadLettersAtOnce; ++dead_in_progress_)
      rereader_.want(dead_.extract(dead_.begin()).value());
  }
  rereader_.run();
  if (rereader_.empty()) fresh_not_before_ = {};
  read_ahead(demand);
  if (reader_.take_failure() || rereader_.take_failure()) check_ends();
  charge_buffers();
  return true;
}

bool RecordSupply::tick() {
  rereader_.tick();
  if (dead_letters_ && dead_letters_->is_idle()) dead_letters_.reset();
  fresh_.trim();
  again_.trim();
  return is_short_ || dead_letters_ || rereader_.is_open() || fresh_not_before_ != Time() ||
         context_.worker.now() < not_before_ + kOrderPatience;
}

RecordSupply::Offer RecordSupply::offer() {
  if (group_.saved() < first_version_) return {};
  const Time now = context_.worker.now();
  if (now < not_before_) return {};
  if (!again_.empty()) return {&again_, again_.count()};
  if (now < fresh_not_before_) return {};
  return {&fresh_, fresh_.count() - uncommitted_[0] - uncommitted_[1]};
}

void RecordSupply::consume(const Offer& offer, std::size_t count, std::size_t bytes) {
  offer.queue->pop(count, bytes);
  if (offer.queue == &fresh_) dealt_since_commit_ += count;
  charge_buffers();
  task_.schedule();
}

void RecordSupply::charge_buffers() {
  buffers_.resize(fresh_.bytes().size() + again_.bytes().size() +
                  (dead_letters_ ? dead_letters_->unsent_bytes() : 0));
}

bool RecordSupply::has_room(std::size_t buffered_bytes, const StoredRecord& record) {
  if (buffered_bytes >= kMaxBufferBytes) return false;
  // A record of any size may take the last of the budget, or a large one would wait for ever.
  const std::size_t bytes = RecordQueue::bytes_for(record);
  if (context_.buffers.left() == 0 && buffered_bytes + bytes > kBufferAllowanceBytes) {
    is_short_ = true;
    return false;
  }
  buffers_.add(bytes);
  return true;
}

// New records

void RecordSupply::read_ahead(std::size_t demand) {
  AckState& acks = group_.acks();
  if (demand == 0 || checking_ends_ || !acks.can_add()) return;
  native::ConsumerEngine* engine = reader_.engine();
  if (engine == nullptr) {
    if (!reader_.can_open()) return;
    engine = &reader_.open(
        {.from = StartPosition::earliest(), .offsets = acks.ends(), .read_ahead_bytes = kMiB});
    skipped_ = 0;
  }
  // It reads far enough to keep the members busy during a commit. Reading further would only have
  // more records marked as redelivered after a crash.
  const std::size_t target = std::min(demand + 4 * dealt_per_commit_, kMaxReadAhead);
  if (fresh_.count() >= target) return;
  const std::size_t room = group_.room();
  is_short_ |= room == 0 && acks.size() < kMaxUnfinished;
  const std::size_t stop = std::min(target, fresh_.count() + room);
  const std::size_t before = fresh_.count();
  engine->take([&](const StoredRecord& record) {
    if (fresh_.count() >= stop || !has_room(fresh_.bytes().size(), record)) return false;
    if (Unfinished* const listed = acks.add({record.partition, record.offset})) {
      listed->stage = Stage::kBuffered;
      fresh_.push(record, {});
    }
    return true;
  });
  if (fresh_.count() > before) uncommitted_[group_.save() % 2] += fresh_.count() - before;
  context_.counters.expired += engine->skipped() - skipped_;
  skipped_ = engine->skipped();
}

void RecordSupply::on_committed() {
  uncommitted_[group_.saved() % 2] = 0;
  dealt_per_commit_ = std::max(std::exchange(dealt_since_commit_, 0), dealt_per_commit_ / 2);
  task_.schedule();
}

/// A topic that is not synced at once can lose its tail in a power failure, and then ends before
/// the group's position. The records that come to have those offsets are new ones.
void RecordSupply::check_ends() {
  if (checking_ends_) return;
  checking_ends_ = find_offsets(context_, group_.info().topic, StartPosition::latest(),
                                [this](const Outcome<std::vector<Offset>>& latest) {
                                  if (latest) topic_ends_ = *latest;
                                  task_.schedule();
                                  checking_ends_ = {};
                                });
}

bool RecordSupply::rewind() {
  const std::vector<Offset> latest = std::exchange(topic_ends_, {});
  const std::vector<Offset> ends = group_.acks().ends();
  bool has_moved = false;
  for (std::uint32_t i = 0; i < std::min(ends.size(), latest.size()); ++i) {
    if (ends[i] <= latest[i]) continue;
    group_.log(rocketnet::LogLevel::kWarning,
               fmt::format("partition {} has lost its records from offset {} to {}", i, latest[i],
                           ends[i] - 1));
    group_.acks().set_end(i, latest[i]);
    has_moved = true;
  }
  return has_moved;
}

// Records that wait

void RecordSupply::put_back(Place place, Unfinished& record) {
  record.stage = Stage::kWaiting;
  record.holder = 0;
  if (record.attempts.due == 0) return queue_due(place, record);
  delayed_.emplace(record.attempts.due, place);
}

void RecordSupply::queue_due(Place place, const Unfinished& record) {
  if (is_dead(group_.info(), record.attempts)) {
    dead_.insert(place);
  } else if (demand_ == 0) {
    parked_.insert(parked_.end(), place);
  } else {
    rereader_.want(place);
  }
}

void RecordSupply::keep_order() {
  fresh_not_before_ = std::max(context_.worker.now(), not_before_) + kOrderPatience;
}

void RecordSupply::withdraw(Place place, const Unfinished& record) {
  if (record.stage != Stage::kWaiting) return;
  if (delayed_.erase({record.attempts.due, place}) + parked_.erase(place) + dead_.erase(place) > 0)
    return;
  rereader_.forget(place);
  if (is_dead(group_.info(), record.attempts)) --dead_in_progress_;
}

void RecordSupply::release_due() {
  if (delayed_.empty()) return;
  const Millis now = time_of_day(context_.worker);
  while (!delayed_.empty() && delayed_.begin()->first <= now) {
    const Place place = delayed_.extract(delayed_.begin()).value().second;
    Unfinished& record = *group_.acks().edit(place);
    record.attempts.due = 0;
    queue_due(place, record);
  }
  if (delayed_.empty() || (due_timer_.running() && timer_due_ <= delayed_.begin()->first)) return;
  // The time of day may be set forward meanwhile.
  constexpr Millis kLongestSleepMs = 60'000;
  timer_due_ = std::min(delayed_.begin()->first, now + kLongestSleepMs);
  due_timer_.start(std::chrono::milliseconds(timer_due_ - now));
}

bool RecordSupply::on_reread(const StoredRecord& record) {
  const Place place{record.partition, record.offset};
  Unfinished& listed = *group_.acks().edit(place);
  if (is_dead(group_.info(), listed.attempts)) {
    if (!dead_letters_) {
      dead_letters_.emplace(context_, group_, task_, [this](Place ended, bool is_stored) {
        on_dead_letter_ended(ended, is_stored);
      });
    }
    if (!has_room(dead_letters_->unsent_bytes(), record)) return false;
    listed.stage = Stage::kDeadLettering;
    dead_letters_->add(record, listed.attempts);
    task_.schedule();
  } else if (demand_ == 0) {
    parked_.insert(place);
  } else {
    if (!has_room(again_.bytes().size(), record)) return false;
    listed.stage = Stage::kBuffered;
    again_.push(record, listed.attempts);
  }
  return true;
}

void RecordSupply::on_gone(Place place) {
  if (is_dead(group_.info(), group_.acks().edit(place)->attempts)) --dead_in_progress_;
  group_.acks().finish(place);
  ++context_.counters.expired;
  group_.save();
}

void RecordSupply::on_dead_letter_ended(Place place, bool is_stored) {
  --dead_in_progress_;
  // A late acknowledgement may have finished it meanwhile.
  Unfinished* const record = group_.acks().edit(place);
  if (record == nullptr || record->stage != Stage::kDeadLettering) return;
  if (is_stored) {
    group_.acks().finish(place);
  } else {
    record->attempts.due = time_of_day(context_.worker) + kDeadLetterRetryMs;
    put_back(place, *record);
  }
  group_.save();
}

}  // namespace rbmq::internal::groups
