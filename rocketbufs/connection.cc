#include "rocketbufs/connection.h"

#include "door.h"

namespace rocketbufs {
namespace internal {

std::string with_scheme(std::string_view address, Protocol protocol) {
  if (address.find("://") != std::string_view::npos) return std::string(address);
  const char* const scheme = protocol == Protocol::kTcp    ? "tcp://"
                             : protocol == Protocol::kRdma ? "rdma://"
                                                           : "shm://";
  return scheme + std::string(address);
}

Result<void> send_control(Pool& pool, Mailbox& mailbox, Bytes message) {
  Result<void> sent;
  const auto attempt = [&] {
    sent = mailbox.try_send(message);
    return sent || sent.error().code() != Errc::kWouldBlock || pool.in_callback();
  };
  return pool.wait(attempt, pool.options().block_timeout).and_then([&] { return sent; });
}

}  // namespace internal

using internal::Door;
using internal::Session;

Result<Connection> Connection::open(std::string_view address, const Runtime& runtime,
                                    std::string_view tag) {
  const auto& pool = Door::pool(runtime);
  const auto& loop = pool->next_loop();
  const rocketnet::ConnectOptions options{pool->options().network, std::string(tag),
                                          pool->options().retry_for};
  const internal::Promise<std::shared_ptr<Session>> opened;
  loop->dispatch([=, address = std::string(address), budget = pool->budget()] {
    loop->worker().connect(address, options, [=](Result<rocketnet::Connection> connection) {
      opened.set(std::move(connection).map([&](rocketnet::Connection made) {
        return Session::start(loop, budget, std::move(made), Session::Role::kCaller);
      }));
    });
  });
  // Each attempt has a deadline of its own.
  return opened.await(*pool, Duration::max()).map([&](std::shared_ptr<Session> session) {
    return Door::connection(pool, std::move(session));
  });
}

Connection::Connection(std::string_view address, std::string_view tag)
    : Connection(address, Runtime::shared(), tag) {}

Connection::Connection(std::string_view address, const Runtime& runtime, std::string_view tag)
    : Connection(rocketnet::must(open(address, runtime, tag))) {}

Connection::Connection(std::string_view address, Protocol protocol, std::string_view tag)
    : Connection(internal::with_scheme(address, protocol), tag) {}

void Connection::close(const Error& why) const { Session::close(handle_->session, why); }

std::optional<Error> Connection::error() const { return handle_->session->wire->error(); }

const std::string& Connection::tag() const { return handle_->session->tag; }

const std::string& Connection::peer() const { return handle_->session->peer; }

std::uint64_t Connection::id() const { return handle_->session->id; }

}  // namespace rocketbufs
