#include "rbmq/router.h"

#include <fmt/core.h>

#include "rbmq/routing_costs.h"
#include "resp/glob.h"

namespace rbmq::internal {
namespace {

/// Whether a queue goes in the trie. A Redis channel is literal, so one with `*` in it must not.
bool goes_in_tree(const SubscriptionQueue::Spec& spec) {
  return spec.kind == SubscriptionQueue::Kind::kRedisChannel
             ? is_topic(spec.pattern)
             : spec.kind != SubscriptionQueue::Kind::kRedisPattern;
}

}  // namespace

void Router::Node::collect(NameParts rest, QueueList& found) const {
  const auto take_all = [&](const Node& node) {
    found.insert(found.end(), node.queues.begin(), node.queues.end());
  };
  if (rest.empty()) return take_all(*this);
  if (const auto tail = children.find(">"); tail != children.end()) take_all(*tail->second);
  for (const std::string_view part : {rest.take(), std::string_view("*")}) {
    if (const auto child = children.find(part); child != children.end())
      child->second->collect(rest, found);
  }
}

void Router::Node::remove(NameParts rest, const std::shared_ptr<SubscriptionQueue>& queue) {
  if (rest.empty()) return (void)std::erase(queues, queue);
  const auto child = children.find(rest.take());
  child->second->remove(rest, queue);
  if (child->second->queues.empty() && child->second->children.empty()) children.erase(child);
}

Result<void> Router::check_count() const {
  if (all_.size() - bridges_ < max_count_) return {};
  return fail(Errc::kLimit,
              fmt::format("the broker is at its limit of {} queues; raise max-topics, "
                          "or delete groups that are no longer used",
                          max_count_));
}

Result<void> Router::check_room() const {
  if (budget.left() < 4 * kQueueCost) return fail(routing_budget_exhausted());
  const std::lock_guard lock(mutex_);
  return check_count();
}

Result<void> Router::add(const std::shared_ptr<SubscriptionQueue>& queue) {
  const std::lock_guard lock(mutex_);
  ByteBudget::Charge charge(budget);
  if (queue->spec.kind == SubscriptionQueue::Kind::kBridge) {
    ++bridges_;
  } else if (auto room = check_count(); !room) {
    return room;
  } else if (!charge.try_resize(kQueueCost + name_cost(queue->spec.pattern))) {
    return fail(routing_budget_exhausted());
  }
  all_.emplace(queue, std::move(charge));
  if (queue->spec.kind == SubscriptionQueue::Kind::kRedisPattern) globs_.insert(queue);
  if (goes_in_tree(queue->spec)) {
    Node* node = &root_;
    for (NameParts parts(queue->spec.pattern); !parts.empty();) {
      auto& child = node->children[std::string(parts.take())];
      if (!child) child = std::make_unique<Node>();
      node = child.get();
    }
    node->queues.push_back(queue);
  }
  ++generation_;
  return {};
}

void Router::stop_routing(const std::shared_ptr<SubscriptionQueue>& queue) {
  if (const std::lock_guard lock(mutex_); all_.erase(queue) > 0) {
    if (queue->spec.kind == SubscriptionQueue::Kind::kBridge) --bridges_;
    globs_.erase(queue);
    if (goes_in_tree(queue->spec)) root_.remove(NameParts(queue->spec.pattern), queue);
    ++generation_;
  }
}

std::uint64_t Router::remove(const std::shared_ptr<SubscriptionQueue>& queue) {
  stop_routing(queue);
  return queue->close();
}

QueueList Router::match(std::string_view topic, Origin origin) const {
  QueueList found;
  if (!is_topic(topic)) return found;
  const std::lock_guard lock(mutex_);
  root_.collect(NameParts(topic), found);
  // Splices already serve a bridge's subscribers, and the Redis port serves its own.
  const auto served = origin == Origin::kNative ? SubscriptionQueue::Kind::kBridge
                                                : SubscriptionQueue::Kind::kRedisChannel;
  std::erase_if(found, [&](const auto& queue) { return queue->spec.kind == served; });
  if (origin == Origin::kRedis) return found;
  for (const auto& queue : globs_) {
    if (rocketnet::resp::glob_matches(queue->spec.pattern, topic)) found.push_back(queue);
  }
  return found;
}

QueueList Router::all() const {
  const std::lock_guard lock(mutex_);
  QueueList found;
  for (const auto& [queue, charge] : all_) found.push_back(queue);
  return found;
}

}  // namespace rbmq::internal
