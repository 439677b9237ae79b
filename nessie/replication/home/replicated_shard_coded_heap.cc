// What a home tells another that is decoding: its side of decoder.h.

#include <algorithm>

#include "replication/home/replicated_shard.h"

namespace nessie::internal {
namespace {

std::uint32_t pin_holder(unsigned asker, const DataRequest& request) {
  return asker << 16 | request.task_id;
}

}  // namespace

Result<std::string> ReplicatedShard::read_coded_heap(unsigned asker, const DataRequest& request,
                                                     Bytes body) {
  if (!taken_over_) return fail(why_not_serving());
  const auto ranges = take_ranges(body);
  if (!ranges || !is_coded(request.scheme) || !fits(context_.config(), request.scheme)) {
    return fail(garbled());
  }
  const CellAllocator& heap = index_.group(request.scheme).coded_heap;
  std::string reply = context_.reply_buffers.take();
  std::vector<Range> unknown;
  for (const Range& range : *ranges) {
    for (std::uint64_t offset = range.offset; offset < range.end();) {
      const CellAllocator::Extent extent = heap.extent_at(offset);
      const Range part{reply.size(), std::min(extent.range.end(), range.end()) - offset};
      const Item* const item = extent.owner != kNoItem ? &index_.item(extent.owner) : nullptr;
      if (item != nullptr && item->state == Item::State::kLive) {
        const std::string_view value = text_of(index_.value(item->place));
        reply.append(
            value.substr(std::min(value.size(), offset - extent.range.offset), part.bytes));
      } else if (item != nullptr && !unknown.empty() && unknown.back().end() == part.offset) {
        unknown.back().bytes += part.bytes;
      } else if (item != nullptr) {
        unknown.push_back(part);
      }
      reply.resize(part.end());
      offset += part.bytes;
    }
  }
  reply.append(text_of(std::as_bytes(std::span(unknown))));
  const LogPosition log_position =
      replicator_.pin(pin_holder(asker, request), depth_of(request.scheme));
  reply.append(text_of(encode(DataReply{log_position, static_cast<std::uint32_t>(unknown.size()),
                                        index_.unrestored() > 0 ? 1U : 0U})));
  return reply;
}

void ReplicatedShard::unpin(unsigned asker, const DataRequest& request) {
  replicator_.unpin(pin_holder(asker, request));
}

}  // namespace nessie::internal
