#include "resp/command_transaction.h"

#include <fmt/core.h>

namespace nessie::internal::redis {

CommandTransaction::CommandTransaction(RedisHandler& handler)
    : handler_(handler), transaction_(handler.backend().take_transaction()) {
  handler.transaction = this;
  runner().options = {.timeout = kConflictTimeout,
                      .max_read_bytes = handler.connection().max_held_bytes(),
                      .keeps_state = true};
}

CommandTransaction::~CommandTransaction() {
  handler_.transaction = nullptr;
  if (runner().busy()) return;  // The gateway is stopping.
  runner().reset();
  handler_.backend().recycle(std::move(transaction_));
}

Task<Result<void>> CommandTransaction::run(std::function<Task<>()> attempt) {
  Result<void> verdict;
  const auto on_commit = [this, &verdict](Result<void> result) {
    verdict = std::move(result);
    handler_.end_wait();
  };
  do {
    replies.clear();
    Task<> task = attempt();
    if (!task.done()) co_await std::move(task);
    handler_.connection().expect_reply(state().bytes_read() + replies.size());
    handler_.backend().commit(transaction_, on_commit);
    co_await handler_.begin_wait();
  } while (!verdict && verdict.error().code() == Errc::kAborted);
  // Whatever the command says from now on goes to the client.
  handler_.transaction = nullptr;
  co_return verdict;
}

RedisHandler::Wait CommandTransaction::run_operations(std::span<Operation> operations) {
  for (const Operation& operation : operations) state().plan(operation);
  if (!state().must_read()) {
    for (Operation& operation : operations) state().apply(operation);
    return {handler_};
  }
  handler_.backend().start(transaction_, operations, [this] { handler_.end_wait(); });
  return handler_.begin_wait();
}

RedisHandler::Wait CommandTransaction::fetch() {
  if (state().queue().empty()) return {handler_};
  handler_.backend().start(transaction_, {}, [this] { handler_.end_wait(); });
  return handler_.begin_wait();
}

void CommandTransaction::put(Operation operation) {
  state().plan(operation);
  state().apply(operation);
}

bool CommandTransaction::is_sound() {
  const std::size_t limit = handler_.connection().max_held_bytes();
  if (replies.size() > limit) {
    state().fail_with({Errc::kTooLarge,
                       fmt::format("the transaction's replies are over the limit of {}; split it",
                                   rocketnet::format_size(limit))});
  }
  return !state().failure();
}

Task<> run_alone(RedisHandler& handler, Words words, TransactionalCommand command) {
  CommandTransaction transaction(handler);
  const auto attempt = [&] { return command(handler, transaction, words); };
  const Result<void> committed = co_await transaction.run(std::ref(attempt));
  if (!committed) co_return handler.reply_failure(committed.error());
  transaction.replies.end_reply();
  transaction.replies.send_next(handler.reply());
}

}  // namespace nessie::internal::redis
