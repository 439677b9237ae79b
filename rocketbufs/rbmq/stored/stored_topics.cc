#include "rbmq/stored/stored_topics.h"

#include "base/text.h"

namespace rbmq::internal {
namespace {

using rocketbufs::internal::Promise;

/// Recovery reads what the last run had not recorded as complete, which a slow disk may drag out.
constexpr Duration kStartTimeout = std::chrono::hours(1);
/// For handing partitions over and for the last sync, whatever the clients have taken.
constexpr Duration kCloseTimeout = std::chrono::seconds(30);
constexpr Duration kMetricsTimeout = std::chrono::seconds(3);

}  // namespace

Result<void> check_stored_options(const BrokerOptions& options) {
  using std::chrono::seconds;
  const auto invalid = [](rocketnet::Literal why) {
    return fail(Error(Errc::kInvalidArgument, why));
  };
  if (options.data_dir.empty()) {
    if (!options.kafka_address.empty())
      return invalid("Kafka's clients use stored topics, so give --data-dir with --kafka");
    if (!options.etcd.empty() || options.sync_interval)
      return invalid("--etcd and --sync concern stored topics, so give --data-dir too");
  }
  if (options.kafka_address.empty() && !options.kafka_advertised.empty())
    return invalid("--kafka-advertise goes only with --kafka");
  if (options.sync_interval && *options.sync_interval <= Duration::zero())
    return invalid("the time between syncs must be more than 0");
  if (options.etcd.empty())
    return options.self.empty() ? Result<void>() : invalid("--self goes only with --etcd");
  if (options.addresses.empty())
    return invalid("brokers call one another, so give --listen with --etcd");
  if (options.lease < seconds(2) || options.lease > seconds(3600))
    return invalid("the lease must be from 2s to 1h");
  if (options.cluster_name.empty() ||
      options.cluster_name != rocketnet::internal::printable(options.cluster_name, "/ ")) {
    return invalid("a cluster needs a name with no slash, space or control character");
  }
  return {};
}

StoredTopics::StoredTopics(const Runtime& runtime, const BrokerOptions& options)
    : pool_(rocketbufs::internal::InternalAccess::pool(runtime)), options_(options) {}

StoredTopics::~StoredTopics() {
  if (options_.data_dir.empty()) return;
  if (running_) {
    (void)repeat([](StoredServices& services) { return services.drain(true); },
                 rocketnet::deadline_after(pool_->options().linger));
  }
  // The services use the rest of the broker, so they must be gone before this returns.
  loop().dispatch([services = services_] { services->reset(); });
  (void)pool_->wait_for_loops(kStartTimeout);
}

rocketbufs::internal::Diversion StoredTopics::diversion() const {
  return {kStoredTagPrefix, [services = services_, stores = !options_.data_dir.empty()](
                                rocketnet::Connection connection, bool on_first_worker) {
            if (!stores) {
              return connection.close(
                  {Errc::kUnsupported, "the broker stores no topics; start it with --data-dir"});
            }
            if (!on_first_worker)
              return connection.close({Errc::kWouldBlock, "another worker has the stored topics"});
            if (!*services) return connection.close({Errc::kRefused, "the broker is not running"});
            (*services)->accept(std::move(connection));
          }};
}

Result<void> StoredTopics::start(const std::vector<std::string>& addresses,
                                 const ServiceFactory& make_bridge) {
  if (options_.data_dir.empty()) return {};
  const Promise<std::string> opened;
  loop().dispatch([opened, services = services_, &home = loop(), options = options_, addresses,
                   make_bridge] {
    opened.set(StoredServices::open(home.worker(), options, home.options(), addresses, make_bridge)
                   .map([&](std::unique_ptr<StoredServices> made) {
                     return (*services = std::move(made))->kafka_address();
                   }));
  });
  return opened.await(*pool_, kStartTimeout)
      .and_then([&](std::string address) {
        kafka_address_ = std::move(address);
        return repeat(&StoredServices::try_start, rocketnet::deadline_after(kStartTimeout));
      })
      .map([&] { running_ = true; });
}

Result<void> StoredTopics::drain(Time deadline) {
  if (!running_.exchange(false)) return {};
  const Result<void> drained =
      repeat([](StoredServices& services) { return services.drain(false); }, deadline);
  if (drained || drained.error().code() != Errc::kTimeout) return drained;
  // A client that is cut off has lost nothing: what was not acknowledged is still its own.
  return repeat([](StoredServices& services) { return services.drain(true); },
                rocketnet::deadline_after(kCloseTimeout));
}

Result<void> StoredTopics::check_health(Duration timeout) const {
  return running_ ? run(&StoredServices::check_health, timeout) : Result<void>();
}

Result<void> StoredTopics::add_metrics(rocketnet::Metrics& metrics) const {
  if (!running_) return {};
  const std::lock_guard lock(metrics_mutex_);
  const Promise<void> collected;
  const auto all = std::make_shared<rocketnet::Metrics>(metrics);  // It may outlast a timeout.
  loop().dispatch([collected, services = services_, all] {
    (*services)->add_metrics(*all, [collected, all] { collected.set({}); });
  });
  return collected.await(*pool_, kMetricsTimeout).map([&] { metrics = std::move(*all); });
}

Result<void> StoredTopics::run(Step step, Duration timeout) const {
  const Promise<void> done;
  loop().dispatch(
      [done, services = services_, step = std::move(step)] { done.set(step(**services)); });
  return done.await(*pool_, timeout);
}

Result<void> StoredTopics::repeat(const Step& step, Time deadline) const {
  constexpr Duration kPause = std::chrono::milliseconds(2);
  for (;;) {
    const Result<void> done = run(step, kCloseTimeout);
    if (done || done.error().code() != Errc::kWouldBlock) return done;
    if (rocketnet::Clock::now() >= deadline) return fail(Errc::kTimeout, done.error().message());
    const Result<void> paused = pool_->wait([] { return false; }, kPause);
    if (paused.error().code() != Errc::kTimeout) return paused;
  }
}

}  // namespace rbmq::internal
