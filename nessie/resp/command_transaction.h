#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "client/transaction_runner.h"
#include "resp/redis_handler.h"

namespace nessie::internal::redis {

/// Makes commands take effect together. While it lives, its handler's operations are part of one
/// transaction, and the replies are held back, since an attempt may have to be made again.
class CommandTransaction {
 public:
  explicit CommandTransaction(RedisHandler& handler);
  CommandTransaction(const CommandTransaction&) = delete;
  CommandTransaction& operator=(const CommandTransaction&) = delete;
  ~CommandTransaction();

  /// Runs `attempt` and commits, until that meets no conflict. After a success, the state still
  /// shows what was read. Errors: those of `Transaction::commit`.
  Task<Result<void>> run(std::function<Task<>()> attempt);

  [[nodiscard]] TransactionRunner& runner() { return TransactionRunner::of(transaction_); }
  [[nodiscard]] TransactionState& state() { return runner().state(); }

  // To be awaited.
  /// As `RedisHandler::run`.
  RedisHandler::Wait run_operations(std::span<Operation> operations);
  /// Reads the keys that the state has queued.
  RedisHandler::Wait fetch();

  /// A put that reads nothing. An error fails the transaction.
  void put(Operation operation);
  /// Fails the transaction if its replies are too long to hold. Returns whether it can go on.
  bool is_sound();

  HeldReplies replies;

 private:
  RedisHandler& handler_;
  Transaction transaction_;
};

/// A command that needs a transaction. It replies as any other does.
using TransactionalCommand = Task<> (*)(RedisHandler&, CommandTransaction&, Words);

/// Runs it as a transaction of its own.
Task<> run_alone(RedisHandler& handler, Words words, TransactionalCommand command);

/// Runs it as part of the EXEC that is under way, or else alone.
template <TransactionalCommand kCommand>
Task<> atomically(RedisHandler& handler, Words words) {
  if (handler.transaction == nullptr) return run_alone(handler, words, kCommand);
  return kCommand(handler, *handler.transaction, words);
}

}  // namespace nessie::internal::redis
