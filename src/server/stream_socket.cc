#include "server/stream_socket.h"

#include <sys/socket.h>

#include "transport/tcp/socket.h"

namespace rocketnet::internal {

StreamSocket::StreamSocket(Fd socket, const TlsContext& tls)
    : socket_(std::move(socket)),
      tls_(tls ? std::make_unique<TlsStream>(tls, socket_.get()) : nullptr) {}

StreamSocket::~StreamSocket() {
  if (tls_) tls_->finish();
  close_gently(std::move(socket_));
}

ssize_t StreamSocket::read(std::span<char> into) {
  if (!tls_) return ::recv(socket_.get(), into.data(), into.size(), 0);
  const iovec vector{into.data(), into.size()};
  const ssize_t got = tls_->read({&vector, 1});
  holds_input_ = got == std::ssize(into);
  return got;
}

ssize_t StreamSocket::write(std::span<const iovec> from) {
  if (tls_) return tls_->write(from);
  if (from.size() == 1) {
    return ::send(socket_.get(), from[0].iov_base, from[0].iov_len, MSG_NOSIGNAL);
  }
  msghdr message{};
  message.msg_iov = const_cast<iovec*>(from.data());
  message.msg_iovlen = from.size();
  return ::sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
}

std::optional<Error> StreamSocket::failure() const { return tls_ ? tls_->failure() : std::nullopt; }

void StreamSocket::trim() {
  if (tls_) tls_->trim();
}

}  // namespace rocketnet::internal
