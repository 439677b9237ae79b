#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/index_protocol.h"
#include "format/rules.h"

namespace nessie::internal {

/// What a node adds to the operations that it runs.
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
};

/// Runs operations, one after another: decides who does the work, and retries until the deadline.
/// Clients and nodes run this same code, which is why the modes can be mixed.
class OperationRunner {
 public:
  explicit OperationRunner(Cluster& cluster)
      : cluster_(cluster),
        context_(cluster.context()),
        fiber_(context_.scheduler, {}),
        probe_(cluster, fiber_) {}

  /// Fills `operation.result`. `hash` is that of its key.
  Task<> run(Operation& operation, std::uint64_t hash, Time deadline, const RunOptions& errand);

 private:
  [[nodiscard]] bool reads() const {
    return op_->verb == Verb::kGet || op_->verb == Verb::kInspect;
  }
  [[nodiscard]] bool present() const;
  [[nodiscard]] std::optional<Error> refusal() const;
  [[nodiscard]] bool only_home_knows(const NodeConnection& home) const {
    return probe_.found() ? probe_.unrestored() : home.trust.wiped;
  }
  Step refuse(Error error);
  Step postpone(Error error);
  Task<Step> vouch(NodeConnection& home);
  /// For a key whose absence from the index is confirmed: how the attempt ends, if it may be lost.
  [[nodiscard]] std::optional<Step> check_for_loss() {
    return probe_.home_has_losses() && errand_->stamp == 0 ? judge_loss() : std::nullopt;
  }
  [[nodiscard]] std::optional<Step> judge_loss();
  Step refer_to_home();
  Step answer_read();
  WaitGroup::Awaiter back_off(unsigned attempt);
  void release();

  // request.cc
  [[nodiscard]] bool should_ask(const NodeConnection& home) const;
  [[nodiscard]] std::size_t largest_reply() const;
  Task<Step> ask(NodeConnection& home);

  // write.cc
  static Error unknown_outcome();
  Task<Step> write(NodeConnection& home);
  Task<Step> make_way();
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

  Cluster& cluster_;
  Context& context_;
  WaitGroup fiber_;
  IndexProtocol probe_;

  Operation* op_ = nullptr;
  const RunOptions* errand_ = nullptr;
  std::uint64_t hash_ = 0;
  Sink sink_;
  bool declined_ = false;  ///< The node has told us to read for ourselves.
  bool referred_ = false;  ///< The index has told us to ask the node.
  bool postponed_ = false;
  /// Set while a put replaces a value that may be lost: `Losses::total` at that moment.
  std::optional<std::uint64_t> losses_seen_;

  Mutation mutation_;
  std::string derived_;  ///< The value of a write that starts from the old one.
  Cell cell_;
  std::vector<std::byte> head_;  ///< An entry's header and key.
  std::uint64_t read_back_ = 0;
};

}  // namespace nessie::internal
