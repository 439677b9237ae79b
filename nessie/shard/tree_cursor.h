#pragma once

#include <string_view>

#include "shard/hash_index.h"

namespace nessie::internal {

/// Walks a shard's table keys in order, at its home. It meets every item: also one that is busy,
/// not yet published, unrestored or lost. Adding or removing an item ends its life, and so does any
/// wait.
///
///     for (TreeCursor at(index, low, high); at.valid(); at.next()) use(at.key(), at.item());
class TreeCursor {
 public:
  /// Over the stored keys from `low` up to `high`, which is excluded; see `end_of_prefix`. It
  /// borrows all three. In reverse it starts at the last of them.
  TreeCursor(const HashIndex& index, std::string_view low, std::string_view high,
             bool reverse = false);

  [[nodiscard]] bool valid() const { return left_ > 0; }
  void next();

  /// What readers see: EMPTY if the key has yet to be published, HELD, or its entry's place.
  [[nodiscard]] Slot word() const { return word_; }
  /// It costs a cache miss or two, which a scan saves where `word` points.
  [[nodiscard]] ItemId item() const;
  /// It lies in the key's entry.
  [[nodiscard]] std::string_view key() const {
    return text_of(index_.key(word_.points() ? word_.place() : index_.item(item()).place));
  }

 private:
  void enter_leaf();
  void step();
  void settle();
  void prefetch_entry(unsigned ahead) const;

  const HashIndex& index_;
  std::string_view low_;
  std::string_view high_;
  bool reverse_;
  bool last_leaf_ = false;
  OpenNode leaf_;
  unsigned position_ = 0;
  unsigned left_ = 0;  ///< The keys of this leaf that are still to come, with the present one.
  std::uint64_t leaves_left_;
  Slot word_;
};

}  // namespace nessie::internal
