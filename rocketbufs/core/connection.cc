#include "rocketbufs/connection.h"

#include "core/internal_access.h"

namespace rocketbufs {
namespace internal {

std::string with_scheme(std::string_view address, Protocol protocol) {
  if (address.find("://") != std::string_view::npos) return std::string(address);
  const char* const scheme = protocol == Protocol::kTcp    ? "tcp://"
                             : protocol == Protocol::kRdma ? "rdma://"
                                                           : "shm://";
  return scheme + std::string(address);
}

Result<void> send_control(LoopPool& pool, ControlChannel& control_channel, Bytes message,
                          bool blocking) {
  if (pool.is_inherited()) return fail_inherited();
  if (!blocking) return control_channel.try_send(message);
  Result<void> sent;
  const auto attempt = [&] {
    sent = control_channel.try_send(message);
    return sent || sent.error().code() != Errc::kWouldBlock || pool.in_callback();
  };
  return pool.wait(attempt, pool.options().block_timeout).and_then([&] { return sent; });
}

namespace {

/// Starts to connect. `done` runs in a RocketNet handler, on the loop that is passed to it.
template <class Done>
void start_connect(LoopPool& pool, std::string_view address, std::string_view tag,
                   Duration retry_for, Done done) {
  const auto& loop = pool.next_loop();
  const rocketnet::ConnectOptions options{pool.options().network, std::string(tag), retry_for};
  loop->dispatch([=, address = std::string(address), budget = pool.budget()] {
    loop->worker().connect(address, options, [=](Result<rocketnet::Connection> connection) {
      done(loop, std::move(connection).map([&](rocketnet::Connection made) {
        return Session::start(loop, budget, std::move(made), Session::Role::kCaller);
      }));
    });
  });
}

}  // namespace
}  // namespace internal

using internal::InternalAccess;
using internal::Session;

Result<Connection> Connection::open(std::string_view address, const Runtime& runtime,
                                    std::string_view tag) {
  if (runtime.is_inherited()) return internal::fail_inherited();
  const auto& pool = InternalAccess::pool(runtime);
  const internal::Promise<std::shared_ptr<Session>> opened;
  internal::start_connect(
      *pool, address, tag, pool->options().retry_for,
      [opened](const auto& /*loop*/, auto session) { opened.set(std::move(session)); });
  // No timeout is needed here, since each connection attempt has its own.
  return opened.await(*pool, Duration::max()).map([&](std::shared_ptr<Session> session) {
    return InternalAccess::connection(pool, std::move(session));
  });
}

Connection::Connection(std::string_view address, std::string_view tag)
    : Connection(address, Runtime::shared(), tag) {}

Connection::Connection(std::string_view address, const Runtime& runtime, std::string_view tag)
    : Connection(rocketnet::must(open(address, runtime, tag))) {}

Connection::Connection(std::string_view address, Protocol protocol, std::string_view tag)
    : Connection(internal::with_scheme(address, protocol), tag) {}

void Connection::close(const Error& why) const {
  if (!handle_->pool->is_inherited()) Session::close(handle_->session, why);
}

void Connection::flush() const {
  if (handle_->pool->is_inherited()) return;
  handle_->session->loop().dispatch([writer = handle_->session->writer] { writer->flush_now(); });
}

std::size_t Connection::unread_control_bytes() const {
  const Session& session = *handle_->session;
  return session.sender->control_channel().unconfirmed() +
         session.receiver->control_channel().unconfirmed();
}

bool Connection::stalled() const { return handle_->session->stalled; }

std::optional<Error> Connection::error() const {
  if (handle_->pool->is_inherited()) return Error(Errc::kInvalidArgument, internal::kInherited);
  return handle_->session->writer->error();
}

const std::string& Connection::tag() const { return handle_->session->tag; }

const std::string& Connection::peer() const { return handle_->session->peer; }

const rocketnet::Rights& Connection::peer_rights() const { return handle_->session->peer_rights; }

std::uint64_t Connection::id() const { return handle_->session->id; }

struct Dialer::State {
  struct Callbacks {
    std::function<void(Result<Connection>)> dialed;
  };

  /// Passes the result of one `dial` to the application.
  void report(const Result<std::shared_ptr<Session>>& session) {
    const internal::CallbackGate::Scope scope(callbacks);
    if (!callbacks.is_open()) {
      if (session) (*session)->writer->abort(Error(Errc::kClosed, "the caller has given up"));
      return;
    }
    callbacks.call(&Callbacks::dialed, session.map([this](const auto& opened) {
      return InternalAccess::connection(pool.lock(), opened);
    }));
  }

  std::weak_ptr<internal::LoopPool> pool;  ///< Alive while the gate is open.
  internal::CallbackSet<Callbacks> callbacks;
};

Dialer::Dialer(const Runtime& runtime, std::function<void(Result<Connection>)> callback)
    : pool_(InternalAccess::pool(runtime)), state_(std::make_shared<State>()) {
  state_->pool = pool_;
  state_->callbacks.set(&State::Callbacks::dialed, std::move(callback));
}

Dialer::~Dialer() {
  pool_->is_inherited() ? rocketnet::internal::never_destroy(state_) : state_->callbacks.close();
}

void Dialer::dial(std::string_view address, std::string_view tag) {
  pool_->throw_if_inherited();
  const auto done = [state = state_](const auto& loop, auto session) {
    std::make_shared<internal::FunctionJob>(loop, internal::LoopJob::Kind::kCallbacks, [=] {
      state->report(session);
    })->schedule();
  };
  internal::start_connect(*pool_, address, tag, Duration::zero(), done);
}

}  // namespace rocketbufs
