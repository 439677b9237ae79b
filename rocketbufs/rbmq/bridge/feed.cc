#include "rbmq/bridge/feed.h"

#include <fmt/core.h>

#include "rocketnet/log.h"

namespace rbmq::internal::bridge {
namespace {

void arrive_at_all(std::vector<std::shared_ptr<Barrier>>& barriers,
                   const Result<void>& outcome = {}) {
  for (const auto& barrier : std::exchange(barriers, {})) barrier->arrive(outcome);
}

bool has_reached(const std::vector<Offset>& positions, const std::vector<Offset>& goal) {
  for (std::size_t i = 0; i < goal.size(); ++i) {
    if (goal[i] > (i < positions.size() ? std::max<Offset>(positions[i], 0) : 0)) return false;
  }
  return true;
}

}  // namespace

Feed::Feed(Context& context, std::string topic, StartPosition from,
           std::shared_ptr<SubscriptionQueue> group)
    : Pump(context),
      topic_(std::move(topic)),
      is_for_group_(group != nullptr),
      start_{from},
      needs_details_(is_for_group_) {
  if (group) route_.queues.push_back(std::move(group));
}

void Feed::open() {
  if (engine_ && has_fixed_start() && !engine_->positions().empty())
    start_ = {StartPosition::earliest(), engine_->positions()};
  start_.read_ahead_bytes = kMiB;  // A wildcard may have thousands of feeds.
  engine_ = native::ConsumerEngine::open(context_.worker, context_.self, topic_, start_);
  on_change_.observe(engine_->changed());
  skipped_ = 0;
  has_paused_ = false;
}

bool Feed::has_fixed_start() const {
  return engine_->ready() || start_.from.kind == StartPosition::Kind::kEarliest;
}

Error Feed::explain(const Error& error) const {
  return error.within("cannot read the stored topic " + rocketnet::quote(topic_));
}

void Feed::take_turn() {
  if (is_over_) return;
  answer_waiters();
  const bool is_through = pass_records_on();
  if (is_deleted_ && is_held_back_) may_have_missed_ = true;
  if (is_deleted_) return is_through ? finish() : void();
  if (engine_->status() && engine_->ready()) is_failing_ = false;
  if (!engine_->status() && is_through) on_failure();
  follow_goals();
}

/// It goes on from the same offsets, so subscribers miss nothing.
void Feed::on_failure() {
  if (!std::exchange(is_failing_, true)) {
    // The engine may learn of the topic's deletion first.
    const Error& why = engine_->status().error();
    rocketnet::log(
        why.code() == Errc::kNotFound ? rocketnet::LogLevel::kDebug : rocketnet::LogLevel::kWarning,
        fmt::format("{}; its subscribers wait", explain(why).message()));
  }
  if (!std::exchange(has_paused_, true)) return pause_.start(kReopenPause);
  if (pause_.running()) return;
  const bool is_past_end = engine_->status().error().code() == Errc::kNotFound &&
                           has_fixed_start() && !engine_->positions().empty();
  is_past_end ? start_afresh() : open();
}

/// The topic is still there, so it has lost its last records, and their offsets will be used again.
void Feed::start_afresh() {
  rocketnet::log(rocketnet::LogLevel::kWarning,
                 fmt::format("{}; its subscribers go on from its end, with a gap",
                             explain(engine_->status().error()).message()));
  engine_.reset();
  start_ = {StartPosition::latest()};
  missed_ = kUnknownGap;
  open();
}

// Records

bool Feed::pass_records_on() {
  if (is_held_back_ || context_.feeds_are_paused) return false;
  std::size_t left = kRecordsPerTurn;
  engine_->take([&](const StoredRecord& record) {
    if (left == 0) return false;
    --left;
    is_held_back_ = !report_gap() || !send(record);
    return !is_held_back_;
  });
  is_held_back_ = is_held_back_ || !report_gap();
  if (!is_for_group_) route_.drop_unless_kept();
  if (left == 0 && !is_held_back_) schedule();
  return left > 0 && !is_held_back_;
}

void Feed::refresh_route() {
  if (is_for_group_) return;
  const std::uint64_t before = route_.generation;
  context_.router.refresh(route_, topic_, Origin::kLog);
  if (before != 0 && route_.generation == before) return;
  needs_details_ = std::ranges::any_of(route_.queues,
                                       [](const auto& queue) { return queue->spec.needs_details; });
}

bool Feed::send(const StoredRecord& record) {
  refresh_route();
  if (const auto message = to_message(context_, record, topic_, needs_details_)) {
    if (route_.try_send(*message, waiter())) return true;
    const Result<void> accepted = route_.check_refusal(*message);
    if (accepted || accepted.error().code() != Errc::kNoMemory) return false;
  }
  rocketnet::log(rocketnet::LogLevel::kWarning,
                 fmt::format("subscribers miss offset {} in partition {} of {}, which is too large "
                             "for a message or for queue-budget; read it with rbmq sub --from",
                             record.offset, record.partition, rocketnet::quote(topic_)));
  ++missed_;
  return true;
}

/// Returns false if a queue has no room for the news.
bool Feed::report_gap() {
  const std::uint64_t skipped = engine_->skipped();
  missed_ += skipped - std::exchange(skipped_, skipped);
  if (missed_ == 0) return true;
  refresh_route();
  if (!route_.try_send({{.missed = missed_}, {}, {}}, waiter())) return false;
  missed_ = 0;
  if (is_for_group_) return true;
  context_.hooks.on_gap(
      topic_, {Errc::kTimeout, fmt::format("disconnected, since records of {} were removed before "
                                           "it could be sent them, or are too large",
                                           rocketnet::quote(topic_))});
  return true;
}

// Barriers

void Feed::when_ready(const std::shared_ptr<Barrier>& barrier) {
  if (has_fixed_start()) return;
  barrier->expect();
  if (waiters_.empty()) ready_deadline_.start(context_.request_timeout);
  waiters_.push_back(barrier);
}

void Feed::answer_waiters() {
  if (waiters_.empty()) return;
  if (engine_->ready() || is_deleted_) {
    ready_deadline_.cancel();
    return arrive_at_all(waiters_);
  }
  if (ready_deadline_.running()) return;
  const Error late(Errc::kTimeout, "a partition has no leader in reach; see rbmq topic describe");
  arrive_at_all(waiters_, fail(explain(engine_->status() ? late : engine_->status().error())));
}

void Feed::catch_up(const std::shared_ptr<Barrier>& barrier) {
  barrier->expect();
  unprobed_.push_back(barrier);
  schedule();
}

void Feed::follow_goals() {
  if (probe_ && probe_->ready()) {
    goals_.push_back({probe_->positions(), std::exchange(probing_, {})});
    probe_.reset();
  } else if (probe_ && !probe_->status()) {
    arrive_at_all(probing_, fail(explain(probe_->status().error())));
    probe_.reset();
  }
  if (!probe_ && !unprobed_.empty()) {
    probe_ = native::ConsumerEngine::open(context_.worker, context_.self, topic_,
                                          {.read_ahead_bytes = 16 * kKiB});
    on_probe_.observe(probe_->changed());
    probing_.swap(unprobed_);
  }
  if (goals_.empty() || !engine_->ready() || missed_ > 0 || engine_->skipped() > skipped_) return;
  const std::vector<Offset> positions = engine_->positions();
  for (Goal& goal : goals_) {
    if (has_reached(positions, goal.offsets)) arrive_at_all(goal.barriers);
  }
  std::erase_if(goals_, [](const Goal& goal) { return goal.barriers.empty(); });
}

void Feed::abandon() {
  is_over_ = true;
  for (Barriers* const barriers : {&waiters_, &probing_, &unprobed_}) arrive_at_all(*barriers);
  for (Goal& goal : goals_) arrive_at_all(goal.barriers);
}

// Deletion

void Feed::end(std::function<void()> done) {
  is_deleted_ = true;
  // An engine whose window is full does not hear of later records.
  may_have_missed_ = is_held_back_;
  on_end_ = std::move(done);
  pause_.start(kReopenPause);  // The last records may still be on their way.
  schedule();
}

void Feed::finish() {
  if (engine_->status() && pause_.running()) return;
  const bool never_began = has_fixed_start() && !engine_->ready();
  if (!std::exchange(has_checked_end_, true) &&
      (may_have_missed_ || never_began || engine_->is_behind())) {
    missed_ = kUnknownGap;
  }
  is_held_back_ = !report_gap();
  if (is_held_back_) return;
  abandon();
  on_end_();
}

}  // namespace rbmq::internal::bridge
