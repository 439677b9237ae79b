#include "replication/peer_client.h"

#include "format/address.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

constexpr Duration kDialEvery = std::chrono::milliseconds(50);

}  // namespace

class PeerClient::Socket final : public RpcClient {
 public:
  Socket(PeerClient& peer, rocketnet::Connection connection)
      : RpcClient(std::move(connection), kNessieRpc), peer_(peer) {}

 private:
  void on_receive(const RpcMessage& message) override {
    if (peer_.identified_) peer_.silence_ = {};
    // A buffer is taken only now, so that requests that are in flight do not empty the pool.
    if (const auto* const call = outcome_for(message))
      *call->sink->text = peer_.context_.reply_buffers.take();
    RpcClient::on_receive(message);
  }
  void on_notice(const RpcMessage& message) override { peer_.take_notice(message); }

  PeerClient& peer_;
};

PeerClient::PeerClient(NodeContext& context, unsigned group)
    : context_(context), group_(group), redialer_(context.worker, kDialEvery) {}

void PeerClient::disconnect(const Error& why) {
  if (socket_) socket_->close(why);
}

void PeerClient::follow(const Role& role) {
  if (role.since == holder_.since && role.holder == holder_.holder) return;
  disconnect(Error(Errc::kClosed, "the node has been replaced"));
  holder_ = role;
  redialer_.reset();
  warned_ = identified_ = dead_ = disk_full_ = false;
  silence_ = leaving_for_ = {};
}

bool PeerClient::answers() const {
  return up() && identified_ && silence_ < Duration(context_.config().lease) * 3 / 4;
}

bool PeerClient::unreachable() const {
  return silence_ > Duration(context_.config().lease) * 3 / 2;
}

void PeerClient::check_heartbeat(Duration elapsed) {
  silence_ += elapsed;
  leaving_for_ -= std::min(leaving_for_, elapsed);
  if (!awaiting_heartbeat_ && silence_ >= Duration(context_.config().lease) / 2) send_heartbeat();
}

void PeerClient::send_heartbeat() {
  awaiting_heartbeat_ = true;
  tell(Heartbeat{context_.membership.id(), context_.config().epoch});
}

void PeerClient::tick(Time now) {
  if (up()) {
    socket_->expire_calls(now);
  } else if (!vacant() && redialer_.take_turn(now)) {
    socket_.reset();
    dial();
  }
}

void PeerClient::dial() {
  const Result<std::string> address =
      context_.needs_tls ? encrypted_only(holder_.address) : holder_.address;
  if (!address) return warn(address.error());
  redialer_.dial(*address, node_connect_options(context_.options.network),
                 [this](Result<rocketnet::Connection> connection) {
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

void PeerClient::take_notice(const RpcMessage& message) {
  if (const auto ack = message.as<AppendAck>()) {
    disk_full_ = false;
    if (on_append_ack) on_append_ack(*ack);
  } else if (const auto heartbeat_ack = message.as<HeartbeatAck>()) {
    awaiting_heartbeat_ = false;
    identified_ = heartbeat_ack->member == holder_.holder;
    dead_ = !identified_;
    disk_full_ = identified_ && heartbeat_ack->disk_full != 0;
    if (identified_) silence_ = {};
  } else {
    disconnect(garbled());
  }
}

}  // namespace nessie::internal
