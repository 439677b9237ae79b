#pragma once

#include <list>
#include <map>
#include <set>
#include <tuple>

#include "rbmq/bridge/feed.h"

namespace rbmq::internal::bridge {

/// The stored topics that subscribers can see, by name.
using TopicIds = std::map<std::string, TopicId, std::less<>>;

/// Keeps a feed for each stored topic that an interest matches, and none for any other. It belongs
/// to the first worker.
class FeedTable {
 public:
  /// Each open feed has a connection to this broker, and one to each other leader of its topic.
  static constexpr std::size_t kMaxOpenFeeds = 4096;

  /// Both must outlive it, and it must be told of each change to `topics`.
  FeedTable(Context& context, const TopicIds& topics) : context_(context), topics_(topics) {}

  void on_created(const std::string& topic);
  void on_deleted(const std::string& topic);

  // These are for tasks, since they may call back.
  void add(const Interest& interest);
  void remove(const Interest& interest);
  void when_ready(const Interest& interest, Bridge::Done done);
  void catch_up(const std::vector<Bridge::Watch>& watches, Bridge::Done done);
  void catch_up_and_pause(Bridge::Done done);

  void add_metrics(rocketnet::Metrics& metrics) const;

 private:
  /// Wildcards and globs sort before names.
  using InterestKey = std::tuple<Interest::Kind, std::string, std::shared_ptr<SubscriptionQueue>>;
  using FeedKey = std::pair<std::string, std::shared_ptr<SubscriptionQueue>>;
  struct Entry {
    std::shared_ptr<Feed> feed;
    std::size_t interests = 0;
  };

  [[nodiscard]] std::vector<FeedKey> feeds_of(const Interest& interest) const;
  Feed& need(const FeedKey& key, StartPosition from);
  void start_new_topic(const FeedKey& key);
  void open(Feed& feed);
  void open_postponed();
  /// Accounts for a feed that has left `feeds_`.
  void on_removed(const FeedKey& key, const Feed& feed);
  void catch_up(const FeedKey& key, Feed& feed, const std::shared_ptr<Barrier>& barrier) const;

  Context& context_;
  const TopicIds& topics_;
  std::map<InterestKey, std::size_t> watches_;
  std::map<FeedKey, Entry> feeds_;
  std::size_t open_feeds_ = 0;
  /// The feeds of new topics that are past the limit. They lose nothing by starting late.
  std::set<FeedKey> postponed_;
  std::list<std::pair<FeedKey, std::shared_ptr<Feed>>>
      ending_;  ///< Those of topics that have been deleted.
};

}  // namespace rbmq::internal::bridge
