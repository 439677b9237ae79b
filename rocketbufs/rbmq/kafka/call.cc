#include "rbmq/kafka/call.h"

#include "rbmq/kafka/connection.h"

namespace rbmq::internal::kafka {
namespace {

/// Clients give up after 30 s by default, and should hear why before that.
constexpr Duration kCallTimeout = std::chrono::seconds(25);
constexpr std::size_t kMaxAwaitedSteps = 16;

}  // namespace

Call::Call(Context& context, Connection& connection, Time now)
    : context_(context), connection_(connection), deadline_(now + kCallTimeout) {}

void Call::read_header(Codec& codec, const Api& api) {
  codec(header_);
  is_flexible_ = header_.version >= api.first_flexible;
  codec.set_version(header_.version, is_flexible_);
  codec.transfer_tags();
}

Authorizer Call::authorizer() const { return {connection_.rights(), connection_.peer()}; }

void Call::in_steps(std::size_t count, std::function<void(std::size_t)> step) {
  steps_ = count;
  step_ = std::move(step);
}

void Call::set_task(std::unique_ptr<Task> task, std::size_t task_bytes) {
  task_ = std::move(task);
  held_bytes_ += task_bytes;
}

void Call::wake() {
  awake_ = true;
  connection_.resume();
}

void Call::set_timeout(Duration timeout) { deadline_ = context_.worker.deadline_after(timeout); }

std::size_t Call::measure() { return held_bytes_ += sizeof(Call) + arena_.bytes(); }

bool Call::advance(Time now, bool input_has_ended) {
  if (answered_) return true;
  const bool expired = now >= deadline_ || (is_long_poll_ && input_has_ended);
  if (!std::exchange(awake_, false) && !expired) return false;
  if (task_) {
    if (!task_->advance(expired)) return false;
  } else {
    while (next_step_ < steps_ && awaited_ < kMaxAwaitedSteps) step_(next_step_++);
    if (awaited_ > 0 && !expired) return false;
  }
  reply();
  return true;
}

void Call::reply(std::span<const log::Slice> slices) {
  if (std::exchange(answered_, true)) return;
  ByteQueue& encoded = context_.encoded;
  Codec codec(encoded, &context_.gaps);
  codec(header_.correlation_id);
  codec.set_version(header_.version, is_flexible_);
  if (header_.key != ApiVersions::kApi.key) codec.transfer_tags();
  encode_(codec, response_);
  if (codec.failed()) {
    connection_.drop("the response to its request would pass 64 MiB; ask for less at a time");
  } else {
    connection_.send_frame(encoded.bytes(), context_.gaps, slices);
  }
  context_.gaps.clear();
  encoded.consume(encoded.size());
  if (encoded.allocated_bytes() > kMiB) encoded.trim();
}

}  // namespace rbmq::internal::kafka
