#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "shard/hash_index.h"

namespace nessie::internal {

/// Builds the tree of a shard whose keys were loaded or adopted, in slices of a few milliseconds.
/// It sorts them and fills each node, so that a shard that was full fits again. The shard must have
/// no readers, and must not change until this is done.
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
    bool gathering = false;  ///< It waits for more keys than a usual node holds.
  };
  /// How many of a level's first keys a class of cell would take. None, if under two.
  struct Fit {
    unsigned class_number = 0;
    std::size_t cut = 0;
    bool has_room = false;  ///< There is such a cell within the limit.
    double load = 0;
  };

  [[nodiscard]] std::string_view key_of(ItemId id) const {
    return text_of(index_.key(index_.item(id).place));
  }
  void sort_run();
  [[nodiscard]] bool merge_some();
  [[nodiscard]] bool push(unsigned level, std::string_view key, std::uint64_t value);
  [[nodiscard]] bool write_full_nodes(unsigned level, bool finishing);
  [[nodiscard]] Fit fit(const TreeDraft& draft, unsigned class_number) const;
  [[nodiscard]] NodeRef write(unsigned level, const TreeDraft::Part& part, unsigned class_number);
  [[nodiscard]] bool pass_up(unsigned level, NodeRef node);
  [[nodiscard]] bool finish();

  HashIndex& index_;
  ItemId next_id_ = 0;
  std::vector<ItemId> ids_;
  std::vector<Run> runs_;  ///< A heap, with the least key first.
  std::deque<Level> levels_;
};

}  // namespace nessie::internal
