#include "core/sender.h"

#include <algorithm>

namespace rocketbufs::internal {

Sender::Sender(std::shared_ptr<ConnectionWriter> wire)
    : Job(wire->shared_loop(), Kind::kCallbacks),
      wire_(std::move(wire)),
      mailbox_(wire_, Say::kControlToIn, Say::kControlToOutRead) {}

// Membership

void Sender::attach(std::shared_ptr<Output> output, Connection connection) {
  output_ = std::move(output);
  connection_ = std::move(connection);
  for (const auto& [bid, outbound] : outbounds_) link(bid, outbound);
  count_parked();
  schedule();
}

void Sender::detach() {
  if (!output_) return;
  const Error why(Errc::kClosed, "a connection was removed with data outstanding");
  for (const auto& [bid, outbound] : outbounds_) unlink(bid, outbound, why);
  events_ = {};
  output_.reset();
  std::exchange(connection_, std::nullopt);
}

void Sender::abandon() {
  const auto is_stalled = [](const auto& entry) { return entry.second->is_stalled(); };
  if (std::ranges::any_of(outbounds_, is_stalled)) {
    wire_->close(Error(Errc::kTimeout, kCutShort), [] { return true; });
  }
}

void Sender::link(bid_t bid, const std::shared_ptr<OutboundSubscription>& outbound) {
  if (!output_) return;
  outbound->attach(output_->ledger);
  output_->catalog.add_outbound(bid, outbound);
  note(Event::Kind::kSubscribed, bid);
}

void Sender::unlink(bid_t bid, const std::shared_ptr<OutboundSubscription>& outbound,
                    const Error& why) {
  if (!output_) return;
  output_->catalog.remove_outbound(bid, outbound);
  outbound->detach(why);
}

void Sender::on_end(const Error& why) {
  ended_ = why;
  for (const auto& [bid, outbound] : std::exchange(outbounds_, {})) {
    if (outbound->unconsumed() > 0) note(Event::Kind::kUnconsumed, bid, outbound->unconsumed());
    outbound->end();
    unlink(bid, outbound, why);
  }
  schedule();
}

// The peer's messages

bool Sender::on_message(Header header, Bytes body) {
  ++messages_heard_;
  if (header.say == Say::kSubscribe) return on_subscribe(header.bid);
  if (header.say == Say::kControlToInRead) return mailbox_.on_receipt(header.bid);
  if (header.say == Say::kControlToOut) {
    schedule();
    return mailbox_.on_message(body);
  }
  const auto found = outbounds_.find(header.bid);
  if (found == outbounds_.end()) return false;

  if (header.say == Say::kRing) {
    const auto ring = take<RingBody>(body);
    return ring && found->second->on_ring(*ring);
  }
  const auto consumed = take<StreamPosition>(body);
  if (!consumed || !on_credit(*found->second, header.bid, *consumed)) return false;
  if (header.say == Say::kUnsubscribe) on_unsubscribe(header.bid);
  return true;
}

bool Sender::on_subscribe(bid_t bid) {
  if (outbounds_.contains(bid) || outbounds_.size() == kMaxSubscriptions) return false;
  link(bid, outbounds_[bid] = std::make_shared<OutboundSubscription>(wire_, self<Sender>(), bid));
  count_parked();
  return true;
}

void Sender::on_unsubscribe(bid_t bid) {
  const auto outbound = std::move(outbounds_.extract(bid).mapped());
  outbound->end();
  unlink(bid, outbound, Error(Errc::kClosed, "a subscriber left with data outstanding"));
  wire_->send(Say::kEnded, bid);
  note(Event::Kind::kUnsubscribed, bid);
  count_parked();
}

/// Subscriptions that wait for an rOut are messages that the application has yet to see.
void Sender::count_parked() {
  constexpr std::size_t kOutboundBytes = 512;
  const std::size_t before =
      std::exchange(parked_bytes_, output_ ? 0 : outbounds_.size() * kOutboundBytes);
  parked_bytes_ > before ? wire_->add_unread(parked_bytes_ - before)
                         : wire_->remove_unread(before - parked_bytes_);
}

bool Sender::on_credit(OutboundSubscription& outbound, bid_t bid, StreamPosition consumed) {
  const std::uint64_t before = outbound.consumed().byte;
  if (!outbound.on_credit(consumed)) return false;
  if (output_ && output_->ledger->follow_consumption && consumed.byte > before) {
    note(Event::Kind::kConsumed, bid, consumed.byte - before);
  }
  return true;
}

// Flushing and closing

void Sender::hold_until_consumed(const std::shared_ptr<FlushToken>& token) {
  if (!output_) return;
  for (const auto& [bid, outbound] : outbounds_) outbound->hold_until_consumed(token);
}

void Sender::finish() {
  for (const auto& [bid, outbound] : outbounds_) outbound->finish();
}

bool Sender::is_finished() const {
  return std::ranges::all_of(outbounds_,
                             [](const auto& entry) { return entry.second->is_finished(); });
}

// Callbacks

void Sender::note(Event::Kind kind, bid_t bid, std::size_t amount) {
  if (!output_) return;
  if (events_.size() > 8 * kMaxSubscriptions) {
    return wire_->abort(Error(Errc::kLimit, "the peer changes its subscriptions too fast"));
  }
  if (kind == Event::Kind::kConsumed && !events_.empty() && events_.back().kind == kind &&
      events_.back().bid == bid) {
    events_.back().amount += amount;
  } else {
    events_.push({kind, bid, amount, mailbox_.arrived()});
  }
  schedule();
}

void Sender::note_stall(bid_t bid, Duration lasted) {
  note(Event::Kind::kStalled, bid, static_cast<std::size_t>(lasted.count()));
}

void Sender::run() {
  if (!output_) return;
  // Copies, since a callback may remove the connection or destroy the rOut.
  const auto output = output_;
  Connection connection = connection_.value();
  const CallbackGate::Pass pass(output->gate);
  const auto is_wanted = [&] { return output_ == output && output->gate.is_open(); };

  const auto outcome = guarded([&] {
    while (!thrown_ && is_wanted() && call_next(*output->callbacks.get(), connection)) {
    }
  });
  if (!outcome) {
    thrown_ = true;
    wire_->abort(outcome.error());
  }
  if (!ended_ || !is_wanted()) return;
  output->members.remove(connection);
  detach();
  if (const auto callbacks = output->callbacks.get(); callbacks->lost) {
    log_if_failed(guarded([&] { callbacks->lost(connection, *ended_); }));
  }
}

/// Control messages and events are told in the order of their arrival.
bool Sender::call_next(const OutputCallbacks& callbacks, Connection& connection) {
  if (callbacks.control && !mailbox_.empty() &&
      (events_.empty() || mailbox_.popped() < events_.front().controls_before)) {
    callbacks.control(connection, mailbox_.pop());
    return true;
  }
  if (events_.empty()) {
    if (events_.allocated_bytes() > ControlBudget::kStepBytes) events_ = {};
    return false;
  }
  const Event event = events_.pop();
  if (event.kind == Event::Kind::kConsumed) {
    if (callbacks.consumed) callbacks.consumed(connection, event.bid, event.amount);
  } else if (event.kind == Event::Kind::kUnconsumed) {
    if (callbacks.unconsumed) callbacks.unconsumed(connection, event.bid, event.amount);
  } else if (event.kind == Event::Kind::kStalled) {
    if (callbacks.stall) callbacks.stall(connection, event.bid, Duration(event.amount));
  } else if (callbacks.subscription) {
    callbacks.subscription(connection, event.bid, event.kind == Event::Kind::kSubscribed);
  }
  return true;
}

}  // namespace rocketbufs::internal
