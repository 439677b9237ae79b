#include "streams/hls/socket_relay.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>
#include <span>
#include <vector>

#include "streams/protocol.h"

namespace rs::internal {
namespace {

using rocketnet::internal::Fd;
using rocketnet::internal::would_block;

constexpr std::size_t kRelayPieceBytes = 128 * kKiB;
constexpr std::size_t kMaxHeldReplyBytes = 32 * kKiB;
/// The silence after which a client that awaits no replies is sent them. A reply that reaches a
/// closed client makes its kernel discard all that it has yet to send.
constexpr std::chrono::milliseconds kReplyAfterPause{100};
constexpr std::chrono::seconds kLastRepliesWithin{5};
constexpr unsigned kUploadsBeforeRelease = 32;

bool has_unread_bytes(int socket) {
  int bytes = 0;
  return ::ioctl(socket, FIONREAD, &bytes) != 0 || bytes > 0;
}

}  // namespace

struct SocketRelay::RelayedSocket {
  /// Forwards requests. Bytes are only peeked until the server takes them, so none is held here.
  void forward_requests(std::span<char> scratch, Clock::time_point now) {
    const ssize_t got = ::recv(client.get(), scratch.data(), scratch.size(), MSG_PEEK);
    if (got < 0 && would_block(errno)) return;
    if (got <= 0) {
      has_client_ended = true;
      return void(::shutdown(server.get(), SHUT_WR));
    }
    const ssize_t sent =
        ::send(server.get(), scratch.data(), static_cast<std::size_t>(got), MSG_NOSIGNAL);
    is_server_full = sent < got && (sent >= 0 || would_block(errno));
    has_client_ended = sent < 0 && !is_server_full;  // The server wants no more.
    if (sent <= 0) return;
    (void)::recv(client.get(), scratch.data(), static_cast<std::size_t>(sent), MSG_TRUNC);
    last_request_at = now;
  }

  void collect_replies(std::span<char> scratch) {
    if (replies.size() >= kMaxHeldReplyBytes) return;
    const ssize_t got =
        ::recv(server.get(), scratch.data(), kMaxHeldReplyBytes - replies.size(), 0);
    if (got > 0) replies.append(scratch.data(), static_cast<std::size_t>(got));
    has_server_ended = got == 0 || (got < 0 && !would_block(errno));
  }

  [[nodiscard]] bool holds_replies_back(Clock::time_point now) const {
    return delays_replies && !has_server_ended && !closed_at &&
           replies.size() < kMaxHeldReplyBytes && now - last_request_at < kReplyAfterPause;
  }

  /// Moves what is ready in both directions. Returns false once the connection is finished.
  bool serve(short client_events, short server_events, std::span<char> scratch,
             Clock::time_point now) {
    if (!client) return false;
    if ((server_events & POLLHUP) != 0 && !closed_at) closed_at = now;
    if ((server_events & POLLOUT) != 0) is_server_full = false;
    if (client_events != 0 && !has_client_ended && !is_server_full) forward_requests(scratch, now);
    if ((server_events & ~POLLOUT) != 0) collect_replies(scratch);
    if (!replies.empty() && !holds_replies_back(now)) {
      const ssize_t sent = ::send(client.get(), replies.data(), replies.size(), MSG_NOSIGNAL);
      if (sent >= 0 || !would_block(errno)) {
        replies.erase(0, sent >= 0 ? static_cast<std::size_t>(sent) : replies.size());
      }
    }
    return !(has_server_ended && replies.empty()) &&
           now - closed_at.value_or(now) < kLastRepliesWithin;
  }

  /// Returns what to poll for. An unwanted socket is left out, or its error would end every wait.
  [[nodiscard]] std::array<pollfd, 2> interest(Clock::time_point now) const {
    const auto from_client =
        static_cast<short>((has_client_ended || is_server_full ? 0 : POLLIN) |
                           (replies.empty() || holds_replies_back(now) ? 0 : POLLOUT));
    const auto from_server =
        static_cast<short>((replies.size() < kMaxHeldReplyBytes && !has_server_ended ? POLLIN : 0) |
                           (is_server_full && !closed_at ? POLLOUT : 0));
    return {{{from_client != 0 ? client.get() : -1, from_client, 0},
             {from_server != 0 || !closed_at ? server.get() : -1, from_server, 0}}};
  }

  std::mutex mutex;
  Fd client;  ///< Empty once the socket bypasses the relay.
  Fd server;
  std::string replies;
  Clock::time_point last_request_at{};
  std::optional<Clock::time_point> closed_at;  ///< When the server closed; replies may be unread.
  unsigned uploads = 0;
  bool delays_replies = false;
  bool is_server_full = false;
  bool has_client_ended = false;
  bool has_server_ended = false;
};

SocketRelay::SocketRelay() : wake_(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!wake_) throw rocketnet::Exception(rocketnet::internal::system_error("cannot serve uploads"));
  thread_ = std::jthread(std::bind_front(&SocketRelay::run, this));
}

void SocketRelay::wake() const { ::eventfd_write(wake_.get(), 1); }

void SocketRelay::adopt(int socket) {
  const std::lock_guard lock(mutex_);
  by_socket_.erase(socket);
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return;
  const Fd servers_end(ends[0]);
  const auto link = std::make_shared<RelayedSocket>();
  link->server = Fd(ends[1]);
  link->client = Fd(::fcntl(socket, F_DUPFD_CLOEXEC, 0));
  if (!link->client || ::dup3(servers_end.get(), socket, O_CLOEXEC) < 0) return;
  const int on = 1;
  ::setsockopt(link->client.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  by_socket_[socket] = adopted_.emplace_back(link);
  wake();
}

void SocketRelay::record_upload(int socket, bool awaits_replies) {
  const std::lock_guard lock(mutex_);
  const auto found = by_socket_.find(socket);
  const auto link = found == by_socket_.end() ? nullptr : found->second.lock();
  if (!link) return;
  const std::lock_guard link_lock(link->mutex);
  // Anything in the relay now is a further request, or a reply that the client has not awaited.
  const bool is_idle = link->replies.empty() && !link->has_client_ended &&
                       !has_unread_bytes(socket) && !has_unread_bytes(link->server.get()) &&
                       !has_unread_bytes(link->client.get());
  link->delays_replies = !awaits_replies;
  link->uploads = awaits_replies && is_idle ? link->uploads + 1 : 0;
  if (link->uploads < kUploadsBeforeRelease || ::dup3(link->client.get(), socket, O_CLOEXEC) < 0)
    return;
  link->client.reset();
  by_socket_.erase(found);
}

void SocketRelay::run(const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [this] { wake(); });
  std::vector<std::shared_ptr<RelayedSocket>> links;
  std::vector<pollfd> sockets;
  std::vector<char> scratch(kRelayPieceBytes);
  while (!stop.stop_requested()) {
    if (const std::lock_guard lock(mutex_); !adopted_.empty()) {
      links.insert(links.end(), adopted_.begin(), adopted_.end());
      adopted_.clear();
    }
    sockets.assign(1, {wake_.get(), POLLIN, 0});
    int timeout_ms = -1;
    auto now = Clock::now();
    for (const auto& link : links) {
      const std::lock_guard lock(link->mutex);
      for (const pollfd& socket : link->interest(now)) sockets.push_back(socket);
      if (!link->replies.empty()) timeout_ms = kReplyAfterPause.count() / 2;
    }
    if (::poll(sockets.data(), sockets.size(), timeout_ms) < 0) continue;
    if (eventfd_t count = 0; sockets.front().revents != 0) ::eventfd_read(wake_.get(), &count);
    now = Clock::now();
    for (std::size_t i = 0; i < links.size(); ++i) {
      std::unique_lock lock(links[i]->mutex);
      if (links[i]->serve(sockets[2 * i + 1].revents, sockets[2 * i + 2].revents, scratch, now))
        continue;
      lock.unlock();
      links[i].reset();
    }
    std::erase(links, nullptr);
  }
}

}  // namespace rs::internal
