#pragma once

#include "rbmq/bridge/context.h"
#include "rocketnet/events.h"

namespace rbmq::internal::bridge {

/// Calls back once all who were expected have arrived, or at the first failure.
class Barrier {
 public:
  /// Its maker is expected too.
  explicit Barrier(Bridge::Done done) : done_(std::move(done)) {}

  void expect() { ++left_; }
  void arrive(const Result<void>& outcome = {}) {
    if (done_ && (!outcome || --left_ == 0)) std::exchange(done_, nullptr)(outcome);
  }

 private:
  Bridge::Done done_;
  std::size_t left_ = 1;
};

/// Reads one stored topic, and gives its records to the queues of this broker's subscribers. While
/// one of those is full it reads no further, and the log keeps the rest.
class Feed final : public Pump {
 public:
  /// With a `group`, it feeds that queue alone, and otherwise all that are not groups.
  Feed(Context& context, std::string topic, StartPosition from,
       std::shared_ptr<SubscriptionQueue> group);

  /// Starts to read. Until then only `abandon` may be called.
  void open();
  [[nodiscard]] bool is_open() const { return engine_ != nullptr; }

  /// Arrives at `barrier` once it will see every record that is committed from then on.
  void when_ready(const std::shared_ptr<Barrier>& barrier);
  /// Arrives once it has passed on every record that is committed now.
  void catch_up(const std::shared_ptr<Barrier>& barrier);
  /// Arrives at all its barriers, since nobody needs its records any more.
  void abandon();
  /// Handles the topic's deletion. It passes on what it has, and then calls `done` in a task.
  void end(std::function<void()> done);

  [[nodiscard]] bool is_failing() const { return is_failing_; }

 private:
  using Barriers = std::vector<std::shared_ptr<Barrier>>;
  struct Goal {
    std::vector<Offset> offsets;
    Barriers barriers;
  };

  void take_turn() override;
  [[nodiscard]] bool has_fixed_start() const;
  void on_failure();
  void start_afresh();
  void answer_waiters();
  void follow_goals();
  void finish();

  /// Returns whether it has passed on all that has arrived.
  [[nodiscard]] bool pass_records_on();
  void refresh_route();
  [[nodiscard]] bool send(const StoredRecord& record);
  [[nodiscard]] bool report_gap();
  [[nodiscard]] Error explain(const Error& error) const;

  const std::string topic_;
  const bool is_for_group_;
  native::ConsumerEngine::Options start_;
  std::unique_ptr<native::ConsumerEngine> engine_;
  Observer on_change_{[this] { schedule(); }};
  Route route_;
  bool needs_details_ = false;
  std::uint64_t skipped_ =
      0;                      ///< The part of the engine's count that is in `missed_`, or reported.
  std::uint64_t missed_ = 0;  ///< The gap that subscribers have yet to be told of.
  bool is_failing_ = false;
  bool has_paused_ = false;
  /// The wait before it opens a new engine or, after the topic's deletion, before it ends.
  rocketnet::Timer pause_{context_.worker, [this] { schedule(); }};

  Barriers waiters_;
  rocketnet::Timer ready_deadline_{context_.worker, [this] { schedule(); }};

  // The present end of the topic is where a second consumer would start.
  std::unique_ptr<native::ConsumerEngine> probe_;
  Observer on_probe_{[this] { schedule(); }};
  Barriers probing_;
  Barriers unprobed_;
  std::vector<Goal> goals_;

  bool is_deleted_ = false;
  bool may_have_missed_ = false;
  bool has_checked_end_ = false;
  bool is_over_ = false;
  std::function<void()> on_end_;
};

}  // namespace rbmq::internal::bridge
