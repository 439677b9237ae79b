#include "shard/tree_writer.h"

#include <array>

#include "base/sync.h"

namespace nessie::internal {
namespace {

constexpr std::size_t kUsualNodeBytes = 2000;
constexpr std::size_t kSmallestNodeBytes = 128;
constexpr std::size_t kLargestNodeBytes = 32 * kKiB;
static_assert(sizeof(TreeNodeHeader) +
                      (TreeWriter::kMinKeys + 3) * (kMaxTreeKeyBytes + kTreeBytesPerKey) <=
                  kLargestNodeBytes,
              "a node must hold its fences and one key more than is needed for a split");

}  // namespace

/// One change to a node. The stamp is odd for as long as it lives, and the checksum follows.
class TreeWriter::Edit {
 public:
  /// With `anew`, the present bytes are of no account.
  Edit(TreeWriter& writer, NodeRef ref, bool anew = false)
      : node_(writer.bytes_at(ref.place())),
        identity_(writer.geometry_.identity_of(ref)),
        stamp_(writer.stamp_ += 2),
        anew_(anew) {
    if (!anew) {
      sum_ = word(offsetof(TreeNodeHeader, checksum)).load(std::memory_order_relaxed) -
             tree_stamp_sum(word(0).load(std::memory_order_relaxed), identity_);
    }
    word(0).store(stamp_ - 1, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_release);
  }
  Edit(const Edit&) = delete;
  Edit& operator=(const Edit&) = delete;
  ~Edit() {
    for (std::size_t chunk = 0; chunk < tree_chunks(node_.size()); ++chunk) {
      if (anew_ || is_touched(chunk)) sum_ += tree_chunk_sum(node_, chunk, identity_);
    }
    word(offsetof(TreeNodeHeader, checksum))
        .store(sum_ + tree_stamp_sum(stamp_, identity_), std::memory_order_relaxed);
    word(0).store(stamp_, std::memory_order_release);
  }

  [[nodiscard]] std::size_t size() const { return node_.size(); }
  [[nodiscard]] std::uint64_t identity() const { return identity_; }

  void put(std::size_t offset, Bytes bytes) { put_bytes(touch(offset, bytes.size()), bytes); }
  void move(std::size_t from, std::size_t end, std::size_t to) {
    std::memmove(touch(to, end - from), node_.data() + from, end - from);
  }
  void put_header(const TreeNodeHeader& header) {
    put(kTreeChunksAt, encode(header).subspan(kTreeChunksAt));
  }
  void put_key(std::size_t head_at, std::size_t record_at, std::size_t suffix_at,
               std::string_view suffix, std::uint64_t value) {
    const KeyHead head = key_head(suffix);
    const TreeRecord record{value, static_cast<std::uint16_t>(suffix_at),
                            static_cast<std::uint16_t>(suffix.size())};
    put(head_at, encode(head));
    put(record_at, std::as_bytes(std::span(&record, 1)));
    put(suffix_at, bytes_of(suffix));
  }

 private:
  [[nodiscard]] std::atomic_ref<std::uint64_t> word(std::size_t offset) const {
    return rocketnet::internal::word_at(node_.data() + offset);
  }
  [[nodiscard]] bool is_touched(std::size_t chunk) const {
    return (touched_[chunk / 64] >> chunk % 64 & 1) != 0;
  }
  std::byte* touch(std::size_t offset, std::size_t bytes) {
    ROCKET_DCHECK(offset >= kTreeChunksAt && offset + bytes <= node_.size());
    for (std::size_t chunk = (offset - kTreeChunksAt) / kTreeChunkBytes;
         !anew_ && bytes > 0 && kTreeChunksAt + chunk * kTreeChunkBytes < offset + bytes; ++chunk) {
      if (is_touched(chunk)) continue;
      touched_[chunk / 64] |= std::uint64_t{1} << chunk % 64;
      sum_ -= tree_chunk_sum(node_, chunk, identity_);
    }
    return node_.data() + offset;
  }

  const MutableBytes node_;
  const std::uint64_t identity_;
  const std::uint64_t stamp_;
  const bool anew_;
  std::uint64_t sum_ = 0;  ///< Of the chunks that have not been touched.
  std::array<std::uint64_t, kMaxTreeNodeBytes / kTreeChunkBytes / 64> touched_{};
};

TreeWriter::TreeWriter(const rocketnet::Region& region, const NodeInfo& info, CellAllocator& cells,
                       std::size_t node_bytes, bool trusted, std::uint64_t seed)
    : region_(region.data()),
      geometry_(info.layout, info.incarnation),
      cells_(cells),
      trusted_(trusted),
      stamp_((mix(seed) >> 2 | std::uint64_t{1} << 62) & ~std::uint64_t{1}) {
  for (std::size_t bytes =
           std::max(node_bytes != 0 ? node_bytes : kUsualNodeBytes, kSmallestNodeBytes);
       bytes < kLargestNodeBytes * 3 / 4; bytes *= 2) {
    classes_.push_back(internal::class_for(bytes));
  }
  classes_.push_back(internal::class_for(kLargestNodeBytes));
  ROCKET_CHECK(size_class(classes_.back()).cell_bytes <= kMaxTreeNodeBytes);
}

MutableBytes TreeWriter::bytes_at(CellAddress place) const {
  const TreeGeometry::Extent extent = geometry_.cell(place);
  return {region_ + extent.offset, extent.bytes};
}

ItemId TreeWriter::owner_of(CellAddress place) const {
  const CellAllocator::Span* const span = cells_.span(place.block);
  const bool exists =
      span != nullptr && place.code < kSizeClasses.codes && &span->shape() == &place.shape();
  return exists ? span->owners[place.cell()] : kNoItem;
}

bool TreeWriter::open(CellAddress place, TreeNode& node) const {
  const MutableBytes bytes = bytes_at(place);
  prefetch_node(bytes.data());
  const bool valid = node.open(bytes) && node.header().heap_start >= node.arrays_end() &&
                     node.header().heap_start + node.fence_bytes() <= bytes.size();
  ROCKET_CHECK(valid || !trusted_);
  return valid;
}

bool TreeWriter::open(NodeRef ref, unsigned level, OpenNode& node) const {
  node.ref = ref;
  const bool valid = (trusted_ || owner_of(ref.place()) == kTreeNodeOwner) &&
                     open(ref.place(), node) && node.level() == level &&
                     node.header().identity == geometry_.identity_of(ref);
  ROCKET_CHECK(valid || !trusted_);
  return valid;
}

std::optional<unsigned> TreeWriter::class_for(const TreeDraft::Part& part) const {
  const std::size_t bytes = part.bytes();
  const std::size_t overhead = part.prefix_bytes() + part.low.size() + part.high.size();
  for (const unsigned number : classes_) {
    const std::size_t room = size_class(number).cell_bytes;
    if (bytes <= room && (2 * overhead <= room || number == classes_.back())) return number;
  }
  return std::nullopt;
}

std::optional<unsigned> TreeWriter::class_above(std::size_t bytes) const {
  for (const unsigned number : classes_) {
    if (size_class(number).cell_bytes > bytes) return number;
  }
  return std::nullopt;
}

NodeRef TreeWriter::create(CellAddress place, const TreeDraft::Part& part) {
  const NodeRef ref = NodeRef::of(place, ++generation_);
  ++nodes_;
  bytes_ += place.shape().footprint();
  rewrite(ref, part);
  return ref;
}

void TreeWriter::rewrite(NodeRef ref, const TreeDraft::Part& part) {
  const auto narrow = [](std::size_t number) { return static_cast<std::uint16_t>(number); };
  Edit edit(*this, ref, true);
  ROCKET_CHECK(part.bytes() <= edit.size());
  const TreeDraft& draft = *part.draft;
  const std::size_t prefix = part.prefix_bytes();
  const std::size_t heads = sizeof(TreeNodeHeader) + prefix;
  const std::size_t records = heads + part.count() * sizeof(KeyHead);
  const std::size_t fences = edit.size() - part.low.size() - part.high.size();
  if (prefix > 0) {
    edit.put(sizeof(TreeNodeHeader), bytes_of(draft.key(part.first).substr(0, prefix)));
  }
  edit.put(fences, bytes_of(part.low));
  edit.put(fences + part.low.size(), bytes_of(part.high));
  std::size_t heap = fences;
  for (std::size_t i = 0; i < part.count(); ++i) {
    const std::string_view suffix = draft.key(part.first + i).substr(prefix);
    heap -= suffix.size();
    edit.put_key(heads + i * sizeof(KeyHead), records + i * sizeof(TreeRecord), heap, suffix,
                 draft.value(part.first + i));
  }
  edit.put_header({.identity = edit.identity(),
                   .right = part.right,
                   .first_child = part.first_child,
                   .count = narrow(part.count()),
                   .level = narrow(draft.level),
                   .prefix_bytes = narrow(prefix),
                   .low_bytes = narrow(part.low.size()),
                   .high_bytes = narrow(part.high.size()),
                   .heap_start = narrow(heap),
                   .suffix_bytes = narrow(fences - heap),
                   .last_insert = part.last_insert,
                   .inserts = part.inserts});
}

void TreeWriter::discard(NodeRef ref) {
  set_word(ref, offsetof(TreeNodeHeader, identity), 0);
  --nodes_;
  bytes_ -= ref.place().shape().footprint();
  ++discards_;
}

void TreeWriter::clear() {
  set_root({});
  for (std::uint32_t block = 0; nodes_ > 0 && block < cells_.high_water(); ++block) {
    // A span ends with its last cell.
    for (unsigned cell = 0; cells_.span(block) != nullptr; ++cell) {
      const CellAllocator::Span& span = *cells_.span(block);
      if (cell == span.owners.size()) break;
      if (span.owners[cell] != kTreeNodeOwner) continue;
      const CellAddress place = CellAddress::of(block, span.class_number, cell);
      discard(NodeRef::of(place, 0));
      cells_.release(place);
    }
  }
}

void TreeWriter::set_root(NodeRef root) {
  rocketnet::internal::word_at(region_ + Layout::tree_root_offset())
      .store(root.bits, std::memory_order_release);
}

bool TreeWriter::has_room(const TreeNode& node, std::string_view key) {
  // Each key takes over the part of the prefix that the new one does not share.
  const std::size_t shared = common_prefix(node.prefix(), key);
  const std::size_t lost = node.prefix().size() - shared;
  return node.used_bytes() - lost + node.count() * lost + kTreeBytesPerKey + key.size() - shared <=
         node.bytes().size();
}

void TreeWriter::insert(const OpenNode& node, unsigned index, std::string_view key,
                        std::uint64_t value) {
  TreeNodeHeader header = node.header();
  header.last_insert = static_cast<std::uint16_t>(index);
  header.inserts += header.inserts < UINT32_MAX ? 1 : 0;
  const std::string_view suffix = key.substr(std::min(key.size(), node.prefix().size()));
  if (node.count() == 0 || !key.starts_with(node.prefix()) ||
      node.arrays_end() + kTreeBytesPerKey + suffix.size() > header.heap_start) {
    if (!draft_.read(node) || !draft_.insert(key, value)) return;
    TreeDraft::Part part = draft_.whole();
    part.inserts = header.inserts;
    part.last_insert = header.last_insert;
    if (trusted_ || part.bytes() <= node.bytes().size()) rewrite(node.ref, part);
    return;
  }
  ++header.count;
  header.heap_start = static_cast<std::uint16_t>(header.heap_start - suffix.size());
  header.suffix_bytes = static_cast<std::uint16_t>(header.suffix_bytes + suffix.size());
  const std::size_t head_at = node.head_offset(index);
  const std::size_t record_at = node.record_offset(index);
  Edit edit(*this, node.ref);
  edit.move(record_at, node.arrays_end(), record_at + kTreeBytesPerKey);
  edit.move(head_at, record_at, head_at + sizeof(KeyHead));
  edit.put_key(head_at, record_at + sizeof(KeyHead), header.heap_start, suffix, value);
  edit.put_header(header);
}

void TreeWriter::erase(const OpenNode& node, unsigned index) {
  TreeNodeHeader header = node.header();
  --header.count;
  header.suffix_bytes = static_cast<std::uint16_t>(header.suffix_bytes - node.suffix(index).size());
  const std::size_t record_at = node.record_offset(index);
  Edit edit(*this, node.ref);
  edit.move(node.head_offset(index + 1), record_at, node.head_offset(index));
  edit.move(node.record_offset(index + 1), node.arrays_end(), record_at - sizeof(KeyHead));
  edit.put_header(header);
}

void TreeWriter::set_value(const OpenNode& node, unsigned index, std::uint64_t value) {
  set_word(node.ref, node.record_offset(index), value);
}

void TreeWriter::set_child(const OpenNode& node, unsigned number, NodeRef child) {
  if (number > 0) return set_value(node, number - 1, child.bits);
  set_word(node.ref, offsetof(TreeNodeHeader, first_child), child.bits);
}

void TreeWriter::set_right(NodeRef ref, NodeRef right) {
  set_word(ref, offsetof(TreeNodeHeader, right), right.bits);
}

void TreeWriter::set_word(NodeRef ref, std::size_t offset, std::uint64_t word) {
  Edit edit(*this, ref);
  edit.put(offset, encode(word));
}

}  // namespace nessie::internal
