#pragma once

#include <functional>

#include "rbmq/log/chunk.h"
#include "rbmq/log/log_state.h"

namespace rbmq::internal::log {

/// Batches that are missing or wrong.
struct Flaw {
  Place from{};
  Place to{};
  std::string message{};  ///< Names the file and the place in it.
};

/// What jobs on any thread read segments with. It outlives them.
struct Medium {
  SegmentFiles& files;
  ChunkPool& pool;
  StoreSizes sizes;
};

/// Reads a segment a few blocks at a time, and gives out only what it has verified: each batch's
/// checksum, base offset and epoch. It belongs to one thread, and blocks.
class SegmentReader {
 public:
  struct Run {
    Place from{};
    Place to{};
    std::shared_ptr<Chunk> chunk{};
    std::optional<Flaw> flaw{};  ///< It begins at `to`.
  };
  /// Is given a batch and the place before it, and returns whether to go on.
  using Visitor = std::function<bool(const Place&, const BatchHeader&, Bytes)>;
  /// Where a walk has ended.
  struct Stop {
    Place place{};
    std::optional<BatchHeader> batch{};  ///< The one there, if the visitor has stopped at it.
    std::optional<Flaw> flaw{};
  };

  /// Loads the index if need be, or rebuilds it. A missing file is no error, but one great flaw.
  /// Errors: kLimit, kDenied.
  [[nodiscard]] static Result<SegmentReader> open(const Medium& medium, SegmentView view);

  [[nodiscard]] const SegmentView& view() const { return view_; }
  [[nodiscard]] bool has_rebuilt_index() const { return has_rebuilt_index_; }

  /// The start of the last block for which `is_early` holds, or else of the first. Once that fails
  /// for one place, it must for all later ones.
  [[nodiscard]] Place last_block(const std::function<bool(const Place&)>& is_early) const;
  [[nodiscard]] Place block_of(Offset offset) const;

  /// Reads whole blocks, at least one, up to `max_bytes`. `from` is before the end, and is the
  /// start of a block or the end of a flaw.
  [[nodiscard]] Run read(const Place& from, std::size_t max_bytes);
  /// Visits the batches from such a place on. It passes over flaws that end by `wanted`.
  [[nodiscard]] Stop walk(Place from, Offset wanted, const Visitor& visit);

 private:
  SegmentReader(const Medium& medium, SegmentView view)
      : medium_(&medium), view_(std::move(view)) {}

  /// The end of the block that `place` starts or lies in.
  [[nodiscard]] const Place& block_end(const Place& place) const;
  /// Adds the batches of one block to `run`, or sets its flaw.
  void verify_block(Run& run, const Place& end, std::size_t bytes_read);
  void rebuild_index();

  const Medium* medium_;
  SegmentView view_;
  std::shared_ptr<storage::File> file_;
  bool has_rebuilt_index_ = false;
};

}  // namespace rbmq::internal::log
