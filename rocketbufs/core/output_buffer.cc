#include "core/output_buffer.h"

namespace rocketbufs::internal {
namespace {

/// The bytes after which a producer with no worker thread runs the loop, while they are cached.
constexpr std::size_t kStrideBytes = 512 * kKiB;
/// The laps in one tick that show a ring to be too small, even if it never fills.
constexpr std::size_t kBusyLaps = 8;
constexpr std::size_t kMaxUnreportedDeliveries = 65536;

}  // namespace

Result<std::shared_ptr<OutputBuffer>> OutputBuffer::create(std::shared_ptr<WorkerLoop> loop,
                                                           std::shared_ptr<OutputState> output,
                                                           std::shared_ptr<RingStore> store,
                                                           bid_t bid, RingSize size,
                                                           const BufferOptions& options) {
  if (auto valid = check_ring_size(size); !valid) return fail(valid.error());
  if (options.overwrite && (size.is_elastic || options.policy != Policy::kBroadcast)) {
    return fail(Errc::kInvalidArgument, "overwrite mode needs a fixed size and Policy::kBroadcast");
  }
  const auto buffer = std::make_shared<OutputBuffer>(std::move(loop), std::move(output),
                                                     std::move(store), bid, size);
  buffer->source_ = std::make_shared<Source>(options.policy, false, buffer);
  if (options.replay) buffer->source_->replay_to_new_readers();
  if (size.is_elastic) return buffer;
  return make_mirrored_ring(size.bytes).map([&](Ring ring) {
    buffer->use_ring(std::make_shared<const Ring>(std::move(ring)), options.overwrite);
    return buffer;
  });
}

OutputBuffer::OutputBuffer(std::shared_ptr<WorkerLoop> loop, std::shared_ptr<OutputState> output,
                           std::shared_ptr<RingStore> store, bid_t bid, RingSize size)
    : LoopJob(std::move(loop), Kind::kCallbacks),
      output_(std::move(output)),
      store_(std::move(store)),
      bid_(bid),
      size_(size) {}

void OutputBuffer::set_state(State state) {
  if (std::exchange(state_, state) == State::kSuspended) --output_->suspended_buffers;
  if (state == State::kSuspended) ++output_->suspended_buffers;
}

// Lending

buf_segment OutputBuffer::try_lend(std::size_t bytes) {
  if (bytes > size_.bytes) {
    return failed_segment(Errc::kTooLarge,
                          "the segment is larger than its buffer; create a larger one");
  }
  const auto full =
      failed_segment(Errc::kWouldBlock, "the buffer is full until subscribers catch up");
  std::unique_lock lock(output_->buffers_lock);
  if (state_ == State::kSuspended) return failed_segment(Errc::kLimit, kBufferSuspended);
  if (state_ == State::kDestroyed) return failed_segment(Errc::kNotFound, kNoSuchBuffer);
  if (borrower_ != std::thread::id() && borrower_ != std::this_thread::get_id()) {
    has_contender_ = true;
    return failed_segment(Errc::kWouldBlock, "another thread has a segment of this buffer");
  }
  end_loan();
  if (contexts_.size() >= kMaxUnreportedDeliveries && !loop().in_callback()) {
    // No subscriber will free this room: it comes from this job's own delivery callbacks.
    if (output_->wants_room && !room_callback_due_.exchange(true)) schedule();
    return full;
  }
  borrower_ = std::this_thread::get_id();
  lock.unlock();  // Making a ring can take milliseconds.
  // The flag is set before looking for room, or room freed just afterwards would go unreported.
  const bool owed = output_->wants_room && room_callback_due_.exchange(true);
  const auto found = find_room(bytes);
  lock.lock();
  if (found && *found) {
    if (!owed) room_callback_due_.store(false, std::memory_order_relaxed);
    return lend(bytes);
  }

  end_loan();
  const bool has_contender = take_contention();
  lock.unlock();
  if (has_contender) loop().progress().notify();
  if (found) return full;
  log_if_failed(fail(found.error()));  // A segment cannot carry the details.
  return failed_segment(found.error().code(),
                        "cannot make a ring for the buffer; raise memory-budget");
}

Result<bool> OutputBuffer::find_room(std::size_t bytes) {
  ROCKET_DCHECK(borrower_ == std::this_thread::get_id());
  const StreamPosition head = source_->head();
  const StreamPosition tail = source_->overwrites() ? head : source_->tail();
  const auto ring_bytes = [this] { return source_->ring() ? source_->ring()->bytes : 0; };
  const auto fits = [&] {
    return source_->ring() && head.byte + bytes - tail.byte <= ring_bytes() &&
           head.seq - tail.seq < deliveries_in(ring_bytes());
  };
  known_end_ = head;
  if (size_.is_elastic) {
    sizer_.record_delivery(bytes);
    const bool busy = !fits() || head.byte - traffic_from_ >= kBusyLaps * ring_bytes();
    outgrown_ = outgrown_ || (source_->ring() && busy && sizer_.should_grow(ring_bytes()));
    if (!source_->ring() || bytes > ring_bytes() || outgrown_ || renewal_due_) {
      if (tail.seq != head.seq) return false;
      if (auto replaced = replace_ring(bytes); !replaced || !*replaced) return replaced;
    }
  }
  if (!fits()) return false;

  const std::size_t deliveries = deliveries_in(ring_bytes());
  const std::size_t stride = std::min({kStrideBytes, ring_bytes() / 4, size_.bytes});
  known_end_ = {std::min(tail.seq + deliveries, head.seq + deliveries / 4),
                std::min(tail.byte + ring_bytes(), head.byte + std::max(bytes, stride))};
  return true;
}

// Elastic rings

Result<bool> OutputBuffer::replace_ring(std::size_t bytes) {
  SharedRing held = source_->swap_ring(nullptr, false);
  const std::size_t preferred_bytes = sizer_.preferred_bytes(held ? held->bytes : 0, outgrown_);
  outgrown_ = renewal_due_ = false;
  auto ring = store_->replace(std::move(held), bytes, preferred_bytes, nullptr);
  if (!ring) return fail(ring.error());
  if (!*ring) {
    loop().post_start_ticking(shared_from_this());
    return false;
  }
  sizer_.record_grant(preferred_bytes, (*ring)->bytes);
  use_ring(std::move(*ring), false);
  loop().post_start_ticking(shared_from_this());
  return true;
}

void OutputBuffer::use_ring(SharedRing ring, bool overwrite) {
  traffic_from_ = source_->head().byte;
  next_ = ring->at(traffic_from_);
  lap_end_ = ring->at(0) + ring->bytes;
  source_->swap_ring(std::move(ring), overwrite);
}

bool OutputBuffer::tick() {
  // Nothing else signals that the budget has room, or that descriptors have been freed.
  if (room_callback_due_) schedule();
  if (source_->ring_bytes() == 0) loop().progress().notify();
  const bool is_under_pressure = store_->budget().is_under_pressure();
  SharedRing released;  // Unmapped after the lock is gone.
  const std::lock_guard lock(output_->buffers_lock);
  if (borrower_ != std::thread::id()) return true;
  if (!source_->ring()) return false;
  known_end_ = source_->head();  // The next loan takes the slow path, which records it.
  traffic_from_ = known_end_.byte;
  const std::size_t bytes = source_->ring()->bytes;
  const bool idle = sizer_.tick(is_under_pressure ? kTickPeriod : loop().options().idle_after);
  renewal_due_ = bytes > sizer_.ideal_bytes() || (is_under_pressure && bytes > kLargestSliceBytes);
  if (!(idle || renewal_due_) || source_->tail().seq != known_end_.seq) return true;
  released = source_->swap_ring(nullptr, false);
  return false;
}

// Callbacks

void OutputBuffer::retire() {
  if (const std::lock_guard lock(output_->buffers_lock); !contexts_.empty()) {
    self_until_reported_ = shared_from_this();
  }
  schedule();
}

void OutputBuffer::run() {
  if (room_callback_due_ && room_callback_due_.exchange(false))
    output_->callbacks.call(&OutputCallbacks::room, bid_);
  const auto next_arrived = [this, tail = source_->tail().seq]() -> std::optional<void*> {
    const std::lock_guard lock(output_->buffers_lock);
    if (contexts_.empty()) self_until_reported_.reset();  // The loop still holds a reference.
    if (contexts_.empty() || contexts_.front().seq >= tail) return std::nullopt;
    return contexts_.pop().value;
  };
  auto context = next_arrived();
  if (!context) return;
  const CallbackGate::Scope scope(output_->callbacks);
  const auto callbacks = output_->callbacks.get();
  for (; context; context = next_arrived()) {
    if (!callbacks->delivered || !output_->callbacks.is_open()) continue;
    log_if_failed(catch_exceptions([&] { callbacks->delivered(*context); }));
  }
}

}  // namespace rocketbufs::internal
