#include "nessie/gateway.h"

#include "base/thread.h"
#include "resp/commands.h"
#include "resp/server.h"
#include "server/setup.h"
#include "server/worker_group.h"

namespace nessie {
namespace {

namespace redis = internal::redis;
namespace resp = rocketnet::resp;
using rocketnet::internal::StreamListener;

constexpr std::size_t kOverlapWindow = 32;
constexpr Duration kDrainTimeout = std::chrono::seconds(5);

std::vector<redis::Command> all_commands() {
  std::vector<redis::Command> commands;
  for (const auto family :
       {redis::set_commands(), redis::string_commands(), redis::expiry_commands(),
        redis::many_key_commands(), redis::keyspace_commands(), redis::exec_commands()}) {
    commands.insert(commands.end(), family.begin(), family.end());
  }
  return commands;
}

constexpr std::size_t kMinLimitBytes = 16 * rocketnet::kMiB;

std::size_t command_bytes(const GatewayOptions& options) {
  const std::size_t bytes = options.max_command_bytes.value_or(rocketnet::kGiB);
  if (bytes >= rocketnet::kMiB && bytes <= rocketnet::kGiB) return bytes;
  throw rocketnet::Exception({Errc::kInvalidArgument, "--resp-max-command must be from 1M to 1G"});
}

resp::ServerOptions server_options(const GatewayOptions& options) {
  resp::ServerOptions server;
  server.network = options.network;
  server.max_connections = options.max_connections;
  server.limits = {.word_bytes = kMaxValueBytes, .command_bytes = command_bytes(options)};
  server.backlog_bytes = std::min(server.backlog_bytes, server.limits.command_bytes);
  server.flushed_by_owner = true;
  server.workers = options.threads;
  server.enforces_rights = true;
  server.accepts_credential = true;
  return server;
}

/// What one thread of a gateway has: a session with the store, and the connections dealt to it.
class GatewayWorker {
 public:
  GatewayWorker(Client& client, rocketnet::Worker& worker, std::shared_ptr<StreamListener> listener,
                const GatewayOptions& options)
      : backend_(client, worker),
        server_(worker, std::move(listener), service(options.overlap ? kOverlapWindow : 1),
                server_options(options)) {}

  [[nodiscard]] const resp::Server& server() const { return server_; }
  [[nodiscard]] std::uint64_t failures() const { return backend_.failures; }

  void poll(Duration timeout) {
    backend_.poll(timeout);
    server_.flush();
  }

  void drain() {
    server_.drain();
    const auto deadline = rocketnet::deadline_after(kDrainTimeout);
    while (!server_.connections().empty() && rocketnet::Clock::now() < deadline) {
      poll(deadline - rocketnet::Clock::now());
    }
    backend_.abandon();  // Its operations borrow from the connections.
  }

 private:
  resp::Service service(std::size_t window) {
    resp::Service service{.name = "nessie"};
    service.has_transactions = true;
    for (const redis::Command& command : commands_) service.commands.push_back(command.spec);
    service.make_handler = [this, window](resp::Connection& connection) {
      return std::make_unique<redis::RedisHandler>(backend_, commands_, connection, window);
    };
    return service;
  }

  const std::vector<redis::Command> commands_ = all_commands();
  redis::Backend backend_;
  resp::Server server_;
};

}  // namespace

void scale_limits(GatewayOptions& options, std::size_t memory_bytes) {
  options.network.max_buffered_bytes = options.network.max_buffered_bytes.value_or(
      std::clamp(2 * memory_bytes, kMinLimitBytes, rocketnet::kDefaultMaxBufferedBytes));
  options.max_command_bytes = options.max_command_bytes.value_or(
      std::clamp(2 * memory_bytes, kMinLimitBytes, rocketnet::kGiB));
}

class Gateway::Impl {
 public:
  /// Throws `rocketnet::Exception`.
  Impl(Client& client, const GatewayOptions& options)
      : group("the Redis port", "nessie-redis", options.worker, options.threads) {
    const auto listener = must(StreamListener::open(options.listen, server_options(options)));
    for (unsigned index = 0; index < group.size(); ++index) {
      workers.push_back(
          std::make_unique<GatewayWorker>(client, group.worker(index), listener, options));
    }
    rocketnet::must(
        group.start([this](unsigned index, Duration timeout) { workers[index]->poll(timeout); },
                    [this](unsigned index) { workers[index]->drain(); }));
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() { (void)group.stop(); }

  rocketnet::internal::WorkerGroup group;
  std::vector<std::unique_ptr<GatewayWorker>> workers;
};

Result<Gateway> Gateway::start(Client& client, const GatewayOptions& options) {
  if (auto usable = internal::check_threads(options.threads); !usable) {
    return rocketnet::fail(usable.error());
  }
  return rocketnet::internal::catch_errors(
      [&] { return Gateway(std::make_unique<Impl>(client, options)); });
}

Gateway::Gateway(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Gateway::Gateway(Gateway&& other) noexcept = default;

Gateway& Gateway::operator=(Gateway&& other) noexcept {
  const Gateway old(std::exchange(impl_, std::move(other.impl_)));
  return *this;
}

Gateway::~Gateway() {
  if (impl_ && impl_->group.inherited()) rocketnet::internal::never_destroy(std::move(impl_));
}

const std::string& Gateway::address() const { return impl_->workers[0]->server().address(); }

Result<void> Gateway::check_health() const { return impl_->group.check_health(); }

void Gateway::add_metrics(rocketnet::Metrics& metrics) const {
  impl_->workers[0]->server().statistics().add_to(metrics, "nessie");
  std::uint64_t failures = 0;
  for (const auto& worker : impl_->workers) failures += worker->failures();
  metrics.counter("nessie_resp_store_failures_total",
                  "Redis commands that the store refused or could not serve",
                  static_cast<double>(failures));
}

void add_settings(rocketnet::Settings& settings, GatewayOptions& options) {
  using rocketnet::into;
  settings.insert(
      settings.end(),
      {{"resp", "HOST:PORT", "Serve Redis clients here; tls://HOST:PORT for TLS",
        into(options.listen, rocketnet::parse_text)},
       {"resp-max-connections", "N", "The most Redis clients at once (default 16384)",
        rocketnet::count_into(options.max_connections, 1)},
       {"resp-max-command", "SIZE",
        "The longest Redis command (default 1G, or less on a small node)",
        into(options.max_command_bytes, rocketnet::parse_size)},
       {"resp-overlap", "", "Let a pipeline's GETs and SETs on different keys pass each other",
        into(options.overlap, rocketnet::parse_switch)}});
}

}  // namespace nessie
