#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "rbmq/common/types.h"
#include "rocketnet/region.h"

namespace rbmq::internal::native {

/// A buddy allocator for a client's batches, in memory that a transport can use in place. It takes
/// that memory when it is first needed, and prefers low addresses, so that a light load touches few
/// pages. One thread at a time may use it, and it must outlive its blocks.
class BlockPool {
 public:
  static constexpr std::size_t kMinBlockBytes = kKiB;

  /// Owns its memory.
  class Block {
   public:
    Block() = default;
    /// One on the heap, for what no pool can hold.
    explicit Block(std::size_t bytes);
    Block(Block&& other) noexcept { *this = std::move(other); }
    Block& operator=(Block&& other) noexcept;
    ~Block();

    explicit operator bool() const { return !bytes_.empty(); }
    [[nodiscard]] MutableBytes bytes() const { return bytes_; }
    [[nodiscard]] bool is_on_heap() const { return heap_ != nullptr; }
    /// Gives back what it can of the room after its first `bytes`, which stay in place.
    void shrink(std::size_t bytes);

   private:
    friend class BlockPool;
    BlockPool* pool_ = nullptr;
    MutableBytes bytes_;
    std::unique_ptr<std::byte[]> heap_;
  };

  explicit BlockPool(std::size_t bytes);
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;

  /// The largest block that it gives when it is empty.
  [[nodiscard]] std::size_t largest_block() const;
  /// A block of `wanted` bytes, or of fewer but at least `needed`, or else none.
  [[nodiscard]] Block take(std::size_t needed, std::size_t wanted);
  /// Gives its memory back to the system, if no block is in use. Returns whether it holds none.
  bool trim();

 private:
  void take_memory();
  /// Sets the node of a block as free or as used, and corrects the nodes above it.
  void mark(MutableBytes block, bool is_free);

  const std::size_t leaves_in_use_;
  const std::size_t leaves_;  ///< The next power of two.
  rocketnet::Region region_;
  std::unique_ptr<std::byte[]> heap_;  ///< If no region could be made.
  std::byte* memory_ = nullptr;
  /// A binary tree from index 1. Each node has the rank of the largest free block below it: 0 for
  /// none, 1 for `kMinBlockBytes`, 2 for twice that. The nodes inside a used block read as free.
  std::vector<std::uint8_t> ranks_;
  std::size_t blocks_ = 0;
};

}  // namespace rbmq::internal::native
