#include "core/session.h"

#include <fmt/core.h>

#include "base/random.h"

namespace rocketbufs::internal {
namespace {

std::atomic<std::uint64_t> last_id = 0;

void link_local_peer(ConnectionWriter& writer, std::weak_ptr<Receiver> peer) {
  writer.set_local_peer([peer = std::move(peer)](bid_t bid) {
    const auto receiver = peer.lock();
    return !receiver || &receiver->loop() != WorkerLoop::current() || receiver->try_unblock(bid);
  });
}

/// The connections that this process has opened, by the random number in their hellos.
struct OutgoingSessions {
  std::mutex& mutex = rocketnet::internal::process_mutex<OutgoingSessions>();
  std::unordered_map<std::uint64_t, Session*> by_pair_id;
};

OutgoingSessions& outgoing_sessions() {
  // Never destroyed: connections may be static objects.
  static auto* const state = new OutgoingSessions;
  return *state;
}

}  // namespace

Session::Session(const rocketnet::Connection& connection)
    : id(++last_id),
      tag(connection.tag()),
      peer(connection.peer()),
      peer_rights(connection.peer_rights()) {}

std::shared_ptr<Session> Session::start(const std::shared_ptr<WorkerLoop>& loop,
                                        std::shared_ptr<RingBudget> budget,
                                        rocketnet::Connection connection, Role role) {
  auto session = std::make_shared<Session>(connection);
  connection.set_handler(session.get());
  session->writer = std::make_shared<ConnectionWriter>(loop, std::move(connection),
                                                       [session] { session->on_end(); });
  session->sender = std::make_shared<Sender>(session->writer, !session->peer_rights.is_full());
  session->receiver = std::make_shared<Receiver>(session->writer, std::move(budget));
  loop->connection_opened();
  if (role == Role::kCaller) {
    session->pair_id_ = rocketnet::internal::entropy() | 1;  // 0 stands for a listener.
    const std::lock_guard lock(outgoing_sessions().mutex);
    outgoing_sessions().by_pair_id.emplace(session->pair_id_, session.get());
  }
  session->writer->send(MessageType::kHello, 0, encode(HelloBody{.pair_id = session->pair_id_}));
  return session;
}

void Session::close(std::shared_ptr<Session> session, Error why) {
  WorkerLoop& loop = session->loop();
  loop.dispatch([session = std::move(session), why = std::move(why)] {
    // Only an orderly close waits for the peer to make room.
    const bool orderly = why.code() == Errc::kClosed;
    if (orderly) session->sender->finish();
    session->writer->close(why, [session, orderly] {
      if (orderly && !session->sender->is_finished()) return false;
      session->receiver->send_final_credit();
      return true;
    });
  });
}

void Session::on_end() {
  const Error why = writer->error().value();
  loop().connection_ended();
  (std::lock_guard(outgoing_sessions().mutex), outgoing_sessions().by_pair_id.erase(pair_id_));
  sender->on_end(why);
  receiver->on_end(why);
}

void Session::on_message(Bytes message) {
  if (!writer->is_open()) return;
  if (!hello_received_) return on_hello(message);
  const auto header = take<MessageHeader>(message);
  if (!header || !route(*header, message)) reject();
}

void Session::on_write(std::uint32_t imm, std::size_t bytes) {
  if (writer->is_open() && !receiver->on_write(imm, bytes)) reject();
}

bool Session::route(MessageHeader header, Bytes body) {
  if (header.type >= MessageType::kSubscribe && header.type <= MessageType::kControlToInAck) {
    return sender->on_message(header, body);
  }
  return header.type >= MessageType::kUnsubscribeAck &&
         header.type <= MessageType::kControlToOutAck && receiver->on_message(header, body);
}

void Session::on_hello(Bytes message) {
  const auto header = take<MessageHeader>(message);
  const auto hello = take<HelloBody>(message);
  if (!header || header->type != MessageType::kHello || !hello || hello->magic != kProtocolMagic) {
    return writer->abort(
        Error(Errc::kProtocol, "only one end speaks RocketBufs; check the address"));
  }
  if (hello->version != kProtocolVersion) {
    return writer->abort(
        Error(Errc::kProtocol,
              fmt::format("the ends speak RocketBufs versions {} and {}; upgrade the older",
                          hello->version, kProtocolVersion)));
  }
  hello_received_ = true;
  const std::lock_guard lock(outgoing_sessions().mutex);
  if (const auto other_end = outgoing_sessions().by_pair_id.find(hello->pair_id);
      other_end != outgoing_sessions().by_pair_id.end() && !other_end->second->origin_.in_child()) {
    link_local_peer(*writer, other_end->second->receiver);
    link_local_peer(*other_end->second->writer, receiver);
  }
}

void Session::reject() {
  writer->abort(Error(Errc::kProtocol, "a RocketBufs message was malformed or out of place"));
}

}  // namespace rocketbufs::internal
