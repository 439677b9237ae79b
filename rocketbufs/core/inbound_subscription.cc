#include "core/inbound_subscription.h"

#include <fmt/core.h>

namespace rocketbufs::internal {

std::shared_ptr<InboundSubscription> InboundSubscription::create(
    std::shared_ptr<ConnectionWriter> wire, std::shared_ptr<Input> input, bid_t bid,
    RingSize size) {
  auto inbound =
      std::make_shared<InboundSubscription>(std::move(wire), std::move(input), bid, size);
  inbound->source_ = std::make_shared<Source>(Policy::kBroadcast, true, inbound);
  return inbound;
}

InboundSubscription::InboundSubscription(std::shared_ptr<ConnectionWriter> wire,
                                         std::shared_ptr<Input> input, bid_t bid, RingSize size)
    : Job(wire->shared_loop(), Kind::kPlumbing),
      wire_(std::move(wire)),
      input_(std::move(input)),
      bid_(bid),
      size_(size) {}

// Arrival

bool InboundSubscription::on_deliveries(std::size_t size, std::size_t count) {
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
  // First, since whatever a poller can see it may consume.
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
  wire_->abort(
      Error(Errc::kTooLarge,
            fmt::format("a delivery of {} bytes exceeds the subscriber's {} for buffer {}; "
                        "subscribe with a larger size",
                        bytes, size_.bytes, bid_)));
}

// Showing

void InboundSubscription::show(const InputCallbacks& callbacks, TurnLimit& limit) {
  // Bounded, so that credit flows back and other buffers get their turn.
  constexpr std::size_t kDeliveriesPerTurn = 2048;
  const SharedRing ring = source_->ring();
  if (!ring) return;
  const Scoped entered(shown_now_, this);
  const bool overwrites = source_->overwrites();
  const std::uint64_t stop_byte = shown_.byte + ring->bytes / 4;
  std::byte* const lap_end = ring->at(0) + ring->bytes;
  std::byte* next = ring->at(shown_.byte);
  buf_segment segment = make_segment(bid_, 0, {});

  for (std::size_t i = 0; i < kDeliveriesPerTurn && shown_.byte < stop_byte; ++i) {
    if (overwrites) {
      report_gap(callbacks);
      next = ring->at(shown_.byte);
    }
    if (!has_unshown() || cancelled_.load(std::memory_order_relaxed) || !input_->gate.is_open())
      break;
    if (i > 0 && limit.check()) break;
    limit.note_delivery();
    const StreamPosition end = source_->after(shown_);
    segment.position = shown_.byte;
    segment.vecs[0] = {next, end.byte - shown_.byte};
    callbacks.data(bid_, segment);
    if (end.seq <= shown_.seq) break;  // The callback removed itself, and then waited.
    if (course_ != Course::kOnward) [[unlikely]] {
      if (is_deferred()) {
        credit_promptly();  // The sender then knows where it was stopped.
        break;
      }
      course_ = Course::kOnward;
      shown_ = source_->head();
      break;
    }
    shown_ = end;
    next += segment.size();
    if (next >= lap_end) next -= ring->bytes;
  }
  schedule();
}

/// Passes over what has been overwritten. More may be by the time the callback returns.
void InboundSubscription::report_gap(const InputCallbacks& callbacks) {
  while (!cancelled_ && input_->gate.is_open()) {
    const std::uint64_t from = shown_.seq;
    if (shown_.seq < source_->floor().seq) shown_ = source_->floor();
    while (has_unshown() && !source_->is_intact(shown_.byte)) shown_ = source_->after(shown_);
    if (shown_.seq == from || !callbacks.gap) return;
    callbacks.gap(bid_, shown_.seq - from);
  }
}

// Consuming

Result<void> InboundSubscription::consume(std::size_t bytes, bool in_own_callback) {
  if (splices_.load(std::memory_order_relaxed) > 0) return {};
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
  const bool spliced = splices_ > 0;
  if ((spliced || polled_) && !input_->has_data_callback) shown_ = source_->head();
  const std::uint64_t counted = consumed_bytes();
  if (spliced || source_->overwrites() || shown_.byte <= counted) consumed_ = shown_;
  while (consumed_.seq < shown_.seq && source_->end_of(consumed_.seq) <= counted) {
    consumed_ = source_->after(consumed_);
  }
  // So that the count is right if the splice ends.
  if (spliced && counted < consumed_.byte) consumed_inside_ += consumed_.byte - counted;
  source_->publish(consumed_);
}

// Credit

void InboundSubscription::on_ask(std::uint64_t seq) {
  asked_seq_ = seq;
  schedule();
}

void InboundSubscription::send_credit(StreamPosition tail) {
  if (tail.seq <= credited_.seq) return;
  credited_ = tail;
  wire_->send(Say::kCredit, bid_, encode(tail));
}

void InboundSubscription::run() {
  if (ended_) return;
  advance();
  const StreamPosition tail = source_->overwrites() ? consumed_ : source_->tail();
  const bool replaceable = want_ && tail.seq == source_->head().seq;
  const bool batch_is_full =
      source_->ring() && !source_->overwrites() &&
      (tail.byte - credited_.byte >= source_->ring()->bytes / 4 ||
       tail.seq - credited_.seq >= deliveries_in(source_->ring()->bytes) / 4);
  if (batch_is_full || replaceable || credited_.seq < asked_seq_) send_credit(tail);
  if (replaceable) replace_ring();
}

bool InboundSubscription::sweep() {
  if (want_) schedule();
  return false;
}

StreamPosition InboundSubscription::last_credit() {
  advance();
  if (source_->overwrites()) return consumed_;
  // A callback may consume its delivery and then leave, all before it returns.
  const StreamPosition next = has_unshown() && shown_now_ == this ? source_->after(shown_) : shown_;
  const StreamPosition last = splices_ > 0                    ? source_->tail()
                              : next.byte <= consumed_bytes() ? next
                                                              : consumed_;
  return last.seq > credited_.seq ? last : credited_;
}

// Rings

bool InboundSubscription::on_want(const WantBody& want) {
  const bool overwrite = want.overwrite != 0;
  if (want.need > size_.bytes) {
    refuse_size(want.need);
    return false;
  }
  if (overwrite && size_.is_elastic) {
    wire_->abort(Error(Errc::kInvalidArgument,
                       "a buffer in overwrite mode needs a subscription of a fixed size"));
    return false;
  }
  // A fixed ring is asked for once. An elastic one may be given up, and asked for again at once.
  if ((want_ && want_->need > 0) || (!size_.is_elastic && (granted_ || want.need == 0)))
    return false;
  want_ = want;
  granted_ = false;
  schedule();
  return true;
}

void InboundSubscription::replace_ring() {
  const WantBody want = want_.value();
  withdraw_ring();
  SharedRing held = source_->swap_ring(nullptr, false);
  if (want.need == 0) return want_.reset();
  if (size_.is_elastic && source_->is_jammed()) return input_->store->budget().leave_line(*this);

  const std::size_t wish = std::min<std::uint64_t>(want.wish, size_.bytes);
  auto ring = size_.is_elastic ? input_->store->replace(std::move(held), want.need, wish, this)
                               : make_fixed_ring(want.overwrite != 0);
  if (ring && !*ring) return loop().start_sweeping(*this);  // The budget may schedule us sooner.
  want_.reset();
  input_->store->budget().leave_line(*this);
  const auto granted = ring ? grant(std::move(*ring), want.overwrite != 0) : fail(ring.error());
  if (!granted) wire_->abort(granted.error());
}

Result<SharedRing> InboundSubscription::make_fixed_ring(bool overwrite) const {
  // The claim runs a quarter of the ring ahead, and the rest must hold what was asked for.
  auto ring = make_mirrored_ring(overwrite ? size_.bytes + (size_.bytes + 2) / 3 : size_.bytes);
  if (!ring) return fail(ring.error());
  if (overwrite) {
    auto claim = rocketnet::Region::create(sizeof(std::uint64_t));
    if (!claim) return fail(claim.error());
    ring->claim = std::move(*claim);
  }
  return std::make_shared<const Ring>(std::move(*ring));
}

Result<void> InboundSubscription::grant(SharedRing ring, bool overwrite) {
  const auto key = wire_->expose(ring->region);
  const auto claim_key = key && overwrite ? wire_->expose(ring->claim) : key;
  if (!claim_key) return fail(claim_key.error());
  wire_->send(Say::kRing, bid_,
              encode(RingBody{ring->offset, ring->bytes, *key, *claim_key, size_.is_elastic}));
  input_->granted_bytes += ring->bytes;
  source_->swap_ring(std::move(ring), overwrite);
  granted_ = exposed_ = true;
  return {};
}

void InboundSubscription::withdraw_ring() {
  if (!std::exchange(exposed_, false)) return;
  input_->granted_bytes -= source_->ring()->bytes;
  wire_->revoke(source_->ring()->region);
  if (source_->overwrites()) wire_->revoke(source_->ring()->claim);
}

// Ending

void InboundSubscription::stop_receiving() {
  granted_ = false;
  if (std::exchange(want_, std::nullopt)) input_->store->budget().leave_line(*this);
}

void InboundSubscription::end() {
  // On a connection that is closing, the sender must still count what was left unconsumed.
  wire_->error() ? settle() : wire_->send(Say::kUnsubscribe, bid_, encode(last_credit()));
  stop_receiving();
  ended_ = true;
  source_->close();
}

}  // namespace rocketbufs::internal
