#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "shard/hash_index.h"

namespace nessie::internal {

/// Builds the tree of a shard whose keys were loaded or adopted, in slices of a few milliseconds.
/// It sorts them and fills each node, so the tree needs no more memory than the shard's last one
/// did. The shard must have no readers, and must not change until this is done.
class TreeBuilder {
 public:
  /// `index` must outlive it.
  explicit TreeBuilder(HashIndex& index) : index_(index) {}

  /// Does one slice, and returns whether that was the last. After an error it has given its memory
  /// back, and the next call begins again. Errors: kNoMemory.
  [[nodiscard]] Result<bool> step();
  /// Does all of them.
  [[nodiscard]] Result<void> run();

 private:
  /// Items that are in order, and the first key of theirs that has yet to be merged.
  struct Run {
    std::string_view key;
    std::size_t next = 0;
    std::size_t end = 0;
  };
  /// The node that is being filled at one level.
  struct Level {
    TreeDraft draft;
    NodeRef previous;
  };

  [[nodiscard]] std::string_view key_of(ItemId id) const {
    return text_of(index_.key(index_.item(id).place));
  }
  void sort_run();
  [[nodiscard]] bool merge_some();
  [[nodiscard]] bool push(unsigned level, std::string_view key, std::uint64_t value);
  [[nodiscard]] NodeRef write(unsigned level, const TreeDraft::Part& part);
  [[nodiscard]] bool pass_up(unsigned level, NodeRef node);
  [[nodiscard]] bool finish();

  HashIndex& index_;
  ItemId next_id_ = 0;
  std::vector<ItemId> ids_;
  std::vector<Run> runs_;  ///< A heap, with the least key first.
  std::deque<Level> levels_;
};

}  // namespace nessie::internal
