#include "http/server.h"

#include <fmt/core.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <fstream>

#include "base/ip.h"
#include "http/unsent_texts.h"
#include "rocketnet/log.h"
#include "rocketnet/metrics.h"

namespace rocketnet {
namespace {

constexpr unsigned kMaxScrapers = 256;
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
  http::Reply answer(const http::Request& request) try {
    const std::string_view path = request.path;
    if (request.method != "GET" && request.method != "HEAD")
      return http::method_not_allowed("GET, HEAD", "use GET");
    const bool asks_ready = path == "/ready" || path == "/readyz";
    if (asks_ready || path == "/health" || path == "/healthz") {
      if (source.check_health) must(source.check_health());
      if (asks_ready && source.check_ready) must(source.check_ready());
      return http::text_reply(MHD_HTTP_OK, "ok");
    }
    if (path != "/metrics")
      return http::text_reply(MHD_HTTP_NOT_FOUND, "try /metrics, /health or /ready");
    const Result<Rights> rights = request.rights();
    if (!rights) return http::text_reply(MHD_HTTP_UNAUTHORIZED, rights.error().message());
    // A program that holds a credential admits only its own password, to its own figures.
    if (!rights->allows_statistics() && request.port.secret.rights().is_root()) {
      const Error why = rights->deny(Right::kRead, kStatisticsName, request.peer());
      return http::text_reply(MHD_HTTP_FORBIDDEN, why.message());
    }
    Metrics metrics;
    if (source.collect) must(source.collect(metrics));
    add_process(metrics);
    return {MHD_HTTP_OK,
            {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"},
             {"Cache-Control", "no-store"}},
            pages.body(metrics.text())};
  } catch (const std::exception& thrown) {
    return http::text_reply(MHD_HTTP_SERVICE_UNAVAILABLE, thrown.what());
  } catch (...) {  // It must not unwind into libmicrohttpd.
    return http::text_reply(MHD_HTTP_SERVICE_UNAVAILABLE, "the source threw");
  }

  MetricsSource source;
  http::UnsentTexts pages;
  internal::HttpServer server;  ///< Last, so that its thread ends first.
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
  port->asks_password = !internal::is_loopback(port->endpoint) && !network.insecure;
  auto started = start_http(
      std::move(*port), network.tls, MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, kMaxScrapers,
      {.on_request = std::bind_front(&State::answer, &state), .replies_at_once = true},
      {{MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds, nullptr}});
  if (!started) return refuse(started.error());
  state.server = std::move(*started);
  log(LogLevel::kInfo, fmt::format("metrics at {}/metrics", server.url()));
  return server;
}

MetricsServer::MetricsServer() = default;
MetricsServer::MetricsServer(MetricsServer&&) noexcept = default;
MetricsServer& MetricsServer::operator=(MetricsServer&&) noexcept = default;
MetricsServer::~MetricsServer() = default;

std::string MetricsServer::url() const { return state_ ? state_->server.url : ""; }

Setting metrics_setting(std::string& address) {
  return {"metrics", "HOST:PORT", "Serve Prometheus's /metrics, and /health and /ready, here",
          into(address, parse_text)};
}

}  // namespace rocketnet
