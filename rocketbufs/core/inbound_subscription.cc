#include "core/inbound_subscription.h"

#include <fmt/core.h>

namespace rocketbufs::internal {

std::shared_ptr<InboundSubscription> InboundSubscription::create(
    std::shared_ptr<ConnectionWriter> writer, std::shared_ptr<InputState> input, bid_t bid,
    RingSize size) {
  auto inbound =
      std::make_shared<InboundSubscription>(std::move(writer), std::move(input), bid, size);
  inbound->source_ = std::make_shared<Source>(Policy::kBroadcast, true, inbound);
  return inbound;
}

InboundSubscription::InboundSubscription(std::shared_ptr<ConnectionWriter> writer,
                                         std::shared_ptr<InputState> input, bid_t bid,
                                         RingSize size)
    : LoopJob(writer->shared_loop(), Kind::kTransfer),
      writer_(std::move(writer)),
      input_(std::move(input)),
      bid_(bid),
      size_(size) {}

// Arrival

bool InboundSubscription::on_deliveries(std::size_t size, std::size_t count) {
  ROCKET_DCHECK(loop().on_loop_thread());
  if (!granted_) return false;
  if (size > size_.bytes) {
    refuse_size(size);
    return false;
  }
  const std::size_t ring_bytes = source_->ring()->bytes;
  const StreamPosition head = source_->head();
  const StreamPosition free_from = source_->overwrites() ? head : credited_;
  if (head.seq + count - free_from.seq > deliveries_in(ring_bytes) ||
      head.byte + size * count - free_from.byte > ring_bytes) {
    return false;
  }
  // This is stored before the append, since a polling thread may consume whatever it can see.
  arrived_bytes_.store(head.byte + size * count, std::memory_order_release);
  source_->append(size, count);
  return true;
}

bool InboundSubscription::on_gap(StreamPosition lost) {
  constexpr std::uint64_t kFarFromOverflow = std::uint64_t{1} << 62;
  const StreamPosition head = source_->head();
  if (!granted_ || !source_->overwrites() || lost.seq == 0 ||
      std::max({lost.seq, lost.byte, head.seq, head.byte}) >= kFarFromOverflow) {
    return false;
  }
  arrived_bytes_.store(head.byte + lost.byte, std::memory_order_release);
  source_->skip(lost);
  return true;
}

void InboundSubscription::refuse_size(std::size_t bytes) {
  writer_->abort(
      Error(Errc::kTooLarge,
            fmt::format("a delivery of {} bytes exceeds the subscriber's {} for buffer {}; "
                        "subscribe with a larger size",
                        bytes, size_.bytes, bid_)));
}

// Dispatching

void InboundSubscription::dispatch_deliveries(const InputCallbacks& callbacks,
                                              CallbackTimeSlice& time_slice) {
  ROCKET_DCHECK(loop().on_loop_thread());
  // The bound lets credit flow back, and gives other buffers their turn.
  constexpr std::size_t kDeliveriesPerRun = 2048;
  const SharedRing ring = source_->ring();
  if (!ring) return;
  const Scoped entered(dispatching_, this);
  const Scoped in_dispatch(in_dispatch_, true);
  const bool overwrites = source_->overwrites();
  const std::uint64_t stop_byte = dispatched_.byte + ring->bytes / 4;
  std::byte* const lap_end = ring->at(0) + ring->bytes;
  std::byte* next = ring->at(dispatched_.byte);
  buf_segment segment = make_segment(bid_, 0, {});

  for (std::size_t i = 0; i < kDeliveriesPerRun && dispatched_.byte < stop_byte; ++i) {
    if (overwrites) {
      report_gap(callbacks);
      next = ring->at(dispatched_.byte);
    }
    if (!has_undispatched() || cancelled_.load(std::memory_order_relaxed) ||
        !input_->callbacks.is_open())
      break;
    if (i > 0 && time_slice.check()) break;
    time_slice.record_delivery();
    const StreamPosition end = source_->after(dispatched_);
    segment.position = dispatched_.byte;
    segment.vecs[0] = {next, end.byte - dispatched_.byte};
    callbacks.data(bid_, segment);
    if (end.seq <= dispatched_.seq) [[unlikely]] {  // The callback removed itself, and then waited.
      if (!is_deferred()) action_ = CallbackAction::kContinue;
      break;
    }
    if (action_ != CallbackAction::kContinue) [[unlikely]] {
      if (is_deferred()) {
        credit_promptly();  // The sender then knows which delivery was deferred.
        if (std::exchange(resumed_seq_, std::nullopt) == dispatched_.seq) {
          action_ = CallbackAction::kContinue;
        }
        break;
      }
      action_ = CallbackAction::kContinue;
      dispatched_ = head_at_action_;
      break;
    }
    dispatched_ = end;
    next += segment.size();
    if (next >= lap_end) next -= ring->bytes;
  }
  schedule();
}

bool InboundSubscription::resume() {
  // Clearing the action under the callback would make its deferred delivery count as handled.
  if (in_dispatch_) {
    resumed_seq_ = dispatched_.seq;
    return false;
  }
  return std::exchange(action_, CallbackAction::kContinue) == CallbackAction::kDeferred;
}

/// Skips and reports overwritten deliveries. It loops, since more may go during the callback.
void InboundSubscription::report_gap(const InputCallbacks& callbacks) {
  while (!cancelled_ && input_->callbacks.is_open()) {
    const std::uint64_t from = dispatched_.seq;
    if (dispatched_.seq < source_->floor().seq) dispatched_ = source_->floor();
    while (has_undispatched() && !source_->is_intact(dispatched_.byte))
      dispatched_ = source_->after(dispatched_);
    if (dispatched_.seq == from || !callbacks.gap) return;
    callbacks.gap(bid_, dispatched_.seq - from);
  }
}

// Consuming

Result<void> InboundSubscription::consume(std::size_t bytes, bool in_own_callback) {
  if (splices_.load(std::memory_order_relaxed) > 0) {
    if (in_own_callback) consume_spliced(bytes);
    return {};
  }
  const std::uint64_t held = arrived_bytes_.load(std::memory_order_acquire) - consumed_bytes();
  if (bytes > held && !source_->overwrites()) {
    return fail(Errc::kInvalidArgument, "data_consumed was given more bytes than have arrived");
  }
  auto& counter = in_own_callback ? consumed_inside_ : consumed_outside_;
  counter.store(counter.load(std::memory_order_relaxed) + std::min<std::uint64_t>(bytes, held),
                std::memory_order_release);
  if (!in_own_callback) schedule();
  return {};
}

// If the splice ends before this callback does, it does not take the callback's delivery.
[[gnu::noinline]] void InboundSubscription::consume_spliced(std::size_t bytes) {
  if (!has_undispatched()) return;
  const std::uint64_t end = source_->after(dispatched_).byte;
  consumed_inside_ += std::min<std::uint64_t>(bytes, end - std::min(end, consumed_bytes()));
}

void InboundSubscription::release(std::uint64_t count) {
  ROCKET_DCHECK(loop().on_loop_thread() && count > 0 && count <= held_);
  const std::uint64_t end_seq = first_held_.seq + count;
  const StreamPosition end{end_seq, source_->end_of(end_seq - 1)};
  consumed_inside_ += end.byte - std::exchange(first_held_, end).byte;
  held_ -= count;
  credit_promptly();
  schedule();
}

buf_segment InboundSubscription::unconsumed() {
  if (!polled_.exchange(true)) schedule();
  const std::uint64_t from = consumed_bytes();
  const buf_segment segment = source_->view(bid_, from);
  if (source_->overwrites()) consumed_outside_ += segment.position - from;
  return segment;
}

Splice::~Splice() {
  if (const auto inbound = inbound_.lock(); inbound && started_) --inbound->splices_;
}

void Splice::start() {
  const auto inbound = inbound_.lock();
  started_ = true;
  ++inbound->splices_;
  inbound->schedule();
}

void InboundSubscription::advance() {
  ROCKET_DCHECK(loop().on_loop_thread());
  const bool spliced = splices_ > 0;
  if ((spliced || polled_) && !input_->has_data_callback) dispatched_ = source_->head();
  const std::uint64_t counted = consumed_bytes();
  const StreamPosition limit = held_ > 0 ? first_held_ : dispatched_;
  if (spliced || source_->overwrites() || limit.byte <= counted) consumed_ = limit;
  while (consumed_.seq < limit.seq && source_->end_of(consumed_.seq) <= counted) {
    consumed_ = source_->after(consumed_);
  }
  // Counting spliced bytes as consumed keeps the total right if the splice ends.
  if (spliced && counted < consumed_.byte) consumed_inside_ += consumed_.byte - counted;
  ROCKET_DCHECK(consumed_.seq <= dispatched_.seq);
  source_->publish(consumed_);
}

// Credit

void InboundSubscription::on_credit_request(std::uint64_t seq) {
  credit_requested_seq_ = seq;
  schedule();
}

void InboundSubscription::send_credit(StreamPosition tail) {
  if (tail.seq <= credited_.seq) return;
  ROCKET_DCHECK(tail.seq <= source_->head().seq);
  credited_ = tail;
  writer_->send(MessageType::kCredit, bid_, encode(tail));
}

void InboundSubscription::run() {
  if (ended_) return;
  advance();
  const StreamPosition tail = source_->overwrites() ? consumed_ : source_->tail();
  const bool replaceable = ring_request_ && tail.seq == source_->head().seq;
  const bool batch_is_full =
      source_->ring() && !source_->overwrites() &&
      (tail.byte - credited_.byte >= source_->ring()->bytes / 4 ||
       tail.seq - credited_.seq >= deliveries_in(source_->ring()->bytes) / 4);
  if (batch_is_full || replaceable || credited_.seq < credit_requested_seq_) send_credit(tail);
  if (replaceable) replace_ring();
  if (next_ring_) grant_when_pinned();
}

bool InboundSubscription::tick() {
  if (ring_request_) schedule();
  return false;
}

StreamPosition InboundSubscription::last_credit() {
  advance();
  if (source_->overwrites() || held_ > 0) return consumed_;
  // A callback may consume its delivery and then unsubscribe, all before it returns.
  const StreamPosition next =
      has_undispatched() && dispatching_ == this ? source_->after(dispatched_) : dispatched_;
  const StreamPosition last = splices_ > 0                    ? source_->tail()
                              : next.byte <= consumed_bytes() ? next
                                                              : consumed_;
  return last.seq > credited_.seq ? last : credited_;
}

// Rings

bool InboundSubscription::on_ring_request(const RingRequest& request) {
  const bool overwrite = request.overwrite != 0;
  if (request.min_bytes > size_.bytes) {
    refuse_size(request.min_bytes);
    return false;
  }
  if (overwrite && size_.is_elastic) {
    writer_->abort(Error(Errc::kInvalidArgument,
                         "a buffer in overwrite mode needs a subscription of a fixed size"));
    return false;
  }
  // A fixed ring is requested once. An elastic one may be released, and requested again at once.
  if ((ring_request_ && ring_request_->min_bytes > 0) || next_ring_ ||
      (!size_.is_elastic && (granted_ || request.min_bytes == 0)))
    return false;
  ring_request_ = request;
  granted_ = false;
  schedule();
  return true;
}

void InboundSubscription::replace_ring() {
  const RingRequest request = ring_request_.value();
  const auto earlier_pins = pins_;  // A ring that is granted again need not be registered again.
  withdraw_ring();
  SharedRing held = source_->swap_ring(nullptr, false);
  if (request.min_bytes == 0) return ring_request_.reset();
  if (size_.is_elastic && source_->is_backlogged())
    return input_->store->budget().cancel_wait(*this);

  const std::size_t preferred_bytes = std::min<std::uint64_t>(request.preferred_bytes, size_.bytes);
  auto ring = size_.is_elastic ? input_->store->replace(std::move(held), request.min_bytes,
                                                        preferred_bytes, this)
                               : make_fixed_ring(request.overwrite != 0);
  if (ring && !*ring) return loop().start_ticking(*this);  // The budget may schedule us sooner.
  ring_request_.reset();
  input_->store->budget().cancel_wait(*this);
  if (!ring) return writer_->abort(ring.error());
  next_ring_ = std::move(*ring);
  pins_ = {writer_->pin(next_ring_->region, *this), writer_->pin(next_ring_->claim, *this)};
}

void InboundSubscription::grant_when_pinned() {
  if (!std::ranges::all_of(pins_, &rocketnet::RegionPin::ready)) return;
  const Result<void> granted = grant(std::exchange(next_ring_, nullptr));
  if (!granted) writer_->abort(granted.error());
}

Result<SharedRing> InboundSubscription::make_fixed_ring(bool overwrite) const {
  // The claim runs a quarter of the ring ahead, so the other three quarters must hold `size_`.
  auto ring =
      make_mirrored_ring(overwrite ? size_.bytes + (size_.bytes + 2) / 3 : size_.bytes, !overwrite);
  if (!ring) return fail(ring.error());
  if (overwrite) {
    auto claim = rocketnet::Region::create(sizeof(std::uint64_t));
    if (!claim) return fail(claim.error());
    ring->claim = std::move(*claim);
  }
  return std::make_shared<const Ring>(std::move(*ring));
}

Result<void> InboundSubscription::grant(SharedRing ring) {
  const bool overwrite = static_cast<bool>(ring->claim);
  const auto key = writer_->expose(ring->region);
  const auto claim_key = key && overwrite ? writer_->expose(ring->claim) : key;
  if (!claim_key) return fail(claim_key.error());
  writer_->send(MessageType::kRingGrant, bid_,
                encode(RingGrant{ring->offset, ring->bytes, *key, *claim_key, size_.is_elastic}));
  input_->granted_bytes += ring->bytes;
  source_->swap_ring(std::move(ring), overwrite);
  granted_ = exposed_ = true;
  return {};
}

void InboundSubscription::withdraw_ring() {
  if (!std::exchange(exposed_, false)) return;
  input_->granted_bytes -= source_->ring()->bytes;
  writer_->revoke(source_->ring()->region);
  if (source_->overwrites()) writer_->revoke(source_->ring()->claim);
  pins_ = {};
}

// Ending

void InboundSubscription::stop_receiving() {
  granted_ = false;
  if (std::exchange(next_ring_, nullptr)) pins_ = {};
  if (std::exchange(ring_request_, std::nullopt)) input_->store->budget().cancel_wait(*this);
}

void InboundSubscription::end() {
  ROCKET_DCHECK(loop().on_loop_thread());
  // A closing connection gets credit only, so that the sender still counts what is unconsumed.
  writer_->error() ? send_final_credit()
                   : writer_->send(MessageType::kUnsubscribe, bid_, encode(last_credit()));
  stop_receiving();
  ended_ = true;
  source_->close();
}

}  // namespace rocketbufs::internal
