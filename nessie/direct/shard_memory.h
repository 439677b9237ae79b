#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/sync.h"
#include "client/losses.h"
#include "nessie/statistics.h"
#include "protocol/description.h"
#include "protocol/requests.h"
#include "rocketnet/region.h"
#include "shard/block_pages.h"

namespace nessie::internal {

/// A direct shard's region, as the node's own CPU reads it. Words that clients swap are changed
/// only through a connection, as they do, because an RDMA adapter's atomics are not atomic with the
/// CPU's.
class ShardMemory {
 public:
  /// With `accepts_losses`, a key that is lost reads as absent. So does a hashed key in a cache.
  ShardMemory(rocketnet::Region region, const NodeInfo& info, bool accepts_losses)
      : region_(std::move(region)),
        info_(info),
        losses_(region_.data() + Layout::loss_flag_offset(), layout().index.slots({}),
                accepts_losses || info.evicts != 0),
        table_losses_(nullptr, 1, accepts_losses),
        pages_(region_, layout()) {
    set_view(number(), {info_.incarnation});
    update_ceiling();
  }

  [[nodiscard]] const rocketnet::Region& region() const { return region_; }
  [[nodiscard]] const NodeInfo& info() const { return info_; }
  [[nodiscard]] const Layout& layout() const { return info().layout; }
  [[nodiscard]] unsigned number() const { return info().number; }

  [[nodiscard]] View view(unsigned node) const { return info().views[node]; }
  void set_view(unsigned node, View view) {
    info_.views[node] = view;
    rocketnet::internal::word_at(region_.data() + Layout::view_offset(node)).store(view.bits);
  }
  /// The peer's entry in `NodeInfo::first_incarnations`.
  [[nodiscard]] std::uint64_t& first_incarnation(unsigned node) {
    return info_.first_incarnations[node];
  }
  [[nodiscard]] Losses& losses() { return losses_; }
  /// A table's keys all lie on their home, so only its restart can lose them.
  [[nodiscard]] Losses& table_losses() { return table_losses_; }

  [[nodiscard]] BlockPages& pages() { return pages_; }
  /// Tells the clients anew how many blocks the host has memory for.
  void update_ceiling();
  /// What it last told them.
  [[nodiscard]] std::uint32_t ceiling() const { return ceiling_; }

  /// No block from this one on has been leased.
  [[nodiscard]] std::uint32_t reach() const {
    return static_cast<std::uint32_t>(
        std::min<std::uint64_t>(word(Layout::reach_offset()), layout().all_blocks()));
  }
  /// A snapshot of the block table, in which whatever is leased is fixed, but for the `lent` spans.
  [[nodiscard]] BlockMap map(std::span<const BlockExtent> lent = {}) const;
  /// What can be had more cheaply from the block table.
  struct Census {
    std::uint64_t entries = 0;      ///< An estimate, which takes leased spans for full.
    std::uint64_t fingerprint = 0;  ///< Changes when the table does.
    std::uint32_t blocks = 0;       ///< Those of the spans that have entries, or may.
  };
  [[nodiscard]] Census census() const;

  /// The number of blocks that clients say they have leased.
  [[nodiscard]] std::uint64_t leased_count() const { return word(Layout::leased_count_offset()); }
  [[nodiscard]] IndexShape shape() const {
    return std::bit_cast<IndexShape>(word(Layout::shape_offset()));
  }
  /// How many slots the index has now.
  [[nodiscard]] std::uint64_t slots() const { return layout().index.slots(shape()); }
  [[nodiscard]] Slot slot(std::uint64_t number) const {
    return {word(layout().slot_offset(number))};
  }
  [[nodiscard]] BlockRecord record(std::uint32_t block) const {
    return {std::bit_cast<LeaseWord>(word(Layout::lease_offset(block))),
            word(Layout::freed_offset(block))};
  }
  /// The class of the span that starts at `block`, or null if none does.
  [[nodiscard]] const SizeClass* span_at(std::uint32_t block, LeaseWord lease) const {
    if (!lease.is_head()) return nullptr;
    const SizeClass& shape = size_class(lease.class_number());
    return block + shape.blocks <= layout().all_blocks() ? &shape : nullptr;
  }
  [[nodiscard]] std::uint64_t stamp(CellAddress place) const {
    return word(layout().side_offset(place));
  }
  [[nodiscard]] Bytes cell(CellAddress place) const {
    return region_.bytes().subspan(layout().entry_offset(place), place.shape().cell_bytes);
  }
  /// The key in a cell that is in use. Without a lease, it may be any bytes of the cell.
  [[nodiscard]] std::optional<std::string_view> key_at(CellAddress place) const;
  /// The entry's expiry field. Without a lease, it may be that of whatever has replaced the entry.
  [[nodiscard]] std::uint64_t expiry_word(CellAddress place) const {
    return word(layout().entry_offset(place) + offsetof(EntryHeader, expiry_ms));
  }
  /// The exact number of entries in a span, from its side table.
  [[nodiscard]] unsigned count_entries(std::uint32_t block, unsigned class_number) const;

  /// Performs a peer's atomic, and returns the word as it was. Nothing if it is no aligned word of
  /// the region, or the region's atomics are a card's.
  [[nodiscard]] std::optional<std::uint64_t> apply(const AtomicNotice& atomic);

  /// Zeroes the bytes where any class would keep its side table, as a free block requires.
  void clear_side_table(std::uint32_t block);

  /// Adds what the spans that start from block `first` up to `end` hold.
  void count_spans(std::uint32_t first, std::uint32_t end, NodeStatistics& statistics) const;

  /// The running totals.
  NodeStatistics counts;

 private:
  [[nodiscard]] std::uint64_t word(std::uint64_t offset) const {
    return rocketnet::internal::word_at(region_.data() + offset).load(std::memory_order_acquire);
  }

  rocketnet::Region region_;
  NodeInfo info_;
  Losses losses_;
  Losses table_losses_;
  BlockPages pages_;
  std::uint32_t ceiling_ = 0;
};

}  // namespace nessie::internal
