#include <tuple>

#include "rbmq/redis_port.h"
#include "rbmq/switchboard.h"

namespace rbmq {

using internal::Tap;
using rocketnet::fail;

class Broker::Impl {
 public:
  Impl(const Runtime& workers, const BrokerOptions& options)
      : runtime(workers),
        router(options),
        switchboard(workers, options, router, [this] { return report(); }) {}
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  [[nodiscard]] Statistics statistics() const {
    Statistics all = switchboard.statistics();
    all.redis_clients = redis_counters.clients;
    all.redis_published = redis_counters.published;
    all.redis_sent = redis_counters.sent;
    return all;
  }

  [[nodiscard]] Report report() const {
    constexpr std::size_t kMostEntries = 1000;
    std::vector<Entry> entries = merged_entries();
    const auto kept = std::min(entries.size(), kMostEntries);
    std::ranges::partial_sort(entries, entries.begin() + kept, [](const Entry& a, const Entry& b) {
      const std::uint64_t a_waiting = a.queued + a.unacknowledged;
      const std::uint64_t b_waiting = b.queued + b.unacknowledged;
      return std::tie(b_waiting, a.name, a.group) < std::tie(a_waiting, b.name, b.group);
    });
    const std::size_t left_out = entries.size() - kept;
    entries.resize(kept);
    return {statistics(), std::move(entries), left_out};
  }

  /// Whether the taps for Redis clients, or the others, have nothing left for a subscriber.
  [[nodiscard]] bool taps_are_idle(bool for_redis) const {
    return std::ranges::all_of(router.all(), [&](const auto& tap) {
      const Entry entry = tap->entry();
      return (tap->spec.kind >= Tap::Kind::kRedisChannel) != for_redis || entry.subscribers == 0 ||
             entry.queued + entry.unacknowledged == 0;
    });
  }

  /// Looks now and then, since the Redis port's progress wakes nobody.
  [[nodiscard]] Result<void> await(const std::function<bool()>& done,
                                   rocketnet::Clock::time_point deadline) const {
    constexpr Duration kGlance = std::chrono::milliseconds(10);
    for (;;) {
      const Duration left = deadline - rocketnet::Clock::now();
      auto waited = runtime.wait_until(done, std::min(left, kGlance));
      if (waited || left <= kGlance || waited.error().code() != Errc::kTimeout) return waited;
    }
  }

  const Runtime runtime;
  internal::Router router;
  internal::RedisCounters redis_counters;
  std::atomic<bool> draining = false;
  internal::Switchboard switchboard;
  std::unique_ptr<internal::RedisPort> redis;
  std::vector<std::string> addresses;
  std::vector<rocketbufs::Listener> listeners;

 private:
  [[nodiscard]] std::vector<Entry> merged_entries() const {
    std::vector<Entry> parts = switchboard.entries();
    for (const auto& tap : router.all()) {
      Entry& entry = parts.emplace_back(tap->entry());
      if (tap->spec.kind == Tap::Kind::kBridge) entry.subscribers = 0;  // They are its topic's.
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
  if (options.addresses.empty() && options.resp_address.empty()) {
    return fail(Errc::kInvalidArgument,
                "a broker needs an address to listen on, such as shm://rbmq");
  }
  if (options.queue_budget < rocketbufs::kMiB) {
    return fail(Errc::kInvalidArgument, "queue-budget must be at least 1 MiB");
  }
  auto impl = std::make_unique<Impl>(runtime, options);
  if (!options.resp_address.empty()) {
    if (runtime.options().threads == 0) {
      return fail(Errc::kInvalidArgument, "a Redis port needs a runtime with at least one thread");
    }
    auto port =
        internal::RedisPort::open(options, runtime.options(), impl->router, impl->redis_counters,
                                  [board = &impl->switchboard] { board->note_tap(); });
    if (!port) return fail(port.error());
    impl->redis = std::move(*port);
  }
  for (const std::string& address : options.addresses) {
    auto listener = rocketbufs::Listener::open(address, runtime);
    if (!listener) return fail(listener.error());
    listener->set_conn_cb(std::bind_front(&internal::Switchboard::admit, &impl->switchboard));
    impl->addresses.push_back(listener->address());
    impl->listeners.push_back(std::move(*listener));
  }
  return Broker(std::move(impl));
}

Broker::Broker(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Broker::Broker(Broker&&) noexcept = default;
Broker& Broker::operator=(Broker&&) noexcept = default;
Broker::~Broker() = default;

Result<void> Broker::drain(Duration timeout) {
  const Error why(Errc::kClosed, "the broker has shut down");
  const auto deadline = rocketnet::deadline_after(timeout);
  Impl& self = *impl_;
  self.draining = true;
  self.listeners.clear();
  self.switchboard.close_publishers(why);
  auto drained = self.await(
      [&] { return statistics().publishers == 0 && self.taps_are_idle(true); }, deadline);
  if (self.redis) self.redis->drain();
  drained =
      drained
          .and_then([&] {
            return self.await(
                [&] { return self.redis_counters.clients == 0 && self.taps_are_idle(false); },
                deadline);
          })
          .and_then([&] { return self.switchboard.flush(deadline - rocketnet::Clock::now()); });
  // A subscriber that has left or died is owed nothing.
  if (drained ||
      (drained.error().code() != Errc::kTimeout && drained.error().code() != Errc::kDeadlock)) {
    self.switchboard.close_subscribers(why);
    return {};
  }
  const Error late(Errc::kTimeout, "the broker shut down before every subscriber had caught up");
  self.switchboard.close_subscribers(late);
  return fail(drained.error().code() == Errc::kDeadlock ? drained.error() : late);
}

Result<void> Broker::check_health(Duration timeout) const {
  if (impl_->draining) return fail(Errc::kClosed, "the broker is shutting down");
  if (!impl_->runtime.ping(timeout))
    return fail(Errc::kTimeout, "one of the broker's workers does not answer");
  if (impl_->redis && !impl_->redis->answers(timeout))
    return fail(Errc::kTimeout, "the Redis port does not answer");
  return {};
}

const std::vector<std::string>& Broker::addresses() const { return impl_->addresses; }

std::string Broker::resp_address() const { return impl_->redis ? impl_->redis->address() : ""; }

Broker::Statistics Broker::statistics() const { return impl_->statistics(); }

void Broker::add_resp_metrics(rocketnet::Metrics& metrics) const {
  if (impl_->redis) impl_->redis->statistics().add_to(metrics, "rbmq");
}

Broker::Report Broker::report() const { return impl_->report(); }

}  // namespace rbmq
