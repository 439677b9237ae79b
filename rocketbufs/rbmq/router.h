#pragma once

#include <algorithm>
#include <map>
#include <unordered_set>

#include "rbmq/common/types.h"
#include "rbmq/subscription_queue.h"
#include "rbmq/topic_names.h"

namespace rbmq::internal {

using QueueList = std::vector<std::shared_ptr<SubscriptionQueue>>;

enum class Origin : std::uint8_t { kNative, kRedis, kLog };

/// The cached list of queues that one sender's messages on one topic go to.
struct Route {
  QueueList queues;
  std::uint64_t generation = 0;  ///< 0 if the routing budget has no room to cache it.
  ByteBudget::Charge charge{};
  TopicId stored = 0;  ///< Unless it is 0, publishers' messages go to this stored topic instead.

  /// Pushes to every queue or, if one is full, to none. `waiter` will then be woken.
  [[nodiscard]] bool try_send(const QueuedMessage& message,
                              const std::shared_ptr<Waiter>& waiter) const {
    if (!std::ranges::all_of(queues,
                             [&](const auto& queue) { return queue->has_room(message, waiter); }))
      return false;
    std::shared_ptr<SharedMessage> shared;
    for (const auto& queue : queues) queue->push(message, shared);
    waiter->end_turn();
    return true;
  }

  /// Checks whether a failed `try_send` is a refusal.
  /// Errors: see `SubscriptionQueue::check_refusal`.
  [[nodiscard]] Result<void> check_refusal(const QueuedMessage& message) const {
    for (const auto& queue : queues) {
      if (auto accepted = queue->check_refusal(message); !accepted) return accepted;
    }
    return {};
  }

  /// Frees a route that could not be cached. Call it after each use.
  void drop_unless_kept() {
    if (generation == 0) [[unlikely]] {
      queues = QueueList();
    }
  }
};

/// The index of all queues by pattern, which finds those that match a topic. Any thread may use it.
class Router {
 public:
  explicit Router(const BrokerOptions& options)
      : accounting(options.queue_budget),
        budget(options.routing_budget),
        max_count_(options.max_topics) {}

  /// Adds a queue. Errors: kLimit, but never for a `PlainSender`, of which a topic has one at most.
  [[nodiscard]] Result<void> add(const std::shared_ptr<SubscriptionQueue>& queue);
  /// Checks that another queue could be added. Errors: kLimit.
  [[nodiscard]] Result<void> check_room() const;
  /// Stops routing to a queue, which keeps the messages that it has.
  void stop_routing(const std::shared_ptr<SubscriptionQueue>& queue);
  /// Removes and closes a queue. Returns how many messages it held.
  std::uint64_t remove(const std::shared_ptr<SubscriptionQueue>& queue);

  /// Updates a cached route, in one load if nothing changed. An invalid topic matches nothing.
  void refresh(Route& route, std::string_view topic, Origin origin) {
    const std::uint64_t generation = generation_.load(std::memory_order_acquire);
    if (route.generation == generation) return;
    route = {{}, generation, ByteBudget::Charge(budget)};
    fill(route, topic, origin);
    if (!route.charge.try_resize(route.queues.capacity() * sizeof(route.queues[0])))
      route.generation = 0;
  }
  [[nodiscard]] QueueList match(std::string_view topic, Origin origin) const;
  [[nodiscard]] QueueList all() const;

  /// Records that a topic is stored or, with an `id` of 0, that it no longer is.
  void set_stored(const std::string& topic, TopicId id);
  [[nodiscard]] bool is_stored(std::string_view topic) const;

  QueueAccounting accounting;
  ByteBudget budget;  ///< `BrokerOptions::routing_budget`.

 private:
  /// A node of the trie of patterns, which has one level for each dot-separated part.
  struct Node {
    QueueList queues;
    std::map<std::string, std::unique_ptr<Node>, std::less<>> children;

    void collect(NameParts rest, QueueList& found) const;
    void remove(NameParts rest, const std::shared_ptr<SubscriptionQueue>& queue);
  };

  [[nodiscard]] Result<void> check_count() const;
  void fill(Route& route, std::string_view topic, Origin origin) const;

  const std::size_t max_count_;
  std::atomic<std::uint64_t> generation_ = 1;
  mutable std::mutex mutex_;
  Node root_;
  std::unordered_set<std::shared_ptr<SubscriptionQueue>> globs_;
  std::unordered_map<std::shared_ptr<SubscriptionQueue>, ByteBudget::Charge> all_;
  std::size_t plain_senders_ = 0;
  NameMap<TopicId> stored_;
};

}  // namespace rbmq::internal
