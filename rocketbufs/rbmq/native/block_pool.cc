#include "rbmq/native/block_pool.h"

#include <algorithm>
#include <bit>

namespace rbmq::internal::native {
namespace {

/// That of the smallest block that holds `bytes`.
std::uint8_t rank_for(std::size_t bytes) {
  const std::size_t leaves = (std::max<std::size_t>(bytes, 1) - 1) / BlockPool::kMinBlockBytes;
  return static_cast<std::uint8_t>(std::bit_width(leaves) + 1);
}

std::size_t bytes_of_rank(std::uint8_t rank) { return BlockPool::kMinBlockBytes << (rank - 1); }

/// That of a node whose children have these ranks, and would have `whole` if they were all free.
std::uint8_t joint_rank(std::uint8_t left, std::uint8_t right, std::uint8_t whole) {
  return left == whole && right == whole ? static_cast<std::uint8_t>(whole + 1)
                                         : std::max(left, right);
}

}  // namespace

BlockPool::Block::Block(std::size_t bytes)
    : heap_(std::make_unique_for_overwrite<std::byte[]>(bytes)) {
  bytes_ = {heap_.get(), bytes};
}

BlockPool::Block& BlockPool::Block::operator=(Block&& other) noexcept {
  std::swap(pool_, other.pool_);
  std::swap(bytes_, other.bytes_);
  std::swap(heap_, other.heap_);
  return *this;
}

BlockPool::Block::~Block() {
  if (pool_ == nullptr) return;
  pool_->mark(bytes_, true);
  --pool_->blocks_;
}

void BlockPool::Block::shrink(std::size_t bytes) {
  const std::size_t kept = bytes_of_rank(rank_for(bytes));
  if (pool_ == nullptr || kept >= bytes_.size()) return;
  // The nodes inside read as free, so marking one of them corrects this block's node too.
  bytes_ = bytes_.first(kept);
  pool_->mark(bytes_, false);
}

BlockPool::BlockPool(std::size_t bytes)
    : leaves_in_use_(std::max<std::size_t>(1, bytes / kMinBlockBytes)),
      leaves_(std::bit_ceil(leaves_in_use_)) {}

std::size_t BlockPool::largest_block() const {
  return std::bit_floor(leaves_in_use_) * kMinBlockBytes;
}

void BlockPool::take_memory() {
  const std::size_t bytes = leaves_in_use_ * kMinBlockBytes;
  if (auto region = rocketnet::Region::create(bytes, {.reserve = false})) {
    region_ = std::move(*region);
    memory_ = region_.data();
  } else {  // A region needs a descriptor, and any memory works at the cost of a copy.
    heap_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
    memory_ = heap_.get();
  }
  ranks_.assign(2 * leaves_, 0);
  std::fill_n(&ranks_[leaves_], leaves_in_use_, 1);
  std::uint8_t whole = 1;
  for (std::size_t first = leaves_ / 2; first > 0; first /= 2, ++whole) {
    for (std::size_t node = first; node < 2 * first; ++node)
      ranks_[node] = joint_rank(ranks_[2 * node], ranks_[2 * node + 1], whole);
  }
}

BlockPool::Block BlockPool::take(std::size_t needed, std::size_t wanted) {
  Block block;
  if (needed > largest_block()) return block;
  if (memory_ == nullptr) take_memory();
  if (ranks_[1] < rank_for(needed)) return block;
  const std::uint8_t rank = std::min(ranks_[1], rank_for(std::max(needed, wanted)));
  const std::size_t first = leaves_ >> (rank - 1);
  std::size_t node = 1;
  while (node < first) node = 2 * node + (ranks_[2 * node] >= rank ? 0 : 1);
  block.pool_ = this;
  block.bytes_ = {memory_ + (node - first) * bytes_of_rank(rank), bytes_of_rank(rank)};
  mark(block.bytes_, false);
  ++blocks_;
  return block;
}

void BlockPool::mark(MutableBytes block, bool is_free) {
  std::uint8_t rank = rank_for(block.size());
  const std::size_t leaf = static_cast<std::size_t>(block.data() - memory_) / kMinBlockBytes;
  std::size_t node = (leaves_ + leaf) >> (rank - 1);
  ranks_[node] = is_free ? rank : 0;
  for (node /= 2; node > 0; node /= 2, ++rank)
    ranks_[node] = joint_rank(ranks_[2 * node], ranks_[2 * node + 1], rank);
}

bool BlockPool::trim() {
  if (blocks_ > 0) return false;
  region_ = {};
  heap_.reset();
  memory_ = nullptr;
  ranks_ = std::vector<std::uint8_t>();
  return true;
}

}  // namespace rbmq::internal::native
