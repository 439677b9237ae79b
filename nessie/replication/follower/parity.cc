#include "replication/follower/parity.h"

#include <algorithm>

namespace nessie::internal {

void Parity::cover(unsigned shard, CellAddress place) {
  for_each_part(shard, coded_range(place), [this](Code::Spot, Range covering) {
    ++chunks_[covering.offset / Code::kChunkBytes].users;
  });
}

void Parity::uncover(unsigned shard, CellAddress place) {
  for_each_part(shard, coded_range(place), [this](Code::Spot, Range covering) {
    const auto chunk = chunks_.find(covering.offset / Code::kChunkBytes);
    if (--chunk->second.users == 0) chunks_.erase(chunk);
  });
}

void Parity::update(unsigned shard, CellAddress place, Bytes delta) {
  const std::uint64_t start = coded_range(place).offset;
  for_each_part(shard, {start, delta.size()}, [&](Code::Spot spot, Range covering) {
    const auto chunk = chunks_.find(covering.offset / Code::kChunkBytes);
    if (chunk == chunks_.end()) return;
    code_.update_chunk(
        position_,
        std::span(chunk->second.bytes).subspan(covering.offset % Code::kChunkBytes, covering.bytes),
        spot, delta.subspan(spot.offset - start, covering.bytes));
  });
}

void Parity::prefetch_cell(unsigned shard, CellAddress place) const {
  const Range cell = coded_range(place);
  const std::uint64_t offset = code_.parity_offset({shard, cell.offset});
  if (const auto chunk = chunks_.find(offset / Code::kChunkBytes); chunk != chunks_.end()) {
    prefetch(Bytes(chunk->second.bytes)
                 .subspan(offset % Code::kChunkBytes, code_.within_chunk(offset, cell.bytes)));
  }
}

std::vector<std::uint64_t> Parity::chunk_numbers() const {
  std::vector<std::uint64_t> numbers;
  for (const auto& entry : chunks_) numbers.push_back(entry.first);
  std::ranges::sort(numbers);
  return numbers;
}

MutableBytes Parity::chunk(std::uint64_t number) {
  const auto found = chunks_.find(number);
  return found != chunks_.end() ? MutableBytes(found->second.bytes) : MutableBytes();
}

void Parity::read(std::span<const Range> ranges, std::string& out) const {
  for (const Range& range : ranges) {
    for (std::uint64_t offset = range.offset; offset < range.end();) {
      const std::size_t bytes = code_.within_chunk(offset, range.end() - offset);
      const auto chunk = chunks_.find(offset / Code::kChunkBytes);
      if (chunk == chunks_.end()) {
        out.append(bytes, '\0');
      } else {
        out.append(text_of(Bytes(chunk->second.bytes).subspan(offset % Code::kChunkBytes, bytes)));
      }
      offset += bytes;
    }
  }
}

void Parity::undo(unsigned shard, CellAddress place, Bytes delta, std::span<const Range> ranges,
                  MutableBytes read) const {
  const std::uint64_t start = coded_range(place).offset;
  for_each_part(shard, {start, delta.size()}, [&](Code::Spot spot, Range covering) {
    std::size_t at = 0;
    for (const Range& range : ranges) {
      const std::uint64_t first = std::max(range.offset, covering.offset);
      const std::uint64_t end = std::min(range.end(), covering.end());
      if (first < end) {
        const std::uint64_t offset = spot.offset + (first - covering.offset);
        code_.update_chunk(position_, read.subspan(at + (first - range.offset), end - first),
                           {shard, offset}, delta.subspan(offset - start, end - first));
      }
      at += range.bytes;
    }
  });
}

}  // namespace nessie::internal
