#include "rbmq/stored_input.h"

namespace rbmq::internal {

std::shared_ptr<StoredInput> StoredInput::open(const rocketbufs::rIn& in, bid_t bid,
                                               const std::string& topic, Bridge& bridge,
                                               std::shared_ptr<Waiter> waiter) {
  auto input = std::make_shared<StoredInput>(
      rocketnet::must(rocketbufs::internal::InternalAccess::inbound(in, bid)), in.connection(),
      topic, bridge, std::move(waiter));
  return {input.get(),
          [input](StoredInput*) { input->loop().dispatch([input] { input->detach(); }); }};
}

StoredInput::StoredInput(std::shared_ptr<rocketbufs::internal::InboundSubscription> inbound,
                         rocketbufs::Connection connection, std::string topic, Bridge& bridge,
                         std::shared_ptr<Waiter> waiter)
    : LoopJob(inbound->shared_loop(), Kind::kCallbacks),
      inbound_(std::move(inbound)),
      connection_(std::move(connection)),
      topic_(std::move(topic)),
      table_(bridge.appenders(loop())),
      waiter_(std::move(waiter)) {}

void StoredInput::detach() {
  on_change_.stop();
  appender_.reset();
  inbound_.reset();
  connection_.reset();
}

Result<void> StoredInput::append(TopicId id, Bytes message) {
  if (!appender_ || appender_->id() != id || failure_) [[unlikely]] {
    if (auto finished = finish(); !finished) return finished;
    appender_ = table_.open(id, topic_);
    on_change_.observe(appender_ ? appender_->changed() : table_.room());
    if (!appender_) return wait();
  }
  const auto number = appender_->send(message);
  if (!number) [[unlikely]] {
    // A refusal waits for the earlier messages, so that the publisher knows which one it concerns.
    if (number.error().code() == Errc::kWouldBlock || !in_flight_.empty()) return wait();
    return refuse(appender_->explain(number.error()));
  }
  inbound_->hold();
  if (in_flight_.empty() || in_flight_.back().end != *number) in_flight_.push({*number, *number});
  ++in_flight_.back().end;
  return {};
}

Result<void> StoredInput::finish() {
  if (failure_) return refuse(*failure_);
  return in_flight_.empty() ? Result<void>() : wait();
}

Result<void> StoredInput::wait() {
  is_waiting_ = true;
  return fail(Errc::kWouldBlock, "the stored topic has no room");
}

Result<void> StoredInput::refuse(Error why) {
  inbound_->hold();
  on_change_.stop();
  appender_.reset();
  failure_ = std::move(why);
  return fail(*failure_);
}

void StoredInput::run() {
  if (!inbound_ || failure_) return;
  std::uint64_t count = 0;
  const std::uint64_t end = appender_ ? appender_->committed() + 1 : 0;
  while (!in_flight_.empty() && in_flight_.front().first < end) {
    Run& oldest = in_flight_.front();
    const std::uint64_t done = std::min(oldest.end, end) - oldest.first;
    count += done;
    oldest.first += done;
    if (oldest.first == oldest.end) in_flight_.pop();
  }
  if (count > 0) inbound_->release(count);

  if (!in_flight_.empty() && !appender_->status())
    failure_ = appender_->explain(appender_->status().error());
  const bool was_waiting = std::exchange(is_waiting_, false);
  if (failure_ || (in_flight_.empty() && !was_waiting)) {
    on_change_.stop();
    appender_.reset();
  }
  // Either of these may run the loop's tasks, and with them `detach`.
  if (failure_) rocketbufs::Connection(*connection_).close(*failure_);
  if (was_waiting) waiter_->wake();
}

}  // namespace rbmq::internal
