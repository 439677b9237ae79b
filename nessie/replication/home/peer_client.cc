#include "replication/home/peer_client.h"

#include "format/address.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

constexpr Duration kDialEvery = std::chrono::milliseconds(50);
constexpr std::uint32_t kHeartbeatId = UINT32_MAX;

struct Addressed {
  Message message;
  Envelope envelope;
};

}  // namespace

class PeerClient::Socket final : public Wire {
 public:
  Socket(PeerClient& line, rocketnet::Connection connection)
      : Wire(std::move(connection)), line_(line) {}

 private:
  void on_receive(const Message& message, Bytes /*key*/, Bytes body) override {
    line_.receive(message, body);
  }
  void on_close() override { line_.abandon_questions(); }

  PeerClient& line_;
};

PeerClient::PeerClient(NodeContext& site) : site_(site) {}
PeerClient::~PeerClient() = default;

bool PeerClient::up() const { return socket_ && socket_->open(); }

void PeerClient::hang_up(const Error& why) {
  if (socket_) socket_->close(why);
}

void PeerClient::follow(const Role& role) {
  if (role.since == holder_.since && role.holder == holder_.holder) return;
  hang_up(Error(Errc::kClosed, "the node has been replaced"));
  holder_ = role;
  dialling_.reset();
  dial_at_ = {};
  warned_ = identified_ = dead_ = false;
  silence_ = leaving_for_ = {};
}

bool PeerClient::answers() const {
  return up() && identified_ && silence_ < Duration(site_.cluster_config().lease) * 3 / 4;
}

bool PeerClient::unreachable() const {
  return silence_ > Duration(site_.cluster_config().lease) * 3 / 2;
}

void PeerClient::check_pulse(Duration elapsed) {
  silence_ += elapsed;
  leaving_for_ -= std::min(leaving_for_, elapsed);
  if (!awaiting_pulse_ && silence_ >= Duration(site_.cluster_config().lease) / 2) send_heartbeat();
}

void PeerClient::send_heartbeat() {
  awaiting_pulse_ = true;
  send(MessageType::kProbe, kHeartbeatId,
       encode(ProbeRequest{site_.membership.id(), site_.cluster_config().epoch}));
}

void PeerClient::tick(Time now) {
  if (up()) {
    socket_->flush_backlog();
  } else if (!vacant() && !dialling_ && now >= dial_at_) {
    dial_at_ = now + kDialEvery;
    socket_.reset();
    dial();
  }
}

void PeerClient::dial() {
  const Result<std::string> address =
      site_.needs_tls ? encrypted_only(holder_.address) : holder_.address;
  if (!address) return warn(address.error());
  dialling_ = std::make_shared<PeerClient*>(this);
  site_.worker.connect(
      *address, {.network = site_.options.network, .tag = "nessie", .retry_for = {}},
      [this, wanted = std::weak_ptr(dialling_)](Result<rocketnet::Connection> connection) {
        if (wanted.expired()) return;
        dialling_.reset();
        dead_ = !connection && connection.error().code() == Errc::kRefused;
        if (connection) {
          socket_ = std::make_unique<Socket>(*this, std::move(*connection));
          ++connections_;
          identified_ = false;
          send_heartbeat();
        } else {
          warn(connection.error());
        }
      });
}

// Spares come and go, which is no news.
void PeerClient::warn(const Error& why) {
  if (holder_.since == 0 || std::exchange(warned_, true)) return;
  rocketnet::log(rocketnet::LogLevel::kWarning, why.within("cannot reach another node").message());
}

void PeerClient::send(MessageType type, std::uint32_t id, Bytes body) {
  if (!up()) return;
  const Addressed head{{.type = type, .id = id, .key_bytes = sizeof(Envelope)},
                       {.addressee = holder_.since, .term = site_.term, .shard = site_.role}};
  socket_->post(encode(head), body);
}

Task<Result<std::string>> PeerClient::ask(MessageType type, Bytes body, Duration timeout) {
  Answer answer;
  if (++last_id_ == kHeartbeatId) last_id_ = 1;
  const std::uint32_t id = last_id_;
  send(type, id, body);
  if (up()) socket_->connection().flush();
  if (up()) {
    questions_[id] = &answer;
    co_await site_.pause(timeout, &answer);
    questions_.erase(id);
  }
  if (!answer) co_return fail(Errc::kPeerLost, "the node does not answer");
  co_return std::move(*answer);
}

void PeerClient::receive(const Message& message, Bytes body) {
  if (identified_) silence_ = {};
  if (message.type != MessageType::kReply) {
    hang_up(garbled());
  } else if (message.id == kHeartbeatId) {
    awaiting_pulse_ = false;
    identified_ = message.version == holder_.holder;
    dead_ = !identified_;
    if (identified_) silence_ = {};
  } else if (message.id == 0) {
    if (on_reply) on_reply(message);
  } else if (const auto found = questions_.find(message.id); found != questions_.end()) {
    Answer& answer = *found->second;
    if (message.error == 0) {
      answer.emplace(site_.replies.take());
      (*answer)->assign(text_of(body));
    } else {
      answer.emplace(fail(rocketnet::internal::decode_error(message.error, body)));
    }
    site_.scheduler.notify(&answer);
  }
}

void PeerClient::abandon_questions() {
  for (const auto& [id, answer] : questions_) site_.scheduler.notify(answer);
}

}  // namespace nessie::internal
