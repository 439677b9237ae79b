#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "resp/parser.h"
#include "resp/writer.h"

// The interface that a product implements to serve commands on a Redis port. Everything here
// belongs to the thread of the server's worker.

namespace rocketnet::resp {

class Connection;

/// A command, as the server checks it and as COMMAND describes it.
struct CommandSpec {
  enum Flag : std::uint8_t {
    kReadOnly = 1,
    kWrite = 2,
    kPubSub = 4,
    kWhileSubscribed = 8,  ///< Allowed on a RESP2 connection that has subscriptions.
    kOverlaps = 16,        ///< May be offered while earlier commands are `kOverlapping`.
    kNoAuth = 32,
    kNotQueued = 64,  ///< Runs at once even after MULTI.
  };

  std::string_view name;  ///< In lower case, and at most 16 bytes.
  int arity = -1;         ///< How many words, with the name. -N means N or more.
  unsigned flags = 0;
  int first_key = 0;
  int last_key = 0;  ///< -1 is the last word.
  int key_step = 0;
};

// Redis's own texts, which clients match.
inline constexpr std::string_view kSyntaxError = "ERR syntax error";
inline constexpr std::string_view kNotAnInteger = "ERR value is not an integer or out of range";
inline constexpr std::string_view kDiscarded = "EXECABORT Transaction discarded";
[[nodiscard]] std::string wrong_arity(std::string_view command);
/// How much of a client's word an error repeats.
inline constexpr std::size_t kQuotedBytes = 128;

/// How far a handler got with a command. `resume` and `finish` are calls of `Connection`.
enum class CommandStatus : std::uint8_t {
  kDone,
  /// It has not begun. Nothing more is read, and it is offered again after `resume` or `finish`.
  kRetry,
  /// It has begun. Its words stay valid, and nothing else is offered, until `finish`.
  kPending,
  /// The same, but `kOverlaps` commands may follow meanwhile; the handler keeps replies in order.
  /// The words' bytes stay valid, but not the span.
  kOverlapping,
};

using Fields = std::vector<std::pair<std::string, std::string>>;

struct InfoSection {
  std::string name;  ///< As in "Keyspace". Fields join the server's section of that name, if any.
  Fields fields;
};

/// A service's state for one connection. It is destroyed after `on_close` and the last `finish`,
/// or without either when the server is.
class Handler {
 public:
  virtual ~Handler() = default;

  /// `command` is its place in `Service::commands`. The password and the arity have been checked.
  /// Unless the status says otherwise, the words last only for the call.
  [[nodiscard]] virtual CommandStatus on_command(std::size_t command, Words words) = 0;
  /// Whether a command may be queued after MULTI. If not, it has called `reply_denied`.
  [[nodiscard]] virtual bool may_queue(std::size_t /*command*/, Words /*words*/) { return true; }
  virtual void on_drained() {}
  /// RESET, or AUTH as another user: forget the subscriptions and the like. The server replies.
  virtual void on_reset() {}
  /// EXEC, DISCARD or RESET has ended a transaction, if there was one.
  virtual void on_batch_end() {}
  virtual void on_close() {}
  /// What it keeps between commands for its client, which counts as that client's input.
  [[nodiscard]] virtual std::size_t held_bytes() const { return 0; }
};

/// A product's commands, and the factory of its handlers.
struct Service {
  std::string name;  ///< As HELLO and INFO give it.
  /// One that has the name of a command of the server's own replaces it.
  std::vector<CommandSpec> commands;
  std::function<std::unique_ptr<Handler>(Connection&)> make_handler;
  /// Optional additions to INFO.
  std::function<std::vector<InfoSection>()> info{};
  /// Its commands include an EXEC that is atomic. Otherwise MULTI is refused.
  bool has_transactions = false;
};

}  // namespace rocketnet::resp
