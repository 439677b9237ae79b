#include "transport/tcp/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>

#include "base/ip.h"

namespace rocketnet::internal {
namespace {

void set_option(const Fd& socket, int level, int name, int value) {
  ::setsockopt(socket.get(), level, name, &value, sizeof value);
}

Fd open_socket(const Endpoint& endpoint, const SocketAddress& address) {
  Fd socket(::socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (socket && is_loopback(endpoint)) {
    // Loopback has no link to share, and where BBR is the default its pacing timers take a third
    // of the time. Every user may choose Reno.
    constexpr std::string_view kUnpaced = "reno";
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, kUnpaced.data(), kUnpaced.size());
  }
  return socket;
}

}  // namespace

Result<Fd> connect_socket(const Endpoint& endpoint) {
  SocketAddress address = to_socket_address(endpoint);
  Fd socket = open_socket(endpoint, address);
  if (!socket ||
      (::connect(socket.get(), address.get(), address.length) != 0 && errno != EINPROGRESS)) {
    return fail(system_error("cannot connect"));
  }
  return socket;
}

Result<Fd> listen_socket(Endpoint& endpoint) {
  SocketAddress address = to_socket_address(endpoint);
  Fd socket = open_socket(endpoint, address);
  if (socket) set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (!socket || ::bind(socket.get(), address.get(), address.length) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0 ||
      ::getsockname(socket.get(), address.get(), &address.length) != 0) {
    return fail(system_error("cannot listen"));
  }
  endpoint = to_endpoint(endpoint.scheme, address.get());
  return socket;
}

void tune_socket(const Fd& socket, Duration dead_after) {
  constexpr int kProbes = 3;
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(dead_after).count();
  const auto interval =
      static_cast<int>(std::clamp<std::int64_t>(seconds / (kProbes + 1), 1, 3600));
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, interval);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, interval);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, kProbes);
}

int pending_error(const Fd& socket) {
  int cause = 0;
  socklen_t length = sizeof cause;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &cause, &length) == 0 ? cause : errno;
}

bool stays_on_host(const Fd& socket) {
  SocketAddress ours;
  SocketAddress theirs;
  if (::getsockname(socket.get(), ours.get(), &ours.length) != 0 ||
      ::getpeername(socket.get(), theirs.get(), &theirs.length) != 0) {
    return false;
  }
  const Endpoint peer = to_endpoint("tcp", theirs.get());
  return is_loopback(peer) || peer.host == to_endpoint("tcp", ours.get()).host;
}

bool host_is_silent(const Fd& socket, Duration limit) {
  tcp_info info{};
  socklen_t length = sizeof info;
  if (::getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &length) != 0) return false;
  using std::chrono::milliseconds;
  // Resends to a closed window grow rare but are answered, so the last one must have been missed.
  constexpr std::uint32_t kAnswerMs = 400;
  const bool resend_missed = info.tcpi_retransmits >= 2 && info.tcpi_last_data_sent > kAnswerMs &&
                             info.tcpi_last_ack_recv > info.tcpi_last_data_sent + kAnswerMs;
  return milliseconds(info.tcpi_last_ack_recv) > limit && (resend_missed || info.tcpi_probes >= 3);
}

void close_gently(Fd socket) {
  ::shutdown(socket.get(), SHUT_WR);
  // Discards. Made directly, since sanitizers take `recv` to have written to the null buffer.
  ::syscall(SYS_recvfrom, socket.get(), nullptr, 64 * kMiB, MSG_TRUNC | MSG_DONTWAIT, nullptr,
            nullptr);
}

void close_abruptly(Fd socket) {
  const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
  (void)::connect(socket.get(), &nowhere, sizeof nowhere);
}

bool was_reset(const Fd& socket) {
  pollfd state{.fd = socket.get(), .events = 0, .revents = 0};
  return ::poll(&state, 1, 0) > 0;
}

}  // namespace rocketnet::internal
