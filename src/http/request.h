#pragma once

#include <microhttpd.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "transport/tcp/port.h"

// HTTP requests and replies as objects, over libmicrohttpd's callbacks.

namespace rocketnet::http {

/// An HTTP request. It is valid while the handler runs.
struct Request {
  MHD_Connection* connection;
  std::string_view method;
  std::string_view path;  ///< Still percent-encoded.
  const internal::Port& port;

  /// These two return an empty string if the name is absent.
  [[nodiscard]] std::string_view header(const char* name) const;
  [[nodiscard]] std::string_view argument(const char* name) const;
  [[nodiscard]] std::optional<std::uint64_t> content_length() const;
  /// Returns the client's IP address, as bytes.
  [[nodiscard]] std::string_view client() const;
  /// Returns the connection's socket, which stays open for as long as the reply's `keep` lasts.
  [[nodiscard]] int socket() const;
  /// What the request's password allows, which is its bearer token or the password of any user. If
  /// the port asks for none, they are the root's. The connection is cut if they expire or are
  /// revoked. Errors: kDenied, for a 401. A wrong password has been logged and delayed by now.
  [[nodiscard]] Result<Rights> rights() const;
  /// The client's HOST:PORT, for `Rights::deny`. Empty if the port asks for no password.
  [[nodiscard]] std::string_view peer() const;
};

struct Reply {
  /// The most of a body that a connection holds at once.
  static constexpr std::size_t kPieceBytes = 64 * kKiB;

  /// A body that `read` produces piece by piece. If that returns false, the connection is cut.
  struct StreamedBody {
    std::size_t bytes = 0;
    std::function<bool(std::size_t offset, MutableBytes piece)> read{};
  };
  /// A part of a file, sent with `sendfile`.
  struct FileBody {
    internal::Fd file{};
    std::size_t offset = 0;
    std::size_t bytes = 0;
  };

  using Body = std::variant<std::string, StreamedBody, FileBody>;

  unsigned status = MHD_HTTP_OK;
  std::vector<std::pair<const char*, std::string>> headers{};
  Body body{};
  std::shared_ptr<void> keep{};  ///< Released when the request ends.
};

/// Returns a reply of one line of plain text, which is not to be cached. A 401 asks for a password.
[[nodiscard]] Reply text_reply(unsigned status, std::string_view line);
/// Returns the same with status 405, naming the methods that are `allowed`.
[[nodiscard]] Reply method_not_allowed(const char* allowed, std::string_view line);

/// Receives the body of a request. If that is cut off, it is destroyed with no call to `finish`.
class BodySink {
 public:
  virtual ~BodySink() = default;
  /// Takes the next piece. Returning a reply refuses the rest.
  [[nodiscard]] virtual std::optional<Reply> take(Bytes piece) = 0;
  [[nodiscard]] virtual Reply finish() = 0;
};

/// A handler's result. A sink gives its reply once it has the body.
using HandlerResult = std::variant<Reply, std::unique_ptr<BodySink>>;

/// The handlers of one port. They run on any of its threads, and only the first is required.
struct Handlers {
  /// Runs when a request's head has come. An exception is logged, and closes the connection.
  std::function<HandlerResult(const Request&)> on_request;
  std::function<void(int socket)> on_connection{};
  /// Runs when a sink has had the whole body, before its `finish`.
  std::function<void(const Request&)> on_body_complete{};
  /// Whether replies go out before any body is read, which closes the connection after each.
  bool replies_at_once = false;
};

/// Handles one call of libmicrohttpd's for a request: its head, a piece of its body, or its end.
/// `state` starts as null, and `end_request` frees it.
MHD_Result advance_request(const Handlers& handlers, const Request& request, Bytes piece,
                           void*& state);
void end_request(void* unused, MHD_Connection* connection, void** state,
                 MHD_RequestTerminationCode how);

}  // namespace rocketnet::http
