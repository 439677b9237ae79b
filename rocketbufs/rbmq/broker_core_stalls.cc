// The part of `BrokerCore` that disconnects stopped clients, so that they cannot block the others.

#include <fmt/core.h>

#include "rbmq/broker_core.h"
#include "rocketnet/log.h"

namespace rbmq::internal {
namespace {

std::string in_seconds(Duration time) {
  return fmt::format("{:.1f} s", std::chrono::duration<double>(time).count());
}

}  // namespace

void BrokerCore::tick() {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  ticker_.start(tick_period_);
  for (const auto& member : queues_.tick(tick_period_, group_grace_, queue_memory_is_short())) {
    disconnect(
        member.connection,
        fmt::format("it acknowledged nothing for {}, so its messages go to other members; for "
                    "long jobs, raise ack-timeout",
                    in_seconds(member.silent_for)));
  }
  const auto room = check_room();
  check_publishers(!topics_.check_room() || !router_.check_room());
  check_subscribers();
  if (!std::exchange(was_at_capacity_, !room) && !room)
    rocketnet::log(rocketnet::LogLevel::kWarning, room.error().message());
}

bool BrokerCore::has_stalled(Duration lasted) const {
  return stall_timeout_ > Duration::zero() && lasted >= stall_timeout_;
}

/// Whether queue memory is low. Past a quarter, the rings may have no room for the largest message.
bool BrokerCore::queue_memory_is_short() const {
  return !router_.accounting.is_below_half() || out_.counters().own_ring_bytes > queue_budget_ / 4;
}

/// Disconnects a stalled client. When it runs again it reconnects, and reports a possible gap.
void BrokerCore::disconnect(const rocketbufs::Connection& connection, const std::string& why) {
  if (connection.error()) return;
  ++router_.accounting.disconnects;
  connection.close({Errc::kTimeout, "disconnected, since " + why});
}

void BrokerCore::on_stall(const rocketbufs::Connection& connection, bid_t bid, Duration lasted) {
  if (!has_stalled(lasted)) return;
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  if (const auto queue = queues_.find(bid)) {
    // A group's member has its own timeout, and a queue that does not block costs only memory.
    if (!queue->spec.group.empty()) return;
    if (queue->spec.when_slow != WhenSlow::kBlock && !queue_memory_is_short()) return;
  }
  disconnect(connection,
             fmt::format("it took no message for {} while others waited; read faster, or "
                         "raise the broker's stall-timeout",
                         in_seconds(lasted)));
}

/// Disconnects stopped publishers that hold needed rings or topics, which only they can release.
void BrokerCore::check_publishers(bool is_full) {
  const bool rings_are_wanted = runtime_.memory_wait() > Duration::zero();
  for (auto& [id, publisher] : publishers_) {
    const rocketbufs::rIn& in = publisher.input.in();
    const bool blocks_others = (rings_are_wanted && in.ring_bytes() > 0) ||
                               (is_full && publisher.input.topics().size() > kFewTopics);
    publisher.blocking_for = blocks_others && in.connection().stalled()
                                 ? publisher.blocking_for + tick_period_
                                 : Duration{};
    if (!has_stalled(publisher.blocking_for)) continue;
    disconnect(in.connection(),
               fmt::format("it did not answer for {} while others waited for its memory or topics",
                           in_seconds(publisher.blocking_for)));
  }
}

/// Disconnects subscribers that stopped before subscribing to a queue, which fills once granted.
void BrokerCore::check_subscribers() {
  for (auto& [id, subscriber] : subscribers_) {
    const bool is_late = subscriber.queues_subscribed < subscriber.queues.size();
    subscriber.unsubscribed_for = is_late ? subscriber.unsubscribed_for + tick_period_ : Duration{};
    if (has_stalled(subscriber.unsubscribed_for))
      disconnect(subscriber.connection, "it stopped while it was subscribing or unsubscribing");
  }
}

Result<void> BrokerCore::check_room() const {
  constexpr Duration kLongWait = std::chrono::seconds(10);
  if (const Duration waited = runtime_.memory_wait(); waited >= kLongWait) {
    return fail(Errc::kNoMemory,
                fmt::format("messages have waited {} for a ring; raise memory-budget or ulimit -n",
                            in_seconds(waited)));
  }
  return topics_.check_room().and_then([this] { return router_.check_room(); });
}

Result<void> BrokerCore::check_capacity() const {
  const std::lock_guard lock(mutex_);
  return check_room();
}

}  // namespace rbmq::internal
