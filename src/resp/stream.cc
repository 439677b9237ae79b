#include "resp/stream.h"

#include <sys/socket.h>

#include "transport/tcp/socket.h"

namespace rocketnet::resp {

Stream::Stream(internal::Fd socket, const internal::TlsContext& tls)
    : socket_(std::move(socket)),
      tls_(tls ? std::make_unique<internal::TlsStream>(tls, socket_.get()) : nullptr) {}

Stream::~Stream() {
  if (tls_) tls_->finish();
  internal::close_gently(std::move(socket_));
}

ssize_t Stream::read(std::span<char> into) {
  if (!tls_) return ::recv(socket_.get(), into.data(), into.size(), 0);
  const iovec vector{into.data(), into.size()};
  const ssize_t got = tls_->read({&vector, 1});
  holds_input_ = got == std::ssize(into);
  return got;
}

ssize_t Stream::write(std::span<const iovec> from) {
  if (tls_) return tls_->write(from);
  if (from.size() == 1) {
    return ::send(socket_.get(), from[0].iov_base, from[0].iov_len, MSG_NOSIGNAL);
  }
  msghdr message{};
  message.msg_iov = const_cast<iovec*>(from.data());
  message.msg_iovlen = from.size();
  return ::sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
}

std::optional<Error> Stream::failure() const { return tls_ ? tls_->failure() : std::nullopt; }

void Stream::trim() {
  if (tls_) tls_->trim();
}

}  // namespace rocketnet::resp
