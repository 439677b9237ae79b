#include <unordered_map>

#include "rbmq/conversation.h"
#include "rocketbufs/rin.h"

namespace rbmq {

using internal::Verb;
using rocketbufs::bid_t;
using rocketnet::fail;

class Subscriber::Impl {
 public:
  Impl(const Runtime& runtime, const rocketbufs::Connection& connection)
      : talk_(
            runtime, connection, [this](auto note) { return in_.send_control_msg(note); },
            [this](bid_t bid) {
              const auto topic = find(bid);
              return topic ? std::optional(topic->name) : std::nullopt;
            }),
        in_(connection) {
    // The closure outlives a call that destroys the subscriber, and so must the topic.
    in_.set_data_arrived_cb(
        [this, latest = std::shared_ptr<Topic>()](bid_t bid, const auto& segment) mutable {
          on_data(latest, bid, segment);
        });
    in_.set_control_msg_cb([this](rocketbufs::control_msg note) { talk_.on_message(note); });
    in_.set_peer_lost_cb([this](const Error& why) { talk_.on_lost(why); });
  }

  Result<void> subscribe(std::string_view name, std::function<void(const Message&)> callback) {
    if (auto valid = internal::check_topic(name); !valid) return valid;
    if (!callback) return fail(Errc::kInvalidArgument, "a subscription needs a callback");
    const auto joined = talk_.ask({.verb = Verb::kJoin, .text = std::string(name)});
    if (!joined) return fail(joined.error());
    {
      const std::lock_guard lock(mutex_);
      if (!bids_.emplace(name, joined->bid).second) {
        return fail(Errc::kExists, "the topic is already subscribed to");
      }
      topics_[joined->bid].reset(new Topic{joined->bid, std::string(name), std::move(callback)});
    }
    const auto confirmed = in_.subscribe(joined->bid, internal::kRingSize).and_then([&] {
      return talk_.ask({.verb = Verb::kSync});
    });
    if (confirmed) return {};
    (void)unsubscribe(name);
    return fail(confirmed.error());
  }

  Result<void> unsubscribe(std::string_view name) {
    std::unique_lock lock(mutex_);
    const auto found = bids_.find(name);
    if (found == bids_.end()) return fail(Errc::kNotFound, "the topic is not subscribed to");
    const auto topic = std::move(topics_.extract(found->second).mapped());
    bids_.erase(found);
    lock.unlock();
    topic->left = true;
    in_.unsubscribe(topic->bid);
    // The answer comes after any callback that is running. A broker that is gone needs no word.
    (void)talk_.tell({.verb = Verb::kLeave, .bid = topic->bid});
    (void)talk_.ask({.verb = Verb::kSync});
    return {};
  }

  [[nodiscard]] internal::Conversation& talk() { return talk_; }

 private:
  struct Topic {
    const bid_t bid;
    const std::string name;
    const std::function<void(const Message&)> callback;
    std::atomic<bool> left = false;
  };

  std::shared_ptr<Topic> find(bid_t bid) {
    const std::lock_guard lock(mutex_);
    const auto found = topics_.find(bid);
    return found == topics_.end() ? nullptr : found->second;
  }

  void on_data(std::shared_ptr<Topic>& latest, bid_t bid, const rocketbufs::buf_segment& segment) {
    if (!latest || latest->bid != bid || latest->left.load(std::memory_order_relaxed)) {
      latest = find(bid);
    }
    // Takes effect when this returns, and comes first in case the callback leaves the topic.
    in_.data_consumed(bid, segment.size());
    if (latest) latest->callback({latest->name, segment.bytes()});
  }

  std::mutex mutex_;
  std::unordered_map<std::string, bid_t, internal::NameHash, std::equal_to<>> bids_;
  std::unordered_map<bid_t, std::shared_ptr<Topic>> topics_;

  internal::Conversation talk_;
  rocketbufs::rIn in_;  ///< Last, so that its callbacks stop first.
};

Result<Subscriber> Subscriber::connect(std::string_view address, const Runtime& runtime) {
  const auto connection = rocketbufs::Connection::open(address, runtime, internal::kSubscriberTag);
  if (!connection) return fail(connection.error());
  auto impl = std::make_unique<Impl>(runtime, *connection);
  return impl->talk().await_welcome().map([&] { return Subscriber(std::move(impl)); });
}

Subscriber::Subscriber(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Subscriber::Subscriber(Subscriber&&) noexcept = default;
Subscriber& Subscriber::operator=(Subscriber&&) noexcept = default;
Subscriber::~Subscriber() = default;

Result<void> Subscriber::subscribe(std::string_view topic,
                                   std::function<void(const Message&)> callback) {
  return impl_->subscribe(topic, std::move(callback));
}

Result<void> Subscriber::unsubscribe(std::string_view topic) { return impl_->unsubscribe(topic); }

void Subscriber::set_publisher_lost_cb(PeerLostCallback callback) {
  impl_->talk().set_peer_lost_cb(std::move(callback));
}

void Subscriber::set_broker_lost_cb(std::function<void(const Error&)> callback) {
  impl_->talk().set_broker_lost_cb(std::move(callback));
}

std::optional<Error> Subscriber::error() const { return impl_->talk().error(); }

}  // namespace rbmq
