#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "nessie/operation.h"
#include "rocketnet/export.h"

namespace nessie {
namespace internal {
class TransactionRunner;
}  // namespace internal

/// Operations on any keys that take effect together or not at all. Committed transactions and
/// single operations are strictly serializable. `Client::transact` runs one and retries it;
/// `Client::begin` and `Session::begin` give one to drive by hand.
///
/// It is optimistic. Reads go to the store and lock nothing, writes stay here until the commit, and
/// later operations see them. So until the commit succeeds, reads of different keys may disagree,
/// and versions are provisional. Dropping it before then changes nothing.
///
/// An operation that is refused by what its key holds (kNotFound, kExists, an increment of what is
/// no number, a buffer that is too short) has no effect, and the transaction goes on. Any other
/// error is also that of every later operation and of the commit. It may have 1,048,576 keys, read
/// 120 MiB and write 120 MiB.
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

  /// Makes the writes, if every key that was read is still as it was. Whatever the result, the
  /// transaction is then empty, and can be used again.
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
