#include "rbmq/bridge/feed_table.h"

#include <set>

#include "resp/glob.h"

namespace rbmq::internal::bridge {
namespace {

bool matches(Interest::Kind kind, std::string_view pattern, std::string_view topic) {
  if (kind == Interest::Kind::kName) return pattern == topic;
  return kind == Interest::Kind::kGlob ? rocketnet::resp::glob_matches(pattern, topic)
                                       : pattern_matches(pattern, topic);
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

void FeedTable::need(const FeedKey& key, StartPosition from) {
  Entry& entry = feeds_[key];
  if (entry.interests++ == 0) entry.feed = Feed::open(context_, key.first, from, key.second);
}

// Topics

/// Its subscribers came before it, so they are owed every record.
void FeedTable::on_created(const std::string& topic) {
  for (const auto& [key, count] : watches_) {
    const auto& [kind, pattern, group] = key;
    if (kind == Interest::Kind::kName) break;
    if (matches(kind, pattern, topic)) need({topic, group}, StartPosition::earliest());
  }
  if (watches_.contains({Interest::Kind::kName, topic, nullptr}))
    need({topic, nullptr}, StartPosition::earliest());
}

void FeedTable::on_deleted(const std::string& topic) {
  auto entry = feeds_.lower_bound({topic, nullptr});
  while (entry != feeds_.end() && entry->first.first == topic) {
    const auto place = ending_.emplace(ending_.end(), entry->first, std::move(entry->second.feed));
    place->second->end([this, place] { ending_.erase(place); });
    entry = feeds_.erase(entry);
  }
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
    if (--entry->second.interests == 0) feeds_.extract(entry).mapped().feed->abandon();
  }
}

void FeedTable::when_ready(const Interest& interest, Bridge::Done done) {
  const auto barrier = std::make_shared<Barrier>(std::move(done));
  for (const FeedKey& key : feeds_of(interest)) feeds_.at(key).feed->when_ready(barrier);
  barrier->arrive();
}

void FeedTable::catch_up(const std::vector<Bridge::Watch>& watches, Bridge::Done done) {
  const auto barrier = std::make_shared<Barrier>(std::move(done));
  std::set<FeedKey> keys;
  for (const Bridge::Watch& watch : watches) {
    for (FeedKey& key : feeds_of(*watch)) keys.insert(std::move(key));
  }
  for (const FeedKey& key : keys) feeds_.at(key).feed->catch_up(barrier);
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
    if (!key.second || key.second->subscribers > 0) feed.catch_up(barrier);
  };
  for (const auto& [key, entry] : feeds_) add_feed(key, *entry.feed);
  for (const auto& [key, feed] : ending_) add_feed(key, *feed);
  barrier->arrive();
}

void FeedTable::add_metrics(rocketnet::Metrics& metrics) const {
  double held_back = 0;
  double failing = 0;
  for (const auto& [key, entry] : feeds_) {
    held_back += entry.feed->is_held_back() ? 1 : 0;
    failing += entry.feed->is_failing() ? 1 : 0;
  }
  metrics.gauge("rbmq_feeds", "Stored topics that are read for subscribers",
                static_cast<double>(feeds_.size()));
  metrics.gauge("rbmq_feeds_held_back", "Feeds that wait for a full queue", held_back);
  metrics.gauge("rbmq_feeds_failing", "Feeds whose topic cannot be read", failing);
}

}  // namespace rbmq::internal::bridge
