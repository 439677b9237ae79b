#include "core/session.h"

#include <fmt/core.h>

#include <random>

namespace rocketbufs::internal {
namespace {

std::atomic<std::uint64_t> last_id = 0;

std::uint64_t random_id() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>(1)(device);
}

void let_hasten(ConnectionWriter& wire, std::weak_ptr<Receiver> peer) {
  wire.set_local_peer([peer = std::move(peer)](bid_t bid) {
    const auto receiver = peer.lock();
    return !receiver || &receiver->loop() != Loop::current() || receiver->hasten(bid);
  });
}

/// The connections that this process has opened, by the random number in their hellos.
struct Callers {
  std::mutex& mutex = rocketnet::internal::process_mutex<Callers>();
  std::unordered_map<std::uint64_t, Session*> by_pair_id;
};

Callers& callers() {
  static auto* const state = new Callers;  // Never destroyed: connections may be static objects.
  return *state;
}

}  // namespace

Session::Session(const rocketnet::Connection& connection)
    : id(++last_id), tag(connection.tag()), peer(connection.peer()) {}

std::shared_ptr<Session> Session::start(const std::shared_ptr<Loop>& loop,
                                        std::shared_ptr<Budget> budget,
                                        rocketnet::Connection connection, Role role) {
  auto session = std::make_shared<Session>(connection);
  connection.set_handler(session.get());
  session->wire = std::make_shared<ConnectionWriter>(loop, std::move(connection),
                                                     [session] { session->on_end(); });
  session->sender = std::make_shared<Sender>(session->wire);
  session->receiver = std::make_shared<Receiver>(session->wire, std::move(budget));
  loop->connection_opened();
  if (role == Role::kCaller) {
    session->pair_id_ = random_id();
    const std::lock_guard lock(callers().mutex);
    callers().by_pair_id.emplace(session->pair_id_, session.get());
  }
  session->wire->send(Say::kHello, 0, encode(HelloBody{.pair_id = session->pair_id_}));
  return session;
}

void Session::close(std::shared_ptr<Session> session, Error why) {
  Loop& loop = session->loop();
  loop.dispatch([session = std::move(session), why = std::move(why)] {
    // Only an orderly close waits for the peer to make room.
    const bool orderly = why.code() == Errc::kClosed;
    if (orderly) session->sender->finish();
    session->wire->close(why, [session, orderly] {
      if (orderly && !session->sender->is_finished()) return false;
      session->receiver->settle();
      return true;
    });
  });
}

void Session::on_end() {
  const Error why = wire->error().value();
  loop().connection_ended();
  (std::lock_guard(callers().mutex), callers().by_pair_id.erase(pair_id_));
  sender->on_end(why);
  receiver->on_end(why);
}

void Session::on_message(Bytes message) {
  if (!wire->is_open()) return;
  if (!greeted_) return on_hello(message);
  const auto header = take<Header>(message);
  if (!header || !route(*header, message)) reject();
}

void Session::on_write(std::uint32_t imm, std::size_t bytes) {
  if (wire->is_open() && !receiver->on_write(imm, bytes)) reject();
}

bool Session::route(Header header, Bytes body) {
  if (header.say >= Say::kSubscribe && header.say <= Say::kControlToInRead) {
    return sender->on_message(header, body);
  }
  return header.say >= Say::kEnded && header.say <= Say::kControlToOutRead &&
         receiver->on_message(header, body);
}

void Session::on_hello(Bytes message) {
  const auto header = take<Header>(message);
  const auto hello = take<HelloBody>(message);
  if (!header || header->say != Say::kHello || !hello || hello->magic != kProtocolMagic) {
    return wire->abort(Error(Errc::kProtocol, "only one end speaks RocketBufs; check the address"));
  }
  if (hello->version != kProtocolVersion) {
    return wire->abort(
        Error(Errc::kProtocol,
              fmt::format("the ends speak RocketBufs versions {} and {}; upgrade the older",
                          hello->version, kProtocolVersion)));
  }
  greeted_ = true;
  const std::lock_guard lock(callers().mutex);
  if (const auto twin = callers().by_pair_id.find(hello->pair_id);
      twin != callers().by_pair_id.end() && !twin->second->origin_.in_child()) {
    let_hasten(*wire, twin->second->receiver);
    let_hasten(*twin->second->wire, receiver);
  }
}

void Session::reject() {
  wire->abort(Error(Errc::kProtocol, "a RocketBufs message was malformed or out of place"));
}

}  // namespace rocketbufs::internal
