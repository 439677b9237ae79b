#include "streams/client.h"

#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>
#include <sstream>

#include "base/text.h"
#include "support/waiting.h"

namespace rocket::test {

Client::Client(const std::string& url, bool is_slow)
    : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const timeval timeout{std::chrono::duration_cast<std::chrono::seconds>(kTimeout).count(), 0};
  const int one = 1;
  const int little = 16 * 1024;
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &one, sizeof one);
  const int packet = 1400;  // The server's kernel sizes its own buffer from this.
  if (is_slow) {
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUF, &little, sizeof little);
    ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_MAXSEG, &packet, sizeof packet);
  }
  const auto port = static_cast<std::uint16_t>(std::stoi(url.substr(url.rfind(':') + 1)));
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
  if (::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    throw std::runtime_error("cannot connect to " + url);
  }
}

bool Client::send(std::string_view bytes) {
  return ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

void Client::send_head(std::string_view method, std::string_view path, std::string_view headers) {
  send(fmt::format("{} {} HTTP/1.1\r\nHost: test\r\n{}\r\n", method, path, headers));
}

bool Client::send_chunk(std::string_view bytes) {
  return send(fmt::format("{:x}\r\n", bytes.size()).append(bytes).append("\r\n"));
}

void Client::reset() {
  const auto is_delivered = [&] {
    int unsent = 0;
    return ::ioctl(socket_.get(), TIOCOUTQ, &unsent) != 0 || unsent == 0;
  };
  if (!eventually(is_delivered)) throw std::runtime_error("the server takes no more");
  const linger at_once{1, 0};
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  socket_.reset();
}

bool Client::fill() {
  std::array<char, 65536> piece;
  const ssize_t got = ::recv(socket_.get(), piece.data(), piece.size(), 0);
  if (got < 0 && errno == EAGAIN) throw std::runtime_error("the server has gone silent");
  if (got > 0) unread_.append(piece.data(), got);
  return got > 0;
}

Response Client::read_head() {
  Response response;
  while (unread_.find("\r\n\r\n") == std::string::npos) {
    if (!fill()) return response;
  }
  std::istringstream head(unread_.substr(0, unread_.find("\r\n\r\n")));
  unread_.erase(0, head.str().size() + 4);
  std::string line;
  std::getline(head, line);
  response.status = std::stoi(line.substr(line.find(' ')));
  while (std::getline(head, line)) {
    response.headers[rocketnet::internal::folded(line.substr(0, line.find(':')))] =
        rocketnet::internal::trim(std::string_view(line).substr(line.find(':') + 1));
  }
  return response;
}

Response Client::read_body(Response head) {
  const bool has_body = head.status != 304 && head.headers.contains("content-length");
  const std::size_t length = has_body ? std::stoul(head.headers["content-length"]) : 0;
  while (unread_.size() < length && fill()) {
  }
  head.body = unread_.substr(0, length);
  unread_.erase(0, length);
  head.is_complete = head.status != 0 && head.body.size() == length;
  return head;
}

Response request(const std::string& url, std::string_view method, std::string_view path,
                 std::string_view headers, std::string_view body) {
  Client client(url);
  const bool is_upload = method == "PUT" || method == "POST";
  client.send_head(method, path, std::string(headers).append(is_upload ? kChunked : ""));
  if (!body.empty()) client.send_chunk(body);
  if (is_upload) client.send_chunk({});
  return method == "HEAD" ? client.read_head() : client.read();
}

std::string playlist_of(int first, int last, std::string_view header, double seconds) {
  std::string text = fmt::format(
      "#EXTM3U\n#EXT-X-VERSION:3\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:{}\n{}", first,
      header);
  for (int i = first; i <= last; ++i) text += fmt::format("#EXTINF:{:.6f},\ns{}.ts\n", seconds, i);
  return text;
}

std::vector<std::string> uris_in(const std::string& playlist) {
  std::vector<std::string> uris;
  std::istringstream lines(playlist);
  for (std::string line; playlist.starts_with("#EXTM3U") && std::getline(lines, line);) {
    if (!line.empty() && line.front() != '#') uris.push_back(line);
  }
  return uris;
}

std::vector<std::string> quoted_uris_in(const std::string& playlist) {
  std::vector<std::string> uris;
  for (auto at = playlist.find("URI=\""); at != std::string::npos;
       at = playlist.find("URI=\"", at)) {
    at += 5;
    uris.push_back(playlist.substr(at, playlist.find('"', at) - at));
  }
  return uris;
}

double metric_in(const std::string& page, const std::string& name) {
  const std::string opening = "\nrocketstreams_" + name + " ";
  const auto found = page.find(opening);
  return found == std::string::npos ? -1 : std::stod(page.substr(found + opening.size()));
}

}  // namespace rocket::test
