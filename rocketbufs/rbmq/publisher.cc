#include <fmt/core.h>

#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "base/queue.h"
#include "rbmq/client.h"
#include "rbmq/topic_names.h"
#include "rocketbufs/rout.h"

namespace rbmq {

using internal::Opcode;
using rocketbufs::bid_t;
using rocketbufs::buf_segment;
using rocketnet::fail;

class Publisher::Impl final : public internal::Client {
 public:
  using UnconfirmedCallback = std::function<void(std::string_view, std::uint64_t)>;

  Impl(const Runtime& runtime, std::string_view address, const ClientOptions& options)
      : Client(runtime, address, internal::kPublisherTag, options), out(runtime) {
    idle_timer_.emplace(runtime, [this] { close_idle_topics(); });
    out.set_control_msg_cb([this](rocketbufs::control_msg message) { on_message(message); });
    out.set_unconsumed_cb([this](auto& /*broker*/, bid_t bid, std::uint64_t count) {
      const auto notify = (std::lock_guard(mutex_), record_unconfirmed(bid, count));
      notify();
    });
    out.set_peer_lost_cb([this](auto& /*broker*/, const Error& why) {
      (std::lock_guard(mutex_), last_loss_ = why.message());
      on_lost(why);
    });
  }
  ~Impl() {
    stop();
    idle_timer_.reset();
  }

  /// Opens a topic. Without `as_handle`, its id is valid only until the topic is next closed.
  Result<bid_t> open(std::string_view name, bool as_handle) {
    if (origin.in_child()) return internal::fail_inherited();
    Lock lock(mutex_);
    return open(lock, name).map([&](bid_t bid) {
      if (as_handle) topics_.at(bid).has_handle = true;
      return bid;
    });
  }

  [[nodiscard]] buf_segment borrow(Topic topic, std::size_t bytes, bool blocking) {
    const auto bid = static_cast<bid_t>(topic);
    buf_segment segment = out.get_output_segment(bid, bytes, blocking);
    while (!segment && is_worth_retrying(bid, segment.code))
      segment = out.get_output_segment(bid, bytes, blocking);
    // Giving up empties the buffers, and so also ends a wait for room.
    if (is_lost()) [[unlikely]] {
      out.abandon(std::exchange(segment, {}));
    }
    return segment;
  }

  [[nodiscard]] Result<void> commit(const buf_segment& segment, std::size_t bytes) {
    auto delivered = out.deliver(segment, bytes);
    // Unsent messages were counted on giving up, and this one may have come too late for that.
    if (is_lost()) [[unlikely]] {
      return fail(*error());
    }
    return delivered;
  }

  /// Returns why `borrow` failed, in a publisher's terms.
  [[nodiscard]] Error explain(Topic topic, const buf_segment& failed, std::size_t bytes) {
    if (const auto lost = error()) return *lost;
    if (failed.code == Errc::kTooLarge) {
      return {failed.code,
              fmt::format("a message of {} bytes exceeds the limit of 64 MiB; split it", bytes)};
    }
    if (failed.code == Errc::kNotFound) {
      return {failed.code, "the topic is not this publisher's; get one from its own topic()"};
    }
    if (failed.code == Errc::kLimit) {
      const std::lock_guard lock(mutex_);
      const auto found = refusals_.find(static_cast<bid_t>(topic));
      return found != refusals_.end()
                 ? found->second
                 : Error(Errc::kLimit, "a group was full a moment ago; publish again");
    }
    if (failed.code != Errc::kTimeout && failed.code != Errc::kDeadlock) return failed.error();
    const std::lock_guard lock(mutex_);
    if (is_broker_away())
      return {failed.code, "the topic's buffer is full, and the broker is not back yet"};
    if (failed.code == Errc::kDeadlock) return failed.error();
    return {
        failed.code,
        "the topic stayed held back; one of its subscribers, or the broker, is stopped or slow"};
  }

  Result<void> flush(Duration timeout) {
    const auto deadline = rocketnet::deadline_after(timeout);
    for (;;) {
      if (const auto lost = error()) return fail(*lost);
      const auto flushed = out.flush(deadline - rocketnet::Clock::now());
      const Errc code = flushed ? Errc{} : flushed.error().code();
      Lock lock(mutex_);
      if (code == Errc::kDeadlock && !is_lost()) return flushed;
      if (code == Errc::kLimit && !refusals_.empty()) return fail(refusals_.begin()->second);
      // An earlier connection may have ended with a timeout, which is not this call's.
      if (code == Errc::kTimeout && !is_lost() && rocketnet::Clock::now() >= deadline) {
        return fail(
            code,
            is_broker_away()
                ? "the broker is not back yet, and messages wait for it"
                : "the broker has not passed everything on; it or a subscriber is stopped or slow");
      }
      // What a lost connection leaves unconfirmed is known only once its callbacks have run.
      const auto has_noticed = [this] { return !connection_ || !connection_->error(); };
      if (auto waited = wait(lock, has_noticed, deadline - rocketnet::Clock::now()); !waited)
        return waited;
      if (is_lost()) return fail(*error());
      // The loss that the flush reported is counted below, once the other messages are through.
      if (!flushed) continue;
      if (unconfirmed_ == 0) return {};
      return fail(Errc::kPeerLost,
                  fmt::format("the broker was lost with messages unconfirmed, which may not "
                              "have been passed on: {} ({})",
                              std::exchange(unconfirmed_, 0), last_loss_));
    }
  }

  Result<void> wait_for_subscribers(std::string_view name, std::uint32_t count, Duration timeout) {
    if (origin.in_child()) return internal::fail_inherited();
    const auto deadline = rocketnet::deadline_after(timeout);
    Lock lock(mutex_);
    const auto bid = open(lock, name);
    if (!bid) return fail(bid.error());
    KnownTopic& topic = topics_.at(*bid);
    if (auto opened = reopen(lock, *bid, topic); !opened) return opened;
    ++topic.waits;
    auto waited = wait(
        lock, [&] { return topic.persistent->in_force; }, timeout);
    lock.unlock();
    if (waited) {
      waited = call({.opcode = Opcode::kAwaitSubscribers, .bid = *bid, .value = count},
                    deadline - rocketnet::Clock::now())
                   .map([](const internal::ControlMessage&) {});
    }
    lock.lock();
    --topic.waits;
    return waited;
  }

  void set_unconfirmed_cb(UnconfirmedCallback callback) {
    replace(on_unconfirmed_, std::move(callback));
  }

 private:
  struct KnownTopic {
    std::string name;
    std::shared_ptr<PersistentRequest> persistent{};  ///< Null while the topic is closed.
    bool has_handle = false;                          ///< If not, closing the topic forgets it.
    unsigned waits = 0;                               ///< Callers of `wait_for_subscribers`.
  };

  Result<bid_t> open(Lock& lock, std::string_view name) {
    if (const auto known = bids_.find(name); known != bids_.end()) return known->second;
    if (auto valid = internal::check_topic(name); !valid) return fail(valid.error());
    while (topics_.contains(++last_bid_)) {
    }
    const bid_t bid = last_bid_;
    KnownTopic topic{std::string(name)};
    // Messages wait in the buffer until the broker subscribes, so a callback need not wait.
    if (auto opened = open_at_broker(lock, bid, topic, !runtime_.in_callback()); !opened)
      return fail(opened.error());
    topics_.emplace(bid, std::move(topic));
    return bids_.emplace(name, bid).first->second;  // Another thread may have won.
  }

  Result<void> open_at_broker(Lock& lock, bid_t bid, KnownTopic& topic, bool awaited) {
    const auto persistent = std::make_shared<PersistentRequest>();
    persistent->request = {.opcode = Opcode::kOpenTopic, .bid = bid, .text = topic.name};
    persistent->awaited = awaited;
    auto opened = out.create_buffer(bid, internal::kRingSize, {.keep_for_next_subscriber = true})
                      .and_then([&] { return establish(lock, persistent); });
    if (!opened) {
      withdraw(persistent);
      (void)out.destroy_buffer(bid);
      // The broker may only have been slow.
      (void)send_control({.opcode = Opcode::kCloseTopic, .bid = bid});
      return opened;
    }
    topic.persistent = persistent;
    open_.insert(bid);
    if (open_.size() > internal::kFewTopics && !std::exchange(idle_check_is_due_, true))
      start_idle_timer(kIdleCheckPeriod);
    return {};
  }

  /// Opens a closed topic again. It keeps the lock, since it does not wait for the broker.
  Result<void> reopen(Lock& lock, bid_t bid, KnownTopic& topic) {
    return topic.persistent ? Result<void>() : open_at_broker(lock, bid, topic, false);
  }

  /// Whether a buffer that refused a loan has since been reopened or resumed.
  bool is_worth_retrying(bid_t bid, Errc code) {
    if (code != Errc::kNotFound && code != Errc::kLimit) return false;
    Lock lock(mutex_);
    if (code == Errc::kLimit) return !refusals_.contains(bid);
    const auto found = topics_.find(bid);
    return found != topics_.end() && reopen(lock, bid, found->second);
  }

  void start_idle_timer(Duration delay) {
    if (!is_stopped()) idle_timer_->start(delay);
  }

  /// Closes idle topics. A publisher of few keeps them open, so that it still hears of their lost
  /// subscribers, unless the broker needs the room.
  void close_idle_topics() {
    const std::lock_guard lock(mutex_);
    const bool has_many = open_.size() > internal::kFewTopics;
    const bool must_release = std::exchange(must_release_, false);
    const Duration idle_for = must_release ? Duration::zero() : runtime_.options().idle_after;
    if (is_up() && (has_many || must_release)) {
      std::erase_if(open_, [&](bid_t bid) {
        return (has_many || !topics_.at(bid).has_handle) && close_if_idle(bid, idle_for);
      });
    }
    idle_check_is_due_ = open_.size() > internal::kFewTopics;
    if (idle_check_is_due_) start_idle_timer(kIdleCheckPeriod);
  }

  bool close_if_idle(bid_t bid, Duration idle_for) {
    KnownTopic& topic = topics_.at(bid);
    if (topic.waits > 0 || !topic.persistent->in_force ||
        !out.destroy_buffer_if_idle(bid, idle_for).value_or(false)) {
      return false;
    }
    withdraw(std::exchange(topic.persistent, nullptr));
    refusals_.erase(bid);
    // If the connection has just ended, the name may be needed to report what was unconfirmed.
    if (!send_control({.opcode = Opcode::kCloseTopic, .bid = bid}) || topic.has_handle) return true;
    if (const auto named = bids_.find(topic.name); named != bids_.end() && named->second == bid)
      bids_.erase(named);
    topics_.erase(bid);
    return true;
  }

  void on_other(const internal::ControlMessage& message) override {
    if (message.opcode == Opcode::kSuspend && out.set_suspended(message.bid, true))
      refusals_.insert_or_assign(message.bid, message.error());
    if (message.opcode == Opcode::kResume) resume_all();
    if (message.opcode == Opcode::kReleaseTopics && !std::exchange(must_release_, true)) {
      idle_check_is_due_ = true;
      start_idle_timer({});
    }
  }

  void on_disconnected() override { resume_all(); }

  void resume_all() {
    for (const auto& [bid, why] : std::exchange(refusals_, {})) (void)out.set_suspended(bid, false);
  }

  std::shared_ptr<void> attach() override {
    rocketnet::must(out.add_conn(*connection_));
    return nullptr;
  }

  Result<void> send(rocketbufs::control_msg message) override {
    return out.send_control_msg(*connection_, message, rocketbufs::NON_BLOCK);
  }

  std::optional<std::string> name_of(bid_t bid) const override {
    const auto found = topics_.find(bid);
    return found == topics_.end() ? std::nullopt : std::optional(found->second.name);
  }

  /// Waits for the subscribers that lost the broker with us, whose backoff is about as long. If we
  /// resumed before them, our buffered messages would be dropped for lack of a subscriber.
  Duration restore_delay(const internal::Backoff& backoff) const override {
    return std::min(2 * backoff.ceiling(), internal::Backoff::kMax) +
           std::chrono::milliseconds(250);
  }

  void on_given_up(PendingCallbacks& callbacks) override {
    for (const bid_t bid : open_) {
      const std::uint64_t unsent = out.stop_keeping(bid).value_or(0);
      if (unsent > 0) callbacks.push_back(record_unconfirmed(bid, unsent));
    }
  }

  [[nodiscard]] bool is_broker_away() const {
    return outage() || !connection_ || connection_->error();
  }

  /// Counts unconfirmed messages, and returns the callback that tells the application.
  std::function<void()> record_unconfirmed(bid_t bid, std::uint64_t count) {
    unconfirmed_ += count;
    return [callback = on_unconfirmed_, name = name_of(bid), count] {
      if (callback && name) callback(*name, count);
    };
  }

  static constexpr Duration kIdleCheckPeriod = std::chrono::seconds(1);

  bid_t last_bid_ = 0;
  internal::NameMap<bid_t> bids_;
  std::unordered_map<bid_t, KnownTopic> topics_;
  std::unordered_set<bid_t> open_;
  std::unordered_map<bid_t, Error> refusals_;  ///< Suspended topics, and why.
  bool must_release_ = false;                  ///< The broker has sent kReleaseTopics.
  bool idle_check_is_due_ = false;
  std::optional<rocketbufs::Timer> idle_timer_;
  std::uint64_t unconfirmed_ = 0;  ///< Counted since the last flush.
  std::string last_loss_;          ///< Why the last connection ended.
  UnconfirmedCallback on_unconfirmed_;

 public:
  rocketbufs::rOut out;  ///< Last, so that its callbacks stop first.
};

Result<Publisher> Publisher::connect(std::string_view address, const Runtime& runtime,
                                     const ClientOptions& options) {
  if (runtime.is_inherited()) return internal::fail_inherited();
  auto impl = internal::make_fork_safe<Impl>(runtime, address, options);
  return impl->connect().map([&] { return Publisher(std::move(impl)); });
}

Result<Publisher::Topic> Publisher::topic(std::string_view name) {
  return impl_->open(name, true).map([](bid_t bid) { return static_cast<Topic>(bid); });
}

Result<bool> Publisher::is_stored(std::string_view topic) { return impl_->is_stored(topic); }

Result<void> Publisher::publish(Topic topic, Bytes message) {
  const buf_segment segment = impl_->borrow(topic, message.size(), true);
  if (!segment) return fail(impl_->explain(topic, segment, message.size()));
  rocketnet::internal::put_bytes(segment.data(), message);
  return impl_->commit(segment, message.size());
}

Result<void> Publisher::publish(std::string_view topic, Bytes message) {
  for (;;) {
    const auto bid = impl_->open(topic, false);
    if (!bid) return fail(bid.error());
    auto published = publish(static_cast<Topic>(*bid), message);
    // The topic may have been closed, and forgotten, between the two calls.
    if (published || published.error().code() != Errc::kNotFound || impl_->is_lost())
      return published;
  }
}

Result<buf_segment> Publisher::borrow(Topic topic, std::size_t bytes, bool blocking) {
  const buf_segment segment = impl_->borrow(topic, bytes, blocking);
  if (!segment) return fail(impl_->explain(topic, segment, bytes));
  return segment;
}

Result<void> Publisher::commit(const buf_segment& segment, std::size_t bytes) {
  return impl_->commit(segment, bytes);
}

void Publisher::abandon(const buf_segment& segment) { impl_->out.abandon(segment); }

Result<void> Publisher::flush(Duration timeout) { return impl_->flush(timeout); }

std::uint64_t Publisher::unconfirmed(Topic topic) const {
  return impl_->out.unconsumed(static_cast<bid_t>(topic)).value_or(0);
}

Result<void> Publisher::wait_for_subscribers(std::string_view topic, std::size_t count,
                                             Duration timeout) {
  const auto wanted = static_cast<std::uint32_t>(
      std::min<std::size_t>(count, std::numeric_limits<std::uint32_t>::max()));
  auto waited = impl_->wait_for_subscribers(topic, wanted, timeout);
  if (waited || waited.error().code() != Errc::kTimeout) return waited;
  return fail(Errc::kTimeout, fmt::format("the topic did not have {} subscribers in time", count));
}

void Publisher::set_subscriber_lost_cb(PeerLostCallback callback) {
  impl_->set_peer_lost_cb(std::move(callback));
}

void Publisher::set_outage_cb(OutageCallback callback) {
  impl_->set_outage_cb(std::move(callback));
}

void Publisher::set_unconfirmed_cb(std::function<void(std::string_view, std::uint64_t)> callback) {
  impl_->set_unconfirmed_cb(std::move(callback));
}

void Publisher::set_broker_lost_cb(std::function<void(const Error&)> callback) {
  impl_->set_broker_lost_cb(std::move(callback));
}

std::optional<Error> Publisher::error() const { return impl_->error(); }

}  // namespace rbmq
