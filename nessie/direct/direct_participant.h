#pragma once

#include <memory>
#include <vector>

#include "client/operation_runner.h"
#include "transaction/participant.h"

namespace nessie::internal {

/// Transactions on a direct shard. It holds each key by swapping a HELD word into its slot, which
/// stops the clients that write for themselves. An absent key is given a slot for that.
class DirectParticipant final : public Participant {
 public:
  /// `cluster` is that of the engine which runs the callers' operations.
  explicit DirectParticipant(Cluster& cluster) : cluster_(cluster), context_(cluster.context()) {}

  Task<Result<void>> hold(Part& part) override;
  Task<Result<void>> commit(Part& part) override;
  Task<> abort(Part& part) override { return release(part, false); }

 private:
  struct Keys;

  Task<Result<void>> write_entries(Part& part, OperationRunner& runner);
  Task<Result<void>> hold_keys(Part& part, OperationRunner& runner);
  Task<> release(Part& part, bool commit);
  void finish_write(KeyHold& hold);
  Task<> yield_now_and_then(std::size_t step);

  Cluster& cluster_;
  Context& context_;
  std::vector<std::unique_ptr<OperationRunner>> spare_runners_;
};

}  // namespace nessie::internal
