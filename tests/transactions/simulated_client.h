#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/transaction_runner.h"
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
  std::uint64_t refusals = 0;  ///< Errors that promise no effect.
  std::string last_error;
};

/// What a transaction is to do. It reads, and then writes.
struct TransactionPlan {
  std::vector<unsigned> reads{};
  bool one_by_one = false;
  std::vector<unsigned> puts{};
  std::vector<unsigned> erasures{};
  /// Erases the keys that it found, and puts the key after the last of them, or else the first.
  bool passes_token = false;
};

/// Runs one transaction or single operation at a time on an engine, and records each.
class SimulatedCaller {
 public:
  SimulatedCaller(internal::Engine& engine, SerialHistory& history, std::uint64_t seed)
      : engine_(engine), history_(history), random_(seed) {
    runner_.open(engine.context(), nullptr);
  }

  [[nodiscard]] bool busy() const { return busy_; }
  /// It is retried until it commits or fails.
  void start(TransactionPlan plan);
  void start_single(unsigned key);

 private:
  [[nodiscard]] std::string draw_value(unsigned key, TransactionEvent& event);
  void attempt();
  void read_from(std::size_t first);
  void commit();
  void end(std::size_t position, const std::optional<Error>& error);

  internal::Engine& engine_;
  SerialHistory& history_;
  rocket::sim::Random random_;
  internal::TransactionRunner runner_;
  bool busy_ = false;
  TransactionPlan plan_;
  std::int64_t began_ = 0;
  std::vector<std::string> keys_;
  std::vector<std::string> values_;
  std::vector<Operation> operations_;
};

}  // namespace nessie::test
