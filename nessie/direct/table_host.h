#pragma once

#include <memory>

#include "direct/compactor.h"
#include "direct/table_blocks.h"

namespace nessie::internal {

/// The tables of a direct shard. Only homes write tables, so they lie in an `OwnedShard`, whose
/// cells are lent to it from the direct shard's region. That is made when it is first needed.
///
/// The tasks of both engines must be cancelled before it ends.
class TableHost final : private Ownership {
 public:
  /// The arguments must outlive it. The tables' tasks run on the scheduler of `serving`.
  TableHost(Engine& serving, SpanProcessor& spans, Compactor& compactor, const NodeOptions& options)
      : serving_(serving), spans_(spans), compactor_(compactor), options_(options) {}

  /// Errors: kNoMemory.
  [[nodiscard]] Result<OwnedShard*> open() {
    if (shard_) return shard_.get();
    return create();
  }
  /// Null until it has been opened.
  [[nodiscard]] OwnedShard* shard() { return shard_.get(); }

  /// As `StoreMember`'s.
  void advance();
  [[nodiscard]] Duration time_to_next_deadline();

  [[nodiscard]] bool empty() const { return !shard_ || shard_->index().item_count() == 0; }
  /// From now on it takes no keys while it is empty, so that the node can leave without any.
  void close_if_empty() { closing_ = true; }
  /// Adds the tables' share to what the direct shard has counted.
  void add_statistics_to(NodeStatistics& sum) const;

 private:
  [[nodiscard]] Result<OwnedShard*> create();
  [[nodiscard]] Losses& losses() const { return spans_.memory().table_losses(); }

  [[nodiscard]] Result<void> check_serving(Time now) const override;
  [[nodiscard]] Result<Scheme> choose_scheme(std::optional<Scheme> requested) const override;
  [[nodiscard]] bool may_have_lost(std::uint64_t hash) const override;
  [[nodiscard]] bool had_predecessor() const override { return losses().was_wiped(); }
  void note_erased(std::uint64_t hash) override;
  [[nodiscard]] std::optional<SharedMemory> shared_memory() const override;

  Engine& serving_;
  SpanProcessor& spans_;
  Compactor& compactor_;
  const NodeOptions& options_;
  std::unique_ptr<TableBlocks> blocks_;
  std::unique_ptr<OwnedShard> shard_;
  Time advance_at_ = Time::max();
  bool closing_ = false;
  mutable std::uint32_t hashed_blocks_ = 0;  ///< As last counted.
  mutable Time count_again_at_{};
};

}  // namespace nessie::internal
