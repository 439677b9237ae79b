#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "client/engine_pool.h"
#include "client/transaction_state.h"
#include "client/transaction_steps.h"

namespace nessie::internal {

class TransactionRoutes;
class TransactionScan;

inline Error transaction_of_other_store() {
  return {Errc::kInvalidArgument, "the transaction was begun on another store"};
}

/// The error of a read. Only a commit may time out, since that says that it may have taken effect.
inline Error without_effect(const Error& error) {
  return error.code() == Errc::kTimeout ? Error(Errc::kPeerLost, error.message()) : error;
}

inline Error transaction_busy() {
  return {Errc::kInvalidArgument, "a call on the transaction is open; wait for its callback"};
}

/// What stands behind a `Transaction`: it reads keys into the state, and checks and commits it.
/// Between its steps it is tied to no engine.
class TransactionRunner final : private MultiKeyWork {
 public:
  /// `open` resets them.
  struct Options {
    Duration timeout{};  ///< How long conflicts may go on.
    std::size_t max_read_bytes = kMaxTransactionBytes;
    /// Every read that finds no key is to give `KeyStamp::absence`, even at a cost.
    bool stamps_absences = false;
    /// A commit that succeeds leaves the state to be looked at, until `reset`.
    bool keeps_state = false;
  };

  [[nodiscard]] static TransactionRunner& of(Transaction& transaction) {
    return *transaction.runner_;
  }

  /// Starts afresh. Without `engines`, the blocking calls cannot reach the store.
  void open(Context& context, EnginePool* engines);
  void open(EnginePool& engines);
  /// Empties the state, and forgets the conflicts.
  void reset();

  // The blocking calls.
  void run_batch(std::span<Operation> batch);
  [[nodiscard]] Result<Outcome> run_one(Operation operation);
  /// As `TransactionScan::gather`.
  void run_scan(TransactionScan& scan, std::size_t wanted);
  [[nodiscard]] Result<void> commit();

  // These two have no result of their own, so the commit has to tell of a call that came too soon.
  void put(const Operation& operation);
  void erase(std::string_view key, std::optional<std::string_view> table);

  // Each needs room in the engine for an operation, and that no step is open.
  /// Reads what is queued in the state and what `batch` needs, and then applies that.
  void start_batch(Engine& engine, std::span<Operation> batch, std::function<void()> done);
  void start_scan(Engine& engine, TransactionScan& scan, std::size_t wanted,
                  std::function<void()> done);
  void start_commit(Engine& engine, std::function<void(Result<void>)> done);
  [[nodiscard]] bool busy() const { return phase_ != Phase::kIdle; }

  [[nodiscard]] TransactionState& state() { return state_; }
  /// How many keys the last commit erased that had been there.
  [[nodiscard]] std::size_t erased() const { return erased_; }

  Options options;

 private:
  enum class Phase : std::uint8_t { kIdle, kReading, kScanning, kCommitting, kBackingOff };
  /// What is done with each key of `pass_`.
  enum class Pass : std::uint8_t { kFetch, kFetchRest, kStampAbsence, kCompare };

  void list_keys(std::vector<KeyUse>& uses) override;
  Task<> run(Engine& engine, OperationRunner& runner) override;
  void finish(Engine& engine) override;
  /// Fails the transaction if the blocking calls cannot reach the store.
  [[nodiscard]] bool can_block();
  void await_step(Engine& engine);

  // transaction_runner_reads.cc
  Task<> fetch(Engine& engine, OperationRunner& runner);
  Task<> fetch_snapshot(Cluster& cluster, OperationRunner& runner);
  Task<> check_reads(Engine& engine, OperationRunner& runner);
  Task<> run_pass(Engine& engine, OperationRunner& runner, Pass pass);
  Task<> read_in_turn(Engine& engine, OperationRunner& runner, Pass pass);
  [[nodiscard]] std::size_t value_limit(const TransactionKey& key, Pass pass) const;
  void take_read(TransactionKey& key, Pass pass, const Operation& read, std::uint64_t absence);
  template <class Wanted>
  void select_keys(Wanted wanted);

  // transaction_runner_commit.cc
  Task<> run_commit(Engine& engine, OperationRunner& runner);
  /// Has a node check the reads, and make the writes.
  Task<> ask_to_commit(Cluster& cluster, OperationRunner& runner);
  /// The same where tables are involved, whose keys it follows as they move.
  Task<Result<void>> commit_with_tables(Cluster& cluster, TableRunner& tables);
  /// Fills `steps_`, and `pass_` with their keys. Returns false if they could only fail.
  [[nodiscard]] bool encode_commit(Context& context, TransactionRoutes* routes);
  [[nodiscard]] std::size_t max_reply_bytes() const {
    return options.max_read_bytes + pass_.size() * sizeof(StepResult);
  }
  /// Calls `visit` with each key that `reply_` has a result for. False if it is malformed.
  [[nodiscard]] bool for_each_result(
      bool with_values,
      const std::function<void(TransactionKey&, const Outcome&, std::string_view)>& visit);
  void note_conflict(Context& context);
  void release_buffers();

  TransactionState state_;
  EnginePool* engines_ = nullptr;
  Phase phase_ = Phase::kIdle;
  std::span<Operation> batch_;
  TransactionScan* scan_ = nullptr;
  std::size_t scan_entries_ = 0;
  std::function<void()> on_read_;
  std::function<void(Result<void>)> on_commit_;
  Result<void> verdict_;  ///< Of the commit so far.
  std::size_t erased_ = 0;

  std::vector<std::uint32_t> pass_;  ///< Positions among the state's keys.
  std::size_t next_ = 0;             ///< In `pass_`.
  std::string steps_;
  std::string reply_;

  unsigned conflicts_ = 0;
  Time give_up_at_{};
  Duration pause_{};
  bool wants_snapshot_ = false;
  bool dropped_write_ = false;  ///< A write came while a step was open.
};

inline Error transaction_conflict() {
  return {Errc::kAborted, "another client changed a key that the transaction read; run it again"};
}

}  // namespace nessie::internal
