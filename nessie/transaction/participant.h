#pragma once

#include "transaction/part.h"

namespace nessie::internal {

/// What transactions need of a shard. Each write policy implements it, on the shard's thread.
class Participant {
 public:
  Participant() = default;
  Participant(const Participant&) = delete;
  Participant& operator=(const Participant&) = delete;
  virtual ~Participant() = default;

  /// Succeeds if the node may answer for the shard now. Errors: kPeerLost.
  [[nodiscard]] virtual Result<void> check_serving() { return {}; }

  /// Holds the keys in order, checks and reads them, and sets aside all the memory that the writes
  /// need. Call `commit` or `abort` afterwards, and only `abort` after an error.
  /// Errors: as a `TransactRequest`'s, but for kTimeout.
  virtual Task<Result<void>> hold(Part& part) = 0;
  /// Makes the writes and releases the keys. Readers see all of them or none. Only a part that is a
  /// whole transaction can fail: with kTimeout if the writes may not last, and else without effect.
  virtual Task<Result<void>> commit(Part& part) = 0;
  virtual Task<> abort(Part& part) = 0;

  // A shard whose keys end with its node has no use for these three.

  /// Makes a part that is held outlast the node, until it is committed or aborted.
  virtual Task<Result<void>> record_promise(Part& /*part*/) { co_return Result<void>(); }
  /// Makes the decision to commit outlast the node. After an error it has not been made.
  virtual Task<Result<void>> record_decision(Part& /*part*/) { co_return Result<void>(); }
  virtual Task<> erase_decision(std::uint64_t /*id*/) { co_return; }
};

}  // namespace nessie::internal
