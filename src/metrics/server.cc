#include "http/server.h"

#include <fmt/core.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <fstream>

#include "core/ip.h"
#include "rocketnet/log.h"
#include "rocketnet/metrics.h"

namespace rocketnet {
namespace {

using internal::respond;

constexpr std::intptr_t kMaxScrapers = 64;
constexpr std::intptr_t kIdleSeconds = 10;

void add_process(Metrics& metrics) {
  double virtual_pages = 0;
  double resident_pages = 0;
  std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages;
  std::error_code ignored;
  const auto descriptors =
      std::distance(std::filesystem::directory_iterator("/proc/self/fd", ignored), {});
  metrics.counter("process_cpu_seconds_total", "User and system time",
                  static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  metrics.gauge("process_resident_memory_bytes", "Resident memory",
                resident_pages * ::getpagesize());
  metrics.gauge("process_open_fds", "Open descriptors", static_cast<double>(descriptors));
  metrics.gauge("rocket_build_info", "The suite's version", 1, {{"version", version()}});
}

}  // namespace

struct MetricsServer::State {
  static MHD_Result on_request(void* state, MHD_Connection* request, const char* path,
                               const char* method, const char* /*version*/, const char* /*body*/,
                               std::size_t* /*body_bytes*/, void** /*progress*/) {
    try {
      return static_cast<State*>(state)->answer(request, method, path);
    } catch (const std::exception& thrown) {
      return respond(request, MHD_HTTP_SERVICE_UNAVAILABLE, std::string(thrown.what()) + "\n");
    } catch (...) {  // It must not unwind into libmicrohttpd.
      return respond(request, MHD_HTTP_SERVICE_UNAVAILABLE, "the source threw\n");
    }
  }

  MHD_Result answer(MHD_Connection* request, std::string_view method, std::string_view path) const {
    if (method != "GET" && method != "HEAD") {
      return respond(request, MHD_HTTP_NOT_IMPLEMENTED, "use GET\n");
    }
    const bool asks_ready = path == "/ready" || path == "/readyz";
    if (asks_ready || path == "/health" || path == "/healthz") {
      if (source.check_health) must(source.check_health());
      if (asks_ready && source.check_ready) must(source.check_ready());
      return respond(request, MHD_HTTP_OK, "ok\n");
    }
    if (path != "/metrics")
      return respond(request, MHD_HTTP_NOT_FOUND, "try /metrics, /health or /ready\n");
    if (!token.empty() && !internal::bears_secret(request, token)) {
      return respond(request, MHD_HTTP_UNAUTHORIZED, "give the secret as a bearer token\n");
    }
    Metrics metrics;
    if (source.collect) must(source.collect(metrics));
    add_process(metrics);
    return respond(request, MHD_HTTP_OK, metrics.text(),
                   "text/plain; version=0.0.4; charset=utf-8");
  }

  MetricsSource source;
  std::string token;
  std::string url;
  internal::HttpDaemon daemon{nullptr, nullptr};  ///< Last, so that its thread ends first.
};

Result<MetricsServer> MetricsServer::start(std::string_view address, const NetworkOptions& network,
                                           MetricsSource source) {
  MetricsServer server;
  if (address.empty()) return server;
  const auto refuse = [](const Error& why) { return fail(why.within("--metrics")); };
  auto port = internal::open_port(address, network);
  if (!port) return refuse(port.error());
  if (auto allowed = check_exposure(*port, network); !allowed) return refuse(allowed.error());

  server.state_ = std::make_unique<State>();
  State& state = *server.state_;
  state.source = std::move(source);
  if (!internal::is_loopback(port->endpoint) && !network.insecure) state.token = port->secret;
  state.url = fmt::format("{}://{}", port->uses_tls() ? "https" : "http", port->host_and_port());
  auto daemon = start_http(*port, network.tls, MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC,
                           State::on_request, &state,
                           {{MHD_OPTION_CONNECTION_LIMIT, kMaxScrapers, nullptr},
                            {MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds, nullptr}});
  if (!daemon) return refuse(daemon.error());
  state.daemon = std::move(*daemon);
  log(LogLevel::kInfo, fmt::format("metrics at {}/metrics", state.url));
  return server;
}

MetricsServer::MetricsServer() = default;
MetricsServer::MetricsServer(MetricsServer&&) noexcept = default;
MetricsServer& MetricsServer::operator=(MetricsServer&&) noexcept = default;
MetricsServer::~MetricsServer() = default;

std::string MetricsServer::url() const { return state_ ? state_->url : ""; }

Setting metrics_setting(std::string& address) {
  return {"metrics", "HOST:PORT", "Serve Prometheus's /metrics, and /health and /ready, here",
          into(address, parse_text)};
}

}  // namespace rocketnet
