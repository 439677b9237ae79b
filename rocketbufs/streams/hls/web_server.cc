#include "streams/hls/web_server.h"

#include <fmt/core.h>
#include <netinet/in.h>

#include <cstring>
#include <thread>

#include "streams/hls/socket_relay.h"
#include "streams/protocol.h"

namespace rs::internal {
namespace {

/// The most of a refused body that is read and dropped. Closing on a client that is still sending
/// would reset the connection before it had read the refusal.
constexpr std::size_t kMaxDroppedBytes = 64 * kMiB;
/// A refused body that is announced as longer than this is not waited for.
constexpr std::size_t kMaxAwaitedBytes = kMiB;

/// The state of one request, from its head to its end.
struct RequestState {
  HandlerResult result;
  std::size_t dropped_bytes = 0;
};

struct ResponseFactory {
  MHD_Response* operator()(std::string& text) const {
    return MHD_create_response_from_buffer(text.size(), text.data(), MHD_RESPMEM_PERSISTENT);
  }

  MHD_Response* operator()(Reply::StreamedBody& streamed) const {
    const auto read = [](void* state, std::uint64_t offset, char* piece, std::size_t most) {
      const auto& body = *static_cast<Reply::StreamedBody*>(state);
      const std::size_t bytes = std::min(most, body.bytes - offset);
      return body.read(offset, std::as_writable_bytes(std::span(piece, bytes)))
                 ? static_cast<ssize_t>(bytes)
                 : MHD_CONTENT_READER_END_WITH_ERROR;
    };
    return MHD_create_response_from_callback(
        streamed.bytes, std::clamp<std::size_t>(streamed.bytes, 1, Reply::kPieceBytes), read,
        &streamed, nullptr);
  }

  MHD_Response* operator()(Reply::FileBody& slice) const {
    MHD_Response* const response =
        MHD_create_response_from_fd_at_offset64(slice.bytes, slice.file.get(), slice.offset);
    if (response != nullptr) (void)slice.file.release();
    return response;
  }
};

/// Queues `reply`, which must last until the request ends.
MHD_Result send_reply(MHD_Connection* connection, Reply& reply) {
  const std::unique_ptr<MHD_Response, void (*)(MHD_Response*)> response(
      std::visit(ResponseFactory(), reply.body), MHD_destroy_response);
  if (!response) return MHD_NO;
  MHD_add_response_header(response.get(), "X-Content-Type-Options", "nosniff");
  for (const auto& [name, value] : reply.headers) {
    MHD_add_response_header(response.get(), name, value.c_str());
  }
  return MHD_queue_response(connection, reply.status, response.get());
}

MHD_Result continue_request(RequestState& request_state, MHD_Connection* connection, Bytes piece) {
  auto* const sink = std::get_if<std::unique_ptr<BodySink>>(&request_state.result);
  if (piece.empty()) {
    if (sink != nullptr) request_state.result = (*sink)->finish();
    return send_reply(connection, std::get<Reply>(request_state.result));
  }
  if (sink == nullptr) {
    request_state.dropped_bytes += piece.size();
  } else if (auto refusal = (*sink)->take(piece)) {
    request_state.result = std::move(*refusal);
  }
  return request_state.dropped_bytes <= kMaxDroppedBytes ? MHD_YES : MHD_NO;
}

void end_request(void* /*unused*/, MHD_Connection* /*connection*/, void** state,
                 MHD_RequestTerminationCode /*how*/) {
  delete static_cast<RequestState*>(std::exchange(*state, nullptr));
}

/// Leaves a path's escapes in place. Undoing them would let %2F make a folder, and %00 end a name.
std::size_t keep_escapes(void* /*unused*/, MHD_Connection* /*connection*/, char* text) {
  return std::strlen(text);
}

std::string_view value_of(MHD_Connection* connection, MHD_ValueKind kind, const char* name) {
  const char* const value = MHD_lookup_connection_value(connection, kind, name);
  return value == nullptr ? "" : value;
}

}  // namespace

std::string_view Request::header(const char* name) const {
  return value_of(connection, MHD_HEADER_KIND, name);
}

std::string_view Request::argument(const char* name) const {
  return value_of(connection, MHD_GET_ARGUMENT_KIND, name);
}

std::optional<std::uint64_t> Request::content_length() const {
  if (header("Content-Length").empty() || !header("Transfer-Encoding").empty()) return std::nullopt;
  return rocketnet::parse_count(header("Content-Length")).value_or(UINT64_MAX);
}

std::string_view Request::client() const {
  const sockaddr* const address =
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr;
  const auto* const start = reinterpret_cast<const char*>(address);
  return address->sa_family == AF_INET6
             ? std::string_view(start + offsetof(sockaddr_in6, sin6_addr), sizeof(in6_addr))
             : std::string_view(start + offsetof(sockaddr_in, sin_addr), sizeof(in_addr));
}

int Request::socket() const {
  return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

Reply text_reply(unsigned status, std::string_view line) {
  return {status,
          {{"Content-Type", rocketnet::internal::kPlainText}, {"Cache-Control", "no-store"}},
          std::string(line) + "\n"};
}

struct WebServer::ListeningPort {
  static MHD_Result on_request(void* listener, MHD_Connection* connection, const char* path,
                               const char* method, const char* /*version*/, const char* piece,
                               std::size_t* piece_bytes, void** state) {
    try {
      const ListeningPort& self = *static_cast<ListeningPort*>(listener);
      const Request request{connection, method, path, self.port};
      if (*state != nullptr) {
        RequestState& request_state = *static_cast<RequestState*>(*state);
        if (*piece_bytes == 0 &&
            std::holds_alternative<std::unique_ptr<BodySink>>(request_state.result)) {
          // libavformat, which ffmpeg, OBS and many others use, awaits no reply.
          self.relay->record_upload(request.socket(),
                                    !request.header("User-Agent").starts_with("Lavf"));
        }
        return continue_request(request_state, connection,
                                std::as_bytes(std::span(piece, std::exchange(*piece_bytes, 0))));
      }
      auto* const request_state = new RequestState{self.handler(request)};
      *state = request_state;
      // A reply before the body closes the connection, so it is sent early only to refuse the body.
      auto* const reply = std::get_if<Reply>(&request_state->result);
      const bool at_once = reply != nullptr && reply->status >= MHD_HTTP_BAD_REQUEST &&
                           (request.content_length().value_or(0) > kMaxAwaitedBytes ||
                            !request.header("Expect").empty());
      return at_once ? send_reply(connection, *reply) : MHD_YES;
    } catch (const std::exception& thrown) {
      log(LogLevel::kError, fmt::format("{} failed: {}", quote(path), thrown.what()));
      return MHD_NO;
    }
  }

  static void on_connection(void* relay, MHD_Connection* connection, void** /*context*/,
                            MHD_ConnectionNotificationCode event) {
    if (event != MHD_CONNECTION_NOTIFY_STARTED) return;
    static_cast<SocketRelay*>(relay)->adopt(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
  }

  const Handler& handler;
  SocketRelay* relay;
  rocketnet::internal::Port port;
  rocketnet::internal::HttpDaemon daemon{nullptr, nullptr};
};

WebServer::WebServer(const HttpOptions& options, const rocketnet::NetworkOptions& network,
                     Role role, Handler handler)
    : handler_(std::move(handler)) {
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
      {MHD_OPTION_CONNECTION_LIMIT, options.max_connections, nullptr},
      {MHD_OPTION_CONNECTION_TIMEOUT, std::clamp<std::intptr_t>(seconds, 1, 1 << 20), nullptr},
      {MHD_OPTION_CONNECTION_MEMORY_LIMIT, buffer_bytes, nullptr},
      {MHD_OPTION_NOTIFY_COMPLETED, reinterpret_cast<std::intptr_t>(&end_request), nullptr},
      {MHD_OPTION_UNESCAPE_CALLBACK, reinterpret_cast<std::intptr_t>(&keep_escapes), nullptr}};
  if (threads > 1) items.push_back({MHD_OPTION_THREAD_POOL_SIZE, threads, nullptr});
  if (role == Role::kUploads) {
    relay_ = std::make_unique<SocketRelay>();
    items.push_back({MHD_OPTION_NOTIFY_CONNECTION,
                     reinterpret_cast<std::intptr_t>(&ListeningPort::on_connection), relay_.get()});
  }

  for (const std::string& address : options.addresses) {
    auto listener = std::make_unique<ListeningPort>(ListeningPort{
        handler_, relay_.get(), must(rocketnet::internal::open_port(address, network))});
    listener->port.asks_password = role == Role::kUploads;
    if (role == Role::kUploads) must(check_exposure(listener->port, network));
    listener->daemon = must(start_http(listener->port, network.tls, waiting | MHD_USE_ITC,
                                       ListeningPort::on_request, listener.get(), items));
    listeners_.push_back(std::move(listener));
  }
}

WebServer::~WebServer() = default;

std::vector<std::string> WebServer::urls() const {
  std::vector<std::string> all;
  for (const auto& listener : listeners_) {
    all.push_back((listener->port.uses_tls() ? "https://" : "http://") +
                  listener->port.host_and_port());
  }
  return all;
}

}  // namespace rs::internal
