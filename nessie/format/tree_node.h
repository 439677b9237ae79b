#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "format/hash.h"
#include "format/layout.h"
#include "format/slot.h"

// A node of a shard's B-link tree fills one cell. In order it holds a header, the prefix that its
// keys share, their heads, their records, free room, the rest of each key, and its two fences.

namespace nessie::internal {

inline constexpr std::size_t kMaxTreeKeyBytes = kEntryPrefixBytes + kMaxTableKeyBytes;
inline constexpr std::size_t kMaxTreeNodeBytes = 48 * kKiB;
inline constexpr unsigned kMaxTreeLevels = 40;

/// Whether a shard keeps this stored key in its tree.
inline bool is_tree_key(std::string_view key) {
  return is_table_key(key) && key.size() <= kMaxTreeKeyBytes;
}

/// The least key above all that start with `prefix`, which must have a byte other than 0xff.
[[nodiscard]] std::string end_of_prefix(std::string_view prefix);

/// A pointer to a node: its cell, and the generation that tells it from the cell's other nodes.
struct NodeRef {
  static constexpr unsigned kGenerationAt = kCodeBits + kBlockBits;

  std::uint64_t bits = 0;  ///< 0 for none.

  static NodeRef of(CellAddress place, std::uint64_t generation) {
    return {place.code | std::uint64_t{place.block} << kCodeBits | generation << kGenerationAt |
            std::uint64_t{1} << 63};
  }
  [[nodiscard]] CellAddress place() const {
    return {static_cast<std::uint32_t>(bits >> kCodeBits) & ((1U << kBlockBits) - 1),
            static_cast<std::uint32_t>(bits) & ((1U << kCodeBits) - 1)};
  }
  explicit operator bool() const { return bits != 0; }
  bool operator==(const NodeRef&) const = default;
};

struct TreeNodeHeader {
  std::uint64_t stamp = 0;  ///< Odd during an edit. It never recurs in the shard.
  std::uint64_t checksum = 0;
  std::uint64_t identity = 0;  ///< `TreeGeometry::identity_of` its pointer, or 0 once it is freed.
  NodeRef right;
  NodeRef first_child;  ///< In an inner node, for the keys before its first.
  std::uint16_t count = 0;
  std::uint16_t level = 0;  ///< 0 in a leaf.
  std::uint16_t prefix_bytes = 0;
  std::uint16_t low_bytes = 0;
  std::uint16_t high_bytes = 0;  ///< 0 in the last node of a level, which has no high fence.

  // Only the home uses the rest.
  std::uint16_t heap_start = 0;    ///< Where the free room ends.
  std::uint16_t suffix_bytes = 0;  ///< Those in use.
  std::uint16_t last_insert = 0;   ///< The position of the newest key.
  std::uint32_t inserts = 0;       ///< Since it was last split or merged.
  std::uint32_t unused = 0;
};
static_assert(sizeof(TreeNodeHeader) == 64);

/// What a node has for each key, besides its head.
struct [[gnu::packed]] TreeRecord {
  /// In a leaf a `Slot`, and otherwise the child that starts at this key.
  std::uint64_t value = 0;
  std::uint16_t suffix_offset = 0;
  std::uint16_t suffix_bytes = 0;
};

/// The first bytes of a key after its node's prefix, as a number that sorts as they do.
using KeyHead = std::uint32_t;
inline constexpr std::size_t kTreeBytesPerKey = sizeof(KeyHead) + sizeof(TreeRecord);

inline KeyHead key_head(std::string_view suffix) {
  KeyHead head = 0;
  if (suffix.size() >= sizeof head) {
    std::memcpy(&head, suffix.data(), sizeof head);
    return __builtin_bswap32(head);
  }
  for (std::size_t i = 0; i < suffix.size(); ++i) {
    head |= KeyHead{static_cast<std::uint8_t>(suffix[i])} << (24 - 8 * i);
  }
  return head;
}

/// Where the cells of a shard lie, and what its nodes are known by.
class TreeGeometry {
 public:
  struct Extent {
    std::uint64_t offset = 0;
    std::size_t bytes = 0;  ///< 0 if there is no such cell.
  };

  TreeGeometry() = default;
  TreeGeometry(const Layout& layout, std::uint64_t incarnation)
      : first_block_(layout.block_offset(0)),
        blocks_(layout.all_blocks()),
        incarnation_(incarnation) {}

  /// These two take any pointer.
  [[nodiscard]] Extent cell(CellAddress place) const {
    const SizeClass& shape = place.shape();
    if (place.code >= kSizeClasses.codes || place.block + shape.blocks > blocks_) return {};
    return {first_block_ + place.block * kBlockBytes + shape.cells_offset +
                std::uint64_t{place.code - shape.first_code} * shape.cell_bytes,
            shape.cell_bytes};
  }
  [[nodiscard]] Extent node(NodeRef ref) const {
    const Extent extent = cell(ref.place());
    const bool fits = extent.bytes >= sizeof(TreeNodeHeader) && extent.bytes <= kMaxTreeNodeBytes;
    return ref && fits ? extent : Extent();
  }
  /// It also seeds the node's checksum. The incarnation is random, so nobody who merely stores
  /// values can make one that passes for a node.
  [[nodiscard]] std::uint64_t identity_of(NodeRef ref) const {
    return mix(ref.bits ^ incarnation_);
  }

 private:
  std::uint64_t first_block_ = 0;
  std::uint32_t blocks_ = 0;
  std::uint64_t incarnation_ = 0;
};

// A node's checksum is the sum of one for its stamp and one for each chunk of the bytes that follow
// the checksum. So an edit hashes only the chunks that it touches.

inline constexpr std::size_t kTreeChunkBytes = 128;
inline constexpr std::size_t kTreeChunksAt = offsetof(TreeNodeHeader, identity);

inline std::size_t tree_chunks(std::size_t node_bytes) {
  return (node_bytes - kTreeChunksAt + kTreeChunkBytes - 1) / kTreeChunkBytes;
}
inline std::uint64_t tree_chunk_sum(Bytes node, std::size_t chunk, std::uint64_t identity) {
  const Bytes rest = node.subspan(kTreeChunksAt + chunk * kTreeChunkBytes);
  return hash_bytes(rest.first(std::min(rest.size(), kTreeChunkBytes)),
                    identity + chunk * kGoldenRatio);
}
inline std::uint64_t tree_stamp_sum(std::uint64_t stamp, std::uint64_t identity) {
  return mix(stamp ^ identity);
}
/// `node` is a whole cell, with at least a header.
[[nodiscard]] std::uint64_t tree_checksum(Bytes node, std::uint64_t identity);

/// What a search looks for: a key, or with `before` the place just below it.
struct TreeProbe {
  std::string_view key;
  bool before = false;
};

/// A view of a node. It never reads outside its bytes, whatever they are and however they change
/// meanwhile. Its answers mean something only if the stamp or the checksum shows them to be whole.
class TreeNode {
 public:
  struct Position {
    unsigned index = 0;  ///< How many of its keys are less.
    bool found = false;
  };
  enum class Side : std::uint8_t { kBelow, kWithin, kAbove };

  TreeNode() = default;

  /// Returns false, and leaves it without keys, if the header does not fit the bytes.
  [[nodiscard]] bool open(Bytes node) {
    bytes_ = node;
    if (node.size() >= sizeof header_) {
      std::memcpy(&header_, node.data(), sizeof header_);
      // The compiler must not go back to the shared bytes for a field that has been checked.
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (arrays_end() + fence_bytes() <= node.size()) return true;
    }
    header_ = {};
    return false;
  }

  [[nodiscard]] Bytes bytes() const { return bytes_; }
  /// As it was at `open`.
  [[nodiscard]] const TreeNodeHeader& header() const { return header_; }
  [[nodiscard]] unsigned count() const { return header_.count; }
  [[nodiscard]] unsigned level() const { return header_.level; }
  [[nodiscard]] std::string_view prefix() const {
    return text(sizeof header_, header_.prefix_bytes);
  }
  /// It covers the keys from `low` up to `high`, which is excluded, or empty if there is no end.
  [[nodiscard]] std::string_view low() const {
    return text(bytes_.size() - fence_bytes(), header_.low_bytes);
  }
  [[nodiscard]] std::string_view high() const {
    return text(bytes_.size() - header_.high_bytes, header_.high_bytes);
  }

  // `index` must be less than the count.
  [[nodiscard]] KeyHead head(unsigned index) const { return load<KeyHead>(head_offset(index)); }
  [[nodiscard]] std::uint64_t value(unsigned index) const {
    return load<std::uint64_t>(record_offset(index));
  }
  [[nodiscard]] std::string_view suffix(unsigned index) const {
    const auto both = load<std::uint32_t>(record_offset(index) + sizeof(std::uint64_t));
    const std::size_t offset = both & UINT16_MAX;
    const std::size_t length = both >> 16;
    return offset + length <= bytes_.size() ? text(offset, length) : text(0, 0);
  }
  /// From 0 to the count.
  [[nodiscard]] NodeRef child(unsigned number) const {
    return number == 0 ? header_.first_child : NodeRef{value(number - 1)};
  }
  [[nodiscard]] static unsigned child_at(TreeProbe probe, Position position) {
    return position.index + (position.found && !probe.before ? 1 : 0);
  }

  /// `on_likely` is given the value of the first key whose head matches, before the rest is
  /// compared, so that the caller can start to fetch what that points to.
  template <class OnLikely>
  [[nodiscard]] Position find(std::string_view key, OnLikely on_likely) const {
    const int order = key.substr(0, header_.prefix_bytes).compare(prefix());
    if (order != 0 || count() == 0) return {order > 0 ? count() : 0, false};
    key.remove_prefix(header_.prefix_bytes);
    const KeyHead wanted = key_head(key);
    unsigned first = count_heads_below(wanted);
    if (first == count() || head(first) != wanted) return {first, false};
    on_likely(value(first));
    unsigned end = first + 1;
    if (end < count() && head(end) == wanted) end = count_heads_below(std::uint64_t{wanted} + 1);
    while (first < end) {
      const unsigned middle = (first + end) / 2;
      const int side = key.compare(suffix(middle));
      if (side == 0) return {middle, true};
      if (side > 0) {
        first = middle + 1;
      } else {
        end = middle;
      }
    }
    return {first, false};
  }
  [[nodiscard]] Position find(std::string_view key) const {
    return find(key, [](std::uint64_t) {});
  }

  /// `position` is that of the probe's key. Between two keys there is no need to read the fences.
  [[nodiscard]] Side side_of(TreeProbe probe, Position position) const {
    if (child_at(probe, position) == 0 && (probe.before ? probe.key <= low() : probe.key < low())) {
      return Side::kBelow;
    }
    const bool above = position.index == count() && header_.high_bytes != 0 &&
                       (probe.before ? probe.key > high() : probe.key >= high());
    return above ? Side::kAbove : Side::kWithin;
  }

  [[nodiscard]] std::size_t head_offset(unsigned index) const {
    return sizeof header_ + header_.prefix_bytes + index * sizeof(KeyHead);
  }
  [[nodiscard]] std::size_t record_offset(unsigned index) const {
    return head_offset(count()) + index * sizeof(TreeRecord);
  }
  [[nodiscard]] std::size_t arrays_end() const { return record_offset(count()); }
  [[nodiscard]] std::size_t fence_bytes() const {
    return std::size_t{header_.low_bytes} + header_.high_bytes;
  }
  [[nodiscard]] std::size_t used_bytes() const {
    return arrays_end() + header_.suffix_bytes + fence_bytes();
  }

 private:
  template <class Word>
  [[nodiscard]] Word load(std::size_t offset) const {
    Word word;
    std::memcpy(&word, bytes_.data() + offset, sizeof word);
    asm("" : "+r"(word));  // It is read once, since another process may change it.
    return word;
  }
  [[nodiscard]] std::string_view text(std::size_t offset, std::size_t length) const {
    return {reinterpret_cast<const char*>(bytes_.data()) + offset, length};
  }
  /// A binary search without branches, which would be mispredicted. There must be a key.
  [[nodiscard]] unsigned count_heads_below(std::uint64_t bound) const {
    unsigned base = 0;
    for (unsigned left = count(); left > 1; left -= left / 2) {
      base += (left / 2) & -static_cast<unsigned>(head(base + left / 2 - 1) < bound);
    }
    return base + (head(base) < bound ? 1 : 0);
  }

  Bytes bytes_;
  TreeNodeHeader header_;
};

/// Starts to fetch what a search of a node usually reads.
inline void prefetch_node(const std::byte* node) {
  for (std::size_t at = 0; at < std::size_t{11} * 64; at += 64) __builtin_prefetch(node + at);
}

}  // namespace nessie::internal
