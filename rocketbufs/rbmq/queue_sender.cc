#include "rbmq/queue_sender.h"

#include <fmt/core.h>

namespace rbmq::internal {

Result<void> send_letter(rocketbufs::rOut& out, bid_t bid, const QueuedMessage& letter) {
  const auto segment = out.get_output_segment(bid, letter.size(), rocketbufs::NON_BLOCK);
  if (segment.code == Errc::kNoMemory) {
    return fail(segment.code, "the broker cannot make a ring for a message; raise queue-budget");
  }
  if (segment) letter.write(segment.data());
  return out.deliver(segment, letter.size());
}

bool QueueSender::hand_over(const QueuedMessage& letter) {
  const auto sent = send_letter(out_, reader_.bid, letter);
  if (!sent && sent.error().code() != Errc::kWouldBlock) reader_.connection.close(sent.error());
  return sent.has_value();
}

void QueueSender::on_overflow() {
  reader_.connection.close(
      {Errc::kLimit,
       fmt::format("too slow: the queue for {} is full, and the subscription chose to be "
                   "disconnected; read faster, or raise queue-size",
                   spec.pattern)});
}

bool Bridge::hand_over(const QueuedMessage& letter) {
  const auto segment = out_.get_output_segment(bid_, letter.bytes.size(), rocketbufs::NON_BLOCK);
  if (segment) rocketnet::internal::put_bytes(segment.data(), letter.bytes);
  return out_.deliver(segment, letter.bytes.size()).has_value();
}

}  // namespace rbmq::internal
