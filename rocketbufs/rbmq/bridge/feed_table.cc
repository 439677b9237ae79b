#include "rbmq/bridge/feed_table.h"

#include <fmt/core.h>

#include "resp/glob.h"
#include "rocketnet/log.h"

namespace rbmq::internal::bridge {
namespace {

bool matches(Interest::Kind kind, std::string_view pattern, std::string_view topic) {
  if (kind == Interest::Kind::kName) return pattern == topic;
  return kind == Interest::Kind::kGlob ? rocketnet::resp::glob_matches(pattern, topic)
                                       : pattern_matches(pattern, topic);
}

Error too_many_feeds() {
  return {Errc::kLimit,
          "a broker reads at most 4,096 stored topics for its subscribers; narrow the wildcards, "
          "or use another broker or a Consumer"};
}

}  // namespace

std::vector<FeedTable::FeedKey> FeedTable::feeds_of(const Interest& interest) const {
  std::vector<FeedKey> found;
  if (interest.kind == Interest::Kind::kName) {
    if (topics_.contains(interest.pattern)) found.emplace_back(interest.pattern, interest.group);
    return found;
  }
  for (const auto& [topic, id] : topics_) {
    if (matches(interest.kind, interest.pattern, topic)) found.emplace_back(topic, interest.group);
  }
  return found;
}

Feed& FeedTable::need(const FeedKey& key, StartPosition from) {
  Entry& entry = feeds_[key];
  if (entry.interests++ == 0)
    entry.feed = std::make_shared<Feed>(context_, key.first, from, key.second);
  return *entry.feed;
}

void FeedTable::open(Feed& feed) {
  if (feed.is_open()) return;
  ++open_feeds_;
  feed.open();
}

void FeedTable::on_removed(const FeedKey& key, const Feed& feed) {
  postponed_.erase(key);
  if (feed.is_open()) --open_feeds_;
}

void FeedTable::open_postponed() {
  while (!postponed_.empty() && open_feeds_ < kMaxOpenFeeds)
    open(*feeds_.at(postponed_.extract(postponed_.begin()).value()).feed);
}

// Topics

/// Its subscribers came before it, so they are owed every record.
void FeedTable::start_new_topic(const FeedKey& key) {
  Feed& feed = need(key, StartPosition::earliest());
  if (feed.is_open() || open_feeds_ < kMaxOpenFeeds) return open(feed);
  if (!postponed_.insert(key).second) return;
  rocketnet::log(rocketnet::LogLevel::kWarning,
                 fmt::format("the subscribers of {} wait: {}", rocketnet::quote(key.first),
                             too_many_feeds().message()));
}

void FeedTable::on_created(const std::string& topic) {
  for (const auto& [key, count] : watches_) {
    const auto& [kind, pattern, group] = key;
    if (kind == Interest::Kind::kName) break;
    if (matches(kind, pattern, topic)) start_new_topic({topic, group});
  }
  if (watches_.contains({Interest::Kind::kName, topic, nullptr})) start_new_topic({topic, nullptr});
}

void FeedTable::on_deleted(const std::string& topic) {
  auto entry = feeds_.lower_bound({topic, nullptr});
  while (entry != feeds_.end() && entry->first.first == topic) {
    on_removed(entry->first, *entry->second.feed);
    // One that was postponed must tell its subscribers of the gap.
    if (!entry->second.feed->is_open()) entry->second.feed->open();
    const auto place = ending_.emplace(ending_.end(), entry->first, std::move(entry->second.feed));
    place->second->end([this, place] { ending_.erase(place); });
    entry = feeds_.erase(entry);
  }
  open_postponed();
}

// Interests

void FeedTable::add(const Interest& interest) {
  if (watches_[{interest.kind, interest.pattern, interest.group}]++ > 0) return;
  for (const FeedKey& key : feeds_of(interest)) need(key, StartPosition::latest());
}

void FeedTable::remove(const Interest& interest) {
  const auto watched = watches_.find({interest.kind, interest.pattern, interest.group});
  if (--watched->second > 0) return;
  watches_.erase(watched);
  for (const FeedKey& key : feeds_of(interest)) {
    const auto entry = feeds_.find(key);
    if (--entry->second.interests > 0) continue;
    const auto feed = std::move(feeds_.extract(entry).mapped().feed);
    on_removed(key, *feed);
    feed->abandon();
  }
  open_postponed();
}

void FeedTable::when_ready(const Interest& interest, Bridge::Done done) {
  std::vector<Feed*> feeds;
  std::size_t open_feeds = open_feeds_;
  for (const FeedKey& key : feeds_of(interest))
    open_feeds += feeds.emplace_back(feeds_.at(key).feed.get())->is_open() ? 0 : 1;
  if (open_feeds > kMaxOpenFeeds) return done(fail(too_many_feeds()));
  const auto barrier = std::make_shared<Barrier>(std::move(done));
  for (Feed* const feed : feeds) {
    open(*feed);
    feed->when_ready(barrier);
  }
  barrier->arrive();
}

void FeedTable::catch_up(const FeedKey& key, Feed& feed,
                         const std::shared_ptr<Barrier>& barrier) const {
  if (feed.is_open()) return feed.catch_up(barrier);
  if (postponed_.contains(key)) barrier->arrive(fail(too_many_feeds()));
}

void FeedTable::catch_up(const std::vector<Bridge::Watch>& watches, Bridge::Done done) {
  const auto barrier = std::make_shared<Barrier>(std::move(done));
  std::set<FeedKey> keys;
  for (const Bridge::Watch& watch : watches) {
    for (FeedKey& key : feeds_of(*watch)) keys.insert(std::move(key));
  }
  for (const FeedKey& key : keys) catch_up(key, *feeds_.at(key).feed, barrier);
  for (const auto& [key, feed] : ending_) {
    const auto needs_it = [&topic = key.first](const Bridge::Watch& watch) {
      return matches(watch->kind, watch->pattern, topic);
    };
    if (!key.second && std::ranges::any_of(watches, needs_it)) feed->catch_up(barrier);
  }
  barrier->arrive();
}

void FeedTable::catch_up_and_pause(Bridge::Done done) {
  context_.feeds_are_paused = false;
  const auto barrier =
      std::make_shared<Barrier>([this, done = std::move(done)](const Result<void>& outcome) {
        context_.feeds_are_paused = true;
        done(outcome);
      });
  const auto add_feed = [&](const FeedKey& key, Feed& feed) {
    // A group with no member may never have room.
    if (!key.second || key.second->subscribers > 0) catch_up(key, feed, barrier);
  };
  for (const auto& [key, entry] : feeds_) add_feed(key, *entry.feed);
  for (const auto& [key, feed] : ending_) add_feed(key, *feed);
  barrier->arrive();
}

void FeedTable::add_metrics(rocketnet::Metrics& metrics) const {
  double held_back = 0;
  auto failing = static_cast<double>(postponed_.size());
  for (const auto& [key, entry] : feeds_) {
    held_back += entry.feed->is_held_back() ? 1 : 0;
    failing += entry.feed->is_failing() ? 1 : 0;
  }
  metrics.gauge("rbmq_feeds", "Stored topics that are read for subscribers",
                static_cast<double>(open_feeds_));
  metrics.gauge("rbmq_feeds_held_back", "Feeds that wait for a full queue", held_back);
  metrics.gauge("rbmq_feeds_failing", "Feeds whose topic cannot be read", failing);
}

}  // namespace rbmq::internal::bridge
