// What a shard does in a transaction that another coordinates, or that it has inherited.

#include <algorithm>

#include "transaction/transaction_manager.h"

namespace nessie::internal {
namespace {

constexpr Duration kInquireEvery = std::chrono::milliseconds(100);
constexpr Duration kInquireTimeout = std::chrono::seconds(1);

}  // namespace

Task<> TransactionManager::take_part(OpenPart& part, const Responder& responder) {
  const auto is_own = [this](const auto& step) { return shard_of(step.key) == place_.shard; };
  if (!part.head.has(place_.shard) || part.head.coordinator() == place_.shard ||
      !std::ranges::all_of(part.steps, is_own) ||
      !std::ranges::is_sorted(part.steps, {}, &TransactionStep::key) ||
      !parts_.emplace(part.head.id, &part).second) {
    co_return responder.refuse(Error(Errc::kInvalidArgument, "the steps are not for this shard"));
  }
  Result<void> prepared = co_await participant_.hold(part);
  if (prepared && part.writes) prepared = co_await participant_.record_promise(part);
  if (prepared) {
    responder.reply(PrepareRequest::Reply{part.depth}, bytes_of(part.results));
  } else {
    responder.refuse(prepared.error());
    part.verdict = Verdict::kAborted;
  }
  co_await await_outcome(part);
}

Task<> TransactionManager::await_outcome(OpenPart& part) {
  while (part.verdict == Verdict::kUndecided) {
    co_await pause(kInquireEvery, &part);
    if (part.verdict != Verdict::kUndecided) break;
    Verdict verdict = co_await inquire(part);
    // Without writes nothing is in doubt, and the coordinator will learn that the keys were let go.
    if (!part.writes && now() >= part.deadline + kInquireTimeout) verdict = Verdict::kAborted;
    if (part.verdict == Verdict::kUndecided) part.verdict = verdict;
  }
  bool committed = part.verdict == Verdict::kCommitted;
  if (committed) {
    if (part.writes) committed_.add(part.head.id);
    const Result<void> done = co_await commit(part);
    committed = done.has_value();
  } else {
    co_await participant_.abort(part);
  }
  parts_.erase(part.head.id);
  part.decider.reply(DecideRequest::Reply{committed ? 1U : 0U});
}

// The coordinator comes first: if it knows nothing of the transaction, it will never decide to
// commit. It may have forgotten that it did, though, so the others are asked too.
Task<Verdict> TransactionManager::inquire(OpenPart& part) {
  TransactionHead forgetful;
  for (unsigned shard = 0; shard < place_.shards; ++shard) {
    if (shard == place_.shard || !part.head.has(shard) || forgetful.has(shard)) continue;
    const unsigned fences = part.fences;
    const InquireRequest request{part.head.id};
    const Result<InquireRequest::Reply> reply = co_await call(shard, request, kInquireTimeout);
    if (part.verdict != Verdict::kUndecided || (!reply && !is_gone(shard))) {
      co_return Verdict::kUndecided;
    }
    const Verdict verdict = reply ? reply->verdict : Verdict::kUnknown;
    // Whoever was told meanwhile that this home has not committed may abort on the strength of it.
    if (verdict == Verdict::kCommitted && part.fences == fences) co_return verdict;
    if (verdict != Verdict::kAborted && verdict != Verdict::kUnknown) co_return Verdict::kUndecided;
    if (!part.writes || (verdict == Verdict::kAborted && shard == part.head.coordinator())) break;
    ++part.fences;
    if (verdict != Verdict::kUnknown) continue;
    // It may have passed a commit on to a home that was asked before it, and then died.
    forgetful.add(shard);
    shard = part.head.coordinator();
  }
  co_return Verdict::kAborted;
}

void TransactionManager::answer_decision(Responder responder, const DecideRequest& request) {
  const auto found = parts_.find(request.id);
  if (found == parts_.end()) {
    return responder.reply(DecideRequest::Reply{committed_.contains(request.id) ? 1U : 0U});
  }
  OpenPart& part = *found->second;
  part.decider = std::move(responder);
  if (part.verdict == Verdict::kUndecided && (request.commit == 0 || part.fences == 0)) {
    part.verdict = request.commit != 0 ? Verdict::kCommitted : Verdict::kAborted;
  }
  scheduler_.notify(&part);
}

Verdict TransactionManager::answer_inquiry(std::uint64_t id) {
  if (decisions_.contains(id) || committed_.contains(id)) return Verdict::kCommitted;
  const auto found = parts_.find(id);
  if (found == parts_.end()) return aborted_.contains(id) ? Verdict::kAborted : Verdict::kUnknown;
  OpenPart& part = *found->second;
  if (part.head.coordinator() == place_.shard) {
    // It aborts an inherited promise for lack of a decision, which a crash may have lost.
    return part.verdict == Verdict::kAborted ? Verdict::kUnknown : part.verdict;
  }
  if (part.verdict != Verdict::kUndecided) return part.verdict;
  ++part.fences;
  return Verdict::kAborted;
}

Task<Result<void>> TransactionManager::recover(std::vector<std::string> records) {
  std::vector<std::unique_ptr<OpenPart>> promises;
  std::vector<TransactionHead> decided;
  for (const std::string& value : records) {
    const Result<TransactionRecord> record = decode_record(value);
    if (!record) co_return fail(record.error());
    if (record->kind == TransactionRecord::Kind::kCommitted) {
      decisions_.insert(record->head.id);
      decided.push_back(record->head);
      continue;
    }
    OpenPart& part = *promises.emplace_back(std::make_unique<OpenPart>());
    part.head = record->head;
    part.body = record->steps;
    Result<std::vector<TransactionStep>> steps = decode_steps(part.body);
    if (!steps) co_return fail(Errc::kProtocol, "the record of a transaction is damaged");
    part.steps = std::move(*steps);
    part.recovered = part.writes = true;
    part.fences = 1;  // The earlier home may have answered inquiries.
  }
  for (const std::unique_ptr<OpenPart>& part : promises) {
    const Result<void> held = co_await participant_.hold(*part);
    ROCKET_CHECK(held);  // For such a part it waits instead.
    if (part->head.coordinator() == place_.shard) {
      const bool commits = !part->head.spans_shards() || decisions_.contains(part->head.id);
      part->verdict = commits ? Verdict::kCommitted : Verdict::kAborted;
    }
    parts_.emplace(part->head.id, part.get());
  }
  for (std::unique_ptr<OpenPart>& part : promises) spawn(resume(std::move(part)));
  for (const TransactionHead& head : decided) spawn(repeat_decision(head));
  co_return Result<void>();
}

Task<> TransactionManager::resume(std::unique_ptr<OpenPart> part) { co_await await_outcome(*part); }

}  // namespace nessie::internal
