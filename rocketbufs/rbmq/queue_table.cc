#include "rbmq/queue_table.h"

#include <fmt/core.h>

#include "rbmq/queue_sender.h"
#include "rbmq/routing_costs.h"
#include "rocketnet/log.h"

namespace rbmq::internal {

Result<bid_t> QueueTable::subscribe(const rocketbufs::Connection& connection,
                                    const QueueRequest& request, const std::uint64_t& activity) {
  do {
    last_bid_ = (last_bid_ + 1) | kFirstQueueBid;
  } while (by_bid_.contains(last_bid_));
  const SubscriptionQueue::Recipient recipient{connection, last_bid_, request.options.with_records};
  auto added = out_.create_buffer(recipient.bid, kQueueRingSize).and_then([&] {
    return request.options.group.empty() ? add_queue_sender(recipient, request)
                                         : join_group(recipient, request, activity);
  });
  if (!added) {
    (void)out_.destroy_buffer(recipient.bid);
    return fail(added.error());
  }
  by_bid_.emplace(recipient.bid, std::move(*added));
  return recipient.bid;
}

Result<QueueTable::Subscription> QueueTable::add_queue_sender(
    const SubscriptionQueue::Recipient& recipient, const QueueRequest& request) {
  const WhenSlow choice = request.options.when_slow;
  const std::size_t limit = choice == WhenSlow::kBlock ? kBlockingQueueBytes : queue_bytes_;
  std::shared_ptr<SubscriptionQueue> sender = std::make_shared<QueueSender>(
      router_.accounting,
      SubscriptionQueue::Spec{SubscriptionQueue::Kind::kNative, request.pattern, "", choice, limit,
                              recipient.wants_details},
      out_, recipient);
  if (request.only_announces) sender->close();  // A closed queue still counts its subscriber.
  return router_.add(sender).map([&] { return Subscription{sender}; });
}

Result<QueueTable::Subscription> QueueTable::join_group(
    const SubscriptionQueue::Recipient& recipient, const QueueRequest& request,
    const std::uint64_t& activity) {
  ByteBudget::Charge charge(router_.budget);
  if (!charge.try_resize(kQueueCost + request.options.prefetch * kPrefetchSlotCost))
    return fail(routing_budget_exhausted());
  return create_group(request).map([&](const std::shared_ptr<QueueGroup>& group) {
    group->join(recipient, request.options, activity);
    return Subscription{group, std::move(charge)};
  });
}

void QueueTable::leave(bid_t bid) {
  const auto queue = std::move(by_bid_.extract(bid).mapped().queue);
  if (queue->spec.group.empty()) {
    router_.remove(queue);
  } else {
    const auto group = std::static_pointer_cast<QueueGroup>(queue);
    group->leave(bid);
    // On a stored topic the durable group keeps the records, and this one only carries them.
    if (group->subscribers == 0 && router_.is_stored(group->spec.pattern) &&
        group->close_if_empty()) {
      router_.remove(group);
      forget_group(group);
    }
  }
  (void)out_.destroy_buffer(bid);
}

void QueueTable::acknowledge(bid_t bid, std::uint32_t ticket) {
  SubscriptionQueue& queue = *by_bid_.at(bid).queue;
  if (!queue.spec.group.empty()) static_cast<QueueGroup&>(queue).acknowledge(bid, ticket);
}

void QueueTable::update_plain_sender(bid_t bid, const std::string& topic, std::size_t subscribers) {
  auto sender = find(bid);
  if (subscribers == 0) return sender ? leave(bid) : void();
  if (sender) return sender->subscribers.store(subscribers);
  rocketnet::must(out_.create_buffer(bid, kRingSize, {.keep_for_first_subscriber = false}));
  by_bid_[bid].queue = sender = std::make_shared<PlainSender>(router_.accounting, topic, out_, bid);
  sender->subscribers = subscribers;
  rocketnet::must(router_.add(sender));
}

std::shared_ptr<SubscriptionQueue> QueueTable::find(bid_t bid) const {
  const auto found = by_bid_.find(bid);
  return found == by_bid_.end() ? nullptr : found->second.queue;
}

// Groups

namespace {

std::string describe(const SubscriptionQueue& group) {
  return fmt::format("the group {} on {}", rocketnet::quote(group.spec.group),
                     rocketnet::quote(group.spec.pattern));
}

Error still_holds_messages(const SubscriptionQueue& group) {
  return {Errc::kExists,
          fmt::format("{} still holds messages: {}; let a member take them, or give --discard",
                      describe(group), group.entry().queued)};
}

}  // namespace

Result<std::shared_ptr<QueueGroup>> QueueTable::create_group(const QueueRequest& request) {
  const GroupName name{request.pattern, request.options.group};
  if (const auto known = groups_.find(name); known != groups_.end()) return known->second;
  const auto made = std::make_shared<QueueGroup>(
      router_.accounting,
      SubscriptionQueue::Spec{SubscriptionQueue::Kind::kNative, name.first, name.second,
                              WhenSlow::kBlock, queue_bytes_, true},
      out_);
  Result<Bridge::Watch> watch;
  if (bridge_ != nullptr && !is_topic(request.pattern))
    watch = bridge_->watch({Interest::Kind::kWildcard, request.pattern, made});
  if (!watch) return fail(watch.error());
  return router_.add(made).map([&] {
    if (*watch) watches_[name] = *watch;
    return groups_[name] = made;
  });
}

Bridge::Watch QueueTable::watch_of(const QueueRequest& request) const {
  const auto found = watches_.find({request.pattern, request.options.group});
  return found == watches_.end() ? nullptr : found->second;
}

Result<void> QueueTable::check_deletion(const QueueRequest& request, bool discard) const {
  const auto found = groups_.find({request.pattern, request.options.group});
  if (found == groups_.end()) {
    return fail(
        Errc::kNotFound,
        fmt::format("there is no group {} on {}; rbmq stats lists the groups",
                    rocketnet::quote(request.options.group), rocketnet::quote(request.pattern)));
  }
  const QueueGroup& group = *found->second;
  if (group.subscribers > 0) {
    return fail(Errc::kExists, fmt::format("{} still has members: {}; stop them first",
                                           describe(group), group.subscribers.load()));
  }
  return discard || group.entry().queued == 0 ? Result<void>() : fail(still_holds_messages(group));
}

Result<std::uint64_t> QueueTable::delete_group(const QueueRequest& request, bool discard) {
  if (auto allowed = check_deletion(request, discard); !allowed) return fail(allowed.error());
  const auto group = groups_.at({request.pattern, request.options.group});
  if (!discard && !group->close_if_empty()) return fail(still_holds_messages(*group));
  const std::uint64_t discarded = router_.remove(group);
  router_.accounting.dropped += discarded;
  forget_group(group);
  rocketnet::log(rocketnet::LogLevel::kInfo,
                 fmt::format("deleted {}; messages discarded: {}", describe(*group), discarded));
  return discarded;
}

void QueueTable::forget_group(const std::shared_ptr<QueueGroup>& group) {
  const GroupName name{group->spec.pattern, group->spec.group};
  refusing_.erase(group.get());
  watches_.erase(name);
  groups_.erase(name);
}

std::vector<QueueGroup::OverdueMember> QueueTable::tick(Duration period, Duration grace,
                                                        bool memory_is_short) {
  std::vector<QueueGroup::OverdueMember> overdue;
  for (const auto& [name, group] : groups_) {
    group->tick(period, grace, memory_is_short, overdue);
    if (!group->is_refusing()) {
      refusing_.erase(group.get());
    } else if (refusing_.insert(group.get()).second) {
      rocketnet::log(
          rocketnet::LogLevel::kWarning,
          describe(*group) + " is full and has no member at work, so it refuses messages");
    }
  }
  return overdue;
}

Result<void> QueueTable::check_groups_are_empty() const {
  constexpr std::size_t kMaxNamed = 5;
  std::uint64_t total = 0;
  std::size_t holders = 0;
  std::string names;
  for (const auto& [name, group] : groups_) {
    const Broker::Entry entry = group->entry();
    const std::uint64_t held = entry.queued + entry.unacknowledged;
    total += held;
    if (held == 0 || ++holders > kMaxNamed) continue;
    names += fmt::format("{}{} in {}", holders > 1 ? ", " : "", held, describe(*group));
  }
  if (total == 0) return {};
  return fail(Errc::kLost, fmt::format("confirmed messages are lost with the broker: {} ({}{})",
                                       total, names, holders > kMaxNamed ? ", and more" : ""));
}

}  // namespace rbmq::internal
