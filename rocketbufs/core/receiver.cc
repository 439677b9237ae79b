#include "core/receiver.h"

#include <algorithm>

namespace rocketbufs::internal {

Receiver::Receiver(std::shared_ptr<ConnectionWriter> wire, std::shared_ptr<Budget> budget)
    : Job(wire->shared_loop(), Kind::kCallbacks),
      wire_(std::move(wire)),
      input_(new Input{std::make_shared<RingStore>(std::move(budget))}),
      mailbox_(wire_, Say::kControlToOut, Say::kControlToInRead) {}

// Subscriptions

void Receiver::subscribe(const std::shared_ptr<InboundSubscription>& inbound) {
  // Two threads may have raced to leave the buffer and to subscribe again.
  if (const auto old = inbounds_.find(inbound->bid()); old != inbounds_.end()) {
    unsubscribe(std::shared_ptr(old->second));
  }
  if (inbound->is_cancelled()) return;
  inbounds_.emplace(inbound->bid(), inbound);
  wire_->send(Say::kSubscribe, inbound->bid());
}

void Receiver::unsubscribe(const std::shared_ptr<InboundSubscription>& inbound) {
  const auto found = inbounds_.find(inbound->bid());
  if (found == inbounds_.end() || found->second != inbound) return;
  inbounds_.erase(found);
  inbound->end();

  if (ended_) return schedule();  // Its loss may have been waiting for this buffer.
  leaving_[inbound->bid()].push_back(inbound);
}

bool Receiver::on_ended(bid_t bid) {
  const auto found = leaving_.find(bid);
  if (found == leaving_.end()) return false;
  found->second.front()->withdraw_ring();
  found->second.erase(found->second.begin());
  if (found->second.empty()) leaving_.erase(found);
  return true;
}

void Receiver::settle() {
  for (const auto& [bid, inbound] : inbounds_) inbound->settle();
}

void Receiver::on_end(const Error& why) {
  ended_ = why;
  leaving_.clear();
  for (const auto& [bid, inbound] : inbounds_) inbound->stop_receiving();
  schedule();
}

// The peer's messages

bool Receiver::on_write(bid_t bid, std::size_t bytes) {
  if (!leaving_.empty() && leaving_.contains(bid)) return true;
  const auto found = inbounds_.find(bid);
  if (found == inbounds_.end() || !found->second->on_deliveries(bytes, 1)) return false;
  note_arrival(*found->second);
  return true;
}

bool Receiver::on_message(Header header, Bytes body) {
  if (header.say == Say::kControlToOutRead) return mailbox_.on_receipt(header.bid);
  if (header.say == Say::kControlToIn) {
    schedule();
    return mailbox_.on_message(body);
  }
  if (header.say == Say::kEnded) return on_ended(header.bid);
  if (!leaving_.empty() && leaving_.contains(header.bid)) return true;
  const auto found = inbounds_.find(header.bid);
  return found != inbounds_.end() && on_inbound_message(*found->second, header.say, body);
}

bool Receiver::on_inbound_message(InboundSubscription& inbound, Say say, Bytes body) {
  if (say == Say::kWant) {
    const auto want = take<WantBody>(body);
    return want && inbound.on_want(*want);
  }
  if (say == Say::kAsk) {
    const auto seq = take<std::uint64_t>(body);
    if (seq) inbound.on_ask(*seq);
    return seq.has_value();
  }
  note_arrival(inbound);
  if (say == Say::kGap) {
    const auto lost = take<StreamPosition>(body);
    return lost && inbound.on_gap(*lost);
  }
  return read_sizes(body, [&](std::size_t size, std::size_t count) {
    return inbound.on_deliveries(size, count);
  });
}

// Callbacks

void Receiver::note_arrival(InboundSubscription& inbound) {
  if (!input_->has_data_callback.load(std::memory_order_relaxed)) return inbound.schedule();
  if (inbound.is_deferred() || std::exchange(inbound.in_line, true)) return;
  line_.push(std::static_pointer_cast<InboundSubscription>(inbound.shared_from_this()));
  schedule();
}

void Receiver::resume(bid_t bid) {
  const auto found = inbounds_.find(bid);
  if (found == inbounds_.end() || !found->second->is_deferred()) return;
  found->second->steer(InboundSubscription::Course::kOnward);
  note_arrival(*found->second);
  schedule();
}

bool Receiver::has_deferred() const {
  return !thrown_ && std::ranges::any_of(
                         inbounds_, [](const auto& entry) { return entry.second->is_deferred(); });
}

void Receiver::review() {
  for (const auto& [bid, inbound] : inbounds_) {
    if (inbound->has_unshown()) note_arrival(*inbound);
  }
  schedule();
}

void Receiver::run() {
  const auto keep = shared_from_this();
  const Scoped running(running_, true);
  const CallbackGate::Pass pass(input_->gate);
  if (const auto outcome = guarded([this] { call_back(); }); !outcome) {
    thrown_ = true;
    wire_->abort(outcome.error());
    schedule();
    return;
  }
  if (!line_.empty()) return schedule();
  if (ended_ && has_deferred()) return;
  const auto callbacks = input_->callbacks.get();
  if (ended_ && callbacks->lost && input_->gate.is_open() && !std::exchange(end_reported_, true)) {
    log_if_failed(guarded([&] { callbacks->lost(*ended_); }));
  }
}

void Receiver::call_back() {
  const auto is_wanted = [this] { return !thrown_ && input_->gate.is_open(); };
  while (!mailbox_.empty() && is_wanted()) {
    const auto callbacks = input_->callbacks.get();
    if (!callbacks->control) break;
    callbacks->control(mailbox_.pop());
  }
  const auto callbacks = input_->callbacks.get();
  limit_.start_turn();
  for (std::size_t waiting = line_.size(); waiting > 0; --waiting) {
    const auto inbound = line_.pop();
    inbound->in_line = false;
    if (!callbacks->data || !is_wanted() || inbound->is_cancelled() || inbound->is_deferred())
      continue;
    inbound->show(*callbacks, limit_);
    if (inbound->has_unshown()) note_arrival(*inbound);
    if (limit_.was_reached() || (waiting > 1 && limit_.check())) return inbound->credit_promptly();
  }
}

bool Receiver::hasten(bid_t bid) {
  if (running_) return false;
  run();
  const auto found = inbounds_.find(bid);
  if (found == inbounds_.end()) return true;
  const Scoped running(running_, true);  // Splices may lead back here.
  return std::shared_ptr(found->second->source())->hasten_readers();
}

}  // namespace rocketbufs::internal
