#pragma once

#include <functional>

#include "transaction/participant.h"

namespace nessie::internal {

/// Transactions on a shard that keeps its tables apart from its hashed keys, as a direct one does.
/// Both halves of a part are held before either is committed, so readers see it whole. It keeps no
/// records, so neither half may outlast its node.
class JoinedParticipant final : public Participant {
 public:
  /// `open_tables` is called for each part that needs them, and always gives the same participant.
  /// Both participants must outlive this one.
  JoinedParticipant(Participant& hashed, std::function<Result<Participant*>()> open_tables)
      : hashed_(hashed), open_tables_(std::move(open_tables)) {}

  Task<Result<void>> hold(Part& part) override;
  Task<Result<void>> commit(Part& part) override;
  Task<> abort(Part& part) override;

 private:
  struct Halves;

  Task<Result<void>> hold_halves(Part& part);
  Task<Result<void>> commit_halves(Part& part);
  Task<> abort_halves(Part& part);

  Participant& hashed_;
  const std::function<Result<Participant*>()> open_tables_;
  Participant* tables_ = nullptr;
};

}  // namespace nessie::internal
