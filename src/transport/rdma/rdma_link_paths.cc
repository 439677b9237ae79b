// How a link opens its paths, and goes on when one of them fails.

#include <fmt/core.h>
#include <sys/random.h>

#include <algorithm>

#include "base/ip.h"
#include "rocketnet/log.h"
#include "transport/rdma/rdma_link.h"
#include "transport/rdma/setup_thread.h"

namespace rocketnet::internal {
namespace {

void warn_of_path(const std::string& peer, const Error& why) {
  log(LogLevel::kWarning, why.within("going on with one card fewer to " + peer).message());
}

}  // namespace

Path::Setup RdmaLink::setup_of_path(unsigned number, std::string secret) {
  slots_.at(number).used = true;
  return {.owner = this,
          .reactor = setup().reactor,
          .options = network().rdma,
          .domain = domain_,
          .number = number,
          .secret = std::move(secret),
          .first_key = first_key_};
}

// The first path
//
// The request names the key that it proves, and so the listener's protection domain. The handshake
// is bound to that name, so that nobody can relay another's proofs into a domain of their own.

Result<void> RdmaLink::dial(const Endpoint& listener) {
  const auto keys = setup().secret.keys();
  domain_ = DomainName::of(network());
  Path::Setup first = setup_of_path(0, keys->gate_key());
  first.key_id = keys->key_id();
  bind_to_channel(std::string(text_of(first.key_id)));
  return dialer_.emplace(std::move(first), listener).dial_next();
}

void RdmaLink::answer(CmId id, const CmHello& request) {
  domain_ = DomainName::of(network(), setup().secret.empty() ? KeyId{} : request.key_id);
  bind_to_channel(std::string(text_of(request.key_id)));
  slots_[0].path = std::make_shared<Path>(setup_of_path(0, {}), std::move(id));
  // By then the link is under its listener's limits, which slow down guesses.
  reactor().hand_over([weak = weak(), request] {
    const auto self = weak.lock();
    if (!self || self->ended()) return;
    const Result<std::string> key = find_key_of(request, *self->setup().secret.keys());
    const auto respond = [path = self->slots_[0].path.get(), key, request] {
      path->answer(request, key);
    };
    if (request.has_secret == 0) return respond();
    self->answer_proof(key.map([](const std::string&) {}), respond);
  });
}

void RdmaLink::on_unanswered() {
  if (dialer_) dialer_->on_unanswered();
}

void RdmaLink::on_ready(Path& path) {
  log(LogLevel::kDebug, fmt::format("{} is reached through {} port {}", peer(),
                                    path.device().name(), path.id().get()->port_num));
  engine_.add_path(path.number(), path.sends());
  if (path.number() > 0) {
    for (const auto& [key, exposure] : exposures_) grant_in_background(key, path);
    return mark_dirty();
  }
  slots_[0].path = path.shared_from_this();
  if (dialer_) dialer_->finish(&path);
  first_card_ = path.device().name();
  if (!path.has_atomics()) disable_atomics();
  engine_.keys().start_at(path.peer_hello().first_key);
  unused_cards_ = network().rdma.cards;
  std::erase(unused_cards_, path.id().local_endpoint().host);
  established();
}

// Further paths

/// Each offer is a listener of its own, so that the caller's request comes straight to this link.
void RdmaLink::offer_paths() {
  const unsigned wanted = std::min<unsigned>(main_path().peer_hello().cards, kMaxCards);
  unsigned number = 1;
  for (const std::string& card : std::exchange(unused_cards_, {})) {
    if (number >= wanted) break;
    Result<CmId> id = CmId::listen({"rdma", card, 0});
    if (!id) {
      warn_of_path(peer(), id.error().within(card));
      continue;
    }
    PathOfferBody body{.path = number, .token = {}};
    ROCKET_CHECK(::getentropy(body.token.data(), body.token.size()) == 0);
    engine_.add_frame(FrameType::kPathOffer, encode(body),
                      bytes_of(to_string(id->local_endpoint())));
    auto& offer = slots_.at(number).offer;
    offer = std::make_unique<Offer>(std::move(*id), std::string(text_of(body.token)));
    offer->watch.emplace(reactor().loop(), offer->id.descriptor(),
                         [this, number](Readiness) { on_offer_taken(number); });
    ++number;
  }
}

void RdmaLink::on_offer_taken(unsigned number) {
  PathSlot& slot = slots_.at(number);
  const auto event = slot.offer->id.next_event();
  if (!event) return;
  if (event->type != RDMA_CM_EVENT_CONNECT_REQUEST) return slot.offer.reset();
  Result<CmId> id = CmId::adopt(event->id);
  const Result<CmHello> request = decode_hello(bytes_of(event->private_data));
  if (!id || !request || !verify(*request, slot.offer->token)) return;
  const std::string token = slot.offer->token;
  slot.path = std::make_shared<Path>(setup_of_path(number, {}), std::move(*id));
  slot.offer.reset();
  slot.path->answer(*request, token);
}

bool RdmaLink::take_offer(const PathOfferBody& offer, std::string_view address) {
  const auto endpoints = parse_address(address);
  if (!dialer_ || offer.path >= kMaxCards || slots_.at(offer.path).used || !endpoints ||
      !is_ip_address(endpoints->front().host)) {
    return false;
  }
  if (unused_cards_.empty() || ending_) return true;
  sort_by_nearness(unused_cards_, endpoints->front());
  auto path = Path::dial(setup_of_path(offer.path, std::string(text_of(offer.token))),
                         unused_cards_.front(), endpoints->front(), Duration::max());
  unused_cards_.erase(unused_cards_.begin());
  if (path) {
    slots_.at(offer.path).path = std::move(*path);
  } else {
    warn_of_path(peer(), path.error());
  }
  return true;
}

// Failures
//
// Each end stops its queue pair, and then reports on another path how many notifications it has
// received. An end that has both reports knows that nothing more can land from the failed path, and
// what it must post again.

void RdmaLink::on_path_failure(Path& path) {
  const unsigned number = path.number();
  const Path::Fault failure = path.failure().value();
  const Error why = failure.cause == Path::Cause::kHungUp ? hang_up_error() : failure.why;
  if (number == 0 && !path.was_ready()) {
    if (dialer_) return heat();  // `poll` gives it to the dialer.
    path.reject(why);
    // A caller withdraws all but one of its requests, which is nothing to warn of.
    if (failure.cause == Path::Cause::kHungUp) end_unreported();
    return lose(why);
  }
  if (path.was_ready()) {
    const bool another_works = std::ranges::any_of(
        slots_, [](const PathSlot& slot) { return slot.path && slot.path->works(); });
    if (!another_works || !is_open() || engine_.suspended() ||
        failure.cause == Path::Cause::kMistake) {
      return end_after_stopping(why);
    }
    engine_.suspend_path(number);
  }
  path.stop([this, number] { on_path_stopped(number); });
}

void RdmaLink::on_path_stopped(unsigned number) {
  PathSlot& slot = slots_.at(number);
  if (ending_) return;
  std::uint32_t received = 0;
  if (const auto path = slot.path; path && path->was_ready()) {
    take_completions(*path);
    received = path->receives().taken();
  }
  if (ending_ || ended()) return;
  engine_.add_notice({.kind = SendHeader::Kind::kPathFailed,
                      .path = static_cast<std::uint8_t>(number),
                      .value = received});
  slot.reported = true;
  mark_dirty();
  recover_from(number);
}

bool RdmaLink::on_failure_report(unsigned number, std::uint32_t received) {
  if (number >= kMaxCards || slots_.at(number).received_by_peer) return false;
  PathSlot& slot = slots_.at(number);
  slot.received_by_peer = received;
  slot.used = true;
  slot.offer.reset();
  if (slot.reported) {
    recover_from(number);
  } else if (slot.path) {
    slot.path->mark_failed({Errc::kPeerLost, "the peer's end of the path has failed"});
  } else {
    on_path_stopped(number);
  }
  return true;
}

void RdmaLink::recover_from(unsigned number) {
  PathSlot& slot = slots_.at(number);
  if (!slot.path || ending_) return;
  const Error why = slot.path->failure().value().why;
  if (slot.path->was_ready()) {
    if (!slot.received_by_peer) return;
    auto unfinished = slot.path->sends().unfinished(*slot.received_by_peer);
    if (!unfinished) {
      return end_after_stopping(why.within("operations in flight could not safely be repeated"));
    }
    engine_.resume(std::move(*unfinished));
  }
  warn_of_path(peer(), why);
  std::exchange(slot.path, nullptr)->close(false);
  for (auto& [key, exposure] : exposures_) {
    SetupThread::for_regions().release(std::move(exposure.registrations.at(number)));
  }
  mark_dirty();
}

}  // namespace rocketnet::internal
