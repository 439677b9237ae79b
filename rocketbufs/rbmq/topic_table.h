#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>

#include "rbmq/protocol.h"

namespace rbmq::internal {

using ClientId = std::uint64_t;

/// The broker's topics, by name and by id. A topic lasts as long as it has a client.
class TopicTable {
 public:
  struct Topic {
    std::string name;
    /// Its publishers, each with its own id for the topic.
    std::set<std::pair<ClientId, bid_t>> publishers{};
    std::set<ClientId> subscribers{};
    std::size_t joins = 0;  ///< A subscriber may join several times.
    ByteBudget::Charge charge{};
  };

  /// Topics' ids stay below `end_bid`.
  TopicTable(std::size_t max_count, bid_t end_bid, ByteBudget& budget)
      : max_count_(max_count), end_bid_(end_bid), budget_(budget) {}

  enum class Role { kPublisher, kSubscriber };

  /// Finds or makes a topic, and charges for one more client. The caller then adds the client, or
  /// calls `on_client_left`. Errors: kInvalidArgument, kLimit.
  [[nodiscard]] Result<bid_t> open(const std::string& name, Role role);
  /// Refunds a client's charge, and drops the topic if that was its last client.
  void on_client_left(bid_t bid);
  /// Checks that another topic could be made. Errors: kLimit.
  [[nodiscard]] Result<void> check_room() const;

  [[nodiscard]] Topic& at(bid_t bid) { return by_bid_.at(bid); }

  [[nodiscard]] std::size_t size() const { return by_bid_.size(); }
  void collect_matches(std::string_view pattern, std::set<bid_t>& found) const;
  [[nodiscard]] std::vector<Broker::Entry> entries() const;

 private:
  [[nodiscard]] Result<bid_t> find_or_make(const std::string& name);

  const std::size_t max_count_;
  const bid_t end_bid_;
  ByteBudget& budget_;
  bid_t last_bid_ = 0;
  std::unordered_map<bid_t, Topic> by_bid_;
  std::unordered_map<std::string_view, bid_t> by_name_;
};

}  // namespace rbmq::internal
