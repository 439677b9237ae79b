#include "core/sender.h"

#include <algorithm>

namespace rocketbufs::internal {

Sender::Sender(std::shared_ptr<ConnectionWriter> writer, bool is_restricted)
    : LoopJob(writer->shared_loop(), Kind::kCallbacks),
      writer_(std::move(writer)),
      control_channel_(writer_, MessageType::kControlToIn, MessageType::kControlToOutAck),
      is_restricted_(is_restricted) {}

void Sender::set_permitted(bid_t bid, bool is_permitted) {
  if (!is_restricted_) return;
  const std::lock_guard lock(permitted_mutex_);
  is_permitted ? (void)permitted_.insert(bid) : (void)permitted_.erase(bid);
}

bool Sender::permits(bid_t bid) const {
  if (!is_restricted_) return true;
  const std::lock_guard lock(permitted_mutex_);
  return permitted_.contains(bid);
}

// Membership

void Sender::attach(std::shared_ptr<OutputState> output, Connection connection) {
  ROCKET_DCHECK(loop().on_loop_thread());
  output_ = std::move(output);
  connection_ = std::move(connection);
  for (const auto& [bid, outbound] : outbounds_) link(bid, outbound);
  charge_unattached();
  schedule();
}

void Sender::detach() {
  ROCKET_DCHECK(loop().on_loop_thread());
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
    writer_->close(Error(Errc::kTimeout, kClosedWithUnsentData), [] { return true; });
  }
}

void Sender::link(bid_t bid, const std::shared_ptr<OutboundSubscription>& outbound) {
  if (!output_) return;
  outbound->attach(output_->stats);
  // The application hears of it only later, when data could be on its way.
  if (permits(bid)) output_->registry.add_outbound(bid, outbound);
  push_event(Event::Kind::kSubscribed, bid);
}

void Sender::unlink(bid_t bid, const std::shared_ptr<OutboundSubscription>& outbound,
                    const Error& why) {
  if (!output_) return;
  output_->registry.remove_outbound(bid, outbound);
  outbound->detach(why);
}

void Sender::on_end(const Error& why) {
  ended_ = why;
  for (const auto& [bid, outbound] : std::exchange(outbounds_, {})) {
    if (outbound->unconsumed() > 0)
      push_event(Event::Kind::kUnconsumed, bid, outbound->unconsumed());
    outbound->end();
    unlink(bid, outbound, why);
  }
  schedule();
}

// The peer's messages

bool Sender::on_message(MessageHeader header, Bytes body) {
  ROCKET_DCHECK(loop().on_loop_thread());
  ++messages_received_;
  if (header.type == MessageType::kSubscribe) return on_subscribe(header.bid);
  if (header.type == MessageType::kControlToInAck) return control_channel_.on_ack(header.bid);
  if (header.type == MessageType::kControlToOut) {
    schedule();
    return control_channel_.on_message(body);
  }
  const auto found = outbounds_.find(header.bid);
  if (found == outbounds_.end()) return false;

  if (header.type == MessageType::kRingGrant) {
    const auto ring = take<RingGrant>(body);
    return ring && found->second->on_ring_grant(*ring);
  }
  const auto consumed = take<StreamPosition>(body);
  if (!consumed || !on_credit(*found->second, header.bid, *consumed)) return false;
  if (header.type == MessageType::kUnsubscribe) on_unsubscribe(header.bid);
  return true;
}

bool Sender::on_subscribe(bid_t bid) {
  if (outbounds_.contains(bid) || outbounds_.size() == kMaxSubscriptions) return false;
  link(bid, outbounds_[bid] = std::make_shared<OutboundSubscription>(writer_, self<Sender>(), bid));
  charge_unattached();
  return true;
}

void Sender::on_unsubscribe(bid_t bid) {
  const auto outbound = std::move(outbounds_.extract(bid).mapped());
  outbound->end();
  unlink(bid, outbound, Error(Errc::kClosed, "a subscriber left with data outstanding"));
  writer_->send(MessageType::kUnsubscribeAck, bid);
  push_event(Event::Kind::kUnsubscribed, bid);
  charge_unattached();
}

/// Charges the control budget for subscriptions that wait for an rOut, as for unread messages.
void Sender::charge_unattached() {
  constexpr std::size_t kOutboundBytes = 512;
  const std::size_t before =
      std::exchange(unattached_bytes_, output_ ? 0 : outbounds_.size() * kOutboundBytes);
  unattached_bytes_ > before ? writer_->add_unread(unattached_bytes_ - before)
                             : writer_->remove_unread(before - unattached_bytes_);
}

bool Sender::on_credit(OutboundSubscription& outbound, bid_t bid, StreamPosition consumed) {
  const std::uint64_t before = outbound.consumed().byte;
  if (!outbound.on_credit(consumed)) return false;
  if (output_ && output_->stats->follow_consumption && consumed.byte > before) {
    push_event(Event::Kind::kConsumed, bid, consumed.byte - before);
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

void Sender::push_event(Event::Kind kind, bid_t bid, std::size_t amount) {
  if (!output_) return;
  if (events_.size() > 8 * kMaxSubscriptions) {
    return writer_->abort(Error(Errc::kLimit, "the peer changes its subscriptions too fast"));
  }
  if (kind == Event::Kind::kConsumed && !events_.empty() && events_.back().kind == kind &&
      events_.back().bid == bid) {
    events_.back().amount += amount;
  } else {
    events_.push({kind, bid, amount, control_channel_.arrived()});
  }
  schedule();
}

void Sender::report_stall(bid_t bid, Duration lasted) {
  push_event(Event::Kind::kStalled, bid, static_cast<std::size_t>(lasted.count()));
}

void Sender::run() {
  if (!output_) return;
  // These are copied, since a callback may remove the connection or destroy the rOut.
  const auto output = output_;
  Connection connection = connection_.value();
  const CallbackGate::Scope scope(output->callbacks);
  const auto is_wanted = [&] { return output_ == output && output->callbacks.is_open(); };

  const auto outcome = catch_exceptions([&] {
    while (!thrown_ && is_wanted() && run_next_callback(*output->callbacks.get(), connection)) {
    }
  });
  if (!outcome) {
    thrown_ = true;
    writer_->abort(outcome.error());
  }
  if (!ended_ || !is_wanted()) return;
  output->connections.remove(connection);
  detach();
  output->callbacks.call(&OutputCallbacks::lost, connection, *ended_);
}

/// Runs the callback for the oldest control message or event. Returns false if there is none.
bool Sender::run_next_callback(const OutputCallbacks& callbacks, Connection& connection) {
  if (callbacks.control && !control_channel_.empty() &&
      (events_.empty() || control_channel_.popped() < events_.front().controls_before)) {
    callbacks.control(connection, control_channel_.pop());
    return true;
  }
  if (events_.empty()) {
    if (events_.allocated_bytes() > kControlStepBytes) events_ = {};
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
