#include <fmt/core.h>

#include <exception>

#include "base/thread.h"
#include "core/fork_support.h"
#include "rbmq/groups/queue_client.h"
#include "rbmq/groups/queue_protocol.h"
#include "rbmq/native/shared_worker.h"
#include "rocketbufs/rbmq_queue.h"
#include "rocketnet/log.h"

namespace rbmq {

using internal::groups::MemberEngine;
using rocketnet::fail;

namespace {

internal::native::ClientSetup queue_setup(std::string_view address,
                                          const rocketbufs::Options& options,
                                          Duration give_up_after) {
  return {std::string(address), options.network, give_up_after, options.retry_for};
}

/// Runs `start(worker, done)` to its end, on a worker of its own.
template <class T, class Start>
Result<T> call_coordinator(const rocketbufs::Options& options, const Start& start) try {
  rocketnet::Worker worker(options.worker);
  std::optional<Result<T>> outcome;
  const internal::Pending call =
      start(worker, [&](Result<T> result) { outcome = std::move(result); });
  while (!outcome) worker.poll(options.block_timeout);
  return std::move(*outcome);
} catch (const rocketnet::Exception& exception) {
  return fail(exception.error());
}

}  // namespace

class QueueMember::Impl {
 public:
  Impl(std::string_view address, std::string_view topic, std::string_view group,
       const QueueMemberOptions& member, const rocketbufs::Options& options)
      : topic_(topic),
        linger_(options.linger),
        settlements_per_poll_(std::max<std::size_t>(1, member.prefetch / 2)),
        shared_(options.worker, true),
        engine_(MemberEngine::open(
            shared_.worker(), queue_setup(address, options, member.reconnect_for), topic_,
            {std::string(group), member.group, member.prefetch, member.ack_timeout})),
        on_change_(engine_->changed(), [this] { shared_.notify(); }) {}

  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    shared_.stop();
    const bool had_settled = engine_->settled();
    // The record in hand may be why there is an exception.
    std::uncaught_exceptions() > exceptions_ ? engine_->stop_taking() : engine_->leave();
    const Result<void> flushed = flush(linger_);
    if (flushed || had_settled) return;
    rocketnet::log(rocketnet::LogLevel::kWarning,
                   fmt::format("some records of {} may be delivered again, since their member was "
                               "closed before it was settled: {}",
                               rocketnet::quote(topic_), flushed.error().message()));
  }

  Result<void> join(Duration timeout) {
    if (!shared_.wait([&] { return engine_->ready() || !engine_->status(); }, timeout))
      return fail(Errc::kTimeout, "the group has no coordinator that answers; try again");
    if (engine_->status()) shared_.start();
    return engine_->status();
  }

  Result<QueueDelivery> receive(Duration timeout) {
    if (origin_.in_child()) return rocketbufs::internal::fail_inherited();
    const Visit visit(shared_);
    if (has_left_) return fail(Errc::kClosed, "the member has left its group");
    current_.pop(current_.count(), current_.bytes().size());
    // The coordinator can then deal more while the rest of the prefetch is handled.
    if (unsent_ >= settlements_per_poll_) poll();
    if (!take_one()) {
      unsent_ = 0;
      const auto ends = [&] { return take_one() || is_interrupted_ || !engine_->status(); };
      if (!shared_.wait(ends, timeout)) return fail(Errc::kTimeout, "no record came in time");
    }
    if (current_.empty()) {
      if (!engine_->status()) return fail(engine_->status().error());
      is_interrupted_ = false;
      return fail(Errc::kWouldBlock, "the wait for a record was interrupted");
    }
    current_.read_front(delivery_);
    delivery_.topic = topic_;
    return delivery_;
  }

  /// Acknowledges, if there is no `delay`.
  void settle(std::uint64_t ticket, std::optional<Duration> delay) {
    if (origin_.in_child()) return;
    const Visit visit(shared_);
    delay ? engine_->hand_back(ticket, *delay) : engine_->acknowledge(ticket);
    ++unsent_;
  }

  void extend() {
    if (origin_.in_child()) return;
    const Visit visit(shared_);
    engine_->extend();
    poll();  // The thread would never step in for a caller that does this in a loop.
  }

  Result<void> flush(Duration timeout, bool leaves = false) {
    if (origin_.in_child()) return rocketbufs::internal::fail_inherited();
    const Visit visit(shared_);
    if (leaves) engine_->leave();
    has_left_ |= leaves;
    const std::uint64_t last = engine_->settlements();
    if (!shared_.wait([&] { return engine_->committed() >= last || !engine_->status(); }, timeout))
      return fail(Errc::kTimeout, "some acknowledgements were not committed in time");
    return engine_->committed() >= last ? Result<void>() : engine_->status();
  }

  void interrupt() {
    if (origin_.in_child()) return;
    const Visit visit(shared_);
    is_interrupted_ = true;
    shared_.notify();
  }

 private:
  /// Holds the worker for one call.
  class Visit {
   public:
    explicit Visit(internal::native::SharedWorker& shared) : shared_(shared) { shared.enter(); }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() { shared_.leave(); }

   private:
    internal::native::SharedWorker& shared_;
  };

  void poll() {
    unsent_ = 0;
    shared_.worker().poll();
  }

  /// It copies the record, since the thread may use the engine while the caller reads.
  bool take_one() {
    return !current_.empty() || engine_->take_one([this](const MemberEngine::Delivery& offered) {
      current_.push(offered.record, {});
      delivery_.ticket = offered.ticket;
      delivery_.earlier_deliveries = offered.earlier_deliveries;
    });
  }

  const rocketbufs::internal::ForkDetector origin_;
  const int exceptions_ = std::uncaught_exceptions();
  const std::string topic_;
  const Duration linger_;
  const std::size_t settlements_per_poll_;
  internal::native::SharedWorker shared_;
  const std::unique_ptr<MemberEngine> engine_;
  internal::Observer on_change_;

  internal::groups::RecordQueue current_;
  QueueDelivery delivery_;
  std::size_t unsent_ = 0;
  bool is_interrupted_ = false;
  bool has_left_ = false;
};

Result<QueueMember> QueueMember::join(std::string_view address, std::string_view topic,
                                      std::string_view group, const QueueMemberOptions& member,
                                      const rocketbufs::Options& options) {
  const auto make = [&]() -> Result<QueueMember> {
    const auto impl =
        rocketbufs::internal::make_fork_safe<Impl>(address, topic, group, member, options);
    return impl->join(options.block_timeout).map([&] { return QueueMember(impl); });
  };
  return rocketnet::internal::catch_errors(make).and_then(
      [](Result<QueueMember> joined) { return joined; });
}

Result<QueueDelivery> QueueMember::receive(Duration timeout) { return impl_->receive(timeout); }
void QueueMember::acknowledge(std::uint64_t ticket) { impl_->settle(ticket, {}); }
void QueueMember::hand_back(std::uint64_t ticket, Duration delay) { impl_->settle(ticket, delay); }
void QueueMember::extend() { impl_->extend(); }
Result<void> QueueMember::flush(Duration timeout) { return impl_->flush(timeout); }
Result<void> QueueMember::leave(Duration timeout) { return impl_->flush(timeout, true); }
void QueueMember::interrupt() { impl_->interrupt(); }

Result<void> create_queue_group(std::string_view address, std::string_view topic,
                                std::string_view group, const QueueGroupOptions& settings,
                                const rocketbufs::Options& options) {
  return call_coordinator<void>(options, [&](rocketnet::Worker& worker, auto done) {
    return internal::groups::create_group(worker,
                                          queue_setup(address, options, options.block_timeout),
                                          std::string(topic), std::string(group), settings, done);
  });
}

Result<std::uint64_t> delete_queue_group(std::string_view address, std::string_view topic,
                                         std::string_view group, bool discard,
                                         const rocketbufs::Options& options) {
  return call_coordinator<std::uint64_t>(options, [&](rocketnet::Worker& worker, auto done) {
    return internal::groups::delete_group(worker,
                                          queue_setup(address, options, options.block_timeout),
                                          std::string(topic), std::string(group), discard, done);
  });
}

}  // namespace rbmq
