#pragma once

#include "base/queue.h"
#include "rbmq/common/outcome.h"

// The four compressions of a batch's records, as Kafka's clients frame them. Any thread may call.

namespace rbmq::internal {

using rocketnet::internal::ByteQueue;

/// Appends the compressed form of `plain` to `out`. `codec` is one of the four.
void compress(Compression codec, Bytes plain, ByteQueue& out);

/// Replaces the contents of `out`. It stops as soon as they would pass `max_bytes`.
/// Errors: kCorruptMessage, kMessageTooLarge, kUnsupportedCompressionType.
[[nodiscard]] Outcome<void> decompress(Compression codec, Bytes packed, std::size_t max_bytes,
                                       ByteQueue& out);

}  // namespace rbmq::internal
