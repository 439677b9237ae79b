#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/transaction_runner.h"
#include "client/transaction_scan.h"
#include "sim/random.h"
#include "transactions/serial_history.h"

namespace nessie::test {

/// What the clients of a simulation have asked and been told.
struct SerialHistory {
  std::vector<TransactionEvent> events;
  std::int64_t clock = 0;  ///< Orders the starts and the ends.
  std::int64_t last_value = 0;
  std::uint64_t commits = 0;
  std::uint64_t conflicts = 0;
  std::uint64_t refusals = 0;    ///< Errors that promise no effect.
  std::uint64_t moved_keys = 0;  ///< From one meganode to another.
  std::string last_error;
};

/// A read of the table's keys from number `first` up to `end`.
struct RangePlan {
  unsigned first = 0;
  unsigned end = 0;
  RangeOptions options{};
};

/// What a transaction is to do. It reads, and then writes.
struct TransactionPlan {
  std::vector<unsigned> reads{};
  std::optional<RangePlan> range{};
  bool one_by_one = false;
  std::vector<unsigned> puts{};
  std::vector<unsigned> erasures{};
  /// Erases the keys that it found, and puts the key after the last of them, or else the first.
  bool passes_token = false;
};

/// Runs one transaction or single operation at a time on an engine, and records each.
class SimulatedCaller {
 public:
  /// The keys from number `hashed_keys` on, of which there are at most ten in all, are in a table.
  SimulatedCaller(internal::Engine& engine, SerialHistory& history, std::uint64_t seed,
                  unsigned hashed_keys)
      : engine_(engine), history_(history), random_(seed), hashed_keys_(hashed_keys) {
    runner_.open(engine.context(), nullptr);
  }

  [[nodiscard]] bool busy() const { return busy_; }
  /// It is retried until it commits or fails.
  void start(TransactionPlan plan);
  void start_single(unsigned key);

 private:
  [[nodiscard]] std::string draw_value(unsigned key, TransactionEvent& event);
  [[nodiscard]] Operation placed(Operation operation, unsigned key) const;
  void attempt();
  void read_from(std::size_t first);
  void read_range();
  void note_range(const RangePlan& range, TransactionEvent& event) const;
  void commit();
  void end(std::size_t position, const std::optional<Error>& error);

  internal::Engine& engine_;
  SerialHistory& history_;
  rocket::sim::Random random_;
  const unsigned hashed_keys_;
  internal::TransactionRunner runner_;
  std::optional<internal::TransactionScan> scan_;
  std::vector<Access> scanned_;
  bool busy_ = false;
  TransactionPlan plan_;
  std::int64_t began_ = 0;
  std::vector<std::string> keys_;
  std::vector<std::string> values_;
  std::vector<Operation> operations_;
};

}  // namespace nessie::test
