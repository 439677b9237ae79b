#include "resp/redis_handler.h"

#include "resp/command_rights.h"
#include "resp/command_transaction.h"

namespace nessie::internal::redis {

resp::CommandStatus RedisHandler::on_command(std::size_t command, Words words) {
  const Command& chosen = commands_[command];
  if (replayed_.has_reply() && chosen.uses_store()) [[unlikely]] {
    replayed_.send_next(connection_.reply());
    return resp::CommandStatus::kDone;
  }
  if (!connection_.rights().is_full() && find_missing_right(connection_.rights(), chosen, words)) {
    if (started_ > 0) return resp::CommandStatus::kRetry;  // Replies keep their order.
    watched.broken = watched.broken || chosen.spec.name == "watch";
    (void)may_queue(command, words);
    return resp::CommandStatus::kDone;
  }
  if (chosen.as_operation != nullptr) {
    if (auto operation = chosen.as_operation(words)) return start_operation(std::move(*operation));
  }
  if (started_ > 0) return resp::CommandStatus::kRetry;
  task_ = chosen.run(*this, words);
  if (!task_.done()) return resp::CommandStatus::kPending;
  task_ = {};
  return resp::CommandStatus::kDone;
}

bool RedisHandler::may_queue(std::size_t command, Words words) {
  if (connection_.rights().is_full()) return true;
  const auto missing = find_missing_right(connection_.rights(), commands_[command], words);
  if (missing) connection_.reply_denied(missing->right, missing->name);
  return !missing;
}

resp::CommandStatus RedisHandler::start_operation(Operation operation) {
  PendingOperation& pending = pending_[started_++];
  pending.operation = std::move(operation);
  if (pending.operation.verb == Verb::kGet) {
    pending.value = backend_.values.take_uncleared();
    pending.operation.text = &pending.value;
  }
  backend_.start(pending.operation, [this, &pending](Operation&) { complete(pending); });
  return started_ == pending_.size() ? resp::CommandStatus::kPending
                                     : resp::CommandStatus::kOverlapping;
}

void RedisHandler::complete(PendingOperation& pending) {
  pending.done = true;
  while (answered_ < started_ && std::exchange(pending_[answered_].done, false)) {
    auto& [operation, value, done] = pending_[answered_];
    reply_to(operation, std::move(value));
    if (++answered_ == started_) answered_ = started_ = 0;
    connection_.finish();
  }
}

void RedisHandler::reply_to(const Operation& operation, std::string&& value) {
  const bool reads = operation.verb == Verb::kGet;
  if (operation.result && reads) {
    reply_value(std::move(value));
  } else if (operation.result) {
    reply().ok();
  } else {
    is_absent(operation.result) ? void(reply().null()) : reply_failure(operation.result.error());
    if (reads) backend_.values.recycle(std::move(value));
  }
}

Task<> RedisHandler::run_command(const Command& command, Words words) {
  if (command.as_operation != nullptr) {
    if (auto operation = command.as_operation(words)) return run_operation(std::move(*operation));
  }
  return command.run(*this, words);
}

Task<> RedisHandler::run_operation(Operation operation) {
  std::string value;
  if (operation.verb == Verb::kGet) {
    value = backend_.values.take_uncleared();
    operation.text = &value;
  }
  co_await run(operation);
  reply_to(operation, std::move(value));
}

void RedisHandler::replay_with(HeldReplies replies) {
  replayed_ = std::move(replies);
  connection_.run_batch();
}

RedisHandler::Wait RedisHandler::run(std::span<Operation> operations) {
  if (transaction != nullptr) return transaction->run_operations(operations);
  waits_ += operations.size();
  for (Operation& operation : operations) {
    backend_.start(operation, [this](Operation&) { end_wait(); });
  }
  return {*this};
}

RedisHandler::Wait RedisHandler::run_in_background(std::function<void()> work) {
  ++waits_;
  backend_.run_in_background(std::move(work), [this] { end_wait(); });
  return {*this};
}

RedisHandler::Wait RedisHandler::lock(std::size_t number) {
  if (transaction == nullptr && !backend_.key_locks.lock(number, [this] { end_wait(); })) ++waits_;
  return {*this};
}

void RedisHandler::unlock(std::size_t number) {
  if (transaction == nullptr) backend_.key_locks.unlock(number);
}

RedisHandler::Wait RedisHandler::room_to_reply() {
  if (connection_.backlogged()) {
    ++waits_;
    connection_.await_drain(connection_.unsent_bytes() / 2);
  }
  return {*this};
}

void RedisHandler::end_wait() {
  if (--waits_ > 0) return;
  std::exchange(suspended_, {}).resume();
  if (!task_.done()) return;
  task_ = {};
  connection_.finish();
}

resp::Writer RedisHandler::reply() {
  return transaction == nullptr ? connection_.reply()
                                : transaction->replies.writer(connection_.protocol());
}

void RedisHandler::reply_failure(const Error& error) {
  transaction == nullptr ? refuse(error_reply(error)) : transaction->state().fail_with(error);
}

void RedisHandler::reply_value(std::string value) {
  constexpr std::size_t kMaxCopyBytes = 16 * kKiB;
  // A string that is much too large for its value would hold more memory than the reply counts for.
  if (value.size() > kMaxCopyBytes && value.capacity() <= 4 * value.size() &&
      transaction == nullptr) {
    const auto shared = backend_.share(std::move(value));
    return connection_.reply_bulk(*shared, shared);
  }
  reply().bulk(value);
  backend_.values.recycle(std::move(value));
}

std::string RedisHandler::error_reply(const Error& error) {
  backend_.failures.fetch_add(1, std::memory_order_relaxed);
  const char* const code = error.code() == Errc::kDenied ? "NOPERM "
                           : is_full(error)              ? "OOM "
                                                         : "ERR ";
  return std::string(code).append(error.message());
}

}  // namespace nessie::internal::redis
