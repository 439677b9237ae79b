#pragma once

#include <array>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_set>

#include "rbmq/bridge.h"
#include "rbmq/router.h"
#include "resp/connection.h"
#include "rocketnet/events.h"
#include "rocketnet/worker.h"
#include "server/counter.h"

namespace rbmq::internal {

/// The Redis port's counters, which only its thread writes.
struct RedisCounters {
  std::atomic<std::size_t> clients = 0;
  rocketnet::internal::Counter published;
  rocketnet::internal::Counter sent;
};

/// Tasks for the port's thread. A client or a relay has at most one queued, which bounds them.
class TaskQueue {
 public:
  explicit TaskQueue(rocketnet::Worker& worker) : worker_(worker) {}

  /// Any thread may call it.
  void add(std::function<void()> task);
  void run();
  [[nodiscard]] rocketnet::Worker& worker() const { return worker_; }

 private:
  rocketnet::Worker& worker_;
  std::mutex mutex_;
  std::vector<std::function<void()>> waiting_;
  std::vector<std::function<void()>> running_;
};

/// The subscription state of one Redis client.
struct RedisSubscriber {
  struct Subscription {
    ByteBudget::Charge charge;
    Bridge::Watch watch;
  };

  rocketnet::resp::Connection& connection;
  /// Its channels, and its patterns.
  std::array<std::map<std::string, Subscription, std::less<>>, 2> names{};
  WaitQueue blocked_publishers{};  ///< Publishers blocked by its unsent output.
  std::size_t unsent_before = 0;   ///< Its unsent bytes at the last tick.
  /// How long it has had too much unsent. Any progress resets it.
  std::optional<Duration> stalled_for{};

  [[nodiscard]] std::size_t subscriptions() const { return names[0].size() + names[1].size(); }
};

/// The channels and patterns of Redis clients. A published message goes straight into other Redis
/// clients' output, and through the router to native subscribers. It belongs to the port's thread.
class RedisChannels {
  class RedisRelay;

 public:
  /// The cached destinations of one publisher's last channel.
  struct PublishTargets {
    std::string channel;
    std::uint64_t generation = 0;
    std::vector<RedisRelay*> relays;
    Route route;
  };

  /// `max_buffered_bytes` is the port's limit on all its buffers.
  RedisChannels(const BrokerOptions& options, std::size_t max_buffered_bytes, Router& router,
                Bridge* bridge, TaskQueue& tasks, RedisCounters& counters,
                std::function<void()> on_subscribed);

  /// Subscribing or unsubscribing twice changes nothing. `watch` lasts as long as the subscription.
  /// Errors: kLimit.
  [[nodiscard]] Result<void> subscribe(RedisSubscriber& subscriber, std::string_view name,
                                       bool is_pattern, Bridge::Watch watch);
  void unsubscribe(RedisSubscriber& subscriber, std::string_view name, bool is_pattern);

  /// Brings `targets` up to date for `channel`. The next two calls need that.
  void find(PublishTargets& targets, std::string_view channel);
  /// How many subscribers they lead to. A group counts as one.
  [[nodiscard]] static std::size_t receivers(const PublishTargets& targets);
  /// Publishes to all subscribers or, if any is full, to none. Returns how many get the message.
  /// Errors: kWouldBlock (`waiter` will be woken), and those of `SubscriptionQueue::check_refusal`.
  [[nodiscard]] Result<std::size_t> publish(PublishTargets& targets, std::string_view channel,
                                            std::string_view payload,
                                            const std::shared_ptr<Waiter>& waiter);

  /// Returns the channels, or the patterns, that have a Redis or a native subscriber.
  [[nodiscard]] std::set<std::string> names_in_use(bool of_patterns) const;

  [[nodiscard]] std::size_t subscribers_of(std::string_view channel) const;
  /// Returns how many channels, or patterns, have a Redis subscriber.
  [[nodiscard]] std::size_t count(bool of_patterns) const { return relays_.at(of_patterns).size(); }

  /// Null in a broker that stores no topics.
  [[nodiscard]] Bridge* bridge() const { return bridge_; }
  /// Those of this thread. It needs the bridge.
  [[nodiscard]] AppenderTable& appenders();
  [[nodiscard]] TaskQueue& tasks() { return tasks_; }
  [[nodiscard]] RedisCounters& counters() { return counters_; }

 private:
  using Frame = rocketnet::internal::ByteQueue;

  [[nodiscard]] bool has_room(const RedisRelay& relay, const std::shared_ptr<Waiter>& waiter) const;
  void fan_out(std::span<RedisRelay* const> relays, std::string_view channel,
               std::string_view payload);
  [[nodiscard]] std::shared_ptr<Frame> spare_frame(std::size_t bytes);
  void on_subscribers_changed();
  void disconnect_stalled();

  const std::size_t queue_bytes_;
  const std::size_t output_budget_;  ///< The limit on all subscribers' unsent output.
  const Duration stall_timeout_;
  Router& router_;
  Bridge* const bridge_;
  std::unique_ptr<AppenderTable> appenders_;
  TaskQueue& tasks_;
  RedisCounters& counters_;
  const std::function<void()> on_subscribed_;

  std::array<NameMap<std::shared_ptr<RedisRelay>>, 2> relays_;  ///< For channels, and for patterns.
  std::uint64_t generation_ = 1;
  std::unordered_set<RedisSubscriber*> subscribers_;
  std::size_t output_limit_ = 0;  ///< Each subscriber's share of the budget.
  Frame scratch_;
  Frame other_head_;
  rocketnet::internal::Queue<std::shared_ptr<Frame>> frames_;  ///< Oldest first.
  rocketnet::Timer ticker_{tasks_.worker(), [this] { disconnect_stalled(); }};
};

}  // namespace rbmq::internal
