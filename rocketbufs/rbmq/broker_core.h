#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "rbmq/publisher_input.h"
#include "rbmq/queue_table.h"
#include "rbmq/topic_table.h"
#include "rocketbufs/rocketbufs.h"

namespace rbmq::internal {

/// The broker's state for native clients and their topics. It never touches a message: publishers'
/// buffers are spliced into the one rOut that has the subscribers, and `SubscriptionQueue`s do the
/// rest. Any thread may use it.
class BrokerCore {
 public:
  /// `report` produces the reply to kReport. It runs with no lock held.
  BrokerCore(const Runtime& runtime, const BrokerOptions& options, Router& router,
             std::function<Broker::Report()> report);
  BrokerCore(const BrokerCore&) = delete;
  BrokerCore& operator=(const BrokerCore&) = delete;
  ~BrokerCore();

  /// Takes a new connection. Call it in a listener's callback.
  void accept(rocketbufs::Connection& connection);
  /// Handles a queue's gaining a subscriber. On return, the queue sees every message that arrives.
  void on_queue_subscribed();

  /// Disconnects the publishers, and ends the grace period of groups that have no member.
  void close_publishers(const Error& why);
  void close_subscribers(const Error& why);
  [[nodiscard]] Result<void> flush(Duration timeout) { return out_.flush(timeout); }
  /// Checks that it could take a new topic, subscription and message. Errors: kLimit, kNoMemory.
  [[nodiscard]] Result<void> check_capacity() const;
  /// Checks that no group holds messages. Errors: kLost.
  [[nodiscard]] Result<void> check_groups_are_empty() const;
  [[nodiscard]] Broker::Statistics statistics() const;
  /// Returns an entry for each topic, with its plain subscribers.
  [[nodiscard]] std::vector<Broker::Entry> entries() const;

 private:
  struct PublisherState {
    struct SubscriberWait {
      bid_t publisher_bid;  ///< The publisher's id for the topic.
      std::size_t subscribers;
    };
    PublisherState(const rocketbufs::Connection& connection, Router& router)
        : input(connection, router) {}

    std::map<std::uint32_t, SubscriberWait> waits;  ///< By request id.
    Duration blocking_for{};  ///< Time spent stopped while holding what others need.
    PublisherInput input;
  };
  struct SubscriberState {
    rocketbufs::Connection connection;
    std::multiset<bid_t> topics{};  ///< One entry for each kJoinTopic.
    std::set<bid_t> queues{};
    std::unordered_set<bid_t> buffers{};  ///< The topics and queues that it has subscribed to.
    std::size_t queues_subscribed = 0;
    Duration unsubscribed_for{};  ///< A queue has waited for it to subscribe.
    std::uint64_t activity = 0;   ///< The count of its acknowledgements and keep-alives.
    bool draining = false;
  };

  void add_publisher(const rocketbufs::Connection& connection);
  void on_publisher_message(ClientId id, Bytes bytes);
  [[nodiscard]] Result<void> open_topic(ClientId id, PublisherInput& input,
                                        const ControlMessage& message);
  void close_topic(ClientId id, PublisherState& publisher, bid_t publisher_bid);
  [[nodiscard]] ControlMessage reply_or_reclaim(const ControlMessage& request,
                                                const Result<bid_t>& outcome);
  [[nodiscard]] static Result<void> add_wait(PublisherState& publisher,
                                             const ControlMessage& message);
  void complete_waits(ClientId id);
  void recheck_waits();
  void on_publisher_lost(ClientId id, const Error& why);

  void on_subscriber_message(rocketbufs::Connection& connection, Bytes bytes);
  void on_admin_message(rocketbufs::Connection& connection,
                        const std::optional<ControlMessage>& message);
  [[nodiscard]] Result<bid_t> join(SubscriberState& subscriber, const ControlMessage& message);
  [[nodiscard]] Result<bid_t> add_queue(SubscriberState& subscriber, const ControlMessage& message);
  void start_routing();
  [[nodiscard]] ControlMessage change_group(const ControlMessage& message);
  void on_subscription(const rocketbufs::Connection& connection, bid_t bid, bool subscribed);
  void update_bridge(bid_t bid, const TopicTable::Topic& topic);
  void on_room(bid_t bid);
  void leave(SubscriberState& subscriber, bid_t bid);
  void drain(SubscriberState& subscriber);
  [[nodiscard]] std::set<bid_t> topics_of(const SubscriberState& subscriber) const;
  void on_subscriber_lost(const rocketbufs::Connection& connection, const Error& why);

  // These are in broker_core_stalls.cc.
  void tick();
  void on_stall(const rocketbufs::Connection& connection, bid_t bid, Duration lasted);
  void check_publishers(bool is_full);
  void check_subscribers();
  void disconnect(const rocketbufs::Connection& connection, const std::string& why);
  [[nodiscard]] bool has_stalled(Duration lasted) const;
  [[nodiscard]] bool queue_memory_is_short() const;
  [[nodiscard]] Result<void> check_room() const;

  static void send_control(PublisherState& publisher, const ControlMessage& message);
  void send_control(const rocketbufs::Connection& subscriber, const ControlMessage& message);

  const Runtime runtime_;
  const bool has_redis_port_;  ///< Whether there is a Redis port.
  const std::size_t queue_budget_;
  const Duration stall_timeout_;
  Duration group_grace_;
  const Duration tick_period_;
  const ControlMessage welcome_;
  const std::function<Broker::Report()> report_;
  Router& router_;
  mutable std::mutex mutex_;
  TopicTable topics_;
  QueueTable queues_;
  std::unordered_map<ClientId, PublisherState> publishers_;
  std::unordered_map<ClientId, SubscriberState> subscribers_;
  std::set<ClientId> waiting_;  ///< Publishers that may be awaiting subscribers.
  bool routing_ = false;
  bool was_at_capacity_ = false;
  rocketnet::Clock::time_point next_reclaim_{};
  bool stopping_ = false;
  // These are last, so that their callbacks stop first.
  rocketbufs::Timer recheck_timer_{runtime_, [this] { recheck_waits(); }};
  rocketbufs::Timer ticker_{runtime_, [this] { tick(); }};
  rocketbufs::rOut out_;
};

}  // namespace rbmq::internal
