#include "shard/tree_cursor.h"

namespace nessie::internal {
namespace {

constexpr unsigned kEntriesAhead = 8;

}  // namespace

TreeCursor::TreeCursor(const HashIndex& index, std::string_view low, std::string_view high,
                       bool reverse)
    : index_(index),
      low_(low),
      high_(high),
      reverse_(reverse),
      leaves_left_(index.tree().writer().nodes()) {
  last_leaf_ = low >= high || !index.tree().find_leaf({reverse ? high : low, reverse}, leaf_);
  if (!last_leaf_) enter_leaf();
  settle();
}

void TreeCursor::enter_leaf() {
  const unsigned first = leaf_.find(low_).index;
  const unsigned end = std::max(first, leaf_.find(high_).index);
  left_ = end - first;
  position_ = reverse_ ? end - 1 : first;
  last_leaf_ = reverse_ ? leaf_.low() <= low_ : leaf_.high().empty() || leaf_.high() >= high_;
  // The count ends a walk that damaged links would lead in a circle.
  last_leaf_ = last_leaf_ || leaves_left_-- == 0;
  for (unsigned ahead = 0; ahead < kEntriesAhead; ++ahead) prefetch_entry(ahead);
}

void TreeCursor::prefetch_entry(unsigned ahead) const {
  if (ahead >= left_) return;
  const Slot word{leaf_.value(reverse_ ? position_ - ahead : position_ + ahead)};
  if (!word.points()) return;
  const TreeGeometry::Extent cell = index_.tree().writer().geometry().cell(word.place());
  prefetch({index_.region().data() + cell.offset, std::min<std::size_t>(cell.bytes, 256)});
}

void TreeCursor::next() {
  prefetch_entry(kEntriesAhead);
  step();
  settle();
}

void TreeCursor::step() {
  --left_;
  position_ = reverse_ ? position_ - 1 : position_ + 1;
}

/// Goes on to the next leaf if need be, and passes over the words that a client has damaged.
void TreeCursor::settle() {
  const Tree& tree = index_.tree();
  for (;;) {
    for (; left_ > 0; step()) {
      word_ = {leaf_.value(position_)};
      if (index_.lender() == nullptr || item() != kNoItem) return;
    }
    if (last_leaf_) return;
    const bool opened = reverse_ ? tree.find_leaf({leaf_.low(), true}, leaf_)
                                 : tree.writer().open(leaf_.header().right, 0, leaf_);
    if (!opened) return;
    enter_leaf();
  }
}

ItemId TreeCursor::item() const {
  const ItemId id = word_.points() ? index_.tree().writer().owner_of(word_.place())
                                   : HashIndex::item_named_by(word_);
  const bool exists =
      index_.lender() == nullptr || (id < index_.id_limit() && index_.item(id).in_table);
  return exists ? id : kNoItem;
}

}  // namespace nessie::internal
