#include "resp/redis_handler.h"

namespace nessie::internal::front {

resp::CommandStatus RedisHandler::on_command(std::size_t command, Words words) {
  const Command& chosen = commands_[command];
  if (chosen.as_operation != nullptr) {
    if (auto operation = chosen.as_operation(words)) return launch(std::move(*operation));
  }
  if (launched_ > 0) return resp::CommandStatus::kRetry;
  task_ = chosen.run(*this, words);
  if (!task_.done()) return resp::CommandStatus::kPending;
  task_ = {};
  return resp::CommandStatus::kDone;
}

resp::CommandStatus RedisHandler::launch(Operation operation) {
  Flight& flight = flights_[launched_++];
  flight.operation = std::move(operation);
  if (flight.operation.verb == Verb::kGet) {
    flight.value = backend_.values.take();
    flight.operation.text = &flight.value;
  }
  backend_.start(flight.operation, [this, &flight](Operation&) { land(flight); });
  return launched_ == flights_.size() ? resp::CommandStatus::kPending
                                      : resp::CommandStatus::kOverlapping;
}

void RedisHandler::land(Flight& flight) {
  flight.landed = true;
  while (answered_ < launched_ && std::exchange(flights_[answered_].landed, false)) {
    auto& [operation, value, landed] = flights_[answered_];
    const bool reads = operation.verb == Verb::kGet;
    if (operation.result && reads) {
      reply_value(std::move(value));
    } else if (operation.result) {
      reply().ok();
    } else {
      is_absent(operation.result) ? void(reply().null()) : reply_failure(operation.result.error());
      if (reads) backend_.values.give(std::move(value));
    }
    if (++answered_ == launched_) answered_ = launched_ = 0;
    connection_.finish();
  }
}

RedisHandler::Wait RedisHandler::run(std::span<Operation> operations) {
  waits_ += operations.size();
  for (Operation& operation : operations) {
    backend_.start(operation, [this](Operation&) { end_wait(); });
  }
  return {*this};
}

RedisHandler::Wait RedisHandler::run_aside(std::function<void()> work) {
  ++waits_;
  backend_.run_aside(std::move(work), [this] { end_wait(); });
  return {*this};
}

RedisHandler::Wait RedisHandler::turn_at(std::string_view key) {
  if (!backend_.key_queues.enter(key, [this] { end_wait(); })) ++waits_;
  return {*this};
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
  std::exchange(parked_, {}).resume();
  if (!task_.done()) return;
  task_ = {};
  connection_.finish();
}

void RedisHandler::reply_value(std::string value) {
  constexpr std::size_t kLargestCopy = 16 * kKiB;
  // A string that is much too large for its value would hold more memory than the reply counts for.
  if (value.size() > kLargestCopy && value.capacity() <= 4 * value.size()) {
    const auto shared = backend_.values.share(std::move(value));
    return connection_.reply_bulk(*shared, shared);
  }
  reply().bulk(value);
  backend_.values.give(std::move(value));
}

std::string RedisHandler::explain(const Error& error) {
  backend_.failures.fetch_add(1, std::memory_order_relaxed);
  const bool full = error.code() == Errc::kNoMemory || error.code() == Errc::kLimit;
  return std::string(full ? "OOM " : "ERR ").append(error.message());
}

}  // namespace nessie::internal::front
