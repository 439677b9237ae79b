#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "http/server.h"
#include "rocketbufs/hls.h"

// An HTTP server with requests and replies as objects, over libmicrohttpd's callbacks.

namespace rs::internal {

/// An HTTP request. It is valid while the handler runs.
struct Request {
  MHD_Connection* connection;
  std::string_view method;
  std::string_view path;  ///< Still percent-encoded.
  const rocketnet::internal::Port& port;

  /// These two return an empty string if the name is absent.
  [[nodiscard]] std::string_view header(const char* name) const;
  [[nodiscard]] std::string_view argument(const char* name) const;
  [[nodiscard]] std::optional<std::uint64_t> content_length() const;
  /// Returns the client's IP address, as bytes.
  [[nodiscard]] std::string_view client() const;
  /// Returns the connection's socket, which stays open for as long as the reply's `keep` lasts.
  [[nodiscard]] int socket() const;
};

struct Reply {
  /// The most of a body that a connection holds at once.
  static constexpr std::size_t kPieceBytes = 64 * kKiB;

  /// A body that `read` produces piece by piece. If that returns false, the connection is cut.
  struct StreamedBody {
    std::size_t bytes = 0;
    std::function<bool(std::size_t offset, rocketnet::MutableBytes piece)> read{};
  };
  /// A part of a file, sent with `sendfile`.
  struct FileBody {
    rocketnet::internal::Fd file{};
    std::size_t offset = 0;
    std::size_t bytes = 0;
  };

  using Body = std::variant<std::string, StreamedBody, FileBody>;

  unsigned status = MHD_HTTP_OK;
  std::vector<std::pair<const char*, std::string>> headers{};
  Body body{};
  std::shared_ptr<void> keep{};  ///< Released when the request ends.
};

/// Returns a reply of one line of plain text, which is not to be cached.
[[nodiscard]] Reply text_reply(unsigned status, std::string_view line);

/// Receives the body of a request. If that is cut off, it is destroyed with no call to `finish`.
class BodySink {
 public:
  virtual ~BodySink() = default;
  /// Takes the next piece. Returning a reply refuses the rest.
  [[nodiscard]] virtual std::optional<Reply> take(Bytes piece) = 0;
  [[nodiscard]] virtual Reply finish() = 0;
};

/// A handler's result. Only a server of uploads may return a sink.
using HandlerResult = std::variant<Reply, std::unique_ptr<BodySink>>;

class SocketRelay;

/// An HTTP server that runs until destroyed. The handler runs on any of its threads.
class WebServer {
 public:
  using Handler = std::function<HandlerResult(const Request&)>;

  enum class Role {
    kUploads,  ///< Large buffers, and beyond loopback a secret.
    kViewers,  ///< Small buffers, open to all.
  };

  /// Throws `rocketnet::Exception`.
  WebServer(const HttpOptions& options, const rocketnet::NetworkOptions& network, Role role,
            Handler handler);
  WebServer(const WebServer&) = delete;
  WebServer& operator=(const WebServer&) = delete;
  ~WebServer();

  [[nodiscard]] std::vector<std::string> urls() const;

 private:
  struct ListeningPort;
  const Handler handler_;
  std::unique_ptr<SocketRelay> relay_;  ///< Only a server of uploads has one.
  std::vector<std::unique_ptr<ListeningPort>> listeners_;
};

}  // namespace rs::internal
