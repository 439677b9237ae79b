#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "http/server.h"
#include "rocketbufs/hls.h"

// Requests and replies as objects, over libmicrohttpd's callbacks.

namespace rs::internal {

/// Valid while the handler runs.
struct Request {
  MHD_Connection* connection;
  std::string_view method;
  std::string_view path;  ///< Its escapes are not undone.
  const rocketnet::internal::Port& port;

  /// These two are empty if there is none.
  [[nodiscard]] std::string_view header(const char* name) const;
  [[nodiscard]] std::string_view argument(const char* name) const;
  [[nodiscard]] std::optional<std::uint64_t> content_length() const;
  /// The client's IP address, as bytes.
  [[nodiscard]] std::string_view client() const;
  /// Open for as long as the reply's `keep` lasts.
  [[nodiscard]] int socket() const;
};

struct Reply {
  /// The most of a body that a connection holds at once.
  static constexpr std::size_t kPieceBytes = 64 * kKiB;

  /// `read` fills the next piece as it is due. If it returns false, the connection is cut.
  struct Pulled {
    std::size_t bytes = 0;
    std::function<bool(std::size_t offset, rocketnet::MutableBytes piece)> read{};
  };
  /// Sent with `sendfile`.
  struct Slice {
    rocketnet::internal::Fd file{};
    std::size_t offset = 0;
    std::size_t bytes = 0;
  };

  using Body = std::variant<std::string, Pulled, Slice>;

  unsigned status = MHD_HTTP_OK;
  std::vector<std::pair<const char*, std::string>> headers{};
  Body body{};
  std::shared_ptr<void> keep{};  ///< Let go of when the request ends.
};

/// A line of plain text, not to be cached.
[[nodiscard]] Reply text_reply(unsigned status, std::string_view line);

/// Takes the body of a request. If that is cut off, it is destroyed with no call to `finish`.
class Sink {
 public:
  virtual ~Sink() = default;
  /// A reply refuses the rest.
  [[nodiscard]] virtual std::optional<Reply> take(Bytes piece) = 0;
  [[nodiscard]] virtual Reply finish() = 0;
};

/// Only a server of uploads may answer with a sink.
using Answer = std::variant<Reply, std::unique_ptr<Sink>>;

class SocketRelay;

/// Serves until destroyed. The handler runs on any of its threads.
class WebServer {
 public:
  using Handler = std::function<Answer(const Request&)>;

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
  struct Door;
  const Handler handler_;
  std::unique_ptr<SocketRelay> relay_;  ///< For uploads.
  std::vector<std::unique_ptr<Door>> doors_;
};

}  // namespace rs::internal
