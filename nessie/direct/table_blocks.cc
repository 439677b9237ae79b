#include "direct/table_blocks.h"

#include <algorithm>
#include <map>

#include "direct/lease_owners.h"

namespace nessie::internal {
namespace {

constexpr Duration kTrimLentEvery = std::chrono::milliseconds(100);
/// Tables that have not changed for this long keep no spare blocks.
constexpr Duration kTablesIdleAfter = std::chrono::milliseconds(500);
/// The writer that asked for new blocks has this long to take them.
constexpr Duration kNewBlocksKeptFor = std::chrono::milliseconds(2);
constexpr Duration kRecalledFor = std::chrono::milliseconds(500);

std::uint64_t lent_mark() { return LeaseWord::tail(kTableOwner).bits(); }

}  // namespace

TableBlocks::TableBlocks(SpanProcessor& spans, rocketnet::Region private_region,
                         AskForRoom ask_for_room)
    : spans_(spans),
      memory_(spans.memory()),
      private_region_(std::move(private_region)),
      ask_for_room_(std::move(ask_for_room)),
      refused_at_(kSizeClasses.count, Time::min()) {}

void TableBlocks::start(OwnedShard& shard) {
  shard_ = &shard;
  scheduler().spawn(serve());
}

bool TableBlocks::update() {
  if (should_lease_ahead()) scheduler().notify(this);
  return std::exchange(answered_, false);
}

Result<void> TableBlocks::request(unsigned class_number, Time since) {
  const std::uint32_t open = memory_.layout().open_blocks();
  if (size_class(class_number).blocks > open) return fail(memory_full());
  if (refused_at_[class_number] >= since) {
    return fail(memory_.ceiling() < open ? host_memory_short() : memory_full());
  }
  if (std::ranges::count(wanted_, class_number) == 0) wanted_.push_back(class_number);
  scheduler().notify(this);
  return {};
}

bool TableBlocks::should_lease_ahead() {
  return spare_blocks() < batch_ / 2 && open_clears_ == 0 && scheduler().now() >= recalled_until_;
}

Task<> TableBlocks::serve() {
  WaitGroup group(scheduler(), Time::max());
  for (;;) {
    co_await group.sleep(wanted_.empty() ? kTrimLentEvery : Duration(), this);
    NodeConnection* const self = spans_.self();
    if (self == nullptr) {
      co_await spans_.sleep(std::chrono::milliseconds(1));
      continue;
    }
    const Pin pin = self->pin();
    if (may_have_strays_ && open_leases_ == 0) co_await return_strays(*self);
    if (!wanted_.empty()) {
      const unsigned class_number = wanted_.front();
      const bool possible = co_await obtain(*self, class_number);
      if (!possible) refused_at_[class_number] = scheduler().now();
      wanted_.erase(wanted_.begin());
      answered_ = true;
    } else if (should_lease_ahead()) {
      const Leased leased = co_await lease(*self, 1, next_batch(), false);
      if (leased != Leased::kSome) batch_ = 1;
    } else if (open_clears_ == 0) {
      co_await trim(*self);
    }
  }
}

/// Gives false if the node is full. Otherwise the writer should try again, though others may have
/// taken the room.
Task<bool> TableBlocks::obtain(NodeConnection& self, unsigned class_number) {
  constexpr unsigned kMaxAttempts = 8;
  const std::uint32_t blocks = size_class(class_number).blocks;
  WaitGroup group(scheduler(), Time::max());
  for (unsigned attempt = 0; attempt < kMaxAttempts && self.open(); ++attempt) {
    const bool ahead = blocks == 1 && scheduler().now() >= recalled_until_;
    const Leased leased = co_await lease(self, blocks, ahead ? next_batch() : 1, false);
    if ((leased == Leased::kSome || attempt > 0) && cells().has_room(class_number)) break;
    if (leased != Leased::kNoneFree) continue;
    batch_ = 1;
    group.begin();
    ask_for_room_(class_number,
                  [&group](const Result<void>& made) { group.end(made.has_value()); });
    const bool made = co_await group.wait();
    if (!made) co_return false;
  }
  co_return true;
}

// Spare blocks are memory that hashed keys cannot have, so there are few unless the tables grow
// fast.
std::uint32_t TableBlocks::next_batch() {
  constexpr Duration kRapid = std::chrono::milliseconds(50);
  const std::uint32_t most = std::clamp(memory_.layout().blocks / 64, 1U, 2 * kBlocksPerHugePage);
  const bool rapid = scheduler().now() - leased_at_ < kRapid;
  batch_ = std::clamp(rapid ? 2 * batch_ : batch_, std::min(2U, most), most);
  return batch_;
}

Task<> TableBlocks::trim(NodeConnection& self) {
  const Time now = scheduler().now();
  if (std::exchange(seen_changes_, fingerprint()) != fingerprint()) changed_at_ = now;
  if (now - leased_at_ < kTrimLentEvery) co_return;
  if (now >= recalled_until_) shard_->reclaimer().pinned_spans().clear();
  cursor_ = 0;
  const bool idle = now - changed_at_ >= kTablesIdleAfter;
  if (idle) batch_ = 1;
  co_await return_spares(self, idle ? 0 : 2 * batch_);
}

/// Adds the blocks of free runs to `claims` until it has `most`, and returns how far it has looked.
std::uint32_t TableBlocks::find_runs(std::uint32_t first, std::uint32_t end, std::uint32_t blocks,
                                     std::size_t most, std::vector<BlockClaim>& claims) const {
  end = std::min(end, memory_.ceiling());
  std::uint32_t block = first;
  for (std::uint32_t length = 0; block < end && claims.size() < most; ++block) {
    length = !is_lent(block) && memory_.record(block).lease.bits() == 0 ? length + 1 : 0;
    if (length < blocks) continue;
    for (; length > 0; --length) claims.push_back({block + 1 - length});
  }
  return block;
}

Task<TableBlocks::Leased> TableBlocks::lease(NodeConnection& self, std::uint32_t blocks,
                                             std::size_t runs, bool may_use_reserve) {
  const Layout& layout = memory_.layout();
  const std::size_t most = blocks * runs;
  std::vector<BlockClaim> claims;
  if (blocks == 1) cursor_ = find_runs(cursor_, layout.open_blocks(), 1, most, claims);
  if (claims.empty()) {
    const std::uint32_t reached = find_runs(0, layout.open_blocks(), blocks, most, claims);
    if (blocks == 1) cursor_ = reached;
  }
  if (may_use_reserve) {
    std::ignore = find_runs(layout.open_blocks(), layout.all_blocks(), blocks, most, claims);
  }
  if (claims.empty()) co_return Leased::kNoneFree;

  const Pin counted(open_leases_);
  const bool answered = co_await spans_.lease(self, claims, kTableOwner);
  may_have_strays_ = may_have_strays_ || !answered;
  std::vector<BlockClaim> unaffordable;
  for (const BlockClaim& claim : claims) {
    if (is_lent(claim.block)) continue;
    if (!memory_.pages().commit(claim.block, 1)) {
      unaffordable.push_back(claim);
      continue;
    }
    lent_.resize(std::max<std::size_t>(lent_.size(), claim.block + 1));
    lent_[claim.block] = true;
    ++lent_count_;
    cells().add_blocks(claim.block, claim.block + 1);
  }
  leased_at_ = scheduler().now();
  if (unaffordable.empty()) co_return claims.empty() ? Leased::kLost : Leased::kSome;
  memory_.update_ceiling();
  const bool any = unaffordable.size() < claims.size();
  co_await unmark(self, unaffordable);
  co_return any ? Leased::kSome : Leased::kNoneFree;
}

/// Returns the highest blocks that are in no span, until `keep` are left.
Task<> TableBlocks::return_spares(NodeConnection& self, std::uint32_t keep) {
  constexpr std::size_t kReturnedAtOnce = 256;
  std::vector<BlockClaim> claims;
  // What comes free meanwhile waits for the next call, so that this one ends.
  for (std::uint32_t left = spare_blocks(); left > keep && self.open(); claims.clear()) {
    for (left = std::min(left, spare_blocks()); left > keep && claims.size() < kReturnedAtOnce;
         --left) {
      const std::uint32_t block = cells().gaps().rbegin()->second - 1;
      cells().remove_blocks(block);
      lent_[block] = false;
      --lent_count_;
      cursor_ = std::min(cursor_, block);
      memory_.clear_side_table(block);
      claims.push_back({block});
    }
    co_await unmark(self, claims);
    if (left > keep) co_await spans_.sleep({});
  }
}

// By the time that the node has a new link to itself, nothing that it sent on the old can land.
Task<> TableBlocks::return_strays(NodeConnection& self) {
  may_have_strays_ = false;
  std::vector<BlockClaim> claims;
  for (std::uint32_t block = 0, end = memory_.reach(); block < end; ++block) {
    if (!is_lent(block) && memory_.record(block).lease.bits() == lent_mark()) {
      claims.push_back({block});
    }
  }
  co_await unmark(self, claims);
}

Task<> TableBlocks::unmark(NodeConnection& self, std::vector<BlockClaim>& claims) {
  WaitGroup group(scheduler(), spans_.context().deadline());
  for (BlockClaim& claim : claims) {
    self.swap(group, Layout::lease_offset(claim.block), lent_mark(), 0, claim.found);
  }
  const bool answered = co_await group.wait();
  may_have_strays_ = may_have_strays_ || !answered;
}

std::vector<BlockExtent> TableBlocks::extents() const {
  std::vector<BlockExtent> all = cells().extents(shard_->reclaimer().pinned_spans());
  for (BlockExtent& extent : all) extent.lent = true;
  return all;
}

Task<bool> TableBlocks::clear(NodeConnection& self, const BlockMap::Plan& plan,
                              bool may_use_reserve) {
  BlockMap::Plan lent;
  // Long spans come first, since short ones would cut up the runs that they need.
  std::map<unsigned, std::size_t, std::greater<>> cells_by_class;
  for (const BlockExtent& extent : plan) {
    const CellAllocator::Span* const span = extent.lent ? cells().span(extent.block) : nullptr;
    if (span == nullptr || span->class_number != extent.class_number) continue;
    lent.push_back(extent);
    cells_by_class[extent.class_number] += extent.shape().cells;
  }
  if (lent.empty()) co_return false;
  std::ranges::stable_sort(lent, std::greater(), &BlockExtent::blocks);

  const Pin clearing(open_clears_);
  cursor_ = 0;
  for (const auto& planned : cells_by_class) {
    const SizeClass& shape = size_class(planned.first);
    const std::size_t lacking =
        planned.second - std::min(planned.second, cells().free_cells(planned.first));
    const std::size_t runs = (lacking + shape.cells - 1) / shape.cells;
    if (runs > 0) co_await lease(self, shape.blocks, runs, may_use_reserve);
  }
  const bool emptied = co_await shard_->reclaimer().clear(lent, may_use_reserve);
  co_await return_spares(self, 0);
  co_return emptied;
}

Task<> TableBlocks::recall(NodeConnection& self) {
  recalled_until_ = scheduler().now() + kRecalledFor;
  if (spare_blocks() == 0) co_return;
  const Duration kept_for = leased_at_ + kNewBlocksKeptFor - scheduler().now();
  if (kept_for > Duration()) co_await spans_.sleep(kept_for);
  co_await return_spares(self, 0);
}

Task<bool> TableBlocks::settle() {
  std::set<std::uint32_t>& pinned = shard_->reclaimer().pinned_spans();
  if (pinned.empty() && shard_->index().recycle_at() == Time::max()) co_return false;
  pinned.clear();
  const Duration grace(memory_.info().grace_ns);
  co_await spans_.sleep(grace + grace / 8 + std::chrono::milliseconds(1));
  answered_ = shard_->index().recycle(scheduler().now()) || answered_;
  co_return true;
}

}  // namespace nessie::internal
