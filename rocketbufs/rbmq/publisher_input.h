#pragma once

#include <unordered_map>
#include <unordered_set>

#include "rbmq/router.h"
#include "rocketbufs/rin.h"

namespace rbmq::internal {

/// What comes from one publisher. Splices take it to plain subscribers unseen; this shows it to the
/// taps first. It belongs to the connection's worker, except where noted.
class PublisherInput {
 public:
  struct Topic {
    bid_t bid;  ///< The broker's number for it.
    std::string name;
    std::shared_ptr<Waiter> waiter;
    Route route{};
  };

  PublisherInput(const rocketbufs::Connection& connection, Router& router)
      : router_(router), in_(connection) {}
  PublisherInput(const PublisherInput&) = delete;
  PublisherInput& operator=(const PublisherInput&) = delete;
  ~PublisherInput();

  /// `own` is the publisher's number for it.
  void add_topic(bid_t own, bid_t bid, const std::string& name);
  void remove_topic(bid_t own);
  [[nodiscard]] const std::unordered_map<bid_t, Topic>& topics() const { return topics_; }

  /// Until this, messages cost no callback at all. Any thread may call these two.
  void start_tapping();
  [[nodiscard]] rocketbufs::rIn& in() { return in_; }

 private:
  void on_data(bid_t own, Bytes message);
  void hold_back(bid_t own, const Result<void>& accepted);
  void resume_if_suspended(bid_t own);

  Router& router_;
  std::unordered_map<bid_t, Topic> topics_;
  std::unordered_set<bid_t> suspended_;  ///< The publisher has been told that they are refused.
  rocketbufs::rIn in_;                   ///< Last, so that its callbacks stop first.
};

}  // namespace rbmq::internal
