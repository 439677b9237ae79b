#include "core/output_buffer_table.h"

namespace rocketbufs::internal {

OutputBufferTable::OutputBufferTable(std::shared_ptr<LoopPool> pool,
                                     std::shared_ptr<OutputState> output,
                                     std::shared_ptr<RingBudget> budget)
    : pool_(std::move(pool)),
      output_(std::move(output)),
      store_(std::make_shared<RingStore>(std::move(budget))) {}

Result<void> OutputBufferTable::create(bid_t bid, RingSize size, const BufferOptions& options) {
  const auto buffer =
      OutputBuffer::create(pool_->loops().front(), output_, store_, bid, size, options);
  if (!buffer) return fail(buffer.error());
  if (options.keep_for_next_subscriber) (*buffer)->source()->keep_between_readers();
  // The source is registered first, so that nothing is delivered before its subscribers read it.
  (void)output_->registry.add_source(bid, (*buffer)->source(), options.keep_for_first_subscriber);
  if (const std::lock_guard lock(output_->buffers_lock); buffers_.emplace(bid, *buffer).second)
    return {};
  output_->registry.remove_source(bid, (*buffer)->source());
  return fail(Errc::kExists, "there is already a buffer with this id; destroy it, or use another");
}

Result<void> OutputBufferTable::destroy(bid_t bid) {
  std::unique_lock lock(output_->buffers_lock);
  if (find(bid) == nullptr) return fail(Errc::kNotFound, kNoSuchBuffer);
  remove(lock, bid);
  return {};
}

void OutputBufferTable::remove(std::unique_lock<SpinLock>& lock, bid_t bid) {
  const auto buffer = std::move(buffers_.extract(bid).mapped());
  buffer->set_state(OutputBuffer::State::kDestroyed);
  latest_ = nullptr;
  lock.unlock();
  buffer->source()->close();
  output_->registry.remove_source(bid, buffer->source());
  buffer->retire();
  pool_->progress().notify();
}

Result<bool> OutputBufferTable::destroy_if_idle(bid_t bid, Duration idle_for) {
  const auto buffer = share(bid);
  if (!buffer) return fail(Errc::kNotFound, kNoSuchBuffer);
  const std::uint64_t delivered = buffer->source()->published().seq;
  const auto now = Clock::now();
  const Duration quiet =
      (std::lock_guard(output_->buffers_lock), buffer->idle_time(delivered, now));
  // The tail is read first, since a delivery counts as unconsumed before it leaves the ring.
  if (quiet < idle_for / 2 || buffer->source()->tail().seq != delivered) return false;
  bool is_consumed = true;
  for (const auto& outbound : output_->registry.outbounds_of(bid)) {
    if (outbound->unconsumed() == 0) continue;
    outbound->post_credit_request();
    is_consumed = false;
  }
  std::unique_lock lock(output_->buffers_lock);
  if (!is_consumed || quiet < idle_for || find(bid) != buffer.get() ||
      !buffer->is_idle(delivered)) {
    return false;
  }
  remove(lock, bid);
  output_->registry.forget_outbounds(bid);
  return true;
}

Result<void> OutputBufferTable::set_suspended(bid_t bid, bool suspended) {
  using enum OutputBuffer::State;
  {
    const std::lock_guard lock(output_->buffers_lock);
    OutputBuffer* const buffer = find(bid);
    if (buffer == nullptr) return fail(Errc::kNotFound, kNoSuchBuffer);
    buffer->set_state(suspended ? kSuspended : kOpen);
  }
  pool_->progress().notify();
  return {};
}

Result<std::uint64_t> OutputBufferTable::unconsumed(bid_t bid) {
  const auto buffer = share(bid);
  if (!buffer) return fail(Errc::kNotFound, kNoSuchBuffer);
  const std::uint64_t sent = buffer->source()->tail().seq;
  std::uint64_t in_flight = 0;
  for (const auto& outbound : output_->registry.outbounds_of(bid))
    in_flight += outbound->unconsumed();
  return buffer->source()->published().seq - sent + in_flight;
}

std::shared_ptr<OutputBuffer> OutputBufferTable::share(bid_t bid) {
  const std::lock_guard lock(output_->buffers_lock);
  return find(bid) == nullptr ? nullptr : buffers_[bid];
}

Result<std::uint64_t> OutputBufferTable::stop_keeping(bid_t bid) {
  const auto buffer = share(bid);
  if (!buffer) return fail(Errc::kNotFound, kNoSuchBuffer);
  const std::uint64_t sent = buffer->source()->tail().seq;
  buffer->source()->keep_for_first_reader(false);
  const std::uint64_t unsent = buffer->source()->published().seq - sent;
  pool_->progress().notify();
  return unsent;
}

buf_segment OutputBufferTable::borrow_slow_path(bid_t bid, std::size_t bytes, bool blocking) {
  if (blocking && pool_->threadless()) pool_->loops().front()->run_once({});
  buf_segment segment;
  std::shared_ptr<OutputBuffer> buffer;
  const auto attempt = [&] {
    buffer = share(bid);
    segment = buffer ? buffer->try_lend(bytes) : failed_segment(Errc::kNotFound, kNoSuchBuffer);
    return segment || segment.code != Errc::kWouldBlock || !blocking;
  };
  const auto try_unblock = [&] { return buffer->source()->try_unblock_readers(); };
  const auto waited =
      pool_->wait(std::ref(attempt), pool_->options().block_timeout, std::ref(try_unblock));
  if (waited) return segment;
  if (waited.error().code() == Errc::kDeadlock) {
    return failed_segment(Errc::kDeadlock,
                          "a callback cannot wait for room that it has yet to give back");
  }
  return failed_segment(waited.error().code(),
                        "the buffer stayed full; a subscriber is stopped, slow or missing");
}

std::uint64_t OutputBufferTable::bytes_buffered() const {
  const std::lock_guard lock(output_->buffers_lock);
  return bytes_buffered_;
}

}  // namespace rocketbufs::internal
