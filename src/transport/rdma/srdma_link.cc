#include "transport/rdma/srdma_link.h"

#include "base/codec.h"

namespace rocketnet::internal {

/// It never ends: the link learns of that from its path, with the cause.
class SrdmaLink::Wire final : public TlsWire {
 public:
  explicit Wire(SrdmaLink& link) : link_(link) {}

  Input receive(MutableBytes /*spare*/) override {
    const Bytes bytes = link_.take_arrival();
    return {bytes, bytes.empty()};
  }
  ssize_t send(Bytes bytes) override { return static_cast<ssize_t>(link_.send_records(bytes)); }
  void announce_end() override { link_.heat(); }

 private:
  SrdmaLink& link_;
};

SrdmaLink::SrdmaLink(LinkSetup link_setup, std::string peer, const TlsContext& context)
    : StreamLink(std::move(link_setup), std::move(peer)) {
  secure_with(std::make_unique<TlsStream>(context, std::make_unique<Wire>(*this)));
  note_departed(0);
}

// Opening

Path::Setup SrdmaLink::setup_of_path() {
  return {.owner = this, .reactor = setup().reactor, .options = network().rdma, .domain = {}};
}

Result<void> SrdmaLink::dial(const Endpoint& listener) {
  tls()->call(listener.host);
  offer_secret();
  const auto keys = setup().secret.keys();
  Path::Setup path = setup_of_path();
  path.key_id = keys->key_id();
  path.secret = keys->gate_key();
  return dialer_.emplace(std::move(path), listener).dial_next();
}

void SrdmaLink::answer(CmId id, const CmHello& request) {
  accept_secret();
  path_ = std::make_shared<Path>(setup_of_path(), std::move(id));
  // By then the link is under its listener's limits, which slow down guesses.
  reactor().hand_over([this, weak = weak_from_this(), request] {
    if (weak.expired() || ended()) return;
    const Result<std::string> key = find_key_of(request, *setup().secret.keys());
    answer_proof(key.map([](const std::string&) {}),
                 [this, request, key] { path_->answer(request, key); });
  });
}

void SrdmaLink::on_unanswered() {
  if (dialer_) dialer_->on_unanswered();
}

void SrdmaLink::on_ready(Path& path) {
  if (!dialer_) return;
  path_ = path.shared_from_this();
  dialer_->finish(&path);
  serve(path);  // Starts the handshake.
}

// The pipe

Bytes SrdmaLink::take_arrival() {
  while (path_->receives().has_arrival()) {
    Bytes data;
    const ReceiveQueue::Arrival arrival = path_->receives().take(data);
    // Nothing protects the header, but all that a false one can do is stall or end the link.
    SendHeader header;
    if (arrival.is_write || !take_into(data, header) || header.kind != SendHeader::Kind::kFrames ||
        !path_->sends().add_credits(header.credits)) {
      path_->mark_failed({Errc::kProtocol, "a frame was malformed or out of place"});
      continue;
    }
    if (header.wants_credits != 0) path_->receives().note_demand();
    if (header.credits > 0) note_room();
    if (!data.empty()) return data;
  }
  return {};
}

std::size_t SrdmaLink::send_records(Bytes records) {
  if (!path_->works()) return 0;
  const std::size_t taken = path_->sends().add_stream(records);
  post_sends();
  return taken;
}

void SrdmaLink::post_sends() {
  RdmaSendQueue& sends = path_->sends();
  sends.post();
  if (sends.failure()) path_->mark_failed(*sends.failure());
}

ssize_t SrdmaLink::read_pipe(std::span<const iovec, 2> into) { return read_tls(into); }

int SrdmaLink::write_pipe(SendQueue& out) {
  const int cause = out.write_to(*tls());
  if (!path_->sends().complete_with_last(out.written_ticket())) note_departed(out.written_ticket());
  return cause;
}

void SrdmaLink::serve(Path& path) {
  if (ended() || &path != path_.get()) return;
  if (path.failure()) return on_path_failure();
  if (!path.was_ready()) return;
  if (const Ticket departed = path.sends().retire(); departed > 0) note_departed(departed);
  note_room();
  if (path.receives().has_arrival() || securing() || holds_input() || tls()->failure()) read_some();
  if (ended() || !path.works()) return;
  if (const auto posted = path.receives().post(); !posted) return path.mark_failed(posted.error());
  // Credits go with the answers if there are any, and otherwise alone.
  flush();
  if (!ended()) post_sends();
  if (!ended() && needs_serving()) heat();
}

/// No card uses the program's memory for this link, so its end need not wait for one.
void SrdmaLink::on_path_failure() {
  Path& path = *path_;
  if (path.was_ready()) {
    path.collect();  // The peer's last frames, and perhaps its goodbye.
    if (const Ticket departed = path.sends().retire(); departed > 0) note_departed(departed);
    while (!ended() && read_once() != Read::kNothing) {
    }
    if (ended()) return;
  }
  const Path::Fault failure = path.failure().value();
  const Error why = failure.cause == Path::Cause::kHungUp ? hang_up_error() : failure.why;
  if (!path.was_ready()) {
    path.reject(why);
    // A caller withdraws all but one of its requests, which is nothing to warn of.
    if (failure.cause == Path::Cause::kHungUp) end_unreported();
  }
  lose(why);
}

bool SrdmaLink::needs_serving() {
  if (!path_) return false;
  if (path_->failure()) return true;
  return path_->was_ready() && takes_input() &&
         (path_->receives().has_arrival() || holds_input() || tls()->failure());
}

std::size_t SrdmaLink::poll() {
  if (ended()) return 0;
  if (dialer_ && dialer_->has_failure()) {
    if (const auto goes_on = dialer_->handle_failure(); !goes_on) lose(goes_on.error());
    return 1;
  }
  if (!needs_serving()) return 0;
  serve(*path_);
  return 1;
}

bool SrdmaLink::arm() { return !(dialer_ && dialer_->has_failure()) && !needs_serving(); }

// Liveness and closing

void SrdmaLink::on_tick() {
  StreamLink::on_tick();
  if (!path_->works()) return;
  path_->receives().tick();
  if (idle() && stalled()) path_->probe_liveness();
}

void SrdmaLink::transmit_last() {
  path_->sends().release_reserve();
  note_room();
  transmit();
  path_->await_sends(stalled());
}

void SrdmaLink::close_pipe() {
  if (dialer_) dialer_->finish(nullptr);
  if (path_) path_->close(false);
}

}  // namespace rocketnet::internal
