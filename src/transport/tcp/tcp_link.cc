#include "transport/tcp/tcp_link.h"

#include <sys/socket.h>
#include <sys/uio.h>

#include "transport/tcp/socket.h"

namespace rocketnet::internal {

TcpLink::TcpLink(LinkSetup link_setup, std::string peer, Fd socket, const TlsContext& context,
                 bool connecting)
    : StreamLink(std::move(link_setup), std::move(peer)),
      socket_(std::move(socket)),
      connecting_(connecting) {
  watch_.emplace(reactor().loop(), socket_.get(), [this](Readiness ready) { on_ready(ready); });
  if (connecting) watch_->want({.writable = true});
  if (!context) {
    if (!connecting) established();
    return;
  }
  const TlsOptions& options = network().tls;
  secure_with(std::make_unique<TlsStream>(context, socket_wire(socket_.get())));
  if (!connecting) {
    if (options.certificate.empty()) accept_secret();
    return;
  }
  tls()->call(options.name);
  // An authority or a name insists on a certificate, which no other holder of the secret has.
  const bool insists = !options.authority.empty() || setup().tls_name_is_given;
  if (!setup().secret.empty() && !insists) offer_secret();
}

void TcpLink::on_ready(Readiness ready) {
  if (connecting_) return finish_connecting();
  if (ready.writable) {
    note_room();
    watch_pipe(false);
  }
  if (ready.readable || (tls() != nullptr && tls()->wants_room())) read_some();
}

std::size_t TcpLink::poll() {
  if (ended()) return 0;
  if (connecting_ || securing() || pipe_full()) reactor().ask_kernel_soon();
  return connecting_ ? 0 : read_some();
}

void TcpLink::finish_connecting() {
  if (const int cause = pending_error(socket_); cause != 0) {
    return lose(system_error("cannot connect", cause));
  }
  connecting_ = false;
  watch_->want({.readable = true});
  if (!securing()) return established();
  read_some();  // Starts the handshake.
}

ssize_t TcpLink::read_pipe(std::span<const iovec, 2> into) {
  if (tls() != nullptr) return read_tls(into);
  if (into[0].iov_len == 0) return ::recv(socket_.get(), into[1].iov_base, into[1].iov_len, 0);
  return ::readv(socket_.get(), into.data(), static_cast<int>(into.size()));
}

int TcpLink::write_pipe(SendQueue& out) {
  return tls() != nullptr ? out.write_to(*tls()) : out.write_to(socket_);
}

void TcpLink::watch_pipe(bool for_room) {
  watch_->want({.readable = takes_input(), .writable = for_room});
}

/// Pages are lent only within a host, since a resent segment could carry newer bytes than its seal.
/// The peer can put off reading them until they hold something else, even past the connection's
/// end. So they come only from a region, and go only to a peer that may read everything.
bool TcpLink::can_lend(Bytes payload, SendQueue& out) {
  if (!may_lend_) {
    may_lend_ =
        tls() == nullptr && peer_rights().allows_everything(Right::kRead) && stays_on_host(socket_);
  }
  if (!*may_lend_ || !Memory::holding(payload)) return false;
  may_lend_ = out.prepare_to_lend();
  return *may_lend_;
}

bool TcpLink::lender_may_have_left() const { return was_reset(socket_); }

void TcpLink::on_tick() {
  StreamLink::on_tick();
  if (idle() && stalled() && host_is_silent(socket_, network().dead_after)) {
    lose(Error(Errc::kPeerLost, "the peer's host has stopped answering; check it and the network"));
  }
}

void TcpLink::close_pipe() {
  watch_.reset();
  if (tls() != nullptr) tls()->finish();
  if (!has_lent_pages()) {
    close_gently(std::move(socket_));
  } else {
    close_abruptly(std::move(socket_));
  }
}

}  // namespace rocketnet::internal
