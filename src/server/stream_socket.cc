#include "server/stream_socket.h"

#include <sys/sendfile.h>
#include <sys/socket.h>

#include "base/no_sigpipe.h"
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
  return tls_ ? tls_->write(from) : write_plain(from, {}, false);
}

ssize_t StreamSocket::write_plain(std::span<const iovec> from, FilePlace file, bool more) {
  if (file.descriptor >= 0) {
    const NoSigpipe quiet;
    auto offset = static_cast<off_t>(file.offset);
    const ssize_t sent = ::sendfile(socket_.get(), file.descriptor, &offset, from[0].iov_len);
    if (sent != static_cast<ssize_t>(from[0].iov_len)) quiet.discard_pending();
    // After any other failure the bytes in memory will do, or will show that the socket is broken.
    if (sent > 0 || (sent < 0 && would_block(errno))) return sent;
  }
  const int flags = MSG_NOSIGNAL | (more ? MSG_MORE : 0);
  if (from.size() == 1) return ::send(socket_.get(), from[0].iov_base, from[0].iov_len, flags);
  msghdr message{};
  message.msg_iov = const_cast<iovec*>(from.data());
  message.msg_iovlen = from.size();
  return ::sendmsg(socket_.get(), &message, flags);
}

std::optional<Error> StreamSocket::failure() const { return tls_ ? tls_->failure() : std::nullopt; }

void StreamSocket::trim() {
  if (tls_) tls_->trim();
}

}  // namespace rocketnet::internal
