#include "core/outbound_subscription.h"

#include <array>

#include "core/sender.h"

namespace rocketbufs::internal {
namespace {

/// Small enough that the subscriber reads one transfer, still in cache, while the next is made.
constexpr std::size_t kTransferBytes = 512 * kKiB;
/// A transfer this large is worth a system call of its own.
constexpr std::size_t kFlushBytes = 64 * kKiB;
/// With this much waiting for a full subscriber, its inputs are given no new rings. Otherwise one
/// that is stopped could gather the whole budget, a ring from each sender.
constexpr std::size_t kJamBytes = 16 * kMiB;

}  // namespace

/// One source, as read for this subscription.
class OutboundSubscription::Feed final : public Reader {
 public:
  Feed(std::shared_ptr<OutboundSubscription> outbound, std::shared_ptr<Source> from)
      : Reader(outbound->shared_loop(), Kind::kPlumbing),
        source(std::move(from)),
        outbound_(std::move(outbound)),
        epoch_(outbound_->epoch_) {}

  bool hasten() override { return outbound_->hasten(); }
  [[nodiscard]] bool is_jammed() const override { return outbound_->jammed_; }

  const std::shared_ptr<Source> source;
  std::size_t transfers = 0;
  std::size_t weight = 0;  ///< The memory that it keeps while in line.
  bool in_line = false;
  bool retired = false;
  bool finished = false;

 private:
  void run() override {
    if (epoch_ != outbound_->epoch_) {
      finished = true;
      return outbound_->retire_if_finished(self<Feed>());
    }
    if (finished) return;
    if (!std::exchange(known_, true)) {
      outbound_->feeds_.insert(self<Feed>());
      if (outbound_->finishing_) source->stop_reader(*this);
    }
    if (!std::exchange(in_line, true)) outbound_->line_.push(self<Feed>());
    // Even the smallest ring may cost a descriptor.
    const std::size_t ring_bytes = source->ring_bytes();
    outbound_->line_weight_ -=
        std::exchange(weight, ring_bytes == 0 ? 0 : std::max(ring_bytes, kLargestSliceBytes));
    outbound_->line_weight_ += weight;
    outbound_->set_stalled(outbound_->stalled_);
    outbound_->schedule();
    if (outbound_->ledger_->watch_stalls.load(std::memory_order_relaxed))
      loop().start_sweeping(*outbound_);
  }

  const std::shared_ptr<OutboundSubscription> outbound_;
  const std::uint32_t epoch_;
  bool known_ = false;
};

OutboundSubscription::OutboundSubscription(std::shared_ptr<ConnectionWriter> wire,
                                           std::weak_ptr<Sender> sender, bid_t bid)
    : Job(wire->shared_loop(), Kind::kPlumbing),
      wire_(std::move(wire)),
      sender_(std::move(sender)),
      bid_(bid) {}

// Sources

void OutboundSubscription::draw_from(const std::shared_ptr<Source>& source, const void* group) {
  ++live_feeds_;
  source->add_reader(std::make_shared<Feed>(self<OutboundSubscription>(), source), group);
}

void OutboundSubscription::detach(const Error& why) {
  // Before the sources are released, which is what a flush waits for.
  if (stalled_ || consumed_.seq < sent_.seq) ledger_->note_loss(why);
  ++epoch_;
  line_ = {};
  line_weight_ = 0;
  flushes_.clear();
  set_stalled(false);
  for (const auto& feed : std::exchange(feeds_, {})) {
    feed->finished = true;
    retire_if_finished(feed);
  }
  ledger_.reset();
}

void OutboundSubscription::retire_if_finished(const std::shared_ptr<Feed>& feed) {
  // A live subscription must not be sent bytes that the source has since reused.
  if (!feed->finished || (feed->transfers > 0 && !ended_)) return;
  if (std::exchange(feed->retired, true)) return;
  feed->source->remove_reader(*feed);
  feeds_.erase(feed);
  if (--live_feeds_ == 0 && finishing_) wire_->schedule();
}

void OutboundSubscription::finish() {
  finishing_ = true;
  for (const auto& feed : feeds_) feed->source->stop_reader(*feed);
}

/// Also works out what other threads need to know of the stall.
void OutboundSubscription::set_stalled(bool stalled) {
  if (std::exchange(stalled_, stalled) != stalled)
    stalled ? ++ledger_->stalled : --ledger_->stalled;
  awaits_consumer_ = consumed_.seq < sent_.seq && (stalled || !flushes_.empty());
  const bool jammed = stalled && line_weight_ >= kJamBytes;
  if (!jammed_.exchange(jammed) || jammed) return;
  for (const auto& feed : feeds_) feed->source->notify_writer();
}

// Sending

void OutboundSubscription::run() {
  constexpr int kTransfersPerRun = 16;
  for (int i = 0; i < kTransfersPerRun; ++i) {
    if (line_.empty() || wished_ || !wire_->has_room(*this) || !serve_first_feed()) return;
  }
  schedule();
}

/// Returns whether to go on at once.
bool OutboundSubscription::serve_first_feed() {
  using Offered = Source::Offer::Kind;
  Source& source = *line_.front()->source;
  sizes_.clear();
  Source::Offer offer = source.take(*line_.front(), room(), sizes_);
  missed_ += offer.missed;
  set_stalled(offer.kind == Offered::kNoRoom);
  if (stalled_) {  // It stays first, or smaller deliveries could keep a large one out for ever.
    make_room(offer.next_bytes, source.overwrites());
    return false;
  }
  if (offer.kind != Offered::kBatch) {
    const auto feed = line_.pop();
    feed->in_line = false;
    line_weight_ -= std::exchange(feed->weight, 0);
    feed->finished = offer.kind == Offered::kFinished;
    retire_if_finished(feed);
    return true;
  }
  if (source.overwrites() != overwrite_) {
    wire_->abort(Error(Errc::kInvalidArgument,
                       "a buffer id changed to or from overwrite mode; give each mode its own id"));
    return false;
  }
  sizing_.note_delivery(offer.next_bytes);
  transfer(line_.front(), std::move(offer.batch));
  // The end of a stream goes before whatever has taken its place.
  if (line_.size() > 1 && !offer.is_last_stretch) line_.push(line_.pop());
  if (source.policy() == Policy::kBroadcast) return true;
  schedule();  // Behind the other subscribers, who want their share.
  return false;
}

Source::Room OutboundSubscription::room() const {
  if (!ring_ || renewal_due_) return {};
  const std::size_t size = ring_->bytes;
  const bool mirrored = ring_->elastic == 0 || size > kLargestSliceBytes;
  const std::size_t enough =
      std::min({kTransferBytes, size / 4, mirrored ? size : size - sent_.byte % size});
  if (overwrite_) return {claim_landed_ - sent_.byte, deliveries_in(size), enough};
  return {size - (sent_.byte - consumed_.byte), deliveries_in(size) - (sent_.seq - consumed_.seq),
          enough};
}

void OutboundSubscription::transfer(std::shared_ptr<Feed> feed, Batch batch) {
  using rocketnet::Op;
  const Header header{Say::kDeliveries, bid_};
  const Bytes payload(batch.ring->at(batch.begin.byte), batch.bytes());
  const Bytes sizes = std::as_bytes(std::span(sizes_));
  const rocketnet::RemoteAddress to{ring_->key, ring_->offset + sent_.byte % ring_->bytes};
  const bool lone = batch.count() == 1 && !overwrite_;
  std::array ops{lone ? Op::write_with_imm(payload, to, bid_) : Op::write(payload, to),
                 Op::send(encode(header), sizes)};
  ops[0].confirm = ledger_->confirm_writes.load(std::memory_order_relaxed);

  sent_ = {sent_.seq + missed_ + batch.count(), sent_.byte + payload.size()};
  unconsumed_.store(sent_.seq - consumed_.seq, std::memory_order_relaxed);
  ledger_->deliveries += batch.count();
  ledger_->transfers += 1;
  ledger_->bytes_sent += payload.size();
  if (feed->source->is_input()) ledger_->bytes_spliced += payload.size();

  ++feed->transfers;
  if (overwrite_) notices_.append(sizes);
  transfers_.push({std::move(feed), std::move(batch), std::exchange(missed_, 0), sizes.size()});
  wire_->post(std::span(ops).first(lone || overwrite_ ? 1 : 2),
              std::shared_ptr<Writer>(self<OutboundSubscription>()));
  if (ledger_->follow_consumption.load(std::memory_order_relaxed)) ask_for_credit();
  if (overwrite_) claim_ahead(0);
  if (payload.size() >= kFlushBytes) wire_->flush_early();
}

void OutboundSubscription::on_written() {
  const Transfer done = transfers_.pop();
  if (!done.feed) {
    claim_landed_ = claim_posted_;
    return schedule();
  }
  if (overwrite_ && !ended_) announce(done);
  --done.feed->transfers;
  done.feed->source->release(*done.feed, done.batch.end);
  retire_if_finished(done.feed);
}

// Overwrite mode

/// The claim runs a quarter of the ring ahead, so that data seldom waits for it.
void OutboundSubscription::claim_ahead(std::size_t need) {
  const std::size_t lead = ring_->bytes / 4;
  if (claim_posted_ != claim_landed_ || claim_landed_ - sent_.byte >= std::max(need, lead / 2) ||
      !wire_->has_room(*this)) {
    return;
  }
  claim_posted_ = sent_.byte + std::max(need, lead);
  const auto write = rocketnet::Op::write(encode(claim_posted_), {ring_->claim_key, 0});
  transfers_.push({});
  wire_->post({&write, 1}, std::shared_ptr<Writer>(self<OutboundSubscription>()));
}

void OutboundSubscription::announce(const Transfer& done) {
  if (!done.feed->source->is_intact(done.batch.begin.byte)) {
    wire_->send(Say::kGap, bid_,
                encode(StreamPosition{done.missed + done.batch.count(), done.batch.bytes()}));
  } else {
    if (done.missed > 0) wire_->send(Say::kGap, bid_, encode(StreamPosition{done.missed, 0}));
    wire_->send(Say::kDeliveries, bid_, notices_.bytes().first(done.notice_bytes));
  }
  notices_.consume(done.notice_bytes);
}

// The subscriber's ring

void OutboundSubscription::make_room(std::size_t need, bool overwrite) {
  sizing_.note_delivery(need);
  if (!ring_) overwrite_ = overwrite;
  if (!ring_ || need > ring_->bytes || renewal_due_) {
    want_ring(std::max<std::size_t>(need, 1), false);
  } else if (overwrite_) {
    claim_ahead(need);
  } else if (ring_->elastic != 0 && sizing_.should_grow(ring_->bytes)) {
    want_ring(std::max<std::size_t>(need, 1), true);
  } else {
    ask_for_credit();
  }
}

void OutboundSubscription::want_ring(std::size_t need, bool filled) {
  const std::size_t wish = sizing_.wish(ring_ ? ring_->bytes : 0, filled);
  wire_->send(Say::kWant, bid_, encode(WantBody{need, wish, overwrite_ ? 1U : 0U}));
  if (need > 0) wished_ = wish;
  ring_.reset();
  renewal_due_ = false;
}

bool OutboundSubscription::on_ring(const RingBody& ring) {
  if (!wished_ || consumed_.seq != sent_.seq || ring.bytes < 4 * kKiB ||
      ring.bytes > 2 * kMaxRingBytes) {
    return false;
  }
  sizing_.note_answer(*std::exchange(wished_, std::nullopt), ring.bytes);
  ring_ = ring;
  if (ring.elastic != 0) loop().start_sweeping(*this);
  schedule();
  return true;
}

bool OutboundSubscription::sweep() {
  if (ended_) return false;
  const bool is_watched = watch_for_stall();
  return age_ring() || is_watched;
}

/// Counts sweeps and not time, so that a pause of this process is not blamed on the subscriber.
/// The count starts before the ring is full, or subscribers that stopped together would each hold
/// the others for a time of their own. Returns whether the subscriber owes anything.
bool OutboundSubscription::watch_for_stall() {
  const auto sender = sender_.lock();
  const bool data_waits = !line_.empty() || !transfers_.empty();
  if (!sender || !ledger_ || !ledger_->watch_stalls || !(data_waits || unconsumed() > 0)) {
    heard_when_waiting_.reset();
    return false;
  }
  ask_for_credit();
  const std::uint64_t heard = sender->messages_heard();
  const bool is_silent = std::exchange(heard_when_waiting_, heard) == heard;
  stalled_for_ = is_silent ? stalled_for_ + kSweepPeriod : Duration::zero();
  if (is_silent && data_waits) sender->note_stall(bid_, stalled_for_);
  return true;
}

/// Returns whether it still has an elastic ring.
bool OutboundSubscription::age_ring() {
  if (!ring_ || ring_->elastic == 0) return false;
  const bool idle = sizing_.age(loop().options().idle_after);
  if (line_.empty() && (idle || ring_->bytes > sizing_.ideal())) {
    want_ring(0, false);
    return false;
  }
  renewal_due_ = ring_->bytes > kLargestSliceBytes;
  return true;
}

// Credit

/// The subscriber returns credit in batches unless asked. One question is open at a time.
void OutboundSubscription::ask_for_credit() {
  if (consumed_.seq < asked_seq_ || consumed_.seq == sent_.seq) return;
  asked_seq_ = sent_.seq;
  wire_->send(Say::kAsk, bid_, encode(asked_seq_));
}

void OutboundSubscription::ask_for_credit_soon() {
  loop().dispatch([outbound = self<OutboundSubscription>()] {
    if (!outbound->ended_) outbound->ask_for_credit();
  });
}

bool OutboundSubscription::on_credit(StreamPosition consumed) {
  if (consumed.seq < consumed_.seq || consumed.seq > sent_.seq || consumed.byte < consumed_.byte ||
      consumed.byte > sent_.byte) {
    return false;
  }
  consumed_ = consumed;
  unconsumed_.store(sent_.seq - consumed_.seq, std::memory_order_relaxed);
  std::erase_if(flushes_, [&](const Flush& flush) { return flush.seq <= consumed.seq; });
  if (!flushes_.empty() || (ledger_ && ledger_->follow_consumption)) ask_for_credit();
  if (!line_.empty()) schedule();
  set_stalled(stalled_);
  return true;
}

void OutboundSubscription::hold_until_consumed(std::shared_ptr<FlushToken> token) {
  if (consumed_.seq == sent_.seq) return;
  std::erase_if(flushes_, [](const Flush& flush) { return flush.token->abandoned.load(); });
  flushes_.push_back({sent_.seq, std::move(token)});
  set_stalled(stalled_);
  ask_for_credit();
}

bool OutboundSubscription::hasten() const { return !awaits_consumer_ || wire_->hasten_peer(bid_); }

}  // namespace rocketbufs::internal
