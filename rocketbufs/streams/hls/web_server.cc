#include "streams/hls/web_server.h"

#include <cstring>
#include <thread>

#include "streams/hls/socket_relay.h"
#include "streams/protocol.h"

namespace rs::internal {
namespace {

/// Leaves a path's escapes in place. Undoing them would let %2F make a folder, and %00 end a name.
std::size_t keep_escapes(void* /*unused*/, MHD_Connection* /*connection*/, char* text) {
  return std::strlen(text);
}

}  // namespace

WebServer::WebServer(const HttpOptions& options, const rocketnet::NetworkOptions& network,
                     Role role, Handler handler) {
  using rocketnet::must;
  if (options.addresses.empty()) {
    must<void>(fail(Errc::kInvalidArgument, "give a port, such as --http 127.0.0.1:8080"));
  }
  if (options.max_connections == 0 || options.timeout <= Duration::zero()) {
    must<void>(fail(Errc::kInvalidArgument, "http-connections and http-timeout must be above 0"));
  }
  const unsigned threads =
      std::min(options.threads > 0 ? options.threads : std::thread::hardware_concurrency(),
               options.max_connections);
  const auto seconds = std::chrono::ceil<std::chrono::seconds>(options.timeout).count();
  // libmicrohttpd reads up to half of this at once.
  const auto buffer_bytes =
      static_cast<std::intptr_t>(role == Role::kUploads ? 256 * kKiB : 16 * kKiB);
  // With epoll, libmicrohttpd misses a hang-up that comes with the last bytes of a cut upload.
  const unsigned waiting =
      role == Role::kUploads ? MHD_USE_POLL_INTERNAL_THREAD : MHD_USE_EPOLL_INTERNAL_THREAD;
  std::vector<MHD_OptionItem> items{
      {MHD_OPTION_CONNECTION_TIMEOUT, std::clamp<std::intptr_t>(seconds, 1, 1 << 20), nullptr},
      {MHD_OPTION_CONNECTION_MEMORY_LIMIT, buffer_bytes, nullptr},
      {MHD_OPTION_UNESCAPE_CALLBACK, reinterpret_cast<std::intptr_t>(&keep_escapes), nullptr}};
  if (threads > 1) items.push_back({MHD_OPTION_THREAD_POOL_SIZE, threads, nullptr});
  rocketnet::http::Handlers handlers{std::move(handler)};
  if (role == Role::kUploads) {
    relay_ = std::make_unique<SocketRelay>();
    handlers.on_connection = std::bind_front(&SocketRelay::adopt, relay_.get());
    handlers.on_body_complete = [relay = relay_.get()](const Request& request) {
      // libavformat, which ffmpeg, OBS and many others use, awaits no reply.
      relay->record_upload(request.socket(), !request.header("User-Agent").starts_with("Lavf"));
    };
  }

  for (const std::string& address : options.addresses) {
    auto port = must(rocketnet::internal::open_port(address, network));
    port.asks_password = role == Role::kUploads;
    if (role == Role::kUploads) must(check_exposure(port, network));
    listeners_.push_back(must(start_http(std::move(port), network.tls, waiting | MHD_USE_ITC,
                                         options.max_connections, handlers, items)));
  }
}

WebServer::~WebServer() = default;

std::vector<std::string> WebServer::urls() const {
  std::vector<std::string> all;
  for (const auto& listener : listeners_) all.push_back(listener.url);
  return all;
}

}  // namespace rs::internal
