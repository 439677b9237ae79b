#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/index_protocol.h"
#include "format/rules.h"

namespace nessie::internal {

class TableRunner;

/// Options for the operations that a node runs itself.
struct RunOptions {
  enum class Copy : std::uint8_t { kNo, kWithinNode, kToHome };

  bool by_node = true;  ///< Then it is never passed on to another.
  /// If set, the key counts as absent unless its entry has this stamp, and expiry is ignored.
  std::uint64_t stamp = 0;
  /// Makes a kExpire copy the entry as it is, version and all.
  Copy copy = Copy::kNo;
  unsigned node = 0;  ///< For kWithinNode.
  /// A get that cannot keep to these three fails with kWouldBlock, and the client reads for itself.
  bool only_from_home = false;
  std::size_t value_limit = kMaxValueBytes;
  Account* replies = nullptr;
  /// Makes a read one-sided. If it finds no key, it leaves a number here: two that are equal and
  /// not 0 show that the key was absent all the time between.
  std::uint64_t* absence = nullptr;
  /// For a transaction at the key's home. A put only writes the entry, into `hold->cell`. A read
  /// holds the key, whether or not it is present, unless it fails with another error.
  KeyHold* hold = nullptr;
  /// The key is one that a table stores, and the hash is that of its `routing_part`. The operation
  /// goes to the home unchecked. A get that the home declines fails with kWouldBlock.
  bool stored_key = false;
  const Choice* choice = nullptr;  ///< With `stored_key`: the selector's, which the caller records.
};

/// Why `op` cannot be run on any key, if so.
[[nodiscard]] std::optional<Error> check_operation(const Operation& op, bool has_schemes,
                                                   bool by_node);

/// Why `sink` would not take a get's value.
[[nodiscard]] Error undelivered(const Sink& sink);

inline Error out_of_time() {
  return {Errc::kTimeout, "unavailable: the operation could not be finished in time"};
}

/// Runs operations, one after another: decides who does the work, and retries until the deadline.
/// Clients and nodes run this same code, which is why the modes can be mixed.
class OperationRunner {
 public:
  explicit OperationRunner(Cluster& cluster);
  OperationRunner(const OperationRunner&) = delete;
  OperationRunner& operator=(const OperationRunner&) = delete;
  ~OperationRunner();

  /// Fills `operation.result`. `hash` is that of its key, unless that is in a table.
  Task<> run(Operation& operation, std::uint64_t hash, Time deadline,
             const RunOptions& run_options) {
    if (operation.table) return run_in_table(operation, deadline, run_options);
    return run_on_key(operation, hash, deadline, run_options);
  }

  /// For other work on tables. The two runners do one thing at a time between them.
  [[nodiscard]] TableRunner& tables();

  /// Waits before attempt number `attempt + 1`, and counts a retry.
  static WaitGroup::Awaiter back_off(Context& context, WaitGroup& group, unsigned attempt);

 private:
  Task<> run_on_key(Operation& operation, std::uint64_t hash, Time deadline,
                    const RunOptions& run_options);
  Task<> run_in_table(Operation& operation, Time deadline, const RunOptions& run_options);
  [[nodiscard]] bool begin(Operation& operation, std::uint64_t hash, Time deadline,
                           const RunOptions& run_options);
  [[nodiscard]] bool reads() const {
    return op_->verb == Verb::kGet || op_->verb == Verb::kInspect;
  }
  [[nodiscard]] bool present() const;
  [[nodiscard]] std::optional<Error> refusal() const;
  [[nodiscard]] bool only_home_knows(const NodeConnection& home) const {
    return !index_.found() && home.read_lease.wiped;
  }
  Step refuse(Error error);
  Step postpone(Error error);
  Task<Step> retry_invalid_read(NodeConnection& home);
  /// For a key whose absence from the index is confirmed: how the attempt ends, if it may be lost.
  [[nodiscard]] std::optional<Step> check_for_loss() {
    return index_.home_has_losses() && run_options_->stamp == 0 ? classify_loss() : std::nullopt;
  }
  [[nodiscard]] std::optional<Step> classify_loss();
  Step refer_to_home();
  Task<Step> await_release();
  Step answer_read();
  void release();

  // operation_runner_remote.cc
  [[nodiscard]] bool should_ask(NodeConnection& home);
  void record_delay(NodeConnection& home);
  Task<Step> ask(NodeConnection& home);
  Task<Step> explain_declined_get(NodeConnection& home);

  // operation_runner_write.cc
  static Error unknown_outcome();
  Task<Step> write(NodeConnection& home);
  Task<Step> free_target();
  /// Whether the entry to write depends on the one that is there.
  [[nodiscard]] bool derives() const {
    return op_->verb == Verb::kPut ? op_->expiry == kKeepExpiry : op_->verb != Verb::kErase;
  }
  [[nodiscard]] Result<void> derive_value(const Sink& old_value);
  void prepare(NodeConnection& home);
  [[nodiscard]] NodeConnection& preferred_holder(NodeConnection& home) const;
  Task<Step> obtain_cell(NodeConnection& home);
  void stage(NodeConnection& home);
  Step finish_write(bool answered);
  [[nodiscard]] unsigned class_needed() const { return mutation_.class_needed(op_->key); }

  // operation_runner_hold.cc
  Task<Step> stage_for_hold(NodeConnection& home);
  Task<Step> hold_key(NodeConnection& home);

  Cluster& cluster_;
  Context& context_;
  WaitGroup group_;
  IndexProtocol index_;
  std::unique_ptr<TableRunner> tables_;  ///< Made when it is first needed.

  Operation* op_ = nullptr;
  const RunOptions* run_options_ = nullptr;
  std::uint64_t hash_ = 0;
  Sink sink_;
  Choice choice_;          ///< The selector's, if it has been asked.
  bool declined_ = false;  ///< The node has told the client to read for itself.
  bool referred_ = false;  ///< The index shows that only the node can answer.
  bool postponed_ = false;
  Time held_since_{};
  /// Set while a put replaces a value that may be lost: `Losses::total` at that moment.
  std::optional<std::uint64_t> losses_seen_;

  Mutation mutation_;
  std::string derived_;  ///< The value of a write that starts from the old one.
  Cell cell_;
  std::vector<std::byte> head_;  ///< An entry's header and key.
  std::uint64_t read_back_ = 0;
};

}  // namespace nessie::internal
