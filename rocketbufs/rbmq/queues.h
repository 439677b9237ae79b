#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "rbmq/group.h"
#include "rbmq/router.h"

namespace rbmq::internal {

/// Buffer ids from here up are for queues, and those below for topics.
inline constexpr bid_t kFirstQueueBid = 1U << 31;

/// The taps that feed native subscribers, with the buffers that they send from.
/// The switchboard's lock guards it.
class Queues {
 public:
  Queues(const BrokerOptions& options, Router& router, rocketbufs::rOut& out)
      : queue_bytes_(options.queue_bytes), router_(router), out_(out) {}

  /// Returns the buffer that the subscriber must ask for. `activity` is for `Group::join`.
  /// Errors: kLimit.
  [[nodiscard]] Result<bid_t> subscribe(const rocketbufs::Connection& connection,
                                        const QueueRequest& request, const std::uint64_t& activity);
  void leave(bid_t bid);
  void acknowledge(bid_t bid, std::uint32_t ticket);

  /// Gives the topic `bid` a bridge for as long as it has plain subscribers.
  void update_bridge(bid_t bid, const std::string& topic, std::size_t subscribers);

  /// The tap that sends from a buffer, if any still does.
  [[nodiscard]] std::shared_ptr<SubscriptionQueue> find(bid_t bid) const;

  /// Finds the group if it exists. It lasts until it is deleted. Errors: kLimit.
  [[nodiscard]] Result<std::shared_ptr<Group>> create_group(const QueueRequest& request);
  /// Returns how many messages it held. Errors: kNotFound, kExists.
  [[nodiscard]] Result<std::uint64_t> delete_group(const QueueRequest& request, bool discard);

  /// `Group::tick`, for each. Logs those that have begun to refuse.
  [[nodiscard]] std::vector<Group::Overdue> tick(Duration period, Duration grace,
                                                 bool memory_is_short);
  [[nodiscard]] std::size_t refusing_groups() const { return refusing_.size(); }
  /// Errors: kLost, naming the groups that hold messages.
  [[nodiscard]] Result<void> check_groups_are_empty() const;

 private:
  using GroupName = std::pair<std::string, std::string>;  ///< Its pattern, and its own.

  struct Subscription {
    std::shared_ptr<SubscriptionQueue> tap;
    ByteBudget::Charge charge{};  ///< A member's.
  };

  [[nodiscard]] Result<Subscription> join_group(const SubscriptionQueue::Reader& reader,
                                                const QueueRequest& request,
                                                const std::uint64_t& activity);
  [[nodiscard]] Result<Subscription> add_feed(const SubscriptionQueue::Reader& reader,
                                              const QueueRequest& request);

  const std::size_t queue_bytes_;
  Router& router_;
  rocketbufs::rOut& out_;
  bid_t last_bid_ = kFirstQueueBid;
  std::unordered_map<bid_t, Subscription> by_bid_;
  std::map<GroupName, std::shared_ptr<Group>> groups_;
  std::set<const Group*> refusing_;
};

}  // namespace rbmq::internal
