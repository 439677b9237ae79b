#pragma once

#include <deque>
#include <string>
#include <vector>

#include "client/table_scan.h"

namespace nessie::internal {

class TransactionRunner;

/// What stands behind a transaction's `Cursor`. It merges the transaction's own writes into the
/// store's pages, and notes in the state how far its user has come, which the commit then checks.
class TransactionScan final : public TableScan {
 public:
  /// `runner` must outlive its use.
  TransactionScan(TransactionRunner& runner, std::string_view table, const KeyRange& keys,
                  const RangeOptions& options);

  /// Gives one entry at a time, so that a loop which stops early depends on no later key.
  [[nodiscard]] Cursor::Page next_page() override;
  [[nodiscard]] Result<void> start(Engine& engine, std::function<void(Cursor::Page)> done) override;

  /// Takes up to `wanted` entries, and reads pages until it has any or has reached the end. An
  /// error fails the transaction.
  Task<> gather(Context& context, TableRunner& tables, std::size_t wanted);

 private:
  [[nodiscard]] Result<void> check_usable() const;
  [[nodiscard]] Cursor::Page gathered() const;
  /// Takes what it can without reading. Returns whether the caller has its answer.
  [[nodiscard]] bool take_entries(std::size_t wanted);
  /// Moves past the store's next entry or the next write, and returns false if there is neither.
  [[nodiscard]] bool take_entry();
  /// Notes that the range has been read up to and including `key`, or without one to its end.
  void pass(std::optional<std::string_view> key);

  TransactionRunner& runner_;
  const std::uint64_t attempt_;
  const std::string name_;
  const RangeOptions wants_;
  OwnedBounds unread_;               ///< What the user has yet to come to.
  std::optional<std::size_t> read_;  ///< Its position among the state's ranges.
  std::size_t given_ = 0;
  std::size_t hidden_ = 0;  ///< Keys that the transaction has erased, and that it has passed.
  bool ended_ = false;
  std::size_t next_ = 0;  ///< In the page.
  std::vector<TableEntry> entries_;
  /// Of the transaction's own keys and values among those, which the user may write meanwhile.
  std::deque<std::string> copies_;
  std::size_t copied_bytes_ = 0;
  std::string scratch_;
};

}  // namespace nessie::internal
