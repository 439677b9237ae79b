#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "rbmq/publisher_input.h"
#include "rbmq/queues.h"
#include "rbmq/topics.h"
#include "rocketbufs/rocketbufs.h"

namespace rbmq::internal {

/// Connects a broker's native clients to their topics. Messages never pass through its code: each
/// publisher's buffers are spliced into the one rOut that has the subscribers, and taps do the
/// rest. Any thread may use it.
class BrokerCore {
 public:
  /// `report` answers observers. It runs with no lock held.
  BrokerCore(const Runtime& runtime, const BrokerOptions& options, Router& router,
             std::function<Broker::Report()> report);
  BrokerCore(const BrokerCore&) = delete;
  BrokerCore& operator=(const BrokerCore&) = delete;
  ~BrokerCore();

  /// In a listener's callback.
  void admit(rocketbufs::Connection& connection);
  /// A tap has gained a subscriber. On return it sees every message that arrives.
  void note_tap();

  /// Nothing then waits for a group's member to come.
  void close_publishers(const Error& why);
  void close_subscribers(const Error& why);
  [[nodiscard]] Result<void> flush(Duration timeout) { return out_.flush(timeout); }
  /// Whether it could take a new topic, subscription and message. Errors: kLimit, kNoMemory.
  [[nodiscard]] Result<void> check_capacity() const;
  /// Errors: kLost.
  [[nodiscard]] Result<void> check_groups_are_empty() const;
  [[nodiscard]] Broker::Statistics statistics() const;
  /// One for each topic, with its plain subscribers.
  [[nodiscard]] std::vector<Broker::Entry> entries() const;

 private:
  struct PublisherState {
    struct Wait {
      bid_t own;  ///< The publisher's number for the topic.
      std::size_t subscribers;
    };
    PublisherState(const rocketbufs::Connection& connection, Router& router)
        : intake(connection, router) {}

    std::map<std::uint32_t, Wait> waits;  ///< By request.
    Duration hoarded_for{};               ///< It has been stopped, with what others need.
    PublisherInput intake;
  };
  struct SubscriberState {
    rocketbufs::Connection connection;
    std::multiset<bid_t> topics{};  ///< Once for each kJoin.
    std::set<bid_t> queues{};
    std::unordered_set<bid_t> buffers{};  ///< Those of both that it has subscribed to.
    std::size_t queues_subscribed = 0;
    Duration unsubscribed_for{};  ///< A queue has waited for it to subscribe.
    std::uint64_t activity = 0;   ///< Its acknowledgements and keep-alives.
    bool draining = false;
  };

  void add_publisher(const rocketbufs::Connection& connection);
  void on_publisher_note(ClientId id, Bytes bytes);
  [[nodiscard]] Result<void> open_topic(ClientId id, PublisherInput& intake,
                                        const ControlMessage& note);
  void close_topic(ClientId id, PublisherState& publisher, bid_t own);
  [[nodiscard]] ControlMessage answer_request(const ControlMessage& request,
                                              const Result<bid_t>& outcome);
  [[nodiscard]] static Result<void> add_wait(PublisherState& publisher, const ControlMessage& note);
  void end_waits(ClientId id);
  void review_waits();
  void on_publisher_lost(ClientId id, const Error& why);

  void on_subscriber_note(rocketbufs::Connection& connection, Bytes bytes);
  void on_observer_note(rocketbufs::Connection& connection,
                        const std::optional<ControlMessage>& note);
  [[nodiscard]] Result<bid_t> join(SubscriberState& subscriber, const ControlMessage& note);
  [[nodiscard]] Result<bid_t> add_queue(SubscriberState& subscriber, const ControlMessage& note);
  void start_tapping();
  [[nodiscard]] ControlMessage change_group(const ControlMessage& note);
  void on_subscription(const rocketbufs::Connection& connection, bid_t bid, bool subscribed);
  void update_bridge(bid_t bid, const Topics::Topic& topic);
  void on_room(bid_t bid);
  void leave(SubscriberState& subscriber, bid_t bid);
  void drain(SubscriberState& subscriber);
  [[nodiscard]] std::set<bid_t> topics_of(const SubscriberState& subscriber) const;
  void on_subscriber_lost(const rocketbufs::Connection& connection, const Error& why);

  // In switchboard_stalls.cc.
  void tick();
  void on_stall(const rocketbufs::Connection& connection, bid_t bid, Duration lasted);
  void check_publishers(bool is_full);
  void check_subscribers();
  void cut_off(const rocketbufs::Connection& connection, const std::string& why);
  [[nodiscard]] bool has_stalled(Duration lasted) const;
  [[nodiscard]] bool queue_memory_is_short() const;
  [[nodiscard]] Result<void> check_room() const;

  static void tell(PublisherState& publisher, const ControlMessage& note);
  void tell(const rocketbufs::Connection& subscriber, const ControlMessage& note);

  const Runtime runtime_;
  const bool bridges_;  ///< There is a Redis port.
  const std::size_t queue_budget_;
  const Duration stall_timeout_;
  Duration group_grace_;
  const Duration tick_period_;
  const ControlMessage welcome_;
  const std::function<Broker::Report()> report_;
  Router& router_;
  mutable std::mutex mutex_;
  Topics topics_;
  Queues queues_;
  std::unordered_map<ClientId, PublisherState> publishers_;
  std::unordered_map<ClientId, SubscriberState> subscribers_;
  std::set<ClientId> waiting_;  ///< Publishers that may have waits.
  bool tapping_ = false;
  bool was_at_capacity_ = false;
  rocketnet::Clock::time_point next_crowded_note_{};
  bool stopping_ = false;
  // Last, so that their callbacks stop first.
  rocketbufs::Timer review_{runtime_, [this] { review_waits(); }};
  rocketbufs::Timer ticker_{runtime_, [this] { tick(); }};
  rocketbufs::rOut out_;
};

}  // namespace rbmq::internal
