#include "client/use_reporter.h"

namespace nessie::internal {

void UseReporter::note_blocks(std::uint32_t first, std::uint32_t end, std::uint32_t chunk_blocks) {
  const std::uint32_t chunk = (end - 1) / chunk_blocks;
  if (std::exchange(last_chunk_, chunk) == chunk) return;
  notice_ = {first, end - first};
  send();
}

void UseReporter::send() {
  if ((count_ == 0 && notice_.blocks == 0) || unacknowledged_ >= kMaxUnacknowledged) return;
  ++unacknowledged_;
  channel_.post(RpcMessage::of(notice_, {}, std::as_bytes(std::span(hashes_).first(count_))));
  // On shared memory, later reads end only once this has left.
  if (channel_.open()) channel_.connection().flush();
  notice_ = {};
  count_ = 0;
}

void UseReporter::tick(Time now) {
  constexpr Duration kSendEvery = std::chrono::milliseconds(10);
  if (now < send_at_) return;
  send_at_ = now + kSendEvery;
  send();
}

}  // namespace nessie::internal
