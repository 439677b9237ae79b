#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/system.h"

namespace rocket::test {

struct Response {
  int status = 0;                                ///< 0 if the connection ended first.
  std::map<std::string, std::string> headers{};  ///< By name in lower case.
  std::string body{};
  bool is_complete = false;  ///< The body has the length that was announced.
};

/// An HTTP connection to loopback that can stop at any byte, which no client library will do.
class Client {
 public:
  /// `url` is "http://127.0.0.1:PORT". One that `is_slow` has a small receive buffer.
  explicit Client(const std::string& url, bool is_slow = false);

  /// Whether the server took it all.
  bool send(std::string_view bytes);
  /// Each of `headers` ends in CR LF.
  void send_head(std::string_view method, std::string_view path, std::string_view headers = {});
  bool send_chunk(std::string_view bytes);
  [[nodiscard]] Response read_head();
  [[nodiscard]] Response read_body(Response head);
  [[nodiscard]] Response read() { return read_body(read_head()); }
  /// Returns once the server's kernel has all that was sent, and then resets the connection.
  void reset();

 private:
  bool fill();

  rocketnet::internal::Fd socket_;
  std::string unread_;
};

inline constexpr std::string_view kChunked = "Transfer-Encoding: chunked\r\n";

/// One request on a connection of its own. An upload is chunked, as ffmpeg's are.
Response request(const std::string& url, std::string_view method, std::string_view path,
                 std::string_view headers = {}, std::string_view body = {});

/// What ffmpeg would write for the segments "s`first`.ts" up to "s`last`.ts".
[[nodiscard]] std::string playlist_of(int first, int last, std::string_view header = {},
                                      double seconds = 1);
/// The lines of a playlist that name files.
[[nodiscard]] std::vector<std::string> uris_in(const std::string& playlist);
/// The URI attributes of its tags.
[[nodiscard]] std::vector<std::string> quoted_uris_in(const std::string& playlist);
/// The value of rocketstreams_`name` on a page of metrics, or -1.
[[nodiscard]] double metric_in(const std::string& page, const std::string& name);

}  // namespace rocket::test
