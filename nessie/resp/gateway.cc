#include "nessie/gateway.h"

#include "base/thread.h"
#include "resp/commands.h"
#include "resp/server.h"
#include "server/server_thread.h"

namespace nessie {
namespace {

namespace redis = internal::redis;
namespace resp = rocketnet::resp;

constexpr std::size_t kOverlapWindow = 32;
constexpr Duration kDrainTimeout = std::chrono::seconds(5);

std::vector<redis::Command> all_commands() {
  std::vector<redis::Command> commands;
  for (const auto family :
       {redis::set_commands(), redis::string_commands(), redis::expiry_commands(),
        redis::many_key_commands(), redis::keyspace_commands()}) {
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
  server.multi_as_batch = options.multi_as_batch;
  server.batch_hint = ", or start the server with --resp-multi-as-batch";
  return server;
}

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
      : thread_("the Redis port", "nessie-redis", options.worker),
        backend_(client, thread_.worker()),
        server_(must(resp::Server::listen(thread_.worker(), options.listen,
                                          service(options.overlap ? kOverlapWindow : 1),
                                          server_options(options)))) {
    rocketnet::must(
        thread_.start([this](Duration timeout) { poll(timeout); }, [this] { drain(); }));
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() { (void)thread_.stop(); }

  [[nodiscard]] rocketnet::internal::ServerThread& thread() { return thread_; }
  [[nodiscard]] const resp::Server& server() const { return *server_; }
  [[nodiscard]] std::uint64_t failures() const { return backend_.failures; }

 private:
  resp::Service service(std::size_t window) {
    resp::Service service{.name = "nessie"};
    for (const redis::Command& command : commands_) service.commands.push_back(command.spec);
    service.make_handler = [this, window](resp::Connection& connection) {
      return std::make_unique<redis::RedisHandler>(backend_, commands_, connection, window);
    };
    return service;
  }

  void drain() {
    server_->drain();
    const auto deadline = rocketnet::deadline_after(kDrainTimeout);
    while (!server_->connections().empty() && rocketnet::Clock::now() < deadline) {
      poll(deadline - rocketnet::Clock::now());
    }
    backend_.abandon();  // Its operations borrow from the connections.
  }

  void poll(Duration timeout) {
    backend_.poll(timeout);
    server_->flush();
  }

  const std::vector<redis::Command> commands_ = all_commands();
  rocketnet::internal::ServerThread thread_;
  redis::Backend backend_;
  const std::unique_ptr<resp::Server> server_;
};

Result<Gateway> Gateway::start(Client& client, const GatewayOptions& options) {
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
  if (impl_ && impl_->thread().inherited()) rocketnet::internal::never_destroy(std::move(impl_));
}

const std::string& Gateway::address() const { return impl_->server().address(); }

Result<void> Gateway::check_health() const { return impl_->thread().check_health(); }

void Gateway::add_metrics(rocketnet::Metrics& metrics) const {
  impl_->server().statistics().add_to(metrics, "nessie");
  metrics.counter("nessie_resp_store_failures_total",
                  "Redis commands that the store refused or could not serve",
                  static_cast<double>(impl_->failures()));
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
       {"resp-multi-as-batch", "", "Run MULTI ... EXEC as a batch that is not atomic",
        into(options.multi_as_batch, rocketnet::parse_switch)},
       {"resp-overlap", "", "Let a pipeline's GETs and SETs on different keys pass each other",
        into(options.overlap, rocketnet::parse_switch)}});
}

}  // namespace nessie
