#pragma once

#include <coroutine>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "resp/backend.h"
#include "resp/connection.h"

namespace nessie::internal::redis {

namespace resp = rocketnet::resp;
using resp::is_word;
using resp::parse_integer;
using resp::Words;

class RedisHandler;

/// A command of Redis's. `run` answers it, and only one runs at a time on a connection.
struct Command {
  resp::CommandSpec spec;
  Task<> (*run)(RedisHandler&, Words) = nullptr;
  /// The fast path of the commonest commands. If the words are just one get or put, it returns that
  /// operation, which needs no coroutine and can overlap others.
  std::optional<Operation> (*as_operation)(Words) = nullptr;
};

/// One Redis connection's commands, and what they wait for.
class RedisHandler final : public resp::Handler {
 public:
  /// Up to `window` operations of a pipeline may be under way at once.
  RedisHandler(Backend& backend, std::span<const Command> commands, resp::Connection& connection,
               std::size_t window)
      : backend_(backend), commands_(commands), connection_(connection), pending_(window) {}

  [[nodiscard]] resp::CommandStatus on_command(std::size_t command, Words words) override;
  void on_drained() override { end_wait(); }
  void on_close() override { closed_ = true; }

  struct [[nodiscard]] Wait {
    RedisHandler& handler;
    [[nodiscard]] bool await_ready() const { return handler.waits_ == 0; }
    void await_suspend(std::coroutine_handle<> handle) { handler.suspended_ = handle; }
    void await_resume() const {}
  };

  // To be awaited.
  /// Runs them together, and fills each `result`.
  Wait run(std::span<Operation> operations);
  Wait run(Operation& operation) { return run({&operation, 1}); }
  /// Runs `work` on the thread that may make the client's blocking calls.
  Wait run_in_background(std::function<void()> work);
  /// Locks `key`. Call `backend().key_locks.unlock` afterwards.
  Wait lock_key(std::string_view key);
  /// Waits only if the client is far behind with reading.
  Wait room_to_reply();

  [[nodiscard]] resp::Writer reply() { return connection_.reply(); }
  /// Replies with `value`, without a copy if it is large.
  void reply_value(std::string value);
  /// The text of the error reply for what the store said, which is counted.
  [[nodiscard]] std::string error_reply(const Error& error);
  void reply_failure(const Error& error) { refuse(error_reply(error)); }
  void refuse(std::string_view text) { reply().error(text); }

  [[nodiscard]] Backend& backend() const { return backend_; }
  [[nodiscard]] resp::Connection& connection() const { return connection_; }
  /// Nobody will see a reply any more.
  [[nodiscard]] bool closed() const { return closed_; }

 private:
  struct PendingOperation {
    Operation operation;
    std::string value;
    bool done = false;
  };

  [[nodiscard]] resp::CommandStatus start_operation(Operation operation);
  void complete(PendingOperation& pending);
  void end_wait();

  Backend& backend_;
  const std::span<const Command> commands_;
  resp::Connection& connection_;
  bool closed_ = false;

  std::vector<PendingOperation> pending_;
  std::size_t started_ = 0;
  std::size_t answered_ = 0;

  std::size_t waits_ = 0;
  std::coroutine_handle<> suspended_;
  Task<> task_;
};

/// Whether a read or an erasure failed only because there is no such key.
[[nodiscard]] inline bool is_absent(const Result<Outcome>& result) {
  return !result && result.error().code() == Errc::kNotFound;
}

}  // namespace nessie::internal::redis
