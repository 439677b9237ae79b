#include "rbmq/queues.h"

#include <fmt/core.h>

#include "rbmq/feed.h"
#include "rocketnet/log.h"

namespace rbmq::internal {

Result<bid_t> Queues::subscribe(const rocketbufs::Connection& connection,
                                const QueueRequest& request) {
  do {
    last_bid_ = (last_bid_ + 1) | kFirstQueueBid;
  } while (by_bid_.contains(last_bid_));
  const Tap::Reader reader{connection, last_bid_};
  const auto tap = out_.create_buffer(reader.bid, kQueueRingSize).and_then([&] {
    return request.options.group.empty() ? add_feed(reader, request) : join_group(reader, request);
  });
  if (!tap) {
    (void)out_.destroy_buffer(reader.bid);
    return fail(tap.error());
  }
  by_bid_.emplace(reader.bid, *tap);
  return reader.bid;
}

Result<std::shared_ptr<Tap>> Queues::add_feed(const Tap::Reader& reader,
                                              const QueueRequest& request) {
  const WhenSlow choice = request.options.when_slow;
  const std::size_t limit = choice == WhenSlow::kBlock ? kBlockingQueueBytes : queue_bytes_;
  std::shared_ptr<Tap> feed = std::make_shared<Feed>(
      router_.ledger, Tap::Spec{Tap::Kind::kNative, request.pattern, "", choice, limit}, out_,
      reader);
  return router_.add(feed).map([&] { return feed; });
}

Result<std::shared_ptr<Tap>> Queues::join_group(const Tap::Reader& reader,
                                                const QueueRequest& request) {
  const GroupName name{request.pattern, request.options.group};
  if (!groups_.contains(name)) {
    const auto made = std::make_shared<Group>(
        router_.ledger,
        Tap::Spec{Tap::Kind::kNative, name.first, name.second, WhenSlow::kBlock, queue_bytes_},
        out_);
    if (auto added = router_.add(made); !added) return fail(added.error());
    groups_.emplace(name, made);
  }
  deserted_.erase(name);
  const auto& group = groups_.at(name);
  group->join(reader, request.options.prefetch);
  return group;
}

void Queues::leave(bid_t bid) {
  const auto tap = std::move(by_bid_.extract(bid).mapped());
  if (tap->spec.group.empty()) {
    router_.remove(tap);
  } else {
    static_cast<Group&>(*tap).leave(bid);
    if (tap->subscribers == 0) {
      deserted_[{tap->spec.pattern, tap->spec.group}] = rocketnet::deadline_after(group_grace_);
    }
  }
  (void)out_.destroy_buffer(bid);
}

void Queues::acknowledge(bid_t bid, std::uint32_t ticket) {
  Tap& tap = *by_bid_.at(bid);
  if (!tap.spec.group.empty()) static_cast<Group&>(tap).acknowledge(bid, ticket);
}

void Queues::update_bridge(bid_t bid, const std::string& topic, std::size_t subscribers) {
  auto bridge = find(bid);
  if (subscribers == 0) return bridge ? leave(bid) : void();
  if (bridge) return bridge->subscribers.store(subscribers);
  rocketnet::must(out_.create_buffer(bid, kRingSize, {.keep_for_first_subscriber = false}));
  by_bid_[bid] = bridge = std::make_shared<Bridge>(router_.ledger, topic, out_, bid);
  bridge->subscribers = subscribers;
  rocketnet::must(router_.add(bridge));
}

std::shared_ptr<Tap> Queues::find(bid_t bid) const {
  const auto found = by_bid_.find(bid);
  return found == by_bid_.end() ? nullptr : found->second;
}

std::optional<Duration> Queues::expire_groups(bool all) {
  const auto now = rocketnet::Clock::now();
  std::optional<Duration> next;
  for (auto it = deserted_.begin(); it != deserted_.end();) {
    const auto& [name, end] = *it;
    if (end > now && !all) {
      next = std::min<Duration>(next.value_or(Duration::max()), end - now);
      ++it;
      continue;
    }
    if (const std::uint64_t lost = router_.remove(groups_.extract(name).mapped()); lost > 0) {
      router_.ledger.dropped += lost;
      rocketnet::log(
          rocketnet::LogLevel::kWarning,
          fmt::format("no member came for the group {} on {}; messages dropped: {}",
                      rocketnet::quote(name.second), rocketnet::quote(name.first), lost));
    }
    it = deserted_.erase(it);
  }
  return next;
}

}  // namespace rbmq::internal
