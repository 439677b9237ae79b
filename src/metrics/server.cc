#include "http/server.h"

#include <fmt/core.h>
#include <unistd.h>

#include <ctime>
#include <deque>
#include <filesystem>
#include <fstream>

#include "base/ip.h"
#include "rocketnet/log.h"
#include "rocketnet/metrics.h"

namespace rocketnet {
namespace {

using internal::respond;

constexpr std::intptr_t kMaxScrapers = 256;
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

/// The pages that scrapers have yet to take. Past a bound on their sum, the oldest are cut off.
class UnsentPages {
 public:
  MHD_Response* add(std::string text) {
    constexpr std::size_t kMaxBytes = 32 * kMiB;
    std::erase_if(pages_, [](const Page& page) { return page.use_count() == 1; });
    std::size_t total = text.size();
    for (const Page& page : pages_) total += page->size();
    for (; total > kMaxBytes && !pages_.empty(); pages_.pop_front()) {
      total -= pages_.front()->size();
      std::string().swap(*pages_.front());
    }
    text.shrink_to_fit();
    auto page = std::make_unique<Page>(std::make_shared<std::string>(std::move(text)));
    pages_.push_back(*page);
    MHD_Response* const response =
        MHD_create_response_from_callback((*page)->size(), 32 * kKiB, read, page.get(), forget);
    if (response != nullptr) (void)page.release();
    return response;
  }

 private:
  using Page = std::shared_ptr<std::string>;

  static ssize_t read(void* page, std::uint64_t offset, char* into, std::size_t most) {
    const std::string& text = **static_cast<Page*>(page);
    if (offset >= text.size()) return MHD_CONTENT_READER_END_WITH_ERROR;
    return static_cast<ssize_t>(text.copy(into, most, offset));
  }

  static void forget(void* page) {
    const std::unique_ptr<Page> owned(static_cast<Page*>(page));
    std::string().swap(**owned);
  }

  std::deque<Page> pages_;
};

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

  MHD_Result answer(MHD_Connection* request, std::string_view method, std::string_view path) {
    if (method != "GET" && method != "HEAD") {
      return respond(request, MHD_HTTP_METHOD_NOT_ALLOWED, "use GET\n");
    }
    const bool asks_ready = path == "/ready" || path == "/readyz";
    if (asks_ready || path == "/health" || path == "/healthz") {
      if (source.check_health) must(source.check_health());
      if (asks_ready && source.check_ready) must(source.check_ready());
      return respond(request, MHD_HTTP_OK, "ok\n");
    }
    if (path != "/metrics")
      return respond(request, MHD_HTTP_NOT_FOUND, "try /metrics, /health or /ready\n");
    if (!is_authorized(request, port)) {
      return respond(request, MHD_HTTP_UNAUTHORIZED, "give the secret as a bearer token\n");
    }
    Metrics metrics;
    if (source.collect) must(source.collect(metrics));
    add_process(metrics);
    return respond(request, MHD_HTTP_OK, pages.add(metrics.text()),
                   "text/plain; version=0.0.4; charset=utf-8");
  }

  MetricsSource source;
  internal::Port port;
  UnsentPages pages;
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
  port->asks_password = !internal::is_loopback(port->endpoint) && !network.insecure;
  state.url = fmt::format("{}://{}", port->uses_tls() ? "https" : "http", port->host_and_port());
  state.port = std::move(*port);
  auto daemon = start_http(state.port, network.tls, MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC,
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
