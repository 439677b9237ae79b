#include "core/producer.h"

namespace rocketbufs::internal {

Producer::Producer(std::shared_ptr<Pool> pool, std::shared_ptr<Output> output,
                   std::shared_ptr<Budget> budget)
    : pool_(std::move(pool)),
      output_(std::move(output)),
      store_(std::make_shared<RingStore>(std::move(budget))) {}

Result<void> Producer::create(bid_t bid, RingSize size, const BufferOptions& options) {
  const auto buffer =
      OutputBuffer::create(pool_->loops().front(), output_, store_, bid, size, options);
  if (!buffer) return fail(buffer.error());
  if (options.keep_for_next_subscriber) (*buffer)->source()->keep_between_readers();
  // Listed first, so that nothing is delivered before its subscribers are reading.
  (void)output_->catalog.add_source(bid, (*buffer)->source(), options.keep_for_first_subscriber);
  if (const std::lock_guard lock(output_->producers); buffers_.emplace(bid, *buffer).second)
    return {};
  output_->catalog.remove_source(bid, (*buffer)->source());
  return fail(Errc::kExists, "there is already a buffer with this id; destroy it, or use another");
}

Result<void> Producer::destroy(bid_t bid) {
  std::unique_lock lock(output_->producers);
  if (find(bid) == nullptr) return fail(Errc::kNotFound, kNoSuchBuffer);
  remove(lock, bid);
  return {};
}

void Producer::remove(std::unique_lock<SpinLock>& lock, bid_t bid) {
  const auto buffer = std::move(buffers_.extract(bid).mapped());
  buffer->set_state(OutputBuffer::State::kDestroyed);
  latest_ = nullptr;
  lock.unlock();
  buffer->source()->close();
  output_->catalog.remove_source(bid, buffer->source());
  buffer->retire();
  pool_->progress().announce();
}

Result<bool> Producer::destroy_if_idle(bid_t bid, Duration idle_for) {
  const auto buffer = share(bid);
  if (!buffer) return fail(Errc::kNotFound, kNoSuchBuffer);
  const std::uint64_t delivered = buffer->source()->published().seq;
  const auto now = Clock::now();
  const Duration quiet = (std::lock_guard(output_->producers), buffer->quiet_for(delivered, now));
  // The tail first: a delivery counts as unconsumed before it leaves the ring.
  if (quiet < idle_for / 2 || buffer->source()->tail().seq != delivered) return false;
  bool is_consumed = true;
  for (const auto& outbound : output_->catalog.outbounds_of(bid)) {
    if (outbound->unconsumed() == 0) continue;
    outbound->ask_for_credit_soon();
    is_consumed = false;
  }
  std::unique_lock lock(output_->producers);
  if (!is_consumed || quiet < idle_for || find(bid) != buffer.get() ||
      !buffer->is_at_rest(delivered)) {
    return false;
  }
  remove(lock, bid);
  output_->catalog.forget_outbounds(bid);
  return true;
}

Result<void> Producer::set_suspended(bid_t bid, bool suspended) {
  using enum OutputBuffer::State;
  {
    const std::lock_guard lock(output_->producers);
    OutputBuffer* const buffer = find(bid);
    if (buffer == nullptr) return fail(Errc::kNotFound, kNoSuchBuffer);
    buffer->set_state(suspended ? kSuspended : kOpen);
  }
  pool_->progress().announce();
  return {};
}

Result<std::uint64_t> Producer::unconsumed(bid_t bid) {
  const auto buffer = share(bid);
  if (!buffer) return fail(Errc::kNotFound, kNoSuchBuffer);
  const std::uint64_t sent = buffer->source()->tail().seq;
  std::uint64_t on_their_way = 0;
  for (const auto& outbound : output_->catalog.outbounds_of(bid))
    on_their_way += outbound->unconsumed();
  return buffer->source()->published().seq - sent + on_their_way;
}

std::shared_ptr<OutputBuffer> Producer::share(bid_t bid) {
  const std::lock_guard lock(output_->producers);
  return find(bid) == nullptr ? nullptr : buffers_[bid];
}

Result<std::uint64_t> Producer::stop_keeping(bid_t bid) {
  const auto buffer = share(bid);
  if (!buffer) return fail(Errc::kNotFound, kNoSuchBuffer);
  const std::uint64_t sent = buffer->source()->tail().seq;
  buffer->source()->keep_for_first_reader(false);
  const std::uint64_t unsent = buffer->source()->published().seq - sent;
  pool_->progress().announce();
  return unsent;
}

buf_segment Producer::borrow_slowly(bid_t bid, std::size_t bytes, bool blocking) {
  if (blocking && pool_->threadless()) pool_->loops().front()->turn({});
  buf_segment segment;
  std::shared_ptr<OutputBuffer> buffer;
  const auto attempt = [&] {
    buffer = share(bid);
    segment = buffer ? buffer->try_lend(bytes) : failed_segment(Errc::kNotFound, kNoSuchBuffer);
    return segment || segment.code != Errc::kWouldBlock || !blocking;
  };
  const auto hasten = [&] { return buffer->source()->hasten_readers(); };
  const auto waited =
      pool_->wait(std::ref(attempt), pool_->options().block_timeout, std::ref(hasten));
  if (waited) return segment;
  if (waited.error().code() == Errc::kDeadlock) {
    return failed_segment(Errc::kDeadlock,
                          "a callback cannot wait for room that it has yet to give back");
  }
  return failed_segment(waited.error().code(),
                        "the buffer stayed full; a subscriber is stopped, slow or missing");
}

std::uint64_t Producer::bytes_buffered() const {
  const std::lock_guard lock(output_->producers);
  return bytes_buffered_;
}

}  // namespace rocketbufs::internal
