#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "rbmq/common/authorizer.h"
#include "rbmq/publisher_input.h"
#include "rbmq/queue_table.h"
#include "rbmq/topic_table.h"
#include "rocketbufs/rocketbufs.h"

namespace rbmq::internal {

[[nodiscard]] Error protocol_error();
/// The reply to `request`: a `bid`, or a count, which stops at the largest that fits.
[[nodiscard]] ControlMessage make_reply(const ControlMessage& request,
                                        const Result<std::uint64_t>& outcome);

/// The broker's state for native clients and their topics. It never touches a message: publishers'
/// buffers are spliced into the one rOut that has the subscribers, and `SubscriptionQueue`s do the
/// rest. Any thread may use it.
class BrokerCore {
 public:
  using Reporter = std::function<Broker::Report(const rocketnet::Rights&)>;

  /// `report` produces the reply to kReport. It runs with no lock held. `bridge` is null in a
  /// broker that stores no topics, and must otherwise be stopped before this is destroyed.
  BrokerCore(const Runtime& runtime, const BrokerOptions& options, Router& router, Bridge* bridge,
             Reporter report);
  BrokerCore(const BrokerCore&) = delete;
  BrokerCore& operator=(const BrokerCore&) = delete;
  ~BrokerCore();

  /// Takes a new connection. Call it in a listener's callback.
  void accept(rocketbufs::Connection& connection);
  /// Handles a queue's gaining a subscriber. On return, the queue sees every message that arrives.
  void on_queue_subscribed();
  /// Handles a topic's becoming stored. On return, no message that arrives for it is spliced.
  void on_topic_stored(const std::string& topic);
  /// Disconnects a topic's plain subscribers, which then report a gap.
  void disconnect_plain_subscribers(const std::string& topic, const Error& why);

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
    PublisherState(const rocketbufs::Connection& connection, BrokerCore& core)
        : input(connection, core.router_, core.out_, core.bridge_) {}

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

    // The rest is for a broker that stores topics.
    std::unordered_multimap<bid_t, Bridge::Watch> watches{};
    std::unordered_map<bid_t, std::unique_ptr<DurableMember>> members{};
    /// The requests that wait for the bridge, numbered in the order of their arrival.
    std::set<std::uint64_t> open_steps{};
    std::uint64_t last_step = 0;
    /// The id of each kSync that waits, with the last step that it waits for.
    rocketnet::internal::Queue<std::pair<std::uint32_t, std::uint64_t>> held_syncs{};
  };
  /// The end of a subscriber's request. It runs with the lock held, if the subscriber is still
  /// there.
  using Continuation = std::function<void(SubscriberState&, const Result<void>&)>;

  void add_publisher(const rocketbufs::Connection& connection);
  void on_publisher_message(ClientId id, Bytes bytes);
  [[nodiscard]] Result<void> open_topic(ClientId id, PublisherInput& input,
                                        const ControlMessage& message);
  void close_topic(ClientId id, PublisherState& publisher, bid_t publisher_bid);
  [[nodiscard]] ControlMessage reply_or_reclaim(const ControlMessage& request,
                                                const Result<bid_t>& outcome);
  [[nodiscard]] ControlMessage tell_if_stored(const rocketbufs::Connection& client,
                                              const ControlMessage& request, Right wanted) const;
  [[nodiscard]] static Result<void> add_wait(PublisherState& publisher,
                                             const ControlMessage& message);
  void complete_waits(ClientId id);
  void recheck_waits();
  void on_publisher_lost(ClientId id, const Error& why);

  void on_subscriber_message(rocketbufs::Connection& connection, Bytes bytes);
  void on_admin_message(rocketbufs::Connection& connection,
                        const std::optional<ControlMessage>& message);
  void on_join_request(SubscriberState& subscriber, const ControlMessage& message);
  [[nodiscard]] Result<bid_t> join(SubscriberState& subscriber, const ControlMessage& message);
  [[nodiscard]] Result<bid_t> add_queue(SubscriberState& subscriber, const ControlMessage& message);
  void start_routing();
  void change_group(const rocketbufs::Connection& connection, const ControlMessage& message);
  void on_subscription(const rocketbufs::Connection& connection, bid_t bid, bool subscribed);
  void update_plain_sender(bid_t bid, const TopicTable::Topic& topic);
  void on_room(bid_t bid);
  void leave(SubscriberState& subscriber, bid_t bid, bool is_orderly = true);
  void drain(SubscriberState& subscriber);
  void close_once_sent(SubscriberState& subscriber);
  [[nodiscard]] std::set<bid_t> topics_of(const SubscriberState& subscriber) const;
  void on_subscriber_lost(const rocketbufs::Connection& connection, const Error& why);

  // These are in broker_core_stored.cc, and need the bridge.
  [[nodiscard]] Bridge::Done continue_with(SubscriberState& subscriber, Continuation next);
  void sync(SubscriberState& subscriber, std::uint32_t request_id);
  void answer_syncs(SubscriberState& subscriber);
  [[nodiscard]] Result<void> start_subscription(SubscriberState& subscriber,
                                                const ControlMessage& message);
  [[nodiscard]] Result<void> start_membership(SubscriberState& subscriber,
                                              const ControlMessage& message,
                                              const QueueRequest& request);
  void refuse_for_now(const SubscriberState& subscriber, const ControlMessage& request,
                      const Error& why);
  void leave_stored(SubscriberState& subscriber, bid_t bid, bool is_orderly);
  void drain_stored(SubscriberState& subscriber);
  void delete_durable_group(const rocketbufs::Connection& connection, const ControlMessage& message,
                            const QueueRequest& request);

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
  const bool needs_plain_senders_;  ///< Whether some messages cannot be spliced.
  const std::size_t queue_budget_;
  const Duration stall_timeout_;
  Duration group_grace_;
  const Duration tick_period_;
  const ControlMessage welcome_;
  const Reporter report_;
  Router& router_;
  Bridge* const bridge_;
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
