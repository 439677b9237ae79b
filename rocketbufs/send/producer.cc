#include "send/producer.h"

namespace rocketbufs::internal {
namespace {

constexpr const char* kNoSuchBuffer = "there is no such buffer; call create_buffer first";

}  // namespace

Producer::Producer(std::shared_ptr<Pool> pool, std::shared_ptr<Output> output)
    : pool_(std::move(pool)),
      output_(std::move(output)),
      store_(std::make_shared<RingStore>(pool_->budget())) {}

Result<void> Producer::create(bid_t bid, RingSize size, const BufferOptions& options) {
  const auto buffer =
      OutputBuffer::create(pool_->loops().front(), output_, store_, bid, size, options);
  if (!buffer) return fail(buffer.error());
  // Listed first, so that nothing is delivered before its subscribers are reading.
  (void)output_->catalog.add_source(bid, (*buffer)->source(), options.keep_for_first_subscriber);
  if (const std::lock_guard lock(output_->producers); buffers_.emplace(bid, *buffer).second)
    return {};
  output_->catalog.remove_source(bid, (*buffer)->source());
  return fail(Errc::kExists, "there is already a buffer with this id");
}

Result<void> Producer::destroy(bid_t bid) {
  std::unique_lock lock(output_->producers);
  const auto entry = buffers_.extract(bid);
  latest_ = nullptr;
  lock.unlock();
  if (!entry) return fail(Errc::kNotFound, kNoSuchBuffer);
  entry.mapped()->source()->close();
  output_->catalog.remove_source(bid, entry.mapped()->source());
  entry.mapped()->retire();
  pool_->progress().announce();
  return {};
}

buf_segment Producer::borrow_slowly(bid_t bid, std::size_t bytes, bool blocking) {
  if (blocking && pool_->threadless()) pool_->loops().front()->turn({});
  buf_segment segment;
  std::shared_ptr<OutputBuffer> buffer;
  const auto attempt = [&] {
    buffer.reset();
    if (const std::lock_guard lock(output_->producers); find(bid) != nullptr)
      buffer = buffers_[bid];
    segment = buffer ? buffer->try_lend(bytes) : failed_segment(Errc::kNotFound, kNoSuchBuffer);
    return segment || segment.code != Errc::kWouldBlock || !blocking;
  };
  const auto hasten = [&] { return buffer->source()->hasten_readers(); };
  const auto waited =
      pool_->wait(std::ref(attempt), pool_->options().block_timeout, std::ref(hasten));
  if (waited) return segment;
  return failed_segment(waited.error().code(),
                        waited.error().code() == Errc::kDeadlock
                            ? "a callback cannot wait for room that it has yet to give back"
                            : "the buffer stayed full; a subscriber is stopped, slow or missing");
}

std::uint64_t Producer::bytes_buffered() const {
  const std::lock_guard lock(output_->producers);
  return bytes_buffered_;
}

}  // namespace rocketbufs::internal
