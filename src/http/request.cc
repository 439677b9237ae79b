#include "http/request.h"

#include <netinet/in.h>

#include <algorithm>

#include "http/admission.h"
#include "rocketnet/log.h"

namespace rocketnet::http {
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

  MHD_Response* operator()(Reply::FileBody& part) const {
    MHD_Response* const response =
        MHD_create_response_from_fd_at_offset64(part.bytes, part.file.get(), part.offset);
    if (response != nullptr) (void)part.file.release();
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
  return parse_count(header("Content-Length")).value_or(UINT64_MAX);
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
  Reply reply{status,
              {{"Content-Type", "text/plain; charset=utf-8"}, {"Cache-Control", "no-store"}},
              std::string(line) + "\n"};
  if (status == MHD_HTTP_UNAUTHORIZED)
    reply.headers.emplace_back("WWW-Authenticate", "Basic realm=\"rocket\"");
  return reply;
}

Reply method_not_allowed(const char* allowed, std::string_view line) {
  Reply reply = text_reply(MHD_HTTP_METHOD_NOT_ALLOWED, line);
  reply.headers.emplace_back("Allow", allowed);
  return reply;
}

Result<Rights> Request::rights() const { return internal::HttpAdmission::rights_of(connection); }

std::string_view Request::peer() const { return internal::HttpAdmission::name_of(connection); }

MHD_Result advance_request(const Handlers& handlers, const Request& request, Bytes piece,
                           void*& state) try {
  if (state == nullptr) {
    auto* const started = new RequestState{handlers.on_request(request)};
    state = started;
    Reply* const reply = std::get_if<Reply>(&started->result);
    if (reply == nullptr) return MHD_YES;
    // A reply before the body closes the connection, so it is sent early only to refuse the body.
    const bool refuses_body = reply->status >= MHD_HTTP_BAD_REQUEST &&
                              (request.content_length().value_or(0) > kMaxAwaitedBytes ||
                               !request.header("Expect").empty());
    return refuses_body || handlers.replies_at_once ? send_reply(request.connection, *reply)
                                                    : MHD_YES;
  }

  auto& [result, dropped_bytes] = *static_cast<RequestState*>(state);
  auto* const sink = std::get_if<std::unique_ptr<BodySink>>(&result);
  if (piece.empty()) {
    if (sink != nullptr && handlers.on_body_complete) handlers.on_body_complete(request);
    if (sink != nullptr) result = (*sink)->finish();
    return send_reply(request.connection, std::get<Reply>(result));
  }
  if (sink == nullptr) {
    dropped_bytes += piece.size();
  } else if (auto refusal = (*sink)->take(piece)) {
    result = std::move(*refusal);
  }
  return dropped_bytes <= kMaxDroppedBytes ? MHD_YES : MHD_NO;
} catch (const std::exception& thrown) {
  log(LogLevel::kError, quote(request.path) + " failed: " + thrown.what());
  return MHD_NO;
}

void end_request(void* /*unused*/, MHD_Connection* /*connection*/, void** state,
                 MHD_RequestTerminationCode /*how*/) {
  delete static_cast<RequestState*>(std::exchange(*state, nullptr));
}

}  // namespace rocketnet::http
