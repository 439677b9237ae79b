#include <fmt/core.h>

#include "base/thread.h"
#include "core/fork_support.h"
#include "rbmq/native/burst_clock.h"
#include "rbmq/native/client.h"
#include "rbmq/native/shared_worker.h"
#include "rocketbufs/rbmq_producer.h"
#include "rocketnet/log.h"

namespace rbmq {

using rocketnet::fail;

class Producer::Impl {
 public:
  Impl(std::string_view address, std::string_view topic, const ProducerOptions& producer,
       const rocketbufs::Options& options)
      : topic_(topic),
        block_timeout_(options.block_timeout),
        linger_(options.linger),
        shared_(options.worker, options.threads > 0),
        engine_(internal::native::ProducerEngine::open(
            shared_.worker(),
            {std::string(address), options.network, producer.give_up_after, options.retry_for},
            topic_,
            {producer.buffer_bytes,
             producer.compression,
             producer.keeps_order,
             {},
             producer.on_committed})),
        on_change_(engine_->changed(), [this] { on_change(); }) {}

  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    abandon();
    shared_.stop();
    const Result<void> flushed = flush(linger_);
    const std::uint64_t left = engine_->taken() - engine_->committed();
    if (flushed || left == 0) return;
    rocketnet::log(rocketnet::LogLevel::kError,
                   fmt::format("a producer of {} was closed with {} records that may not be "
                               "stored: {}",
                               rocketnet::quote(topic_), left, flushed.error().message()));
  }

  Result<void> connect() {
    if (!shared_.wait([&] { return engine_->ready() || !engine_->status(); }, block_timeout_))
      return late("the topic was not opened in time");
    if (engine_->status()) shared_.start();
    return engine_->status();
  }

  Result<std::uint64_t> send(const Record& record, bool may_wait) {
    if (!may_enter()) return refuse_entry();
    const Visit visit(shared_);
    const bool was_idle = is_idle();
    const WallTime now = was_idle ? clock_.read() : clock_.now();
    Result<std::uint64_t> number = engine_->send(record, millis(now));
    if (!number) [[unlikely]] {
      retry(number, may_wait, [&] { return engine_->send(record); });
    }
    pace(was_idle, now);
    return number;
  }

  Result<MutableBytes> borrow(std::size_t value_bytes, const Record& rest) {
    if (!may_enter()) return refuse_entry();
    Visit visit(shared_);
    was_idle_at_borrow_ = is_idle();
    const auto attempt = [&] {
      borrowed_at_ = WallClock::now();
      return engine_->borrow(rest, value_bytes, millis(borrowed_at_));
    };
    Result<MutableBytes> room = attempt();
    if (!room) retry(room, true, attempt);
    if (!room) {
      pace(false, borrowed_at_);
      return room;
    }
    is_borrowed_ = true;
    visit.extend();
    return room;
  }

  Result<std::uint64_t> commit() {
    if (!end_borrow()) return fail(Errc::kInvalidArgument, "this thread has borrowed nothing");
    const Visit visit(shared_, std::adopt_lock);
    const std::uint64_t number = engine_->commit();
    pace(was_idle_at_borrow_, borrowed_at_);
    return number;
  }

  void abandon() {
    if (!end_borrow()) return;
    const Visit visit(shared_, std::adopt_lock);
    engine_->abandon();
    pace(false, borrowed_at_);
  }

  Result<void> flush(Duration timeout) {
    if (!may_enter()) return refuse_entry();
    const Visit visit(shared_);
    const std::uint64_t last = engine_->taken();
    engine_->transmit();
    // What `committed` and `error` show must not lag behind this call's result.
    if (!shared_.wait([&] { return committed_ >= last || has_failed_; }, timeout))
      return late("some records were not committed in time");
    return engine_->status();
  }

  Result<void> poll(Duration timeout) {
    if (!may_enter()) return refuse_entry();
    const Visit visit(shared_);
    const std::uint64_t before = changes_;
    engine_->transmit();
    (void)shared_.wait([&] { return changes_ != before || has_failed_; }, timeout);
    return engine_->status();
  }

  [[nodiscard]] std::uint64_t committed() const { return committed_; }

  [[nodiscard]] std::optional<Error> error() const {
    if (origin_.in_child()) return rocketbufs::internal::fail_inherited().value();
    return has_failed_ ? failure_ : std::nullopt;
  }

 private:
  // Each record needs the time of day, so the same reading serves to tell bursts from pauses.
  using WallClock = std::chrono::system_clock;
  using WallTime = WallClock::time_point;

  /// A record that comes this long after the last is not part of a burst.
  static constexpr Duration kPause = std::chrono::microseconds(5);
  static constexpr Duration kLongestGathering = std::chrono::microseconds(100);

  /// Holds the worker for one call.
  class Visit {
   public:
    explicit Visit(internal::native::SharedWorker& shared) : shared_(&shared) { shared.enter(); }
    Visit(internal::native::SharedWorker& shared, std::adopt_lock_t /*tag*/) : shared_(&shared) {}
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() {
      if (shared_ != nullptr) shared_->leave();
    }

    /// Leaves it held, for a later call to adopt.
    void extend() { shared_ = nullptr; }

   private:
    internal::native::SharedWorker* shared_;
  };

  static internal::Millis millis(WallTime time) {
    return std::chrono::duration_cast<std::chrono::milliseconds>(time.time_since_epoch()).count();
  }

  [[nodiscard]] bool may_enter() const { return !origin_.in_child() && !shared_.is_inside(); }

  [[nodiscard]] rocketnet::Failure refuse_entry() const {
    if (origin_.in_child()) return rocketbufs::internal::fail_inherited();
    return fail(Errc::kDeadlock,
                "the producer was called from its own callback, or between borrow and commit");
  }

  [[nodiscard]] bool end_borrow() {
    return !origin_.in_child() && shared_.is_inside() && std::exchange(is_borrowed_, false);
  }

  [[nodiscard]] bool is_idle() const {
    return engine_->taken() == committed_.load(std::memory_order_relaxed);
  }

  [[nodiscard]] rocketnet::Failure late(std::string_view what) const {
    return fail(Errc::kTimeout, engine_->hindrance().within(what).message());
  }

  /// Repeats an `attempt` that has found the buffer full.
  template <class T, class Attempt>
  [[gnu::noinline]] void retry(Result<T>& result, bool may_wait, const Attempt& attempt) {
    const auto is_final = [&] { return result || result.error().code() != Errc::kWouldBlock; };
    if (is_final()) return;
    const bool ended = shared_.wait(
        [&] {
          result = attempt();
          return is_final();
        },
        may_wait ? block_timeout_ : Duration::zero());
    if (!ended && may_wait) result = late("the producer's buffer stayed full");
  }

  /// Sends what has gathered, unless more records are likely to follow at once.
  void pace(bool was_idle, WallTime now) {
    const Duration since_call = now - std::exchange(last_call_, now);
    const Duration since_drive = now - last_drive_;
    // The clock may have been set back.
    if (!was_idle && (since_call < kPause || clock_.is_in_burst()) &&
        since_drive < kLongestGathering && since_drive >= Duration::zero()) {
      return;
    }
    engine_->transmit();
    shared_.worker().poll();
    last_call_ = last_drive_ = WallClock::now();
  }

  void on_change() {
    ++changes_;
    committed_ = engine_->committed();
    if (!engine_->status() && !has_failed_) {
      failure_ = engine_->status().error();
      has_failed_ = true;
    }
    shared_.notify();
  }

  const rocketbufs::internal::ForkDetector origin_;
  const std::string topic_;
  const Duration block_timeout_;
  const Duration linger_;
  internal::native::SharedWorker shared_;
  const std::unique_ptr<internal::native::ProducerEngine> engine_;
  const internal::Observer on_change_;

  internal::native::BurstClock clock_;
  WallTime last_call_{};
  WallTime last_drive_{};
  bool is_borrowed_ = false;
  bool was_idle_at_borrow_ = false;
  WallTime borrowed_at_{};
  std::uint64_t changes_ = 0;
  // These are read without the lock.
  std::atomic<std::uint64_t> committed_ = 0;
  std::atomic<bool> has_failed_ = false;
  std::optional<Error> failure_;  ///< Set once, before `has_failed_`.
};

Result<Producer> Producer::connect(std::string_view address, std::string_view topic,
                                   const ProducerOptions& producer,
                                   const rocketbufs::Options& options) {
  if (producer.buffer_bytes < 16 * rocketbufs::kKiB || producer.buffer_bytes > 16 * rocketnet::kGiB)
    return fail(Errc::kInvalidArgument, "a producer's buffer must be from 16 KiB to 16 GiB");
  if (producer.compression > Compression::kZstd)
    return fail(Errc::kInvalidArgument, "there is no such compression");
  return rocketnet::internal::catch_errors([&] {
    const auto impl = rocketbufs::internal::make_fork_safe<Impl>(address, topic, producer, options);
    rocketnet::must(impl->connect());
    return Producer(impl);
  });
}

Result<std::uint64_t> Producer::send(const Record& record) { return impl_->send(record, true); }

Result<std::uint64_t> Producer::try_send(const Record& record) {
  return impl_->send(record, false);
}

Result<MutableBytes> Producer::borrow(std::size_t value_bytes, const Record& rest) {
  return impl_->borrow(value_bytes, rest);
}

Result<std::uint64_t> Producer::commit() { return impl_->commit(); }

void Producer::abandon() { impl_->abandon(); }

Result<void> Producer::flush(Duration timeout) { return impl_->flush(timeout); }

Result<void> Producer::poll(Duration timeout) { return impl_->poll(timeout); }

std::uint64_t Producer::committed() const { return impl_->committed(); }

std::optional<Error> Producer::error() const { return impl_->error(); }

}  // namespace rbmq
