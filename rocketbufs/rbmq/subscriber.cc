#include <fmt/core.h>

#include <unordered_map>

#include "base/scoped.h"
#include "rbmq/client.h"
#include "rbmq/topic_names.h"
#include "rocketbufs/rin.h"
#include "rocketnet/log.h"

namespace rbmq {

using internal::ControlMessage;
using internal::Opcode;
using rocketbufs::bid_t;
using rocketnet::fail;

class Subscriber::Impl final : public internal::Client {
 public:
  using Callback = std::function<void(const Message&)>;
  using GapCallback = std::function<void(const Gap&)>;

  Impl(const Runtime& runtime, std::string_view address, const ClientOptions& options)
      : Client(runtime, address, internal::kSubscriberTag, options) {}

  ~Impl() {
    Lock lock(mutex_);
    acknowledge_current();
    for (const auto& [pattern, subscription] : by_pattern_) subscription->left = true;
    flush_backlog(lock);
    lock.unlock();
    stop();
  }

  Result<void> subscribe(const internal::QueueRequest& wanted, Callback callback) {
    if (auto valid = wanted.check(); !valid) return valid;
    if (!callback) return fail(Errc::kInvalidArgument, "a subscription needs a callback");
    const auto subscription = std::make_shared<Subscription>(wanted, std::move(callback));
    Lock lock(mutex_);
    if (!by_pattern_.emplace(wanted.pattern, subscription).second) {
      return fail(Errc::kExists, "the pattern is already subscribed to; unsubscribe first");
    }
    auto established = establish(lock, subscription);
    if (!established) leave(lock, subscription);
    return established;
  }

  Result<void> unsubscribe(std::string_view pattern) {
    // Its callback is destroyed after the lock is released.
    std::shared_ptr<Subscription> subscription;
    Lock lock(mutex_);
    const auto found = by_pattern_.find(pattern);
    if (found == by_pattern_.end())
      return fail(Errc::kNotFound, "the pattern is not subscribed to; give it as subscribe had it");
    leave(lock, subscription = found->second);
    return {};
  }

  Result<void> acknowledge(const Receipt& receipt) {
    if (receipt.connection == 0) {
      return fail(Errc::kInvalidArgument, "only the messages of a queue group are acknowledged");
    }
    const std::lock_guard lock(mutex_);
    return send_acknowledgement(receipt);
  }

  Result<void> keep_alive() {
    const std::lock_guard lock(mutex_);
    return send_control({Opcode::kKeepAlive}).map([this] { connection_->flush(); });
  }

  Result<void> drain(Duration timeout) {
    if (runtime_.in_callback())
      return fail(Errc::kDeadlock, "a callback cannot wait for other callbacks of its own runtime");
    const auto deadline = rocketnet::deadline_after(timeout);
    std::vector<std::shared_ptr<Subscription>> members;  // They outlive the lock.
    Lock lock(mutex_);
    for (const auto& [pattern, subscription] : by_pattern_) {
      if (subscription->in_group) members.push_back(subscription);
    }
    for (const auto& member : members) leave(lock, member);
    // A broker that closed in order had sent everything, but one that is back has had more since.
    if (!is_lost() && outage()) {
      const bool is_back = connection_.has_value();
      const Error why =
          is_back ? Error(Errc::kPeerLost, "the broker was away, and messages may have been missed")
                  : *outage();
      give_up_now(lock, why);
      return why.code() == Errc::kClosed ? Result<void>() : fail(why);
    }
    stop_reconnecting();
    (void)send_control({Opcode::kDrain});
    auto waited = wait(
        lock, [this] { return is_lost(); }, deadline - rocketnet::Clock::now());
    if (!waited) return waited;
    return error()->code() == Errc::kClosed ? Result<void>() : fail(*error());
  }

  void set_gap_cb(GapCallback callback) { replace(on_gap_, std::move(callback)); }

 private:
  struct Subscription : PersistentRequest {
    Subscription(const internal::QueueRequest& wanted, Callback handler)
        : pattern(wanted.pattern),
          callback(std::move(handler)),
          in_group(!wanted.options.group.empty()),
          queued(in_group || wanted.options.when_slow != WhenSlow::kBlock ||
                 wanted.options.with_records || wanted.only_announces ||
                 !internal::is_topic(pattern)),
          only_announces(wanted.only_announces),
          disconnects(wanted.options.when_slow == WhenSlow::kDisconnect),
          acknowledges(in_group && wanted.options.auto_acknowledge) {
      request = queued ? wanted.to_message()
                       : ControlMessage{.opcode = Opcode::kJoinTopic, .text = pattern};
      awaited = true;
    }

    const std::string pattern;
    const Callback callback;
    const bool in_group;
    const bool queued;  ///< Whether its messages come from a queue, in envelopes.
    const bool only_announces;
    const bool disconnects;
    const bool acknowledges;
    std::uint64_t granted_by = 0;  ///< The `broker_id` of its last grant.
    std::optional<bid_t> bid;      ///< Its buffer on this connection.
    std::atomic<bool> left = false;
  };

  /// The subscription of the last delivery. It outlives a callback that destroys the subscriber.
  struct LastSubscription {
    bid_t bid = 0;
    std::shared_ptr<Subscription> subscription;
    std::vector<Header> headers{};  ///< Those of the record in hand.
  };

  /// The acknowledgement that is due when the callback on this thread returns.
  struct PendingAck {
    const Impl* owner;
    std::optional<Receipt> receipt;
  };
  static inline thread_local PendingAck* pending_ack_ = nullptr;

  std::shared_ptr<void> attach() override {
    for (const auto& [bid, subscription] : std::exchange(by_bid_, {})) subscription->bid.reset();
    auto previous = std::exchange(owned_in_, std::make_shared<rocketbufs::rIn>(*connection_));
    in_ = owned_in_.get();
    in_->set_data_arrived_cb(
        [this, in = in_, latest = LastSubscription()](bid_t bid, const auto& segment) mutable {
          on_data(*in, latest, bid, segment);
        });
    in_->set_control_msg_cb([this](rocketbufs::control_msg message) { on_message(message); });
    in_->set_peer_lost_cb([this](const Error& why) { on_lost(why); });
    return previous;
  }

  Result<void> send(rocketbufs::control_msg message) override {
    return in_->send_control_msg(message, rocketbufs::NON_BLOCK);
  }

  bool asked_to_be_disconnected() const override {
    return std::ranges::any_of(by_pattern_,
                               [](const auto& entry) { return entry.second->disconnects; });
  }

  std::optional<std::string> name_of(bid_t bid) const override {
    const auto found = by_bid_.find(bid);
    return found == by_bid_.end() ? std::nullopt : std::optional(found->second->pattern);
  }

  void on_granted(const std::shared_ptr<PersistentRequest>& persistent, const ControlMessage& reply,
                  PendingCallbacks& callbacks) override {
    const auto subscription = std::static_pointer_cast<Subscription>(persistent);
    const auto subscribed =
        subscription->left
            ? fail(Errc::kNotFound, "the topic was left while it was being subscribed to")
            : in_->subscribe(reply.bid,
                             subscription->queued ? internal::kQueueRingSize : internal::kRingSize);
    if (!subscribed) {
      (void)send_control({.opcode = Opcode::kLeave, .bid = reply.bid});
      // If the connection has ended, the next one will do.
      if (!connection_->error()) subscription->outcome = subscribed;
      return;
    }
    subscription->bid = reply.bid;
    by_bid_[reply.bid] = subscription;
    // A group keeps its messages for as long as its broker lives, and a durable one for good.
    const bool is_same_broker = std::exchange(subscription->granted_by, broker_id()) == broker_id();
    const bool was_kept = subscription->in_group && (is_same_broker || reply.value == 1);
    if (subscription->outcome && !was_kept && !subscription->only_announces)
      callbacks.push_back(make_gap_callback(subscription, std::nullopt));
    call_async({Opcode::kSync}, [subscription](const ControlMessage&, PendingCallbacks&) {
      subscription->outcome.emplace();
    });
  }

  void leave(Lock& lock, const std::shared_ptr<Subscription>& subscription) {
    if (subscription->left.exchange(true)) return;
    by_pattern_.erase(subscription->pattern);
    withdraw(subscription);
    const auto bid = std::exchange(subscription->bid, std::nullopt);
    if (!bid) return;
    by_bid_.erase(*bid);
    (void)in_->unsubscribe(*bid);
    // A message that is being handled is acknowledged first, or another member would get it too.
    const auto connection = connection_;
    acknowledge_current(*bid);
    sync(lock);
    if (connection_ != connection) return;
    (void)send_control({.opcode = Opcode::kLeave, .bid = *bid});
    if (subscription->queued) sync(lock);  // After this it blocks no publisher.
  }

  /// Acknowledges the message that this thread is handling. With `only`, it must be that buffer's.
  void acknowledge_current(std::optional<bid_t> only = {}) {
    if (pending_ack_ == nullptr || pending_ack_->owner != this || !pending_ack_->receipt) return;
    if (only && pending_ack_->receipt->subscription != *only) return;
    (void)send_acknowledgement(*std::exchange(pending_ack_->receipt, std::nullopt));
  }

  Result<void> send_acknowledgement(const Receipt& receipt) {
    if (connection_ && connection_->id() == receipt.connection &&
        send_control({.opcode = Opcode::kAcknowledge,
                      .bid = receipt.subscription,
                      .value = receipt.ticket})) {
      return {};
    }
    return fail(Errc::kPeerLost,
                "the message came on a connection that has ended, and may be delivered again");
  }

  std::function<void()> make_gap_callback(const std::shared_ptr<Subscription>& subscription,
                                          std::optional<std::uint64_t> count) const {
    return [callback = on_gap_, subscription, count] {
      if (callback) return callback({subscription->pattern, count});
      rocketnet::log(
          rocketnet::LogLevel::kWarning,
          count
              ? fmt::format("too slow for {}; messages dropped: {}", subscription->pattern, *count)
              : fmt::format("messages on {} may have been missed while it was disconnected",
                            subscription->pattern));
    };
  }

  void on_data(rocketbufs::rIn& in, LastSubscription& latest, bid_t bid,
               const rocketbufs::buf_segment& segment) {
    auto& subscription = latest.subscription;
    if (!subscription || latest.bid != bid || subscription->left.load(std::memory_order_relaxed)) {
      std::shared_ptr<Subscription> previous;  // It is destroyed after the lock is released.
      const std::lock_guard lock(mutex_);
      const auto found = by_bid_.find(bid);
      const bool wanted = found != by_bid_.end() && !found->second->left;
      latest.bid = bid;
      previous = std::exchange(subscription, wanted ? found->second : nullptr);
    }
    // Consuming takes effect on return. It comes first in case the callback unsubscribes.
    (void)in.data_consumed(bid, segment.size());
    if (!subscription) return;
    if (subscription->queued) return on_queued_message(in.connection(), latest, segment.bytes());
    subscription->callback({subscription->pattern, segment.bytes()});
  }

  void on_queued_message(const rocketbufs::Connection& connection, LastSubscription& latest,
                         Bytes delivery) {
    const auto& subscription = latest.subscription;
    const auto parsed = internal::QueuedMessage::parse(delivery);
    if (!parsed)
      return connection.close(Error(Errc::kProtocol, "the broker sent a malformed message"));
    Message message{parsed->topic, parsed->bytes, {}, parsed->envelope.redelivered != 0};
    if (subscription->in_group)
      message.receipt = {connection.id(), latest.bid, parsed->envelope.ticket};
    if (const std::uint64_t missed = parsed->envelope.missed; missed > 0) {
      const auto count = missed < internal::kUnknownGap ? std::optional(missed) : std::nullopt;
      const auto notify = (std::lock_guard(mutex_), make_gap_callback(subscription, count));
      notify();
      if (subscription->left) return;
    }
    if (parsed->topic.empty()) return;
    if (parsed->details.empty()) return handle(subscription, message);
    const auto record = internal::read_details(*parsed, latest.headers);
    if (!record)
      return connection.close(Error(Errc::kProtocol, "the broker sent a malformed record"));
    message.record = &*record;
    handle(subscription, message);
  }

  void handle(const std::shared_ptr<Subscription>& subscription, const Message& message) {
    if (!subscription->acknowledges) return subscription->callback(message);
    PendingAck pending_ack{this, message.receipt};
    const rocketnet::internal::Scoped scope(pending_ack_, &pending_ack);
    subscription->callback(message);
    // If it was already sent, `this` may be gone.
    if (pending_ack.receipt) (void)acknowledge(*pending_ack.receipt);
  }

  internal::NameMap<std::shared_ptr<Subscription>> by_pattern_;
  std::unordered_map<bid_t, std::shared_ptr<Subscription>> by_bid_;
  GapCallback on_gap_;
  rocketbufs::rIn* in_ = nullptr;  ///< Still valid in the callbacks that its destructor waits for.
  std::shared_ptr<rocketbufs::rIn> owned_in_;  ///< Last, so that its callbacks stop first.
};

Result<Subscriber> Subscriber::connect(std::string_view address, const Runtime& runtime,
                                       const ClientOptions& options) {
  if (runtime.is_inherited()) return internal::fail_inherited();
  auto impl = internal::make_fork_safe<Impl>(runtime, address, options);
  return impl->connect().map([&] { return Subscriber(std::move(impl)); });
}

Result<void> Subscriber::subscribe(std::string_view pattern,
                                   std::function<void(const Message&)> callback,
                                   const SubscribeOptions& options) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->subscribe({std::string(pattern), options}, std::move(callback));
}

Result<void> Subscriber::announce(std::string_view topic) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->subscribe({std::string(topic), {}, true}, [](const Message&) {});
}

Result<bool> Subscriber::is_stored(std::string_view topic) { return impl_->is_stored(topic); }

Result<void> Subscriber::unsubscribe(std::string_view pattern) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->unsubscribe(pattern);
}

Result<void> Subscriber::acknowledge(const Receipt& receipt) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->acknowledge(receipt);
}

Result<void> Subscriber::keep_alive() {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->keep_alive();
}

Result<void> Subscriber::drain(Duration timeout) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->drain(timeout);
}

void Subscriber::set_gap_cb(std::function<void(const Gap&)> callback) {
  impl_->set_gap_cb(std::move(callback));
}

void Subscriber::set_publisher_lost_cb(PeerLostCallback callback) {
  impl_->set_peer_lost_cb(std::move(callback));
}

void Subscriber::set_outage_cb(OutageCallback callback) {
  impl_->set_outage_cb(std::move(callback));
}

void Subscriber::set_broker_lost_cb(std::function<void(const Error&)> callback) {
  impl_->set_broker_lost_cb(std::move(callback));
}

std::optional<Error> Subscriber::error() const { return impl_->error(); }

}  // namespace rbmq
