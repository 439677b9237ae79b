#include "transaction/joined_participant.h"

namespace nessie::internal {

/// Each has a `holding` once its participant has been asked to hold it.
struct JoinedParticipant::Halves final : Part::Holding {
  static Halves& of(Part& part) { return static_cast<Halves&>(*part.holding); }

  Part tables;
  Part hashed;
};

Task<Result<void>> JoinedParticipant::hold(Part& part) {
  return part.table_steps().empty() ? hashed_.hold(part) : hold_halves(part);
}

Task<Result<void>> JoinedParticipant::commit(Part& part) {
  return part.table_steps().empty() ? hashed_.commit(part) : commit_halves(part);
}

Task<> JoinedParticipant::abort(Part& part) {
  return part.table_steps().empty() ? hashed_.abort(part) : abort_halves(part);
}

// Every part takes its tables' keys first, so none wait for each other in a circle.
Task<Result<void>> JoinedParticipant::hold_halves(Part& part) {
  part.holding = std::make_unique<Halves>();
  const Result<Participant*> opened = open_tables_();
  if (!opened) co_return fail(opened.error());
  tables_ = *opened;

  Halves& halves = Halves::of(part);
  for (const TransactionStep& step : part.steps) {
    (is_table_key(step.key) ? halves.tables : halves.hashed).steps.push_back(step);
  }
  for (Part* const half : {&halves.tables, &halves.hashed}) {
    half->head = part.head;
    half->patience = part.patience;
    half->deadline = part.deadline;
    half->rights = part.rights;
  }
  Result<void> held = co_await tables_->hold(halves.tables);
  part.table_names = std::move(halves.tables.table_names);
  halves.hashed.results = std::move(halves.tables.results);
  if (held && !halves.hashed.steps.empty()) held = co_await hashed_.hold(halves.hashed);
  part.results = std::move(halves.hashed.results);
  co_return held;
}

Task<Result<void>> JoinedParticipant::commit_halves(Part& part) {
  Halves& halves = Halves::of(part);
  Result<void> committed = co_await tables_->commit(halves.tables);
  if (!committed) {
    co_await abort_halves(part);
    co_return committed;
  }
  if (halves.hashed.holding) committed = co_await hashed_.commit(halves.hashed);
  part.holding.reset();
  co_return committed;
}

Task<> JoinedParticipant::abort_halves(Part& part) {
  Halves& halves = Halves::of(part);
  if (halves.tables.holding) co_await tables_->abort(halves.tables);
  if (halves.hashed.holding) co_await hashed_.abort(halves.hashed);
  part.holding.reset();
}

}  // namespace nessie::internal
