#pragma once

#include <algorithm>
#include <map>
#include <unordered_set>

#include "rbmq/names.h"
#include "rbmq/subscription_queue.h"

namespace rbmq::internal {

using Taps = std::vector<std::shared_ptr<SubscriptionQueue>>;

enum class Origin : std::uint8_t { kNative, kRedis };

/// The taps that one sender's messages on one topic go to.
struct Route {
  Taps taps;
  std::uint64_t generation = 0;  ///< 0 if there is no memory to keep it.
  ByteBudget::Charge charge{};

  /// All or nothing: if one tap is full, none gets it, and `waiter` will be woken.
  [[nodiscard]] bool try_send(const QueuedMessage& letter,
                              const std::shared_ptr<Waiter>& waiter) const {
    if (!std::ranges::all_of(taps, [&](const auto& tap) { return tap->has_room(letter, waiter); }))
      return false;
    std::shared_ptr<SharedMessage> shared;
    for (const auto& tap : taps) tap->push(letter, shared);
    waiter->end_turn();
    return true;
  }

  /// After `try_send` has failed. Errors: those of `SubscriptionQueue::check_refusal`.
  [[nodiscard]] Result<void> check_refusal(const QueuedMessage& letter) const {
    for (const auto& tap : taps) {
      if (auto accepted = tap->check_refusal(letter); !accepted) return accepted;
    }
    return {};
  }

  /// After each use.
  void drop_unless_kept() {
    if (generation == 0) [[unlikely]] {
      taps = Taps();
    }
  }
};

/// Finds the taps that match a topic. Any thread may use it.
class Router {
 public:
  explicit Router(const BrokerOptions& options)
      : ledger(options.queue_budget), budget(options.routing_budget), most_(options.max_topics) {}

  /// Errors: kLimit, but never for a bridge, of which a topic has one at most.
  [[nodiscard]] Result<void> add(const std::shared_ptr<SubscriptionQueue>& tap);
  /// Errors: kLimit (it is at its limit).
  [[nodiscard]] Result<void> check_room() const;
  /// It gets no more messages, and keeps those that it has.
  void unlist(const std::shared_ptr<SubscriptionQueue>& tap);
  /// Also closes it. Returns how many messages it held.
  std::uint64_t remove(const std::shared_ptr<SubscriptionQueue>& tap);

  /// Costs one load unless taps have come or gone. A name that is not a topic's matches nothing.
  void refresh(Route& route, std::string_view topic, Origin origin) {
    const std::uint64_t generation = generation_.load(std::memory_order_acquire);
    if (route.generation == generation) return;
    route = {match(topic, origin), generation};
    if (!route.charge.resize(budget, route.taps.capacity() * sizeof(route.taps[0])))
      route.generation = 0;
  }
  [[nodiscard]] Taps match(std::string_view topic, Origin origin) const;
  [[nodiscard]] Taps all() const;

  QueueLedger ledger;
  ByteBudget budget;  ///< `BrokerOptions::routing_budget`.

 private:
  /// A tree of patterns, part by part.
  struct Node {
    Taps taps;
    std::map<std::string, std::unique_ptr<Node>, std::less<>> children;

    void collect(Parts rest, Taps& found) const;
    void remove(Parts rest, const std::shared_ptr<SubscriptionQueue>& tap);
  };

  [[nodiscard]] Result<void> check_count() const;

  const std::size_t most_;
  std::atomic<std::uint64_t> generation_ = 1;
  mutable std::mutex mutex_;
  Node root_;
  std::unordered_set<std::shared_ptr<SubscriptionQueue>> globs_;
  std::unordered_map<std::shared_ptr<SubscriptionQueue>, ByteBudget::Charge> all_;
  std::size_t bridges_ = 0;
};

}  // namespace rbmq::internal
