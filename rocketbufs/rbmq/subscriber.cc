#include <fmt/core.h>

#include <unordered_map>

#include "base/scoped.h"
#include "rbmq/client.h"
#include "rbmq/names.h"
#include "rocketbufs/rin.h"
#include "rocketnet/log.h"

namespace rbmq {

using internal::ControlMessage;
using internal::Verb;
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
    settle_own_callback();
    for (const auto& [pattern, subscription] : by_pattern_) subscription->left = true;
    flush_notes(lock);
    lock.unlock();
    stop();
  }

  Result<void> subscribe(std::string_view pattern, Callback callback,
                         const SubscribeOptions& options) {
    const internal::QueueRequest asked{std::string(pattern), options};
    if (auto valid = asked.check(); !valid) return valid;
    if (!callback) return fail(Errc::kInvalidArgument, "a subscription needs a callback");
    const auto subscription = std::make_shared<Subscription>(asked, std::move(callback));
    Lock lock(mutex_);
    if (!by_pattern_.emplace(pattern, subscription).second) {
      return fail(Errc::kExists, "the pattern is already subscribed to; unsubscribe first");
    }
    auto established = establish(lock, subscription);
    if (!established) leave(lock, subscription);
    return established;
  }

  Result<void> unsubscribe(std::string_view pattern) {
    std::shared_ptr<Subscription> subscription;  // What its callback holds outlives the lock.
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
    return tell({Verb::kKeepAlive}).map([this] { connection_->flush(); });
  }

  Result<void> drain(Duration timeout) {
    if (runtime_.in_callback())
      return fail(Errc::kDeadlock, "a callback cannot wait for other callbacks of its own runtime");
    const auto deadline = rocketnet::deadline_after(timeout);
    std::vector<std::shared_ptr<Subscription>> members;  // Their callbacks outlive the lock.
    Lock lock(mutex_);
    for (const auto& [pattern, subscription] : by_pattern_) {
      if (subscription->in_group) members.push_back(subscription);
    }
    for (const auto& member : members) leave(lock, member);
    // A broker that closed in order had sent everything. If it is back, it has had more since.
    if (!is_lost() && outage()) {
      const bool is_back = connection_.has_value();
      const Error why =
          is_back ? Error(Errc::kPeerLost, "the broker was away, and messages may have been missed")
                  : *outage();
      give_up_now(lock, why);
      return why.code() == Errc::kClosed ? Result<void>() : fail(why);
    }
    stop_reconnecting();
    (void)tell({Verb::kDrain});
    auto waited = wait(
        lock, [this] { return is_lost(); }, deadline - rocketnet::Clock::now());
    if (!waited) return waited;
    return error()->code() == Errc::kClosed ? Result<void>() : fail(*error());
  }

  void set_gap_cb(GapCallback callback) { replace(on_gap_, std::move(callback)); }

 private:
  struct Subscription : PersistentRequest {
    Subscription(const internal::QueueRequest& asked, Callback handler)
        : pattern(asked.pattern),
          callback(std::move(handler)),
          in_group(!asked.options.group.empty()),
          queued(in_group || asked.options.when_slow != WhenSlow::kBlock ||
                 !internal::is_topic(pattern)),
          disconnects(asked.options.when_slow == WhenSlow::kDisconnect),
          acknowledges(in_group && asked.options.auto_acknowledge) {
      request = queued ? asked.note() : ControlMessage{.verb = Verb::kJoin, .text = pattern};
      awaited = true;
    }

    const std::string pattern;
    const Callback callback;
    const bool in_group;
    const bool queued;  ///< Its messages come in envelopes.
    const bool disconnects;
    const bool acknowledges;
    std::uint64_t granted_by = 0;  ///< A `broker_id`.
    std::optional<bid_t> bid;      ///< On this connection.
    std::atomic<bool> left = false;
  };

  /// The subscription of the last delivery. It outlives a callback that destroys the subscriber.
  struct Latest {
    bid_t bid = 0;
    std::shared_ptr<Subscription> subscription;
  };

  /// The acknowledgement that is due when the callback on this thread returns.
  struct Debt {
    const Impl* owner;
    std::optional<Receipt> receipt;
  };
  static inline thread_local Debt* debt_ = nullptr;

  std::shared_ptr<void> attach() override {
    for (const auto& [bid, subscription] : std::exchange(by_bid_, {})) subscription->bid.reset();
    auto former = std::exchange(owned_in_, std::make_shared<rocketbufs::rIn>(*connection_));
    in_ = owned_in_.get();
    in_->set_data_arrived_cb(
        [this, in = in_, latest = Latest()](bid_t bid, const auto& segment) mutable {
          on_data(*in, latest, bid, segment);
        });
    in_->set_control_msg_cb([this](rocketbufs::control_msg note) { on_message(note); });
    in_->set_peer_lost_cb([this](const Error& why) { on_lost(why); });
    return former;
  }

  Result<void> send(rocketbufs::control_msg note) override {
    return in_->send_control_msg(note, rocketbufs::NON_BLOCK);
  }

  bool asked_to_be_disconnected() const override {
    return std::ranges::any_of(by_pattern_,
                               [](const auto& entry) { return entry.second->disconnects; });
  }

  std::optional<std::string> name_of(bid_t bid) const override {
    const auto found = by_bid_.find(bid);
    return found == by_bid_.end() ? std::nullopt : std::optional(found->second->pattern);
  }

  void on_granted(const std::shared_ptr<PersistentRequest>& standing, const ControlMessage& answer,
                  Calls& calls) override {
    const auto subscription = std::static_pointer_cast<Subscription>(standing);
    const auto subscribed =
        subscription->left
            ? fail(Errc::kNotFound, "the topic was left while it was being subscribed to")
            : in_->subscribe(answer.bid,
                             subscription->queued ? internal::kQueueRingSize : internal::kRingSize);
    if (!subscribed) {
      (void)tell({.verb = Verb::kLeave, .bid = answer.bid});
      // If the connection has ended, the next one will do.
      if (!connection_->error()) subscription->outcome = subscribed;
      return;
    }
    subscription->bid = answer.bid;
    by_bid_[answer.bid] = subscription;
    // A group keeps its messages for as long as its broker lives.
    const bool was_kept = std::exchange(subscription->granted_by, broker_id()) == broker_id() &&
                          subscription->in_group;
    if (subscription->outcome && !was_kept) calls.push_back(gap_call(subscription, std::nullopt));
    ask_then({Verb::kSync},
             [subscription](const ControlMessage&, Calls&) { subscription->outcome.emplace(); });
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
    settle_own_callback(*bid);
    sync(lock);
    if (connection_ != connection) return;
    (void)tell({.verb = Verb::kLeave, .bid = *bid});
    if (subscription->queued) sync(lock);  // It then holds nobody back.
  }

  /// With `only`, a message of any other subscription is still the callback's to finish.
  void settle_own_callback(std::optional<bid_t> only = {}) {
    if (debt_ == nullptr || debt_->owner != this || !debt_->receipt) return;
    if (only && debt_->receipt->subscription != *only) return;
    (void)send_acknowledgement(*std::exchange(debt_->receipt, std::nullopt));
  }

  Result<void> send_acknowledgement(const Receipt& receipt) {
    if (connection_ && connection_->id() == receipt.connection &&
        tell({.verb = Verb::kAcknowledge, .bid = receipt.subscription, .value = receipt.ticket})) {
      return {};
    }
    return fail(Errc::kPeerLost,
                "the message came on a connection that has ended, and may be delivered again");
  }

  std::function<void()> gap_call(const std::shared_ptr<Subscription>& subscription,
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

  void on_data(rocketbufs::rIn& in, Latest& latest, bid_t bid,
               const rocketbufs::buf_segment& segment) {
    auto& subscription = latest.subscription;
    if (!subscription || latest.bid != bid || subscription->left.load(std::memory_order_relaxed)) {
      Latest former;  // Outlives the lock.
      const std::lock_guard lock(mutex_);
      const auto found = by_bid_.find(bid);
      const bool wanted = found != by_bid_.end() && !found->second->left;
      former = std::exchange(latest, {bid, wanted ? found->second : nullptr});
    }
    // Takes effect when this returns, and comes first in case the callback leaves the topic.
    (void)in.data_consumed(bid, segment.size());
    if (!subscription) return;
    if (subscription->queued) return on_letter(in.connection(), latest, segment.bytes());
    subscription->callback({subscription->pattern, segment.bytes()});
  }

  void on_letter(const rocketbufs::Connection& connection, const Latest& latest, Bytes delivery) {
    const auto& subscription = latest.subscription;
    const auto letter = internal::QueuedMessage::parse(delivery);
    if (!letter)
      return connection.close(Error(Errc::kProtocol, "the broker sent a malformed message"));
    Message message{letter->topic, letter->bytes, {}, letter->envelope.redelivered != 0};
    if (subscription->in_group)
      message.receipt = {connection.id(), latest.bid, letter->envelope.ticket};
    if (letter->envelope.missed > 0) {
      const auto call = (std::lock_guard(mutex_), gap_call(subscription, letter->envelope.missed));
      call();
      if (subscription->left) return;
    }
    if (letter->topic.empty()) return;
    if (!subscription->acknowledges) return subscription->callback(message);
    Debt debt{this, message.receipt};
    const rocketnet::internal::Scoped owing(debt_, &debt);
    subscription->callback(message);
    if (debt.receipt) (void)acknowledge(*debt.receipt);  // If it is settled, `this` may be gone.
  }

  internal::NameMap<std::shared_ptr<Subscription>> by_pattern_;
  std::unordered_map<bid_t, std::shared_ptr<Subscription>> by_bid_;
  GapCallback on_gap_;
  rocketbufs::rIn* in_ = nullptr;  ///< Also for the callbacks that its destructor waits for.
  std::shared_ptr<rocketbufs::rIn> owned_in_;  ///< Last, so that its callbacks stop first.
};

Result<Subscriber> Subscriber::connect(std::string_view address, const Runtime& runtime,
                                       const ClientOptions& options) {
  if (runtime.is_inherited()) return internal::fail_inherited();
  auto impl = std::make_unique<Impl>(runtime, address, options);
  return impl->connect().map([&] { return Subscriber(std::move(impl)); });
}

Subscriber::Subscriber(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Subscriber::Subscriber(Subscriber&&) noexcept = default;
Subscriber::~Subscriber() { internal::abandon_if_inherited(impl_); }

Subscriber& Subscriber::operator=(Subscriber&& other) noexcept {
  internal::abandon_if_inherited(impl_);
  impl_ = std::move(other.impl_);
  return *this;
}

Result<void> Subscriber::subscribe(std::string_view pattern,
                                   std::function<void(const Message&)> callback,
                                   const SubscribeOptions& options) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->subscribe(pattern, std::move(callback), options);
}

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
