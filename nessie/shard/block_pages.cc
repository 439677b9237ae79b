#include "shard/block_pages.h"

#include <algorithm>

namespace nessie::internal {
namespace {

/// A smaller shard has too little to gain from huge pages, or from a thread that commits them.
constexpr std::uint32_t kLeastBlocksForHugePages = 16 * kMiB / kBlockBytes;
/// A shard always has this many free huge pages ready, and while it grows up to the second number.
constexpr std::uint32_t kLeastChunksAhead = 2;
constexpr std::uint32_t kMostChunksAhead = 16;
/// It takes one to see that a chunk is unused, one to release it, and one to see the result.
constexpr unsigned kSurveysAfterChange = 3;

}  // namespace

BlockPages::BlockPages(rocketnet::Region region, const Layout& layout)
    : region_(std::move(region)),
      layout_(layout),
      chunk_blocks_(layout.blocks >= kLeastBlocksForHugePages ? kBlocksPerHugePage : 1) {
  if (!region_.sparse() || chunk_blocks_ == 1) return;
  committer_ = std::make_unique<PageCommitter>(region_);
  commit_ahead(0, 0);
}

BlockPages::Chunk& BlockPages::chunk_at(std::uint32_t number) {
  if (number >= chunks_.size()) chunks_.resize(number + 1);
  return chunks_[number];
}

std::size_t BlockPages::bytes_of_chunk(std::uint32_t chunk) const {
  return std::min(chunk_blocks_, layout_.all_blocks() - chunk * chunk_blocks_) * kBlockBytes;
}

std::uint32_t BlockPages::ceiling() const {
  if (!region_.sparse()) return layout_.all_blocks();
  const std::size_t available = rocketnet::host_memory().available_bytes;
  const std::size_t pending = committer_ ? committer_->pending_bytes() : 0;
  std::size_t affordable = (available - std::min(available, pending)) / kBlockBytes / chunk_blocks_;
  std::size_t end = chunks_.size();
  if (affordable >= chunks_.size() - committed_chunks_) {
    affordable -= chunks_.size() - committed_chunks_;
  } else {
    for (end = 0; chunks_[end].state != State::kAbsent || affordable > 0; ++end) {
      affordable -= chunks_[end].state == State::kAbsent ? 1 : 0;
    }
  }
  return static_cast<std::uint32_t>(
      std::min<std::size_t>((end + affordable) * chunk_blocks_, layout_.all_blocks()));
}

std::vector<std::pair<std::uint32_t, std::uint32_t>> BlockPages::committed_runs() const {
  std::vector<std::pair<std::uint32_t, std::uint32_t>> runs;
  for (std::uint32_t chunk = 0; chunk < chunks_.size(); ++chunk) {
    if (chunks_[chunk].state == State::kAbsent) continue;
    const std::uint32_t first = chunk * chunk_blocks_;
    if (runs.empty() || runs.back().second != first) runs.emplace_back(first, first);
    runs.back().second += chunk_blocks_;
  }
  return runs;
}

void BlockPages::mark_committed(std::uint32_t chunk) {
  if (std::exchange(chunk_at(chunk).state, State::kCommitted) != State::kAbsent) return;
  ++committed_chunks_;
  surveys_due_ = kSurveysAfterChange;
}

bool BlockPages::commit(std::uint32_t first, std::uint32_t blocks) {
  if (!region_.sparse()) return true;
  for (std::uint32_t chunk = first / chunk_blocks_; chunk * chunk_blocks_ < first + blocks;
       ++chunk) {
    if (chunk_at(chunk).state == State::kAbsent &&
        !region_.commit(offset_of(chunk), bytes_of_chunk(chunk))) {
      return false;
    }
    mark_committed(chunk);
  }
  commit_ahead(first, blocks);
  return true;
}

/// Takes over a chunk that a client writes to, and so has pages whether or not it is committed.
void BlockPages::adopt(std::uint32_t chunk) {
  if (committer_ && chunk_at(chunk).state == State::kAbsent) {
    committer_->commit(offset_of(chunk), bytes_of_chunk(chunk));
  }
  mark_committed(chunk);
}

void BlockPages::prepare(std::uint32_t first, std::uint32_t blocks) {
  if (!committer_) return;
  for (std::uint32_t chunk = first / chunk_blocks_; chunk * chunk_blocks_ < first + blocks;
       ++chunk) {
    adopt(chunk);
  }
  commit_ahead(first, blocks);
}

void BlockPages::note_written(std::uint32_t block) {
  if (region_.sparse()) mark_committed(block / chunk_blocks_);
}

// A large value is often followed by another, so there is room for one more of its size.
void BlockPages::commit_ahead(std::uint32_t first, std::uint32_t blocks) {
  if (!committer_) return;
  const std::uint32_t next = (first + blocks + chunk_blocks_ - 1) / chunk_blocks_;
  const std::uint32_t ahead =
      std::clamp(committed_chunks_ / 8, kLeastChunksAhead, kMostChunksAhead) +
      blocks / chunk_blocks_;
  for (std::uint32_t chunk = next; chunk < next + ahead && chunk * chunk_blocks_ < layout_.blocks;
       ++chunk) {
    if (chunk_at(chunk).state == State::kAbsent &&
        !committer_->commit(offset_of(chunk), bytes_of_chunk(chunk))) {
      return;
    }
    mark_committed(chunk);
  }
}

// A survey takes time in proportion to the blocks, so that stays a small part of a core.
Duration BlockPages::survey_interval(std::uint32_t blocks) {
  return std::chrono::seconds(1 + blocks / (1U << 17));
}

bool BlockPages::needs_survey(std::uint64_t fingerprint) {
  if (!region_.sparse()) return false;
  if (std::exchange(fingerprint_, fingerprint) != fingerprint) surveys_due_ = kSurveysAfterChange;
  return surveys_due_ > 0;
}

BlockPages::Survey BlockPages::survey(const BlockMap& map) {
  constexpr std::uint32_t kChunksWorthTrimmingFor = 8;
  std::vector<std::uint32_t> frees;
  std::vector<bool> used;
  for (const auto* const extents : {&map.extents(), &map.in_reserve()}) {
    for (const BlockExtent& extent : *extents) {
      if (extent.is_gap()) continue;
      const std::uint32_t end = (extent.end() - 1) / chunk_blocks_ + 1;
      frees.resize(end);
      used.resize(end);
      for (std::uint32_t chunk = extent.block / chunk_blocks_; chunk < end; ++chunk) {
        if (chunk_at(chunk).state == State::kAbsent) adopt(chunk);
        frees[chunk] += extent.frees;
        used[chunk] = used[chunk] || !extent.holds_nothing();
      }
    }
  }
  frees.resize(chunks_.size());
  used.resize(chunks_.size());

  Survey found;
  std::uint32_t to_keep = committer_ ? kLeastChunksAhead : 0;
  for (std::uint32_t number = 0; number < chunks_.size(); ++number) {
    Chunk& chunk = chunks_[number];
    if (chunk.state == State::kAbsent) continue;
    const bool changed = std::exchange(chunk.frees, frees[number]) != frees[number];
    const bool kept = !used[number] && to_keep > 0 && number * chunk_blocks_ < layout_.blocks;
    to_keep -= kept ? 1 : 0;
    const bool idle = !used[number] && !kept;
    if (idle && !changed && chunk.state == State::kIdle) found.idle_chunks.push_back(number);
    chunk.state = idle ? State::kIdle : State::kCommitted;
  }

  if (!found.idle_chunks.empty()) {
    surveys_due_ = kSurveysAfterChange;
  } else if (committer_ && std::exchange(released_chunks_, 0) >= kChunksWorthTrimmingFor) {
    committer_->trim_heap();
  }
  surveys_due_ -= surveys_due_ > 0 ? 1 : 0;
  // While keys come or go, packing would move those that are about to be erased, or to little end.
  const std::uint64_t before = std::exchange(surveyed_entries_, map.entries());
  found.should_pack =
      std::max(before, map.entries()) - std::min(before, map.entries()) <= before / 64 &&
      wastes_one_in(3, map);
  return found;
}

/// Whether that much of the chunks that hold entries would come free if they were packed.
bool BlockPages::wastes_one_in(std::size_t parts, const BlockMap& map) const {
  constexpr std::size_t kLeastWaste = 16 * kMiB / kBlockBytes;
  std::size_t chunks = 0;
  std::uint32_t counted_to = 0;
  for (const BlockExtent& extent : map.extents()) {
    if (extent.holds_nothing()) continue;
    const std::uint32_t end = (extent.end() - 1) / chunk_blocks_ + 1;
    chunks += end - std::max(counted_to, extent.block / chunk_blocks_);
    counted_to = end;
  }
  const std::size_t held = chunks * chunk_blocks_;
  return held > map.packed_blocks() + std::max(kLeastWaste, held / parts);
}

void BlockPages::release(std::uint32_t chunk) {
  if (chunk_at(chunk).state == State::kAbsent || (committer_ && committer_->pending_bytes() > 0)) {
    return;
  }
  region_.release(offset_of(chunk), bytes_of_chunk(chunk));
  chunks_[chunk] = {};
  --committed_chunks_;
  ++released_chunks_;
}

}  // namespace nessie::internal
