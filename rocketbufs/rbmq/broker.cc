#include <fmt/core.h>

#include <tuple>

#include "rbmq/broker_core.h"
#include "rbmq/redis_port.h"
#include "rbmq/stored/stored_topics.h"
#include "rocketnet/log.h"

namespace rbmq {

using internal::SubscriptionQueue;
using rocketnet::fail;

namespace {

Result<void> check_options(const BrokerOptions& options, const Options& runtime) {
  using rocketbufs::kKiB;
  using rocketbufs::kMiB;
  const auto refuse = [](std::string why) { return fail(Errc::kInvalidArgument, std::move(why)); };
  if (options.addresses.empty() && options.resp_address.empty() && options.kafka_address.empty())
    return refuse("a broker needs an address to listen on, such as shm://rbmq");
  if (!options.resp_address.empty() && runtime.threads == 0)
    return refuse("a Redis port needs a runtime with at least one thread");
  if (options.max_topics == 0) return refuse("max-topics must be at least 1");
  for (const auto& [name, bytes, least] : {std::tuple("queue-size", options.queue_bytes, kKiB),
                                           {"queue-budget", options.queue_budget, kMiB},
                                           {"routing-budget", options.routing_budget, kMiB}}) {
    if (bytes >= least) continue;
    return refuse(fmt::format("{} must be at least {}, and is {}; give its unit, as in 64M", name,
                              rocketnet::format_size(least), rocketnet::format_size(bytes)));
  }
  // A small budget alone is allowed: it then bounds the queues of the default size.
  if (options.queue_bytes > std::max(options.queue_budget, BrokerOptions().queue_bytes)) {
    return refuse(
        fmt::format("no queue can reach a queue-size of {}; raise queue-budget to twice that",
                    rocketnet::format_size(options.queue_bytes)));
  }
  if (std::min({options.group_grace, options.stall_timeout, options.resp_stall_timeout}) <
      Duration::zero()) {
    return refuse("group-grace, stall-timeout and resp-stall-timeout must be 0 or more");
  }
  return internal::check_stored_options(options);
}

void warn_of_small_budgets(const BrokerOptions& options, const Options& runtime) {
  for (const auto& [name, budget] : {std::pair("memory-budget", runtime.memory_budget),
                                     {"queue-budget", options.queue_budget}}) {
    const std::size_t largest = rocketbufs::largest_delivery_within(budget);
    if (largest >= kMaxMessageBytes) continue;
    rocketnet::log(rocketnet::LogLevel::kInfo, fmt::format("{} has no room for a message above {}",
                                                           name, rocketnet::format_size(largest)));
  }
}

}  // namespace

class Broker::Impl {
 public:
  Impl(const Runtime& workers, const BrokerOptions& options)
      : runtime(workers),
        router(options),
        bridge(options.data_dir.empty() ? nullptr : internal::Bridge::make(workers, router)),
        core(workers, options, router, bridge.get(), std::bind_front(&Impl::report, this)),
        stored(workers, options) {}
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    if (bridge && !draining) {
      await_commits(runtime.options().linger);
      // An orderly close would tell the subscribers that they have received everything.
      if (!finish_feeds(rocketnet::deadline_after(runtime.options().linger)))
        core.close_subscribers({Errc::kTimeout, "the broker shut down with records unread"});
    }
    if (bridge) bridge->stop();
    const auto empty = core.check_groups_are_empty();
    if (!empty && !draining) rocketnet::log(rocketnet::LogLevel::kWarning, empty.error().message());
  }

  [[nodiscard]] Statistics statistics() const {
    Statistics all = core.statistics();
    all.redis_clients = redis_counters.clients;
    all.redis_published = redis_counters.published.get();
    all.redis_sent = redis_counters.sent.get();
    return all;
  }

  [[nodiscard]] Report report(const rocketnet::Rights& rights) const {
    constexpr std::size_t kMaxEntries = 1000;
    std::vector<Entry> entries = merged_entries();
    const bool sees_all = rights.allows_statistics();
    const internal::Authorizer viewer(rights, {});
    std::erase_if(entries, [&](const Entry& entry) {
      return !sees_all && !(entry.group.empty() ? viewer.sees_topic(entry.name)
                                                : viewer.sees_group_on(entry.name, entry.group));
    });
    const auto kept = std::min(entries.size(), kMaxEntries);
    std::ranges::partial_sort(entries, entries.begin() + kept, [](const Entry& a, const Entry& b) {
      const std::uint64_t a_waiting = a.queued + a.unacknowledged;
      const std::uint64_t b_waiting = b.queued + b.unacknowledged;
      return std::tie(b_waiting, a.name, a.group) < std::tie(a_waiting, b.name, b.group);
    });
    const std::size_t left_out = entries.size() - kept;
    entries.resize(kept);
    return {sees_all ? statistics() : Statistics(), std::move(entries), left_out, sees_all};
  }

  /// Whether the queues for Redis clients, or else the others, hold nothing for any subscriber.
  [[nodiscard]] bool queues_are_idle(bool for_redis) const {
    return std::ranges::all_of(router.all(), [&](const auto& queue) {
      const Entry entry = queue->entry();
      return (queue->spec.kind >= SubscriptionQueue::Kind::kRedisChannel) != for_redis ||
             entry.subscribers == 0 || entry.queued + entry.unacknowledged == 0;
    });
  }

  /// Waits for `done`, checking at intervals, since the Redis port's progress wakes nobody.
  [[nodiscard]] Result<void> await(const std::function<bool()>& done,
                                   rocketnet::Clock::time_point deadline) const {
    constexpr Duration kPollInterval = std::chrono::milliseconds(10);
    for (;;) {
      const Duration left = deadline - rocketnet::Clock::now();
      auto waited = runtime.wait_until(done, std::min(left, kPollInterval));
      if (waited || left <= kPollInterval || waited.error().code() != Errc::kTimeout) return waited;
    }
  }

  [[nodiscard]] internal::ServiceFactory bridge_factory() {
    using internal::BrokerCore;
    const internal::Bridge::Hooks hooks{
        std::bind_front(&BrokerCore::on_topic_stored, &core),
        std::bind_front(&BrokerCore::disconnect_plain_subscribers, &core)};
    return [this, hooks](auto& /*worker*/, auto& node, const auto& self) {
      return bridge->start(node, self, hooks);
    };
  }

  [[nodiscard]] bool is_committing() const { return bridge && bridge->is_committing(); }

  void await_commits(Duration timeout) const {
    (void)await([this] { return !is_committing(); }, rocketnet::deadline_after(timeout));
  }

  /// Waits until subscribers' queues have been given every record that is committed now.
  [[nodiscard]] Result<void> finish_feeds(rocketnet::Clock::time_point deadline) const {
    if (!bridge || !is_started) return {};
    const auto finished = std::make_shared<std::atomic<bool>>();
    bridge->catch_up_and_pause(
        [finished](const Result<void>& done) { *finished = done.has_value(); });
    return await([&] { return finished->load(); }, deadline);
  }

  /// Passes on all that publishers have sent, to Redis clients first, and closes the Redis port.
  [[nodiscard]] Result<void> pass_everything_on(rocketnet::Clock::time_point deadline) {
    auto passed =
        await([&] { return statistics().publishers == 0 && !is_committing(); }, deadline)
            .and_then([&] { return redis ? finish_feeds(deadline) : Result<void>(); })
            .and_then([&] { return await([&] { return queues_are_idle(true); }, deadline); });
    if (redis) redis->drain();
    return passed
        .and_then([&] { return await([&] { return redis_counters.clients == 0; }, deadline); })
        .and_then([&] { return finish_feeds(deadline); })
        .and_then([&] { return await([&] { return queues_are_idle(false); }, deadline); })
        .and_then([&] { return core.flush(deadline - rocketnet::Clock::now()); });
  }

  const internal::ForkDetector origin;
  const Runtime runtime;
  internal::Router router;
  internal::RedisCounters redis_counters;
  bool is_started = false;
  std::atomic<bool> draining = false;
  const std::unique_ptr<internal::Bridge> bridge;  ///< Null without a data directory.
  internal::BrokerCore core;
  std::unique_ptr<internal::RedisPort> redis;
  internal::StoredTopics stored;
  std::vector<std::string> addresses;
  std::vector<rocketbufs::Listener> listeners;

 private:
  [[nodiscard]] std::vector<Entry> merged_entries() const {
    std::vector<Entry> parts = core.entries();
    for (const auto& queue : router.all()) {
      Entry& entry = parts.emplace_back(queue->entry());
      if (queue->spec.kind == SubscriptionQueue::Kind::kPlain)
        entry.subscribers = 0;  // The topic's entry counts them.
      if (entry.name.size() > kMaxTopicBytes)
        entry.name.replace(kMaxTopicBytes, std::string::npos, "...");
    }
    std::ranges::sort(parts, {},
                      [](const Entry& entry) { return std::tie(entry.name, entry.group); });
    std::vector<Entry> merged;
    for (Entry& part : parts) {
      if (merged.empty() || merged.back().name != part.name || merged.back().group != part.group) {
        merged.push_back(std::move(part));
        continue;
      }
      for (const auto count :
           {&Entry::publishers, &Entry::subscribers, &Entry::queued, &Entry::dropped}) {
        merged.back().*count += part.*count;
      }
    }
    return merged;
  }
};

Result<Broker> Broker::start(const BrokerOptions& options, const Runtime& runtime) {
  if (runtime.is_inherited()) return internal::fail_inherited();
  if (auto valid = check_options(options, runtime.options()); !valid) return fail(valid.error());
  warn_of_small_budgets(options, runtime.options());
  auto impl = internal::make_fork_safe<Impl>(runtime, options);
  for (const std::string& address : options.addresses) {
    auto listener = rocketbufs::internal::InternalAccess::listen_with_rights(
        address, runtime, impl->stored.diversion());
    if (!listener) return fail(listener.error());
    impl->addresses.push_back(listener->address());
    impl->listeners.push_back(std::move(*listener));
  }
  // No publisher is served before it is known which topics are stored.
  if (auto started = impl->stored.start(impl->addresses, impl->bridge_factory()); !started)
    return fail(started.error());
  impl->is_started = true;
  if (!options.resp_address.empty()) {
    auto port = internal::RedisPort::open(options, runtime.options(), impl->router,
                                          impl->bridge.get(), impl->redis_counters,
                                          [core = &impl->core] { core->on_queue_subscribed(); });
    if (!port) return fail(port.error());
    impl->redis = std::move(*port);
  }
  for (rocketbufs::Listener& listener : impl->listeners)
    listener.set_conn_cb(std::bind_front(&internal::BrokerCore::accept, &impl->core));
  return Broker(std::move(impl));
}

Result<void> Broker::drain(Duration timeout) {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  const Error why(Errc::kClosed, "the broker has shut down");
  const auto deadline = rocketnet::deadline_after(timeout);
  Impl& self = *impl_;
  const std::uint64_t disconnects_before = self.router.accounting.disconnects;
  self.draining = true;
  self.listeners.clear();
  if (self.bridge) self.bridge->stop_members();
  // A publisher that is cut off first is left in doubt about records that are then committed.
  self.await_commits(std::min<Duration>(timeout / 4, std::chrono::seconds(1)));
  self.core.close_publishers(why);
  auto drained = self.pass_everything_on(deadline);
  if (self.bridge) {  // What a durable group's member leaves unacknowledged is not lost.
    (void)self.await([&] { return !self.bridge->members_hold_records(); },
                     rocketnet::deadline_after((deadline - rocketnet::Clock::now()) / 2));
  }
  // A subscriber that has left or died is owed nothing. The flush reports why it went, which may
  // itself be a timeout, so the deadline is checked too.
  const Errc code = drained ? Errc{} : drained.error().code();
  const bool is_late =
      code == Errc::kDeadlock || (code == Errc::kTimeout && rocketnet::Clock::now() >= deadline);
  const Error late(Errc::kTimeout, "the broker shut down before every subscriber had caught up");
  auto empty = self.core.check_groups_are_empty();
  self.core.close_subscribers(is_late ? late : why);
  if (code == Errc::kDeadlock) return drained;
  if (auto closed = self.stored.drain(deadline); !closed) return closed;
  if (!is_late && self.router.accounting.disconnects == disconnects_before) return empty;
  return fail(empty ? late : Error(late.code(), empty.error().within(late.message()).message()));
}

Result<void> Broker::check_health(Duration timeout) const {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  if (impl_->draining) return fail(Errc::kClosed, "the broker is shutting down");
  if (!impl_->runtime.ping(timeout))
    return fail(Errc::kTimeout, "one of the broker's workers does not answer");
  if (impl_->redis && !impl_->redis->is_responsive(timeout))
    return fail(Errc::kTimeout, "the Redis port does not answer");
  return impl_->core.check_capacity().and_then([&] { return impl_->stored.check_health(timeout); });
}

const std::vector<std::string>& Broker::addresses() const { return impl_->addresses; }

std::string Broker::resp_address() const { return impl_->redis ? impl_->redis->address() : ""; }

const std::string& Broker::kafka_address() const { return impl_->stored.kafka_address(); }

Broker::Statistics Broker::statistics() const {
  return impl_->origin.in_child() ? Statistics() : impl_->statistics();
}

void Broker::add_resp_metrics(rocketnet::Metrics& metrics) const {
  if (impl_->redis && !impl_->origin.in_child()) impl_->redis->statistics().add_to(metrics, "rbmq");
}

Result<void> Broker::add_stored_metrics(rocketnet::Metrics& metrics) const {
  if (impl_->origin.in_child()) return internal::fail_inherited();
  return impl_->stored.add_metrics(metrics);
}

Broker::Report Broker::report() const {
  return impl_->origin.in_child() ? Report() : impl_->report(rocketnet::Rights::root());
}

}  // namespace rbmq
