#pragma once

#include "async/scheduler.h"
#include "format/common.h"
#include "rocketnet/region.h"

namespace nessie::internal {

/// Whoever manages a region in which an `OwnedShard` has only some blocks: a direct shard, for its
/// tables. The lender adds blocks to the shard's `CellAllocator` and removes them, commits their
/// pages, and plans their compaction. Of the rest of the region, the shard writes only the word at
/// `Layout::tree_root_offset`.
///
/// Clients can write such a region, so nothing that is read from it may be trusted with an address.
class BlockLender {
 public:
  BlockLender() = default;
  BlockLender(const BlockLender&) = delete;
  BlockLender& operator=(const BlockLender&) = delete;
  virtual ~BlockLender() = default;

  /// Where the shard keeps its hash index. It is laid out as the region is, up to the blocks.
  [[nodiscard]] virtual const rocketnet::Region& private_region() const = 0;
  /// The one on which it runs `Reclaimer::clear`.
  [[nodiscard]] virtual Scheduler& scheduler() = 0;
  /// As `Reclaimer::request`.
  [[nodiscard]] virtual Result<void> request(unsigned class_number, Time since) = 0;
};

}  // namespace nessie::internal
