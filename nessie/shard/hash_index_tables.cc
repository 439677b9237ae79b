// What an owned shard's index keeps for the keys of tables.

#include "shard/hash_index.h"

namespace nessie::internal {

void HashIndex::await_tree() {
  if (!std::exchange(awaits_tree_, true)) tree_.clear();
  cells_.keep_reserve(0);
}

void HashIndex::install_tree(NodeRef root, unsigned levels) {
  tree_.install(root, levels, table_items_);
  awaits_tree_ = false;
  reserve_for_rebuild();
}

// The nodes of a shard that has long been full are about as full as a `TreeBuilder` makes them. So
// after a restart the tree may need a little more, and a partly used span for each size of node.
void HashIndex::reserve_for_rebuild() {
  const std::uint64_t blocks = tree_.writer().bytes() / kBlockBytes;
  cells_.keep_reserve(blocks / 16 +
                      std::min<std::uint64_t>(blocks, tree_.writer().classes().size()));
}

// The counter keeps a word from recurring when a cell is used again for the same key, so a slow
// reader that finds the same word twice knows that it read one entry.
Slot HashIndex::tree_word(ItemId id) {
  const Item& item = items_[id];
  if (item.state != Item::State::kLive) return word_naming(id, SlotState::kHeld);
  return {Slot::live(0, 0, 0, item.place).bits | ++tree_words_ << Slot::kEpochAt};
}

void HashIndex::tally_table_key(const Item& item, std::uint64_t sign) {
  ++table_changes_;
  table_items_ += sign;
  table_bytes_ += sign * item.place.shape().footprint();
  const std::string_view name = text_of(key(item.place));
  const std::optional<TableKeyKind> kind = table_key_kind(name);
  if (kind != TableKeyKind::kEntry && kind != TableKeyKind::kMeganode) return;
  const auto row = meganodes_.try_emplace(meganode_of(name)).first;
  MeganodeTally& tally = row->second;
  if (kind == TableKeyKind::kEntry) {
    table_keys_ += sign;
    tally.keys += sign;
    tally.bytes += sign * header(item.place).entry_bytes();
  } else {
    tally.has_record = sign == 1;
  }
  if (tally.keys == 0 && !tally.has_record) meganodes_.erase(row);
}

}  // namespace nessie::internal
