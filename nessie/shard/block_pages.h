#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "format/layout.h"
#include "shard/block_map.h"
#include "shard/page_committer.h"

namespace nessie::internal {

/// Commits the pages of a shard's blocks as they come into use, and gives back those that stay
/// free. It deals in *chunks*: the blocks of a huge page, or single blocks in a small shard. For a
/// region that was committed at the start it does nothing. Use it from one thread.
class BlockPages {
 public:
  /// What a look at the whole shard has found to do.
  struct Survey {
    std::vector<std::uint32_t> idle_chunks;  ///< Committed, and unused since the last look.
    bool should_pack = false;
  };

  BlockPages(rocketnet::Region region, const Layout& layout);

  [[nodiscard]] std::uint32_t chunk_blocks() const { return chunk_blocks_; }
  /// Whether it gains from hearing of blocks before they are written.
  [[nodiscard]] bool works_ahead() const { return committer_ != nullptr; }
  /// The host has the memory for all blocks before this one.
  [[nodiscard]] std::uint32_t ceiling() const;
  /// The runs of blocks that are committed, each as its first block and its end.
  [[nodiscard]] std::vector<std::pair<std::uint32_t, std::uint32_t>> committed_runs() const;

  /// Commits these blocks now, and starts on those that follow. False if the host is short.
  [[nodiscard]] bool commit(std::uint32_t first, std::uint32_t blocks);
  /// Starts on these blocks, which a client is about to write, and on those that follow.
  void prepare(std::uint32_t first, std::uint32_t blocks);
  /// Records that a block has pages, since it has been written.
  void note_written(std::uint32_t block);

  /// How long to wait between surveys of a shard that uses this many blocks.
  [[nodiscard]] static Duration survey_interval(std::uint32_t blocks);
  /// Whether a survey could find anything. `fingerprint` changes whenever the shard's blocks do.
  [[nodiscard]] bool needs_survey(std::uint64_t fingerprint);
  [[nodiscard]] Survey survey(const BlockMap& map);
  /// Whether packing, once begun, is worth going on with.
  [[nodiscard]] bool is_loose(const BlockMap& map) const { return wastes_one_in(8, map); }

  /// Gives back a chunk whose blocks are all free, and cannot be taken meanwhile.
  void release(std::uint32_t chunk);

 private:
  enum class State : std::uint8_t { kAbsent, kCommitted, kIdle };
  struct Chunk {
    State state = State::kAbsent;
    std::uint32_t frees = 0;  ///< The sum for its spans, at the last survey.
  };

  [[nodiscard]] Chunk& chunk_at(std::uint32_t number);
  [[nodiscard]] std::size_t offset_of(std::uint32_t chunk) const {
    return layout_.block_offset(chunk * chunk_blocks_);
  }
  [[nodiscard]] std::size_t bytes_of_chunk(std::uint32_t chunk) const;
  void mark_committed(std::uint32_t chunk);
  void adopt(std::uint32_t chunk);
  void commit_ahead(std::uint32_t first, std::uint32_t blocks);
  [[nodiscard]] bool wastes_one_in(std::size_t parts, const BlockMap& map) const;

  rocketnet::Region region_;
  Layout layout_;
  std::uint32_t chunk_blocks_;
  std::unique_ptr<PageCommitter> committer_;  ///< Null unless the chunks are huge pages.
  std::vector<Chunk> chunks_;                 ///< As far as any has been committed.
  std::uint32_t committed_chunks_ = 0;
  std::uint32_t released_chunks_ = 0;  ///< Since the heap was last trimmed.

  std::uint64_t fingerprint_ = 0;
  unsigned surveys_due_ = 0;
  std::uint64_t surveyed_entries_ = 0;
};

}  // namespace nessie::internal
