#include "core/receiver.h"

#include <algorithm>

namespace rocketbufs::internal {

Receiver::Receiver(std::shared_ptr<ConnectionWriter> writer, std::shared_ptr<RingBudget> budget)
    : LoopJob(writer->shared_loop(), Kind::kCallbacks),
      writer_(std::move(writer)),
      input_(new InputState{std::make_shared<RingStore>(std::move(budget))}),
      control_channel_(writer_, MessageType::kControlToOut, MessageType::kControlToInAck) {}

// Subscriptions

void Receiver::subscribe(const std::shared_ptr<InboundSubscription>& inbound) {
  ROCKET_DCHECK(loop().on_loop_thread());
  // Two threads may have raced to unsubscribe and to subscribe again.
  if (const auto old = inbounds_.find(inbound->bid()); old != inbounds_.end()) {
    unsubscribe(std::shared_ptr(old->second));
  }
  if (inbound->is_cancelled()) return;
  inbounds_.emplace(inbound->bid(), inbound);
  writer_->send(MessageType::kSubscribe, inbound->bid());
}

void Receiver::unsubscribe(const std::shared_ptr<InboundSubscription>& inbound) {
  ROCKET_DCHECK(loop().on_loop_thread());
  const auto found = inbounds_.find(inbound->bid());
  if (found == inbounds_.end() || found->second != inbound) return;
  inbounds_.erase(found);
  inbound->end();

  if (ended_) return schedule();  // The peer-lost callback may have been waiting for this buffer.
  unsubscribing_[inbound->bid()].push_back(inbound);
}

bool Receiver::on_unsubscribe_ack(bid_t bid) {
  const auto found = unsubscribing_.find(bid);
  if (found == unsubscribing_.end()) return false;
  found->second.front()->withdraw_ring();
  found->second.erase(found->second.begin());
  if (found->second.empty()) unsubscribing_.erase(found);
  return true;
}

void Receiver::send_final_credit() {
  for (const auto& [bid, inbound] : inbounds_) inbound->send_final_credit();
}

void Receiver::on_end(const Error& why) {
  ended_ = why;
  unsubscribing_.clear();
  for (const auto& [bid, inbound] : inbounds_) inbound->stop_receiving();
  schedule();
}

// The peer's messages

bool Receiver::on_write(bid_t bid, std::size_t bytes) {
  if (!unsubscribing_.empty() && unsubscribing_.contains(bid)) return true;
  const auto found = inbounds_.find(bid);
  if (found == inbounds_.end() || !found->second->on_deliveries(bytes, 1)) return false;
  mark_ready(*found->second);
  return true;
}

bool Receiver::on_message(MessageHeader header, Bytes body) {
  if (header.type == MessageType::kControlToOutAck) return control_channel_.on_ack(header.bid);
  if (header.type == MessageType::kControlToIn) {
    schedule();
    return control_channel_.on_message(body);
  }
  if (header.type == MessageType::kUnsubscribeAck) return on_unsubscribe_ack(header.bid);
  if (!unsubscribing_.empty() && unsubscribing_.contains(header.bid)) return true;
  const auto found = inbounds_.find(header.bid);
  return found != inbounds_.end() && on_inbound_message(*found->second, header.type, body);
}

bool Receiver::on_inbound_message(InboundSubscription& inbound, MessageType type, Bytes body) {
  if (type == MessageType::kRingRequest) {
    const auto request = take<RingRequest>(body);
    return request && inbound.on_ring_request(*request);
  }
  if (type == MessageType::kCreditRequest) {
    const auto seq = take<std::uint64_t>(body);
    if (seq) inbound.on_credit_request(*seq);
    return seq.has_value();
  }
  mark_ready(inbound);
  if (type == MessageType::kGap) {
    const auto lost = take<StreamPosition>(body);
    return lost && inbound.on_gap(*lost);
  }
  return read_sizes(body, [&](std::size_t size, std::size_t count) {
    return inbound.on_deliveries(size, count);
  });
}

// Callbacks

void Receiver::mark_ready(InboundSubscription& inbound) {
  if (!input_->has_data_callback.load(std::memory_order_relaxed)) return inbound.schedule();
  if (inbound.is_deferred() || std::exchange(inbound.is_queued, true)) return;
  ready_.push(std::static_pointer_cast<InboundSubscription>(inbound.shared_from_this()));
  schedule();
}

void Receiver::resume(bid_t bid) {
  ROCKET_DCHECK(loop().on_loop_thread());
  const auto found = inbounds_.find(bid);
  if (found == inbounds_.end() || !found->second->resume()) return;
  mark_ready(*found->second);
  schedule();
}

bool Receiver::has_deferred() const {
  return !thrown_ && std::ranges::any_of(
                         inbounds_, [](const auto& entry) { return entry.second->is_deferred(); });
}

bool Receiver::owes_callbacks() const {
  if (thrown_ || !input_->callbacks.is_open()) return false;
  const auto callbacks = input_->callbacks.get();
  if (callbacks->control && !control_channel_.empty()) return true;
  return callbacks->data && std::ranges::any_of(inbounds_, [](const auto& entry) {
           return entry.second->has_undispatched() && !entry.second->is_cancelled();
         });
}

void Receiver::on_callback_set() {
  ROCKET_DCHECK(loop().on_loop_thread());
  for (const auto& [bid, inbound] : inbounds_) {
    if (inbound->has_undispatched()) mark_ready(*inbound);
  }
  schedule();
}

void Receiver::run() {
  const auto keep = shared_from_this();
  const Scoped running(running_, true);
  const CallbackGate::Scope scope(input_->callbacks);
  if (const auto outcome = catch_exceptions([this] { run_callbacks(); }); !outcome) {
    thrown_ = true;
    writer_->abort(outcome.error());
    schedule();
    return;
  }
  if (!ready_.empty()) return schedule();
  if (!ended_ || has_deferred() || !input_->callbacks.get()->lost) return;
  // It may have come while a callback waited, or before another thread had finished setting one.
  if (owes_callbacks()) return on_callback_set();
  if (!std::exchange(end_reported_, true)) input_->callbacks.call(&InputCallbacks::lost, *ended_);
}

void Receiver::run_callbacks() {
  const auto is_wanted = [this] { return !thrown_ && input_->callbacks.is_open(); };
  while (!control_channel_.empty() && is_wanted()) {
    const auto callbacks = input_->callbacks.get();
    if (!callbacks->control) break;
    callbacks->control(control_channel_.pop());
  }
  const auto callbacks = input_->callbacks.get();
  time_slice_.start();
  for (std::size_t waiting = ready_.size(); waiting > 0; --waiting) {
    const auto inbound = ready_.pop();
    inbound->is_queued = false;
    if (!callbacks->data || !is_wanted() || inbound->is_cancelled() || inbound->is_deferred())
      continue;
    inbound->dispatch_deliveries(*callbacks, time_slice_);
    if (inbound->has_undispatched()) mark_ready(*inbound);
    if (time_slice_.was_reached() || (waiting > 1 && time_slice_.check()))
      return inbound->credit_promptly();
  }
}

bool Receiver::try_unblock(bid_t bid) {
  ROCKET_DCHECK(loop().on_loop_thread());
  if (running_) return false;
  run();
  const auto found = inbounds_.find(bid);
  if (found == inbounds_.end()) return true;
  const Scoped running(running_, true);  // Splices may lead back here.
  return std::shared_ptr(found->second->source())->try_unblock_readers();
}

}  // namespace rocketbufs::internal
