#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "rbmq/bridge.h"
#include "rbmq/queue_group.h"
#include "rbmq/router.h"

namespace rbmq::internal {

/// Buffer ids from here up are for queues, and those below for topics.
inline constexpr bid_t kFirstQueueBid = 1U << 31;

/// The queues of native subscribers, by their sending buffers. `BrokerCore`'s lock guards it.
class QueueTable {
 public:
  QueueTable(const BrokerOptions& options, Router& router, rocketbufs::rOut& out, Bridge* bridge)
      : queue_bytes_(options.queue_bytes), router_(router), out_(out), bridge_(bridge) {}

  /// Adds a subscription, and returns the buffer that the subscriber must subscribe to. `activity`
  /// is for `QueueGroup::join`. Errors: kLimit.
  [[nodiscard]] Result<bid_t> subscribe(const rocketbufs::Connection& connection,
                                        const QueueRequest& request, const std::uint64_t& activity);
  void leave(bid_t bid);
  void acknowledge(bid_t bid, std::uint32_t ticket);

  /// Gives the topic `bid` a `PlainSender` for as long as it has plain subscribers.
  void update_plain_sender(bid_t bid, const std::string& topic, std::size_t subscribers);

  /// Returns the queue that sends from a buffer, or null.
  [[nodiscard]] std::shared_ptr<SubscriptionQueue> find(bid_t bid) const;

  /// Creates a group, or finds the existing one. It lasts until it is deleted. Errors: kLimit.
  [[nodiscard]] Result<std::shared_ptr<QueueGroup>> create_group(const QueueRequest& request);
  /// The watch that feeds an existing group on a wildcard with stored records, if there is one.
  [[nodiscard]] Bridge::Watch watch_of(const QueueRequest& request) const;
  /// Checks that a group could be deleted now. Errors: kNotFound, kExists.
  [[nodiscard]] Result<void> check_deletion(const QueueRequest& request, bool discard) const;
  /// Deletes a group, and returns how many messages it held. Errors: as for `check_deletion`.
  [[nodiscard]] Result<std::uint64_t> delete_group(const QueueRequest& request, bool discard);

  /// Ticks every group, and logs those that have begun to refuse messages.
  [[nodiscard]] std::vector<QueueGroup::OverdueMember> tick(Duration period, Duration grace,
                                                            bool memory_is_short);
  [[nodiscard]] std::size_t refusing_groups() const { return refusing_.size(); }
  /// Checks that no group holds messages. Errors: kLost, naming those that do.
  [[nodiscard]] Result<void> check_groups_are_empty() const;

 private:
  using GroupName = std::pair<std::string, std::string>;  ///< The pattern, and the group's name.

  struct Subscription {
    std::shared_ptr<SubscriptionQueue> queue;
    ByteBudget::Charge charge{};  ///< Only a group's member has one.
  };

  [[nodiscard]] Result<Subscription> join_group(const SubscriptionQueue::Recipient& recipient,
                                                const QueueRequest& request,
                                                const std::uint64_t& activity);
  [[nodiscard]] Result<Subscription> add_queue_sender(const SubscriptionQueue::Recipient& recipient,
                                                      const QueueRequest& request);

  void forget_group(const std::shared_ptr<QueueGroup>& group);

  const std::size_t queue_bytes_;
  Router& router_;
  rocketbufs::rOut& out_;
  Bridge* const bridge_;
  bid_t last_bid_ = kFirstQueueBid;
  std::unordered_map<bid_t, Subscription> by_bid_;
  std::map<GroupName, std::shared_ptr<QueueGroup>> groups_;
  std::map<GroupName, Bridge::Watch> watches_;
  std::set<const QueueGroup*> refusing_;
};

}  // namespace rbmq::internal
