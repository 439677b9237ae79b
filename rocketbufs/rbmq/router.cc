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
  if (all_.size() - plain_senders_ < max_count_) return {};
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
  if (queue->spec.kind == SubscriptionQueue::Kind::kPlain) {
    ++plain_senders_;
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
    if (queue->spec.kind == SubscriptionQueue::Kind::kPlain) --plain_senders_;
    globs_.erase(queue);
    if (goes_in_tree(queue->spec)) root_.remove(NameParts(queue->spec.pattern), queue);
    ++generation_;
  }
}

std::uint64_t Router::remove(const std::shared_ptr<SubscriptionQueue>& queue) {
  stop_routing(queue);
  return queue->close();
}

void Router::fill(Route& route, std::string_view topic, Origin origin) const {
  using Kind = SubscriptionQueue::Kind;
  if (!is_topic(topic)) return;
  const std::lock_guard lock(mutex_);
  if (!stored_.empty()) {
    if (const auto found = stored_.find(topic); found != stored_.end())
      route.stored = found->second;
  }
  root_.collect(NameParts(topic), route.queues);
  // Splices already serve plain subscribers, the Redis port serves its own, and each group reads a
  // log for itself.
  std::erase_if(route.queues, [&](const auto& queue) {
    if (origin == Origin::kLog) return !queue->spec.group.empty();
    return queue->spec.kind == (origin == Origin::kNative ? Kind::kPlain : Kind::kRedisChannel);
  });
  if (origin == Origin::kRedis) return;
  for (const auto& queue : globs_) {
    if (rocketnet::resp::glob_matches(queue->spec.pattern, topic)) route.queues.push_back(queue);
  }
}

QueueList Router::match(std::string_view topic, Origin origin) const {
  Route route;
  fill(route, topic, origin);
  return std::move(route.queues);
}

void Router::set_stored(const std::string& topic, TopicId id) {
  const std::lock_guard lock(mutex_);
  id == 0 ? (void)stored_.erase(topic) : (void)stored_.insert_or_assign(topic, id);
  ++generation_;
}

bool Router::is_stored(std::string_view topic) const {
  const std::lock_guard lock(mutex_);
  return stored_.contains(topic);
}

QueueList Router::all() const {
  const std::lock_guard lock(mutex_);
  QueueList found;
  for (const auto& [queue, charge] : all_) found.push_back(queue);
  return found;
}

}  // namespace rbmq::internal
