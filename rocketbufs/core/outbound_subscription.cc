#include "core/outbound_subscription.h"

#include <array>

#include "core/sender.h"

namespace rocketbufs::internal {
namespace {

/// The size of one write: small enough that the subscriber reads it, still cached, during the next.
constexpr std::size_t kTransferBytes = 512 * kKiB;
/// A transfer this large is worth a system call of its own.
constexpr std::size_t kFlushBytes = 64 * kKiB;
/// The backlog for a full subscriber at which its inputs are granted no new rings. Otherwise one
/// stopped subscriber could pin the whole budget, a ring from each sender.
constexpr std::size_t kBacklogBytes = 16 * kMiB;

}  // namespace

/// This subscription's read position in one source.
class OutboundSubscription::Cursor final : public SourceReader {
 public:
  Cursor(std::shared_ptr<OutboundSubscription> outbound, std::shared_ptr<Source> from)
      : SourceReader(outbound->shared_loop(), Kind::kTransfer),
        source(std::move(from)),
        outbound_(std::move(outbound)),
        epoch_(outbound_->epoch_) {}

  bool try_unblock() override { return outbound_->try_unblock(); }
  [[nodiscard]] bool is_backlogged() const override { return outbound_->backlogged_; }

  const std::shared_ptr<Source> source;
  std::size_t transfers = 0;
  std::size_t pinned_bytes = 0;  ///< The ring memory that it pins while queued.
  bool is_queued = false;
  bool retired = false;
  bool finished = false;

 private:
  void run() override {
    if (epoch_ != outbound_->epoch_) {
      finished = true;
      return outbound_->retire_if_finished(self<Cursor>());
    }
    if (finished) return;
    if (!std::exchange(registered_, true)) {
      outbound_->cursors_.insert(self<Cursor>());
      if (outbound_->finishing_) source->stop_reader(*this);
    }
    if (!std::exchange(is_queued, true)) outbound_->ready_cursors_.push(self<Cursor>());
    // Even the smallest ring may cost a descriptor, so each counts for at least a full slice.
    const std::size_t ring_bytes = source->ring_bytes();
    outbound_->pinned_bytes_ -=
        std::exchange(pinned_bytes, ring_bytes == 0 ? 0 : std::max(ring_bytes, kLargestSliceBytes));
    outbound_->pinned_bytes_ += pinned_bytes;
    outbound_->set_stalled(outbound_->stalled_);
    outbound_->schedule();
    if (outbound_->stats_->watch_stalls.load(std::memory_order_relaxed))
      loop().start_ticking(*outbound_);
  }

  const std::shared_ptr<OutboundSubscription> outbound_;
  const std::uint32_t epoch_;
  bool registered_ = false;
};

OutboundSubscription::OutboundSubscription(std::shared_ptr<ConnectionWriter> writer,
                                           std::weak_ptr<Sender> sender, bid_t bid)
    : LoopJob(writer->shared_loop(), Kind::kTransfer),
      writer_(std::move(writer)),
      sender_(std::move(sender)),
      bid_(bid) {}

// Sources

void OutboundSubscription::add_source(const std::shared_ptr<Source>& source, const void* group) {
  ++live_cursors_;
  source->add_reader(std::make_shared<Cursor>(self<OutboundSubscription>(), source), group);
}

void OutboundSubscription::detach(const Error& why) {
  ROCKET_DCHECK(loop().on_loop_thread());
  // The loss is recorded before the sources are released, since a flush waits for the release.
  if (stalled_ || consumed_.seq < sent_.seq) stats_->record_loss(why);
  ++epoch_;
  ready_cursors_ = {};
  pinned_bytes_ = 0;
  flushes_.clear();
  set_stalled(false);
  for (const auto& cursor : std::exchange(cursors_, {})) {
    cursor->finished = true;
    retire_if_finished(cursor);
  }
  stats_.reset();
}

void OutboundSubscription::retire_if_finished(const std::shared_ptr<Cursor>& cursor) {
  // A cursor stays until its writes complete, or the source could reuse bytes that are in flight.
  if (!cursor->finished || (cursor->transfers > 0 && !ended_)) return;
  if (std::exchange(cursor->retired, true)) return;
  cursor->source->remove_reader(*cursor);
  cursors_.erase(cursor);
  if (--live_cursors_ == 0 && finishing_) writer_->schedule();
}

void OutboundSubscription::finish() {
  finishing_ = true;
  for (const auto& cursor : cursors_) cursor->source->stop_reader(*cursor);
}

/// Sets `stalled_`, and updates the flags about the stall that other threads read.
void OutboundSubscription::set_stalled(bool stalled) {
  if (std::exchange(stalled_, stalled) != stalled) stalled ? ++stats_->stalled : --stats_->stalled;
  awaits_consumer_ = consumed_.seq < sent_.seq && (stalled || !flushes_.empty());
  const bool backlogged = stalled && pinned_bytes_ >= kBacklogBytes;
  if (!backlogged_.exchange(backlogged) || backlogged) return;
  for (const auto& cursor : cursors_) cursor->source->notify_writer();
}

// Sending

void OutboundSubscription::run() {
  constexpr int kTransfersPerRun = 16;
  for (int i = 0; i < kTransfersPerRun; ++i) {
    if (ready_cursors_.empty() || requested_bytes_ || !writer_->has_room(*this) ||
        !send_next_batch())
      return;
  }
  schedule();
}

/// Sends one batch from the first ready cursor. Returns whether to continue at once.
bool OutboundSubscription::send_next_batch() {
  using Outcome = Source::TakeResult::Kind;
  Source& source = *ready_cursors_.front()->source;
  sizes_.clear();
  Source::TakeResult taken = source.take(*ready_cursors_.front(), room(), sizes_);
  missed_ += taken.missed;
  set_stalled(taken.kind == Outcome::kNoRoom);
  if (stalled_) {  // It stays first, or smaller deliveries could starve a large one.
    make_room(taken.next_bytes, source.overwrites());
    return false;
  }
  if (taken.kind != Outcome::kBatch) {
    const auto cursor = ready_cursors_.pop();
    cursor->is_queued = false;
    pinned_bytes_ -= std::exchange(cursor->pinned_bytes, 0);
    cursor->finished = taken.kind == Outcome::kFinished;
    retire_if_finished(cursor);
    return true;
  }
  if (source.overwrites() != overwrite_) {
    writer_->abort(
        Error(Errc::kInvalidArgument,
              "a buffer id changed to or from overwrite mode; give each mode its own id"));
    return false;
  }
  sizer_.record_delivery(taken.next_bytes);
  transfer(ready_cursors_.front(), std::move(taken.batch));
  // A source that is ending stays first, so that its data precedes that of its replacement.
  if (ready_cursors_.size() > 1 && !taken.is_ending) ready_cursors_.push(ready_cursors_.pop());
  if (source.policy() == Policy::kBroadcast) return true;
  schedule();  // This lets the other subscribers take their share.
  return false;
}

Source::BatchLimits OutboundSubscription::room() const {
  if (!ring_ || renewal_due_) return {};
  const std::size_t size = ring_->bytes;
  const bool mirrored = ring_->elastic == 0 || size > kLargestSliceBytes;
  const std::size_t enough =
      std::min({kTransferBytes, size / 4, mirrored ? size : size - sent_.byte % size});
  if (overwrite_) return {claim_landed_ - sent_.byte, deliveries_in(size), enough};
  return {size - (sent_.byte - consumed_.byte), deliveries_in(size) - (sent_.seq - consumed_.seq),
          enough};
}

void OutboundSubscription::transfer(std::shared_ptr<Cursor> cursor, Batch batch) {
  using rocketnet::Op;
  ROCKET_DCHECK(ring_ && !requested_bytes_ && consumed_.seq <= sent_.seq);
  const MessageHeader header{MessageType::kDeliveries, bid_};
  const Bytes payload(batch.ring->at(batch.begin.byte), batch.bytes());
  const Bytes sizes = std::as_bytes(std::span(sizes_));
  const rocketnet::RemoteAddress to{ring_->key, ring_->offset + sent_.byte % ring_->bytes};
  const bool is_single = batch.count() == 1 && !overwrite_;
  std::array ops{is_single ? Op::write_with_imm(payload, to, bid_) : Op::write(payload, to),
                 Op::send(encode(header), sizes)};
  ops[0].confirm = stats_->confirm_writes.load(std::memory_order_relaxed);

  sent_ = {sent_.seq + missed_ + batch.count(), sent_.byte + payload.size()};
  unconsumed_.store(sent_.seq - consumed_.seq, std::memory_order_relaxed);
  stats_->deliveries += batch.count();
  stats_->transfers += 1;
  stats_->bytes_sent += payload.size();
  if (cursor->source->is_input()) stats_->bytes_spliced += payload.size();

  ++cursor->transfers;
  if (overwrite_) pending_sizes_.append(sizes);
  transfers_.push({std::move(cursor), std::move(batch), std::exchange(missed_, 0), sizes.size()});
  writer_->post(std::span(ops).first(is_single || overwrite_ ? 1 : 2),
                std::shared_ptr<WriteObserver>(self<OutboundSubscription>()));
  if (stats_->follow_consumption.load(std::memory_order_relaxed)) request_credit();
  if (overwrite_) claim_ahead(0);
  if (payload.size() >= kFlushBytes) writer_->flush_early();
}

void OutboundSubscription::on_written() {
  ROCKET_DCHECK(loop().on_loop_thread());
  ROCKET_DCHECK(!transfers_.empty());
  const Transfer done = transfers_.pop();
  if (!done.cursor) {
    claim_landed_ = claim_posted_;
    return schedule();
  }
  if (overwrite_ && !ended_) send_notification(done);
  --done.cursor->transfers;
  done.cursor->source->release(*done.cursor, done.batch.end);
  retire_if_finished(done.cursor);
}

// Overwrite mode

/// Extends the claim to a quarter of the ring ahead, so that data seldom waits for it.
void OutboundSubscription::claim_ahead(std::size_t min_bytes) {
  const std::size_t lead = ring_->bytes / 4;
  if (claim_posted_ != claim_landed_ ||
      claim_landed_ - sent_.byte >= std::max(min_bytes, lead / 2) || !writer_->has_room(*this)) {
    return;
  }
  claim_posted_ = sent_.byte + std::max(min_bytes, lead);
  const auto write = rocketnet::Op::write(encode(claim_posted_), {ring_->claim_key, 0});
  transfers_.push({});
  writer_->post({&write, 1}, std::shared_ptr<WriteObserver>(self<OutboundSubscription>()));
}

void OutboundSubscription::send_notification(const Transfer& done) {
  if (!done.cursor->source->is_intact(done.batch.begin.byte)) {
    writer_->send(MessageType::kGap, bid_,
                  encode(StreamPosition{done.missed + done.batch.count(), done.batch.bytes()}));
  } else {
    if (done.missed > 0)
      writer_->send(MessageType::kGap, bid_, encode(StreamPosition{done.missed, 0}));
    writer_->send(MessageType::kDeliveries, bid_, pending_sizes_.bytes().first(done.sizes_bytes));
  }
  pending_sizes_.consume(done.sizes_bytes);
}

// The subscriber's ring

void OutboundSubscription::make_room(std::size_t min_bytes, bool overwrite) {
  sizer_.record_delivery(min_bytes);
  if (!ring_) overwrite_ = overwrite;
  if (!ring_ || min_bytes > ring_->bytes || renewal_due_) {
    request_ring(std::max<std::size_t>(min_bytes, 1), false);
  } else if (overwrite_) {
    claim_ahead(min_bytes);
  } else if (ring_->elastic != 0 && sizer_.should_grow(ring_->bytes)) {
    request_ring(std::max<std::size_t>(min_bytes, 1), true);
  } else {
    request_credit();
  }
}

void OutboundSubscription::request_ring(std::size_t min_bytes, bool filled) {
  const std::size_t preferred_bytes = sizer_.preferred_bytes(ring_ ? ring_->bytes : 0, filled);
  writer_->send(MessageType::kRingRequest, bid_,
                encode(RingRequest{min_bytes, preferred_bytes, overwrite_ ? 1U : 0U}));
  if (min_bytes > 0) requested_bytes_ = preferred_bytes;
  ring_.reset();
  renewal_due_ = false;
}

bool OutboundSubscription::on_ring_grant(const RingGrant& ring) {
  if (!requested_bytes_ || consumed_.seq != sent_.seq || ring.bytes < 4 * kKiB ||
      ring.bytes > 2 * kMaxRingBytes) {
    return false;
  }
  sizer_.record_grant(*std::exchange(requested_bytes_, std::nullopt), ring.bytes);
  ring_ = ring;
  if (ring.elastic != 0) loop().start_ticking(*this);
  schedule();
  return true;
}

bool OutboundSubscription::tick() {
  if (ended_) return false;
  const bool is_watched = watch_for_stall();
  return release_idle_ring() || is_watched;
}

/// Reports a silent subscriber, and returns whether it has unconsumed data. It counts ticks, not
/// time, so that a pause of this process is not blamed on the peer. It counts before the ring is
/// full, or subscribers that stopped together would each block the others for a full timeout.
bool OutboundSubscription::watch_for_stall() {
  const auto sender = sender_.lock();
  const bool data_waits = !ready_cursors_.empty() || !transfers_.empty();
  if (!sender || !stats_ || !stats_->watch_stalls || !(data_waits || unconsumed() > 0)) {
    received_at_last_tick_.reset();
    return false;
  }
  request_credit();
  const std::uint64_t received = sender->messages_received();
  const bool is_silent = std::exchange(received_at_last_tick_, received) == received;
  stalled_for_ = is_silent ? stalled_for_ + kTickPeriod : Duration::zero();
  if (is_silent && data_waits) sender->report_stall(bid_, stalled_for_);
  return true;
}

/// Releases an elastic ring that is idle or too large. Returns whether it still has one.
bool OutboundSubscription::release_idle_ring() {
  if (!ring_ || ring_->elastic == 0) return false;
  const bool idle = sizer_.tick(loop().options().idle_after);
  if (ready_cursors_.empty() && (idle || ring_->bytes > sizer_.ideal_bytes())) {
    request_ring(0, false);
    return false;
  }
  renewal_due_ = ring_->bytes > kLargestSliceBytes;
  return true;
}

// Credit

/// Requests prompt credit, which otherwise comes in batches. One request is open at a time.
void OutboundSubscription::request_credit() {
  if (consumed_.seq < credit_requested_seq_ || consumed_.seq == sent_.seq) return;
  credit_requested_seq_ = sent_.seq;
  writer_->send(MessageType::kCreditRequest, bid_, encode(credit_requested_seq_));
}

void OutboundSubscription::post_credit_request() {
  loop().dispatch([outbound = self<OutboundSubscription>()] {
    if (!outbound->ended_) outbound->request_credit();
  });
}

bool OutboundSubscription::on_credit(StreamPosition consumed) {
  ROCKET_DCHECK(loop().on_loop_thread());
  if (consumed.seq < consumed_.seq || consumed.seq > sent_.seq || consumed.byte < consumed_.byte ||
      consumed.byte > sent_.byte) {
    return false;
  }
  consumed_ = consumed;
  unconsumed_.store(sent_.seq - consumed_.seq, std::memory_order_relaxed);
  std::erase_if(flushes_, [&](const PendingFlush& flush) { return flush.seq <= consumed.seq; });
  if (!flushes_.empty() || (stats_ && stats_->follow_consumption)) request_credit();
  if (!ready_cursors_.empty()) schedule();
  set_stalled(stalled_);
  return true;
}

void OutboundSubscription::hold_until_consumed(std::shared_ptr<FlushToken> token) {
  ROCKET_DCHECK(loop().on_loop_thread());
  if (consumed_.seq == sent_.seq) return;
  std::erase_if(flushes_, [](const PendingFlush& flush) { return flush.token->abandoned.load(); });
  flushes_.push_back({sent_.seq, std::move(token)});
  set_stalled(stalled_);
  request_credit();
}

bool OutboundSubscription::try_unblock() const {
  return !awaits_consumer_ || writer_->try_unblock_peer(bid_);
}

}  // namespace rocketbufs::internal
