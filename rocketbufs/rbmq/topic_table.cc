#include "rbmq/topic_table.h"

#include <fmt/core.h>

#include "rbmq/routing_costs.h"
#include "rbmq/topic_names.h"

namespace rbmq::internal {
namespace {

std::size_t topic_cost(std::string_view name, std::size_t publishers, std::size_t joins) {
  return name_cost(name) + publishers * kPublishedTopicCost + joins * kPlainSubscriptionCost +
         (joins > 0 ? kPlainSenderCost : 0) + publishers * joins * kSpliceCost;
}

}  // namespace

Result<bid_t> TopicTable::open(const std::string& name, Role role) {
  auto bid = find_or_make(name);
  if (!bid) return bid;
  Topic& topic = at(*bid);
  const std::size_t publishers = topic.publishers.size() + (role == Role::kPublisher ? 1 : 0);
  const std::size_t joins = topic.joins + (role == Role::kSubscriber ? 1 : 0);
  if (topic.charge.try_resize(topic_cost(name, publishers, joins))) return bid;
  on_client_left(*bid);
  return fail(routing_budget_exhausted());
}

Result<void> TopicTable::check_room() const {
  if (size() < max_count_) return {};
  return fail(Errc::kLimit,
              fmt::format("the broker is at its limit of {} topics; raise max-topics", max_count_));
}

Result<bid_t> TopicTable::find_or_make(const std::string& name) {
  if (const auto known = by_name_.find(name); known != by_name_.end()) return known->second;
  if (auto valid = check_topic(name); !valid) return fail(valid.error());
  if (auto room = check_room(); !room) return fail(room.error());
  // An id is reused as late as possible, since the old topic's data may be in flight.
  do {
    last_bid_ = (last_bid_ + 1) % end_bid_;
  } while (by_bid_.contains(last_bid_));
  Topic topic{.name = name, .charge = ByteBudget::Charge(budget_)};
  by_name_.emplace(by_bid_.emplace(last_bid_, std::move(topic)).first->second.name, last_bid_);
  return last_bid_;
}

void TopicTable::on_client_left(bid_t bid) {
  Topic& topic = at(bid);
  topic.charge.resize(topic_cost(topic.name, topic.publishers.size(), topic.joins));
  if (!topic.publishers.empty() || !topic.subscribers.empty()) return;
  by_name_.erase(topic.name);
  by_bid_.erase(bid);
}

void TopicTable::collect_matches(std::string_view pattern, std::set<bid_t>& found) const {
  if (const auto exact = by_name_.find(pattern); exact != by_name_.end())
    found.insert(exact->second);
  if (is_topic(pattern)) return;
  for (const auto& [name, bid] : by_name_) {
    if (pattern_matches(pattern, name)) found.insert(bid);
  }
}

std::vector<Broker::Entry> TopicTable::entries() const {
  std::vector<Broker::Entry> all;
  for (const auto& [bid, topic] : by_bid_) {
    all.push_back({.name = topic.name,
                   .publishers = topic.publishers.size(),
                   .subscribers = topic.subscribers.size()});
  }
  return all;
}

}  // namespace rbmq::internal
