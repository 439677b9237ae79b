#include "rbmq/native/record_queue.h"

#include <fmt/core.h>

#include "rbmq/native/protocol.h"

namespace rbmq::internal::native {

std::optional<BatchesEnd> check_batches(Bytes batches, Offset from) {
  Offset end = 0;
  BatchHeader header;
  for (; !batches.empty(); end = header.end_offset()) {
    const auto batch = take_batch(batches, header);
    if (!batch || header.base_offset < end || !checksum_matches(*batch)) return {};
  }
  if (end == 0) return BatchesEnd{from};
  return end >= from ? std::optional(BatchesEnd{end, header.leader_epoch}) : std::nullopt;
}

RecordQueue::RecordQueue(std::string_view topic, std::function<void(const Chunk&)> on_finished)
    : on_finished_(std::move(on_finished)) {
  record_.topic = topic;
}

void RecordQueue::seek(std::uint32_t partition, Offset offset) {
  if (partition >= places_.size()) places_.resize(partition + 1);
  places_[partition] = {offset, places_[partition].seeks + 1};
}

void RecordQueue::push(Chunk chunk) {
  chunk.seeks = places_[chunk.partition].seeks;
  chunk.cost = cost_of_records(chunk.batches.size());
  cost_ += chunk.cost;
  chunks_.push(std::move(chunk));
}

Result<void> RecordQueue::offer(const std::function<bool(const StoredRecord&)>& accept,
                                std::size_t& accepted) {
  while (!chunks_.empty()) {
    Chunk& chunk = chunks_.front();
    record_.partition = chunk.partition;
    while (places_[chunk.partition].seeks == chunk.seeks) {
      if (has_record_ || (has_open_batch_ && reader_.next(record_))) {
        if (record_.offset >= places_[chunk.partition].position) {
          has_record_ = true;
          if (!accept(record_)) return {};
          ++accepted;
          Place& place = places_[chunk.partition];
          if (place.seeks == chunk.seeks) place.position = record_.offset + 1;
        }
        has_record_ = false;
        continue;
      }
      const Result<bool> opened = open_next_batch(chunk);
      if (!opened) return fail(opened.error());
      if (*opened) continue;
      Offset& position = places_[chunk.partition].position;
      position = std::max(position, chunk.end_offset);
      break;
    }
    has_record_ = has_open_batch_ = false;
    cost_ -= chunk.cost;
    on_finished_(chunks_.pop());
  }
  return {};
}

/// Returns false after the chunk's last batch.
Result<bool> RecordQueue::open_next_batch(Chunk& chunk) {
  const Offset position = places_[chunk.partition].position;
  const auto unreadable = [&](std::string_view why) {
    return fail(Errc::kLost,
                fmt::format("the batch at offset {} of partition {} cannot be read: {}", position,
                            chunk.partition, why));
  };
  if (has_open_batch_ && !reader_.is_complete()) return unreadable("a record is malformed");
  BatchHeader header;
  while (const auto batch = take_batch(chunk.batches, header)) {
    if (header.end_offset() <= position) continue;
    if (const auto opened = reader_.open(header, *batch); !opened)
      return unreadable(opened.error().message);
    has_open_batch_ = true;
    return true;
  }
  return false;
}

}  // namespace rbmq::internal::native
