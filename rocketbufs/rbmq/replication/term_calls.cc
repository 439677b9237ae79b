#include <fmt/core.h>

#include "rbmq/replication/term.h"

// What a leader's users ask of its log.

namespace rbmq::internal::replication {

/// A call that fails if the term ends first.
template <class T>
class Term::Call {
 public:
  Call(Term& term, std::function<void(Outcome<T>)> done)
      : worker_(term.worker_),
        done_(std::move(done)),
        on_end_([this, &term] { finish_after({}, refuse(term.status_.error())); }) {
    if (term.status_) {
      on_end_.observe(term.ended_);
    } else {
      finish_after({}, refuse(term.status_.error()));
    }
  }

  /// The callback may destroy the call.
  void finish(Outcome<T> outcome) {
    stop();
    on_end_.stop();
    if (timer_) timer_->cancel();
    std::exchange(done_, nullptr)(std::move(outcome));
  }

  /// With no delay, nothing else can end it.
  void finish_after(Duration delay, Outcome<T> outcome) {
    if (delay == Duration::zero()) stop();
    late_outcome_ = std::move(outcome);
    if (!timer_) timer_.emplace(worker_, [this] { finish(std::move(*late_outcome_)); });
    timer_->start(delay);
  }

  Pending inner;
  std::optional<Observer> waiting;

 private:
  void stop() {
    inner = {};
    waiting.reset();
  }

  Worker& worker_;
  std::function<void(Outcome<T>)> done_;
  Observer on_end_;
  std::optional<Outcome<T>> late_outcome_;
  std::optional<rocketnet::Timer> timer_;
};

Offset Term::start_offset() const { return log_ != nullptr ? log_->start_offset() : start_; }

std::uint64_t Term::size_bytes() const { return log_ != nullptr ? log_->size_bytes() : 0; }

log::EpochEnd Term::end_of_epoch(Epoch epoch) const {
  if (log_ == nullptr || epoch > info_.epoch) return {};
  // This term is an epoch too, though it may have no record yet.
  if (epoch == info_.epoch) return {epoch, end_};
  if (log_->last_epoch() < 0) return {-1, end_};
  return log_->end_of_epoch(epoch);
}

std::optional<log::Slice> Term::try_read(Offset from, std::size_t max_bytes) {
  if (log_ == nullptr) return std::nullopt;
  return log_->try_read(from, committed_, max_bytes);
}

Pending Term::read(Offset from, std::size_t max_bytes,
                   std::function<void(Outcome<log::Slice>)> done) {
  const auto call = std::make_shared<Call<log::Slice>>(*this, std::move(done));
  if (log_ == nullptr) return call;
  call->inner = log_->read(from, committed_, max_bytes, [&open = *call](Outcome<log::Slice> slice) {
    open.finish(std::move(slice));
  });
  return call;
}

Pending Term::find_time(Millis time, std::function<void(log::PartitionLog::Found)> done) {
  const auto call = std::make_shared<Call<std::optional<log::TimedOffset>>>(*this, std::move(done));
  if (log_ == nullptr) return call;
  call->inner = log_->find_time(time, committed_, [&open = *call](log::PartitionLog::Found found) {
    open.finish(std::move(found));
  });
  return call;
}

bool Term::all_start_from(Offset offset) const {
  return std::ranges::all_of(followers_, [&](const Follower& follower) {
    return follower.start >= offset || !counts(follower);
  });
}

Pending Term::delete_before(Offset offset, std::function<void(Outcome<Offset>)> done) {
  const auto call = std::make_shared<Call<Offset>>(*this, std::move(done));
  if (log_ == nullptr) return call;
  if (offset < 0 || offset > committed_) {
    call->finish_after({}, refuse(Code::kOffsetOutOfRange,
                                  fmt::format("offset {} is not within the partition, whose "
                                              "committed records end at {}",
                                              offset, committed_)));
    return call;
  }
  call->finish_after(2 * patience(), refuse(Code::kRequestTimedOut,
                                            "not every replica has deleted the records in time"));
  deleted_before_ = std::max(deleted_before_, offset);
  call->inner = log_->advance_start(offset, [this, &open = *call, offset](Outcome<void> advanced) {
    if (!advanced) return open.finish(refuse(advanced.error()));
    open.waiting.emplace(starts_changed_, [this, &open, offset] {
      if (all_start_from(offset)) open.finish(start_offset());
    });
    review();
  });
  return call;
}

}  // namespace rbmq::internal::replication
