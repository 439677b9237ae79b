#pragma once

#include <functional>
#include <vector>

#include "direct/span_processor.h"
#include "shard/owned_shard.h"

namespace nessie::internal {

/// Lends blocks of a direct shard to the `OwnedShard` that keeps its tables. It leases them from
/// the block table as any writer does, a few ahead of need, and returns those that come free.
///
/// A lent block is marked as a tail of `kTableOwner`, so the sweeper and the clients pass it by.
/// Since clients can write the block table, the list that counts is a private one.
class TableBlocks final : public BlockLender {
 public:
  /// As `Compactor::request`, urgently and for a lent span.
  using AskForRoom = std::function<void(unsigned class_number, std::function<void(Result<void>)>)>;

  TableBlocks(SpanProcessor& spans, rocketnet::Region private_region, AskForRoom ask_for_room);

  /// Starts to lend to `shard`, which must last until the scheduler's tasks are cancelled.
  void start(OwnedShard& shard);
  /// Call it after the shard may have taken cells. Returns whether any request has been answered
  /// since the last call.
  [[nodiscard]] bool update();

  [[nodiscard]] const rocketnet::Region& private_region() const override { return private_region_; }
  [[nodiscard]] Scheduler& scheduler() override { return spans_.context().scheduler; }
  [[nodiscard]] Result<void> request(unsigned class_number, Time since) override;

  // The rest is for the compactor.

  /// The lent spans, in order.
  [[nodiscard]] std::vector<BlockExtent> extents() const;
  [[nodiscard]] std::uint32_t used_blocks() const { return cells().used_blocks(); }
  /// Changes whenever they do.
  [[nodiscard]] std::uint64_t fingerprint() const { return cells().changes(); }
  /// Empties the lent spans of a plan and returns their blocks. Gives whether any was emptied.
  Task<bool> clear(NodeConnection& self, const BlockMap::Plan& plan, bool may_use_reserve);
  /// Returns the blocks that are in no span, and leases none ahead for a while.
  Task<> recall(NodeConnection& self);
  /// Waits for the cells that are about to come free or to be movable. Gives whether there are any.
  Task<bool> settle();

 private:
  enum class Leased : std::uint8_t { kSome, kLost, kNoneFree };

  [[nodiscard]] CellAllocator& cells() const { return shard_->index().cells(); }
  [[nodiscard]] bool is_lent(std::uint32_t block) const {
    return block < lent_.size() && lent_[block];
  }
  [[nodiscard]] std::uint32_t spare_blocks() const { return lent_count_ - used_blocks(); }
  [[nodiscard]] bool should_lease_ahead();

  Task<> serve();
  Task<bool> obtain(NodeConnection& self, unsigned class_number);
  [[nodiscard]] std::uint32_t next_batch();
  Task<> trim(NodeConnection& self);
  /// Leases up to `runs` runs of `blocks` each.
  Task<Leased> lease(NodeConnection& self, std::uint32_t blocks, std::size_t runs,
                     bool may_use_reserve);
  [[nodiscard]] std::uint32_t find_runs(std::uint32_t first, std::uint32_t end,
                                        std::uint32_t blocks, std::size_t most,
                                        std::vector<BlockClaim>& claims) const;
  Task<> return_spares(NodeConnection& self, std::uint32_t keep);
  Task<> return_strays(NodeConnection& self);
  Task<> unmark(NodeConnection& self, std::vector<BlockClaim>& claims);

  SpanProcessor& spans_;
  ShardMemory& memory_;
  rocketnet::Region private_region_;
  AskForRoom ask_for_room_;
  OwnedShard* shard_ = nullptr;

  std::vector<bool> lent_;  ///< By block.
  std::uint32_t lent_count_ = 0;
  std::uint32_t cursor_ = 0;  ///< A moment ago, no single block before this one was free.
  unsigned open_leases_ = 0;
  unsigned open_clears_ = 0;
  bool may_have_strays_ = false;  ///< A compare-and-swap has gone unanswered.

  std::vector<unsigned> wanted_;  ///< Classes, in order and each once.
  std::vector<Time> refused_at_;  ///< By class.
  bool answered_ = false;

  std::uint32_t batch_ = 1;  ///< How many blocks it leases at once. It follows the demand.
  Time leased_at_{};
  Time recalled_until_{};
  Time changed_at_{};
  std::uint64_t seen_changes_ = 0;
};

}  // namespace nessie::internal
