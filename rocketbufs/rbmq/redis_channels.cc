#include "rbmq/redis_channels.h"

#include <fmt/core.h>

#include "base/scoped.h"
#include "rbmq/routing_costs.h"
#include "resp/glob.h"
#include "rocketnet/log.h"

namespace rbmq::internal {
namespace {

namespace resp = rocketnet::resp;

constexpr Duration kStallTick = std::chrono::milliseconds(250);

}  // namespace

void TaskQueue::add(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  waiting_.push_back(std::move(task));
  if (waiting_.size() == 1) worker_.wake();
}

void TaskQueue::run() {
  (std::lock_guard(mutex_), running_.swap(waiting_));
  for (const auto& task : running_) task();
  running_.clear();
}

/// One Redis channel or pattern. As a queue, it carries native messages to the port's thread.
class RedisChannels::RedisRelay final : public SubscriptionQueue,
                                        public std::enable_shared_from_this<RedisRelay> {
 public:
  RedisRelay(RedisChannels& owner, std::string_view name, bool is_pattern)
      : SubscriptionQueue(
            owner.router_.accounting,
            {is_pattern ? Kind::kRedisPattern : Kind::kRedisChannel, std::string(name)}),
        owner_(owner) {
    Frame encoded;
    resp::Writer(encoded, resp::Protocol::kResp2)
        .array(is_pattern ? 4 : 3)
        .bulk(is_pattern ? "pmessage" : "message")
        .bulk(name);
    head_ = rocketnet::text_of(encoded.bytes());
  }

  /// Fills `frame` with all that precedes the payload's bulk string, and returns its size.
  std::size_t write_head(Frame& frame, std::string_view channel) const {
    frame.consume(frame.size());
    resp::Writer writer(frame, resp::Protocol::kResp2);
    writer.raw(head_);
    if (spec.kind == Kind::kRedisPattern) writer.bulk(channel);
    return frame.size();
  }

  std::vector<RedisSubscriber*> clients;

 private:
  bool try_deliver(const QueuedMessage& message) override {
    if (!on_port_) {
      schedule();
      return false;
    }
    if (message.topic.empty()) [[unlikely]] {
      drop_clients();
      return true;
    }
    if (!owner_.has_room(*this, waiter_)) return false;
    owner_.fan_out(std::array{this}, message.topic, rocketnet::text_of(message.bytes));
    return true;
  }

  /// Redis's protocol has no other way to tell of a gap.
  void drop_clients() {
    for (RedisSubscriber* client : clients)
      client->connection.drop("it has missed records of a stored topic");
  }

  void schedule() {
    owner_.tasks_.add([relay = shared_from_this()] {
      const rocketnet::internal::Scoped here(on_port_, true);
      relay->flush();
    });
  }

  void drop_held() override { waiter_->cancel(); }

  static inline thread_local bool on_port_ = false;
  RedisChannels& owner_;
  std::string head_;
  const std::shared_ptr<Waiter> waiter_ = std::make_shared<Waiter>([this] { schedule(); });
};

RedisChannels::RedisChannels(const BrokerOptions& options, std::size_t max_buffered_bytes,
                             Router& router, Bridge* bridge, TaskQueue& tasks,
                             RedisCounters& counters, std::function<void()> on_subscribed)
    : queue_bytes_(options.queue_bytes),
      // Publishers must wait well before the port closes connections for lack of buffers.
      output_budget_(std::min(options.queue_budget, max_buffered_bytes / 8)),
      stall_timeout_(options.resp_stall_timeout),
      router_(router),
      bridge_(bridge),
      tasks_(tasks),
      counters_(counters),
      on_subscribed_(std::move(on_subscribed)) {}

AppenderTable& RedisChannels::appenders() {
  if (!appenders_) appenders_ = bridge_->make_appenders(tasks_.worker());
  return *appenders_;
}

// Subscriptions

Result<void> RedisChannels::subscribe(RedisSubscriber& subscriber, std::string_view name,
                                      bool is_pattern, Bridge::Watch watch) {
  if (subscriber.names.at(is_pattern).contains(name)) return {};
  ByteBudget::Charge charge(router_.budget);
  if (!charge.try_resize(kRedisSubscriptionCost + name.size()))
    return fail(routing_budget_exhausted());
  auto& relays = relays_.at(is_pattern);
  auto found = relays.find(name);
  if (found == relays.end()) {
    const auto made = std::make_shared<RedisRelay>(*this, name, is_pattern);
    if (auto added = router_.add(made); !added) return added;
    found = relays.emplace(name, made).first;
    ++generation_;
  }
  if (subscribers_.insert(&subscriber).second) on_subscribers_changed();
  subscriber.names.at(is_pattern)
      .emplace(name, RedisSubscriber::Subscription{std::move(charge), std::move(watch)});
  found->second->clients.push_back(&subscriber);
  // The first call routes a publisher's messages before it can count this subscriber. The second
  // makes a publisher that is waiting for subscribers count again.
  on_subscribed_();
  ++found->second->subscribers;
  on_subscribed_();
  return {};
}

void RedisChannels::unsubscribe(RedisSubscriber& subscriber, std::string_view name,
                                bool is_pattern) {
  auto& names = subscriber.names.at(is_pattern);
  const auto own = names.find(name);
  if (own == names.end()) return;
  const auto found = relays_.at(is_pattern).find(name);
  names.erase(own);
  if (subscriber.subscriptions() == 0) {
    subscribers_.erase(&subscriber);
    on_subscribers_changed();
  }
  std::erase(found->second->clients, &subscriber);
  if (--found->second->subscribers == 0) {
    router_.remove(found->second);
    relays_.at(is_pattern).erase(found);
    ++generation_;
  }
  subscriber.blocked_publishers.wake();
}

void RedisChannels::on_subscribers_changed() {
  constexpr std::size_t kLeastShare = 16 * rocketbufs::kKiB;
  output_limit_ =
      std::min(queue_bytes_, std::max(kLeastShare, output_budget_ / (subscribers_.size() + 1)));
  if (stall_timeout_ > Duration::zero() && !ticker_.running()) ticker_.start(kStallTick);
}

/// Disconnects stalled subscribers. As in Redis, that is how one learns that it missed messages.
void RedisChannels::disconnect_stalled() {
  // A publisher waits for one subscriber at a time, so those that would block it next go too.
  const bool someone_waits = std::ranges::any_of(subscribers_, [](const RedisSubscriber* client) {
    return !client->blocked_publishers.empty();
  });
  for (RedisSubscriber* client : subscribers_) {
    const std::size_t unsent = client->connection.unsent_bytes();
    const bool has_read = unsent < std::exchange(client->unsent_before, unsent);
    const bool is_blocking = unsent > (client->blocked_publishers.empty() ? output_limit_ : 0);
    auto& stalled_for = client->stalled_for;
    stalled_for = stalled_for && !has_read ? *stalled_for + kStallTick : Duration::zero();
    if (!is_blocking) stalled_for.reset();
    if (!someone_waits || !stalled_for || *stalled_for < stall_timeout_) continue;
    rocketnet::log(
        rocketnet::LogLevel::kWarning,
        fmt::format("dropped the Redis client {}: it has stopped reading, with {} unsent; "
                    "read faster, or raise resp-stall-timeout",
                    client->connection.peer(), rocketnet::format_size(unsent)));
    ++router_.accounting.disconnects;
    client->connection.close();
  }
  if (!subscribers_.empty()) ticker_.start(kStallTick);
}

std::set<std::string> RedisChannels::names_in_use(bool of_patterns) const {
  std::set<std::string> names;
  for (const auto& queue : router_.all()) {
    const SubscriptionQueue::Spec& spec = queue->spec;
    const bool is_pattern =
        spec.kind == SubscriptionQueue::Kind::kRedisPattern ||
        (spec.kind == SubscriptionQueue::Kind::kNative && !is_topic(spec.pattern));
    if (queue->subscribers > 0 && is_pattern == of_patterns) names.insert(spec.pattern);
  }
  return names;
}

std::size_t RedisChannels::subscribers_of(std::string_view channel) const {
  const auto own = relays_[0].find(channel);
  std::size_t count = own == relays_[0].end() ? 0 : own->second->clients.size();
  for (const auto& queue : router_.match(channel, Origin::kRedis)) {
    if (queue->spec.pattern == channel) count += queue->subscribers;
  }
  return count;
}

// Messages

void RedisChannels::find(PublishTargets& targets, std::string_view channel) {
  if (targets.channel != channel) {
    targets.channel = channel;
    targets.generation = targets.route.generation = 0;
  }
  router_.refresh(targets.route, channel, Origin::kRedis);
  if (std::exchange(targets.generation, generation_) == generation_) return;
  targets.relays.clear();
  if (const auto exact = relays_[0].find(channel); exact != relays_[0].end())
    targets.relays.push_back(exact->second.get());
  for (const auto& [pattern, relay] : relays_[1]) {
    if (resp::glob_matches(pattern, channel)) targets.relays.push_back(relay.get());
  }
}

std::size_t RedisChannels::receivers(const PublishTargets& targets) {
  std::size_t count = 0;
  for (const auto& queue : targets.route.queues)
    count += queue->spec.group.empty() ? queue->subscribers.load() : 1;
  for (const RedisRelay* relay : targets.relays) count += relay->clients.size();
  return count;
}

Result<std::size_t> RedisChannels::publish(PublishTargets& targets, std::string_view channel,
                                           std::string_view payload,
                                           const std::shared_ptr<Waiter>& waiter) {
  const auto wait = [] { return fail(Errc::kWouldBlock, "a subscriber has no room"); };
  for (const RedisRelay* relay : targets.relays) {
    if (!has_room(*relay, waiter)) return wait();
  }
  const QueuedMessage message{{}, channel, rocketnet::bytes_of(payload)};
  if (!targets.route.try_send(message, waiter)) {
    const auto accepted = targets.route.check_refusal(message);
    targets.route.drop_unless_kept();
    if (accepted) return wait();
    waiter->end_turn();
    return fail(accepted.error());
  }
  const std::size_t count = receivers(targets);
  targets.route.drop_unless_kept();
  if (!targets.relays.empty()) fan_out(targets.relays, channel, payload);
  counters_.published.add();
  return count;
}

bool RedisChannels::has_room(const RedisRelay& relay, const std::shared_ptr<Waiter>& waiter) const {
  for (RedisSubscriber* client : relay.clients) {
    if (client->connection.unsent_bytes() <= output_limit_) continue;
    client->blocked_publishers.add(waiter);
    client->connection.await_drain(output_limit_ / 2);
    return false;
  }
  return true;
}

/// Sends a message, encoded once. A small one is copied to each subscriber, and a large one shared.
void RedisChannels::fan_out(std::span<RedisRelay* const> relays, std::string_view channel,
                            std::string_view payload) {
  constexpr std::size_t kSharedBytes = 4 * rocketbufs::kKiB;
  const auto shared = payload.size() >= kSharedBytes ? spare_frame(payload.size()) : nullptr;
  const std::shared_ptr<const void> owner = shared;
  Frame& frame = shared ? *shared : scratch_;
  const std::size_t first_head_bytes = relays.front()->write_head(frame, channel);
  resp::Writer(frame, resp::Protocol::kResp2).bulk(payload);

  std::size_t count = 0;
  for (const RedisRelay* relay : relays) {
    // The first relay's head is already in the frame, so its message goes in one piece.
    std::string_view head;
    std::string_view rest = rocketnet::text_of(frame.bytes());
    if (relay != relays.front()) {
      relay->write_head(other_head_, channel);
      head = rocketnet::text_of(other_head_.bytes());
      rest.remove_prefix(first_head_bytes);
    }
    for (RedisSubscriber* client : relay->clients) {
      // RESP3's push differs from an array in its first byte alone.
      const std::size_t replaced = client->connection.protocol() == resp::Protocol::kResp3 ? 1 : 0;
      if (replaced > 0) client->connection.push(">");
      if (!head.empty()) client->connection.push(head.substr(replaced));
      client->connection.push(rest.substr(head.empty() ? replaced : 0), owner);
    }
    count += relay->clients.size();
  }
  counters_.sent.add(count);
}

/// Returns a free frame. Frames are released roughly in order, so only the oldest is checked.
std::shared_ptr<RedisChannels::Frame> RedisChannels::spare_frame(std::size_t bytes) {
  constexpr std::size_t kLargestKeptBytes = 32 * rocketbufs::kKiB;
  constexpr std::size_t kMaxKept = 256;
  if (bytes > kLargestKeptBytes) return std::make_shared<Frame>();
  const bool is_free = !frames_.empty() && frames_.front().use_count() == 1;
  if (!is_free && frames_.size() == kMaxKept) frames_.pop();
  frames_.push(is_free ? frames_.pop() : std::make_shared<Frame>());
  return frames_.back();
}

}  // namespace rbmq::internal
