#pragma once

#include <unordered_map>
#include <unordered_set>

#include "rbmq/router.h"
#include "rbmq/stored_input.h"
#include "rocketbufs/rin.h"

namespace rbmq::internal {

/// The broker's input from one publisher. Splices carry its messages to plain subscribers, and this
/// class first copies them to matching queues. Those of a stored topic go to its log instead. It
/// belongs to the connection's worker.
class PublisherInput {
 public:
  struct Topic {
    bid_t bid;  ///< The broker's id for the topic.
    std::string name;
    std::shared_ptr<Waiter> waiter;
    Route route{};
    std::shared_ptr<StoredInput> stored{};  ///< While there is one, the topic is not spliced.
  };

  /// `bridge` is null in a broker that stores no topics.
  PublisherInput(const rocketbufs::Connection& connection, Router& router, rocketbufs::rOut& out,
                 Bridge* bridge)
      : router_(router), out_(out), bridge_(bridge), in_(connection) {}
  PublisherInput(const PublisherInput&) = delete;
  PublisherInput& operator=(const PublisherInput&) = delete;
  ~PublisherInput();

  /// Subscribes to a topic and splices it, from the publisher's id to the broker's.
  [[nodiscard]] Result<void> add_topic(bid_t publisher_bid, bid_t bid, const std::string& name);
  void remove_topic(bid_t publisher_bid);
  [[nodiscard]] const std::unordered_map<bid_t, Topic>& topics() const { return topics_; }

  /// Starts to look at messages, for queues and logs; until then they cost no callback. Any thread
  /// may call these two.
  void start_routing();
  [[nodiscard]] rocketbufs::rIn& in() { return in_; }

 private:
  void on_data(bid_t publisher_bid, Bytes payload);
  [[nodiscard]] Result<void> splice(bid_t publisher_bid, bid_t bid);
  /// Returns false if the topic is no longer stored, and the message is to be routed after all.
  [[nodiscard]] bool store(bid_t publisher_bid, Topic& topic, Bytes payload);
  void refuse(bid_t publisher_bid, const Error& why);
  void defer_or_refuse(bid_t publisher_bid, const Result<void>& accepted);
  void resume_if_suspended(bid_t publisher_bid);

  Router& router_;
  rocketbufs::rOut& out_;
  Bridge* const bridge_;
  std::atomic<bool> is_routing_ = false;
  std::unordered_map<bid_t, Topic> topics_;
  std::unordered_set<bid_t> suspended_;  ///< Topics that the publisher was told are refused.
  rocketbufs::rIn in_;                   ///< Last, so that its callbacks stop first.
};

}  // namespace rbmq::internal
