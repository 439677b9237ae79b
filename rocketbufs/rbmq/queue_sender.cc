#include "rbmq/queue_sender.h"

#include <fmt/core.h>

namespace rbmq::internal {

Result<void> send_with_envelope(rocketbufs::rOut& out, const SubscriptionQueue::Recipient& to,
                                const QueuedMessage& message) {
  if (!message.details.empty() && !to.wants_details) [[unlikely]] {
    return send_with_envelope(out, to, {message.envelope, message.topic, message.bytes});
  }
  const auto segment = out.get_output_segment(to.bid, message.size(), rocketbufs::NON_BLOCK);
  if (segment.code == Errc::kNoMemory) {
    return fail(segment.code, "the broker cannot make a ring for a message; raise queue-budget");
  }
  if (segment) message.write(segment.data());
  return out.deliver(segment, message.size());
}

bool QueueSender::try_deliver(const QueuedMessage& message) {
  const auto sent = send_with_envelope(out_, recipient_, message);
  if (!sent && sent.error().code() != Errc::kWouldBlock) recipient_.connection.close(sent.error());
  return sent.has_value();
}

void QueueSender::on_overflow() {
  recipient_.connection.close(
      {Errc::kLimit,
       fmt::format("too slow: the queue for {} is full, and the subscription chose to be "
                   "disconnected; read faster, or raise queue-size",
                   spec.pattern)});
}

bool PlainSender::try_deliver(const QueuedMessage& message) {
  if (message.topic.empty()) return true;  // With no envelope, only a disconnection tells of a gap.
  const auto segment = out_.get_output_segment(bid_, message.bytes.size(), rocketbufs::NON_BLOCK);
  if (segment) rocketnet::internal::put_bytes(segment.data(), message.bytes);
  return out_.deliver(segment, message.bytes.size()).has_value();
}

}  // namespace rbmq::internal
