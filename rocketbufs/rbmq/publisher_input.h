#pragma once

#include <unordered_map>
#include <unordered_set>

#include "rbmq/router.h"
#include "rocketbufs/rin.h"

namespace rbmq::internal {

/// The broker's input from one publisher. Splices carry its messages to plain subscribers, and this
/// class first copies them to matching queues. It belongs to the connection's worker.
class PublisherInput {
 public:
  struct Topic {
    bid_t bid;  ///< The broker's id for the topic.
    std::string name;
    std::shared_ptr<Waiter> waiter;
    Route route{};
  };

  PublisherInput(const rocketbufs::Connection& connection, Router& router)
      : router_(router), in_(connection) {}
  PublisherInput(const PublisherInput&) = delete;
  PublisherInput& operator=(const PublisherInput&) = delete;
  ~PublisherInput();

  /// Adds a topic, under the publisher's id and the broker's.
  void add_topic(bid_t publisher_bid, bid_t bid, const std::string& name);
  void remove_topic(bid_t publisher_bid);
  [[nodiscard]] const std::unordered_map<bid_t, Topic>& topics() const { return topics_; }

  /// Starts copying to queues; until then messages cost no callback. Any thread may call these two.
  void start_routing();
  [[nodiscard]] rocketbufs::rIn& in() { return in_; }

 private:
  void on_data(bid_t publisher_bid, Bytes payload);
  void defer_or_refuse(bid_t publisher_bid, const Result<void>& accepted);
  void resume_if_suspended(bid_t publisher_bid);

  Router& router_;
  std::unordered_map<bid_t, Topic> topics_;
  std::unordered_set<bid_t> suspended_;  ///< Topics that the publisher was told are refused.
  rocketbufs::rIn in_;                   ///< Last, so that its callbacks stop first.
};

}  // namespace rbmq::internal
