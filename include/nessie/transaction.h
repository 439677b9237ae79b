#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "nessie/operation.h"
#include "nessie/table.h"
#include "rocketnet/export.h"

namespace nessie {
namespace internal {
class TransactionRunner;
}  // namespace internal

/// An ordered table as a transaction sees it, with that transaction's own writes. Its calls are
/// `Transaction`'s. A table that does not exist is empty, and the commit of a put creates it.
///
/// Neither it nor its cursors may be used once the transaction has been destroyed.
class ROCKET_EXPORT TransactionTable {
 public:
  [[nodiscard]] const std::string& name() const { return name_; }

  /// Runs the operation in this table, whatever its `table` says.
  [[nodiscard]] Result<Outcome> run(Operation operation) const;
  [[nodiscard]] Result<std::string> get(std::string_view key) const;
  [[nodiscard]] Result<std::int64_t> increment(std::string_view key, std::int64_t delta = 1,
                                               Expiry expiry = kKeepExpiry) const;
  void put(std::string_view key, std::string_view value, Expiry expiry = kNever) const;
  void erase(std::string_view key) const;

  /// The commit fails if a key has entered, left or changed in the part of the range that the
  /// cursor has passed: up to the last entry that it gave, or all of it once it has found no more.
  /// An error of the cursor is also the transaction's, and the commit ends its use. If a session
  /// began the transaction, read it with `Session::start`.
  [[nodiscard]] Cursor range(const KeyRange& keys = {}, const RangeOptions& options = {}) const;
  [[nodiscard]] Cursor prefix(std::string_view start, const RangeOptions& options = {}) const {
    return range({.prefix = start}, options);
  }

 private:
  friend class Transaction;
  TransactionTable(internal::TransactionRunner& runner, std::string_view name)
      : runner_(&runner), name_(name) {}

  internal::TransactionRunner* runner_;
  std::string name_;
};

/// Operations on any keys, hashed or in tables, that take effect together or not at all. Committed
/// transactions and single operations are strictly serializable. `Client::transact` runs one and
/// retries it; `Client::begin` and `Session::begin` give one to drive by hand.
///
/// It is optimistic. Reads go to the store and lock nothing, writes stay here until the commit, and
/// later operations see them. So until the commit succeeds, reads of different keys may disagree,
/// and versions are provisional. Dropping it before then changes nothing.
///
/// An operation that is refused by what its key holds (kNotFound, kExists, an increment of what is
/// no number, a buffer that is too short) has no effect, and the transaction goes on. Any other
/// error is also that of every later operation and of the commit. It may have 1,048,576 keys, those
/// in its ranges included, read 120 MiB and write 120 MiB.
///
/// Use it from one thread at a time. It must not outlive its client.
class ROCKET_EXPORT Transaction {
 public:
  Transaction(Transaction&& other) noexcept;
  Transaction& operator=(Transaction&& other) noexcept;
  ~Transaction();

  /// As `Client::run`, but values are copied. A write that takes the store's default scheme reports
  /// `none`. If a session began the transaction, then an operation that would have to read a key
  /// fails with kInvalidArgument: give it to `Session::start`.
  [[nodiscard]] Result<Outcome> run(Operation operation);
  /// Reads all the keys at once, and then runs the operations in order.
  void run(std::span<Operation> batch);

  [[nodiscard]] Result<std::string> get(std::string_view key);
  [[nodiscard]] Result<std::int64_t> increment(std::string_view key, std::int64_t delta = 1,
                                               Expiry expiry = kKeepExpiry);
  /// These two read nothing, so they cause no conflict, and the commit reports any error.
  /// To learn whether an erased key was there, run `Operation::erase`.
  void put(std::string_view key, std::string_view value, Expiry expiry = kNever);
  void erase(std::string_view key);

  [[nodiscard]] TransactionTable table(std::string_view name) { return {*runner_, name}; }

  /// Makes the writes, if every key and range that was read is still as it was. Whatever the
  /// result, the transaction is then empty, and can be used again.
  ///
  /// | Error       | Meaning                                                        | Took effect |
  /// |-------------|----------------------------------------------------------------|-------------|
  /// | kAborted    | A conflict. Run it again on this object; it has backed off.    | no          |
  /// | kWouldBlock | Conflicts went on for the client's timeout.                    | no          |
  /// | kTimeout    | No answer came.                                                | perhaps     |
  /// | Others      | As for an `Operation`.                                         | no          |
  [[nodiscard]] Result<void> commit();
  /// Leaves the commit only the reads to check. Do that before acting on what was read, such as a
  /// balance that is too low, when nothing is to be written.
  void discard_writes();

 private:
  friend class Client;
  friend class Session;
  friend class internal::TransactionRunner;
  explicit Transaction(std::unique_ptr<internal::TransactionRunner> runner);
  std::unique_ptr<internal::TransactionRunner> runner_;
};

}  // namespace nessie
