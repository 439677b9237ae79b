#include "rbmq/router.h"

#include <fmt/core.h>

#include "rbmq/routing_costs.h"
#include "resp/glob.h"

namespace rbmq::internal {
namespace {

/// A Redis channel is taken letter by letter, so one with `*` in it must stay out of the tree.
bool goes_in_tree(const SubscriptionQueue::Spec& spec) {
  return spec.kind == SubscriptionQueue::Kind::kRedisChannel
             ? is_topic(spec.pattern)
             : spec.kind != SubscriptionQueue::Kind::kRedisPattern;
}

}  // namespace

void Router::Node::collect(Parts rest, Taps& found) const {
  const auto take_all = [&](const Node& node) {
    found.insert(found.end(), node.taps.begin(), node.taps.end());
  };
  if (rest.empty()) return take_all(*this);
  if (const auto tail = children.find(">"); tail != children.end()) take_all(*tail->second);
  for (const std::string_view part : {rest.take(), std::string_view("*")}) {
    if (const auto child = children.find(part); child != children.end())
      child->second->collect(rest, found);
  }
}

void Router::Node::remove(Parts rest, const std::shared_ptr<SubscriptionQueue>& tap) {
  if (rest.empty()) return (void)std::erase(taps, tap);
  const auto child = children.find(rest.take());
  child->second->remove(rest, tap);
  if (child->second->taps.empty() && child->second->children.empty()) children.erase(child);
}

Result<void> Router::check_count() const {
  if (all_.size() - bridges_ < most_) return {};
  return fail(Errc::kLimit,
              fmt::format("the broker is at its limit of {} queues; raise max-topics, "
                          "or delete groups that are no longer used",
                          most_));
}

Result<void> Router::check_room() const {
  if (budget.left() < 4 * kQueueCost) return fail(routing_budget_is_spent());
  const std::lock_guard lock(mutex_);
  return check_count();
}

Result<void> Router::add(const std::shared_ptr<SubscriptionQueue>& tap) {
  const std::lock_guard lock(mutex_);
  ByteBudget::Charge charge;
  if (tap->spec.kind == SubscriptionQueue::Kind::kBridge) {
    ++bridges_;
  } else if (auto room = check_count(); !room) {
    return room;
  } else if (!charge.resize(budget, kQueueCost + name_cost(tap->spec.pattern))) {
    return fail(routing_budget_is_spent());
  }
  all_.emplace(tap, std::move(charge));
  if (tap->spec.kind == SubscriptionQueue::Kind::kRedisPattern) globs_.insert(tap);
  if (goes_in_tree(tap->spec)) {
    Node* node = &root_;
    for (Parts parts(tap->spec.pattern); !parts.empty();) {
      auto& child = node->children[std::string(parts.take())];
      if (!child) child = std::make_unique<Node>();
      node = child.get();
    }
    node->taps.push_back(tap);
  }
  ++generation_;
  return {};
}

void Router::unlist(const std::shared_ptr<SubscriptionQueue>& tap) {
  if (const std::lock_guard lock(mutex_); all_.erase(tap) > 0) {
    if (tap->spec.kind == SubscriptionQueue::Kind::kBridge) --bridges_;
    globs_.erase(tap);
    if (goes_in_tree(tap->spec)) root_.remove(Parts(tap->spec.pattern), tap);
    ++generation_;
  }
}

std::uint64_t Router::remove(const std::shared_ptr<SubscriptionQueue>& tap) {
  unlist(tap);
  return tap->close();
}

Taps Router::match(std::string_view topic, Origin origin) const {
  Taps found;
  if (!is_topic(topic)) return found;
  const std::lock_guard lock(mutex_);
  root_.collect(Parts(topic), found);
  // Splices serve a bridge's subscribers, and the Redis port its own.
  const auto served = origin == Origin::kNative ? SubscriptionQueue::Kind::kBridge
                                                : SubscriptionQueue::Kind::kRedisChannel;
  std::erase_if(found, [&](const auto& tap) { return tap->spec.kind == served; });
  if (origin == Origin::kRedis) return found;
  for (const auto& tap : globs_) {
    if (rocketnet::resp::glob_matches(tap->spec.pattern, topic)) found.push_back(tap);
  }
  return found;
}

Taps Router::all() const {
  const std::lock_guard lock(mutex_);
  Taps found;
  for (const auto& [tap, charge] : all_) found.push_back(tap);
  return found;
}

}  // namespace rbmq::internal
