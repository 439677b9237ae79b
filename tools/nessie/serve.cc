// The servers: `nessie serve` and `nessie gateway`.

#include <fmt/core.h>

#include <cstdlib>
#include <future>
#include <optional>
#include <random>

#include "cli/stop_signal.h"
#include "commands.h"
#include "nessie/gateway.h"
#include "nessie/node.h"
#include "rocketnet/log.h"
#include "rocketnet/metrics.h"

namespace nessie::tool {
namespace {

using namespace rocketnet;

/// A gateway with a client of its own, which share their options for waiting.
struct RedisPort {
  RedisPort(const std::string& store, const ClientOptions& options, GatewayOptions port)
      : client(must(Client::connect(store, options))), gateway([&] {
          port.worker = options.worker;
          return must(Gateway::start(client, port));
        }()) {
    log(LogLevel::kInfo, "serving the store " + quote(client.store_name()) + " to Redis clients");
    log(LogLevel::kInfo, "Redis port listening on " + gateway.address());
  }

  Client client;
  Gateway gateway;
};

void add_store_name(Metrics& metrics, const std::string& name) {
  metrics.gauge("nessie_store", "1 for the name of the store", 1, {{"name", name}});
}

void run_until(const cli::StopSignal& stop) {
  while (!stop.wait(std::chrono::hours(1))) continue;
}

/// Waits until the node may end, or for a second signal, and says meanwhile what it waits for.
void drain(Node& node, const cli::StopSignal& stop) {
  using std::chrono::milliseconds;
  auto said_at = Clock::now();
  Result<void> drained = node.drain({});
  // The first answer only says that it has begun, which is no news.
  std::string reason(drained ? "" : drained.error().message());
  for (; !drained && stop.count() < 2; drained = node.drain(milliseconds(50))) {
    const bool news = drained.error().message() != reason;
    if (Clock::now() - said_at < milliseconds(news ? 700 : 30'000)) continue;
    reason = drained.error().message();
    said_at = Clock::now();
    log(LogLevel::kWarning, "not stopping yet: " + reason + "; a second signal stops it anyway");
  }
  if (drained || drained.error().code() != Errc::kTimeout) return;
  // Ending in good order would wait for the thread that is stuck.
  log(LogLevel::kError, drained.error().message());
  std::_Exit(3);
}

/// Whether a gateway reaches every home. Anyone may ask that, so the store is asked seldom, and on
/// another thread, since it may take all of the client's timeout to answer.
class StoreCheck {
 public:
  explicit StoreCheck(Client& client) : client_(client) {}

  [[nodiscard]] Result<void> operator()() {
    constexpr std::chrono::milliseconds kInterval(200);
    constexpr std::chrono::seconds kTimeout(2);
    const bool done = !answer_.valid() || answer_.wait_for(Duration()) == std::future_status::ready;
    if (done && Clock::now() >= asked_at_ + kInterval) {
      asked_at_ = Clock::now();
      answer_ = std::async(std::launch::async, [this] { return client_.ping(); });
    }
    if (answer_.wait_until(asked_at_ + kTimeout) == std::future_status::ready) return answer_.get();
    return fail(Errc::kTimeout, "a node of the store does not answer; see `nessie status`");
  }

 private:
  Client& client_;
  Clock::time_point asked_at_{};
  std::shared_future<Result<void>> answer_;
};

struct ServeJob {
  NodeOptions node_options;
  GatewayOptions port_options;
  std::string metrics_address;

  [[nodiscard]] Result<void> run() {
    const cli::StopSignal stop;
    const bool has_port = !port_options.listen.empty();
    const std::size_t given = node_options.listen.size();
    // The Redis port gets a way in that needs no name, certificate or device.
    const std::string side_door =
        fmt::format("shm://nessie-resp-{:x}-{:x}", ::getpid(), std::random_device()());
    if (has_port) node_options.listen.push_back(side_door);
    Node node = must(Node::start(node_options));
    log(LogLevel::kInfo, "a node of the store " + quote(node_options.cluster.name));
    if (node_options.data_dir.empty()) {
      log(LogLevel::kInfo,
          "this node keeps nothing on disk; --data-dir makes keys survive a restart");
    }
    for (std::size_t i = 0; i < std::max<std::size_t>(given, 1); ++i) {
      log(LogLevel::kInfo, "listening on " + node.addresses()[i]);
    }

    std::optional<RedisPort> port;
    if (has_port) {
      // It waits for callers and never for its own node, and a long spin for those wins nothing.
      const WorkerOptions worker{node_options.worker.wait, node_options.worker.spin / 16};
      port_options.network = node_options.network;
      port_options.threads = node_options.threads;
      scale_limits(port_options, memory_limit(node_options));
      port.emplace(
          side_door,
          ClientOptions{
              .shortcut = node_options.shortcut, .network = node_options.network, .worker = worker},
          port_options);
    }
    const auto collect = [&](Metrics& metrics) -> Result<void> {
      add_store_name(metrics, node_options.cluster.name);
      if (port) port->gateway.add_metrics(metrics);
      return add_metrics(metrics, node.status());
    };
    const auto check_health = [&] {
      return node.check_health().and_then(
          [&] { return port ? port->gateway.check_health() : Result<void>(); });
    };
    MetricsServer metrics =
        must(MetricsServer::start(metrics_address, node_options.network,
                                  {collect, check_health, [&] { return node.check_ready(); }}));
    run_until(stop);
    drain(node, stop);
    metrics = {};
    port.reset();
    return node.stop();
  }
};

struct GatewayJob {
  std::string store;
  ClientOptions client_options;
  GatewayOptions port_options;
  std::string metrics_address;

  [[nodiscard]] Result<void> run() const {
    if (port_options.listen.empty()) {
      return fail(Errc::kInvalidArgument, "say where to listen, as in --resp 127.0.0.1:6379");
    }
    const cli::StopSignal stop;
    GatewayOptions given = port_options;
    given.network = client_options.network;
    RedisPort port(store, client_options, given);
    const auto collect = [&](Metrics& metrics) -> Result<void> {
      add_store_name(metrics, port.client.store_name());
      port.gateway.add_metrics(metrics);
      return {};
    };
    StoreCheck check_store(port.client);
    const auto check_health = [&] {
      return port.gateway.check_health().and_then([&] { return check_store(); });
    };
    const MetricsServer metrics = must(
        MetricsServer::start(metrics_address, client_options.network, {collect, check_health}));
    run_until(stop);
    return {};
  }
};

}  // namespace

cli::Command serve_command() {
  const auto job = std::make_shared<ServeJob>();
  Settings settings;
  add_settings(settings, job->node_options);
  add_settings(settings, job->port_options);
  settings.push_back(metrics_setting(job->metrics_address));
  return {.name = "serve",
          .summary = "Lend memory to a store",
          .examples = {"nessie serve --listen shm://demo",
                       "nessie serve --listen shm://demo --resp 127.0.0.1:6379",
                       "nessie serve --listen tcp://127.0.0.1:7500 --data-dir /var/lib/nessie",
                       "nessie serve --listen tcp://127.0.0.1:7500 --memory 4G --keys 10M",
                       ("nessie serve --listen tcp://127.0.0.1:7500 --etcd http://127.0.0.1:2379 "
                        "--data-nodes 3 --redundant-nodes 2 --scheme srs:3,2"),
                       ("nessie serve --listen rdma://192.0.2.1:7500 --secret-file secret "
                        "--peers rdma://192.0.2.1:7500,rdma://192.0.2.2:7500")},
          .settings = std::move(settings),
          .run = [job] { return job->run(); }};
}

cli::Command gateway_command() {
  const auto job = std::make_shared<GatewayJob>();
  Settings settings;
  add_settings(settings, job->port_options);
  settings.push_back({"threads", "N", "The threads that serve Redis clients (default 1)",
                      count_into(job->port_options.threads, 1, kMaxThreads)});
  settings.push_back(metrics_setting(job->metrics_address));
  add_settings(settings, job->client_options);
  return {.name = "gateway",
          .summary = "Serve a store to Redis clients",
          .examples = {"nessie gateway shm://demo --resp 127.0.0.1:6379",
                       "nessie gateway rdma://192.0.2.1:7500 --secret-file secret "
                       "--resp tls://0.0.0.0:6380 --tls-cert cert.pem --tls-key key.pem"},
          .arguments = {store_argument(job->store)},
          .settings = std::move(settings),
          .run = [job] { return job->run(); }};
}

}  // namespace nessie::tool
