#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/entry.h"
#include "format/tree_node.h"

namespace nessie::internal {

/// The stored keys from `low` up to `high`, which is excluded. See `end_of_prefix`.
struct TreeRange {
  std::string_view low;
  std::string_view high;
  bool reverse = false;
  std::size_t max_entries = 1;   ///< At least 1.
  std::size_t max_bytes = kMiB;  ///< The first entry may be longer.
  bool values = true;            ///< Without them, only headers and keys are read.
};

/// Consecutive entries of a range, in the order asked for. Keep it for the next page, so that its
/// memory is used again. Moving it leaves its entries valid.
struct TreePage {
  struct Entry {
    const EntryHeader* header = nullptr;
    std::string_view key;    ///< As stored.
    std::string_view value;  ///< Empty without `TreeRange::values`.
  };

  /// Without those that have expired. It may be short, or even empty, although there is `more`.
  std::vector<Entry> entries;
  bool more = false;
  /// If there is more: the `low` of the rest, or in reverse its `high`. It is the only part of a
  /// page that the range of the next call may borrow.
  std::string rest;
  std::vector<std::uint64_t> storage;
};

/// Works out from a range's leaves which entries make a page, and where in the page each is to go.
class PagePlanner {
 public:
  /// An entry to read.
  struct Fetch {
    Slot word;
    std::uint64_t offset = 0;  ///< In the region.
    std::size_t bytes = 0;
  };

  /// `range` must last until `finish`.
  void begin(const TreeRange& range, const TreeGeometry& geometry);
  /// Whether it needs the leaf that covers `probe`.
  [[nodiscard]] bool wants_leaf() const { return state_ == State::kOpen && leaves_ < kMaxLeaves; }
  [[nodiscard]] TreeProbe probe() const { return {cursor_, range_.reverse}; }
  [[nodiscard]] std::size_t entries_wanted() const { return range_.max_entries - fetches_.size(); }

  /// Takes what it needs of that leaf. `position` is the probe's. One of the next two must follow.
  void take(const TreeNode& leaf, TreeNode::Position position);
  /// Returns false if the leaf pointed to no cell.
  [[nodiscard]] bool accept();
  /// For a leaf that changed while it was read.
  void reject();
  /// In place of a leaf, for a shard that has no tree.
  void end() { state_ = State::kEnded; }

  /// Whether the range starts with a key that is held.
  [[nodiscard]] bool held() const { return state_ == State::kHeld && fetches_.empty(); }
  [[nodiscard]] std::span<const Fetch> fetches() const { return fetches_; }
  /// Where the fetches go, one after another. Null if there is no memory for them.
  [[nodiscard]] std::byte* room_in(TreePage& page) const;
  /// Keeps the first entries for which a later plan has the same words, which shows that their
  /// cells were not used again meanwhile. Returns false if that leaves none.
  [[nodiscard]] bool keep_common(const PagePlanner& later);
  /// Fills the page in from its storage. Returns false if an entry is not whole.
  [[nodiscard]] bool finish(TreePage& page) const;

 private:
  enum class State : std::uint8_t { kOpen, kFull, kHeld, kEnded, kDamaged };
  /// Bounds a page's work where many keys in a row have yet to be published.
  static constexpr std::size_t kMaxLeaves = 4096;

  [[nodiscard]] State add(const TreeNode& leaf, unsigned index);

  TreeRange range_;
  TreeGeometry geometry_;
  std::vector<Fetch> fetches_;
  std::string cursor_;
  State state_ = State::kEnded;
  std::size_t leaves_ = 0;
  std::size_t bytes_ = 0;

  // What `take` has found, and what there was before.
  std::string next_cursor_;
  State next_state_ = State::kEnded;
  std::size_t accepted_fetches_ = 0;
  std::size_t accepted_bytes_ = 0;
};

}  // namespace nessie::internal
