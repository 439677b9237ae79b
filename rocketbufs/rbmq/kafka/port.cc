#include "rbmq/kafka/port.h"

#include <fmt/core.h>
#include <unistd.h>

#include "base/ip.h"
#include "base/text.h"
#include "rbmq/kafka/connection.h"
#include "rbmq/kafka/requests.h"
#include "rocketnet/log.h"

namespace rbmq::internal::kafka {
namespace {

using rocketnet::Endpoint;
using rocketnet::internal::Fd;
using rocketnet::internal::StreamListener;
using rocketnet::internal::StreamOptions;

/// Empty if it is not known.
std::string local_host_of(const Fd& socket) {
  rocketnet::internal::SocketAddress address;
  if (::getsockname(socket.get(), address.get(), &address.length) != 0) return {};
  const std::string host = rocketnet::internal::to_endpoint({}, address.get()).host;
  constexpr std::string_view kMappedPrefix = "::ffff:";  // An IPv4 client of an IPv6 socket.
  return host.starts_with(kMappedPrefix) ? host.substr(kMappedPrefix.size()) : host;
}

/// Reads HOST:PORT, or HOST alone, which then has the port `bound`.
Result<Endpoint> parse_advertised(std::string_view text, std::uint16_t bound) {
  std::string_view bare = rocketnet::internal::trim(text);
  // Kafka's own setting has a listener's name in front, as in PLAINTEXT://.
  if (const auto mark = bare.find("://"); mark != std::string_view::npos)
    bare.remove_prefix(mark + 3);
  for (const std::string& form :
       {fmt::format("tcp://{}", bare), fmt::format("tcp://{}:{}", bare, bound)}) {
    const auto parsed = rocketnet::parse_address(form);
    if (parsed && parsed->size() == 1 && parsed->front().port != 0 &&
        !rocketnet::internal::is_wildcard(parsed->front())) {
      return parsed->front();
    }
  }
  return fail(Errc::kInvalidArgument,
              fmt::format("cannot advertise {}: write the HOST or HOST:PORT by which Kafka's "
                          "clients reach this broker, as in broker1.example.com:9092",
                          rocketnet::quote(text)));
}

/// For a port on every interface: the host by which other brokers know this one, or else its name.
std::string guess_host(const std::string& broker_address) {
  for (const Endpoint& endpoint :
       rocketnet::parse_address(broker_address).value_or(std::vector<Endpoint>())) {
    if (endpoint.scheme != "shm" && !rocketnet::internal::is_wildcard(endpoint))
      return endpoint.host;
  }
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "localhost";
}

class Server final : public rocketnet::internal::StreamServer {
 public:
  Server(Context& context, std::shared_ptr<StreamListener> listener, const StreamOptions& options)
      : StreamServer(context.worker, std::move(listener), options,
                     {.name = "Kafka", .full_reply = ""}),
        context_(context),
        flusher_(
            context.worker,
            [this]() -> std::size_t {
              if (!needs_flush()) return 0;
              flush();
              return 1;
            },
            [this] { return needs_flush() ? Duration::zero() : Duration::max(); }) {}

 private:
  std::unique_ptr<rocketnet::internal::StreamConnection> make_connection(
      std::uint64_t id, Fd socket, std::string peer) override {
    std::string local_host = context_.guesses_host ? local_host_of(socket) : std::string();
    return std::make_unique<Connection>(*this, context_, id, std::move(socket), std::move(peer),
                                        std::move(local_host));
  }

  Context& context_;
  rocketnet::Poller flusher_;
};

class BoundPort final : public Port {
 public:
  BoundPort(Worker& worker, PortOptions options, StreamOptions stream,
            std::shared_ptr<StreamListener> listener, Endpoint advertised)
      : worker_(worker),
        options_(std::move(options)),
        stream_(std::move(stream)),
        listener_(std::move(listener)),
        advertised_(std::move(advertised)) {}

  [[nodiscard]] const std::string& address() const override { return listener_->address(); }

  void advertise(replication::Endpoints& endpoints) const override {
    endpoints.kafka_host = guesses_host() ? guess_host(endpoints.address) : advertised_.host;
    endpoints.kafka_port = advertised_.port;
  }

  void start(replication::Node& node) override {
    context_.emplace(worker_, node, options_, listener_->port().secret);
    context_->guesses_host = guesses_host();
    server_.emplace(*context_, listener_, stream_);
  }

  Result<void> drain() override {
    if (!server_) return {};
    if (!std::exchange(is_draining_, true)) server_->drain();
    if (server_->connections().empty()) return {};
    return fail(Errc::kWouldBlock,
                fmt::format("{} of Kafka's clients have yet to get their answers",
                            server_->connections().size()));
  }

  [[nodiscard]] std::vector<groups::GroupPosition> positions() const override {
    return context_ ? context_->coordinator.positions() : std::vector<groups::GroupPosition>();
  }

  void add_metrics(rocketnet::Metrics& metrics) const override {
    if (!server_) return;
    const auto count = [&](std::string_view name, std::string_view help, std::uint64_t value,
                           rocketnet::Metrics::Labels labels = {}) {
      metrics.counter(fmt::format("rbmq_kafka_{}_total", name), help, static_cast<double>(value),
                      labels);
    };
    const Server::Counters& counters = server_->counters();
    metrics.gauge("rbmq_kafka_connections", "Open connections to the Kafka port",
                  static_cast<double>(server_->connections().size()));
    count("accepted", "Connections that the Kafka port took", counters.accepted.get());
    count("refused", "Connections beyond the Kafka port's limit", counters.refused.get());
    count("wrong_passwords", "Wrong passwords", counters.wrong_passwords.get());
    count("protocol_errors", "Connections closed for a request that could not be served",
          counters.protocol_errors.get());
    count("received_bytes", "Bytes read from Kafka's clients", counters.received_bytes.get());
    count("sent_bytes", "Bytes sent to Kafka's clients", counters.sent_bytes.get());
    count("refused_batches", "Produced batches that got an error", context_->refused_batches);
    for (const Route& route : routes()) {
      count("requests", "Requests of Kafka's clients",
            context_->requests.at(static_cast<std::size_t>(route.api.key)),
            {{"request", route.api.name}});
    }
    context_->coordinator.add_metrics(metrics);
  }

 private:
  [[nodiscard]] bool guesses_host() const { return rocketnet::internal::is_wildcard(advertised_); }

  Worker& worker_;
  const PortOptions options_;
  const StreamOptions stream_;
  const std::shared_ptr<StreamListener> listener_;
  const Endpoint advertised_;
  bool is_draining_ = false;
  std::optional<Context> context_;
  std::optional<Server> server_;
};

/// A certificate has the name that was given for the port, and not the address that it stands for.
Endpoint default_advertised(std::string_view address, const Endpoint& bound) {
  const auto named = parse_advertised(address.substr(0, address.rfind(':')), bound.port);
  return named && bound.scheme == "tls" ? *named : bound;
}

}  // namespace

Result<std::unique_ptr<Port>> Port::bind(Worker& worker, const PortOptions& options) {
  // Kafka's clients read while they write, so little of their input need wait for their output.
  const StreamOptions stream{.network = options.network,
                             .max_connections = options.max_connections,
                             .backlog_bytes = 16 * kMiB,
                             .flushed_by_owner = true,
                             .enforces_rights = true};
  auto listener = StreamListener::open(options.address, stream);
  if (!listener) return fail(listener.error());
  const Endpoint& bound = (*listener)->port().endpoint;
  auto advertised = options.advertised.empty() ? default_advertised(options.address, bound)
                                               : parse_advertised(options.advertised, bound.port);
  if (!advertised) return fail(advertised.error());
  return std::make_unique<BoundPort>(worker, options, stream, std::move(*listener),
                                     std::move(*advertised));
}

}  // namespace rbmq::internal::kafka
