#pragma once

#include <coroutine>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "resp/backend.h"
#include "resp/connection.h"
#include "resp/held_replies.h"
#include "resp/watched_keys.h"

namespace nessie::internal::redis {

namespace resp = rocketnet::resp;
using resp::is_word;
using resp::parse_integer;
using resp::Words;

class CommandTransaction;
class RedisHandler;

/// A command of Redis's. `run` answers it, and only one runs at a time on a connection.
struct Command {
  resp::CommandSpec spec;
  Task<> (*run)(RedisHandler&, Words) = nullptr;
  /// The fast path of the commonest commands. If the words are just one get or put, it returns that
  /// operation, which needs no coroutine and can overlap others.
  std::optional<Operation> (*as_operation)(Words) = nullptr;

  [[nodiscard]] bool uses_store() const {
    return (spec.flags & (resp::CommandSpec::kReadOnly | resp::CommandSpec::kWrite)) != 0;
  }
  /// Whether these words write their keys without reading them.
  [[nodiscard]] bool only_overwrites(Words words) const {
    const auto operation = as_operation != nullptr ? as_operation(words) : std::nullopt;
    return operation ? operation->verb == Verb::kPut : spec.name == "mset";
  }
};

/// One Redis connection's commands, and what they wait for.
class RedisHandler final : public resp::Handler {
 public:
  /// Up to `window` operations of a pipeline may be under way at once.
  RedisHandler(Backend& backend, std::span<const Command> commands, resp::Connection& connection,
               std::size_t window)
      : backend_(backend), commands_(commands), connection_(connection), pending_(window) {}

  [[nodiscard]] resp::CommandStatus on_command(std::size_t command, Words words) override;
  [[nodiscard]] bool may_queue(std::size_t command, Words words) override;
  void on_drained() override { end_wait(); }
  void on_batch_end() override { watched = {}; }
  void on_close() override { closed_ = true; }
  [[nodiscard]] std::size_t held_bytes() const override {
    return watched.bytes + replayed_.allocated_bytes();
  }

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
  /// Takes one of the `KeyLocks`, unless a transaction is under way: that has taken its own.
  Wait lock(std::size_t number);
  /// Waits only if the client is far behind with reading.
  Wait room_to_reply();

  /// Waits for one call of `end_wait`.
  Wait begin_wait() {
    ++waits_;
    return {*this};
  }
  void end_wait();
  void unlock(std::size_t number);

  [[nodiscard]] const Command& command(std::size_t number) const { return commands_[number]; }
  /// Runs a command as part of another.
  Task<> run_command(const Command& command, Words words);
  /// Answers an EXEC that has committed. Its commands come again, and those that use the store are
  /// only given these replies.
  void replay_with(HeldReplies replies);

  [[nodiscard]] resp::Writer reply();
  /// Answers a get, whose destination was `value`, or a put.
  void reply_to(const Operation& operation, std::string&& value);
  /// Replies with `value`, without a copy if it is large.
  void reply_value(std::string value);
  /// The text of the error reply for what the store said, which is counted.
  [[nodiscard]] std::string error_reply(const Error& error);
  /// In a transaction, this fails all of it.
  void reply_failure(const Error& error);
  void refuse(std::string_view text) { reply().error(text); }

  [[nodiscard]] Backend& backend() const { return backend_; }
  [[nodiscard]] resp::Connection& connection() const { return connection_; }
  /// Nobody will see a reply any more.
  [[nodiscard]] bool closed() const { return closed_; }

  CommandTransaction* transaction = nullptr;  ///< Set by the one that is under way.
  WatchedKeys watched;

 private:
  struct PendingOperation {
    Operation operation;
    std::string value;
    bool done = false;
  };

  [[nodiscard]] resp::CommandStatus start_operation(Operation operation);
  void complete(PendingOperation& pending);
  Task<> run_operation(Operation operation);

  Backend& backend_;
  const std::span<const Command> commands_;
  resp::Connection& connection_;
  bool closed_ = false;

  std::vector<PendingOperation> pending_;
  std::size_t started_ = 0;
  std::size_t answered_ = 0;

  HeldReplies replayed_;

  std::size_t waits_ = 0;
  std::coroutine_handle<> suspended_;
  Task<> task_;
};

[[nodiscard]] inline bool is_full(const Error& error) {
  return error.code() == Errc::kNoMemory || error.code() == Errc::kLimit;
}

/// Whether a read or an erasure failed only because there is no such key.
[[nodiscard]] inline bool is_absent(const Result<Outcome>& result) {
  return !result && result.error().code() == Errc::kNotFound;
}

}  // namespace nessie::internal::redis
