// What the lowest shard of a transaction does. Keys are held in the order of their shards and then
// of their bytes, so transactions never wait for each other in a circle.

#include <algorithm>
#include <tuple>

#include "format/rules.h"
#include "transaction/step_rights.h"
#include "transaction/transaction_manager.h"

namespace nessie::internal {
namespace {

constexpr Duration kDecideTimeout = std::chrono::seconds(1);
constexpr Duration kTellAgainAfter = std::chrono::milliseconds(50);

}  // namespace

/// Leaves this shard's steps in `part`.
Result<std::vector<TransactionManager::Share>> TransactionManager::divide(OpenPart& part) {
  std::vector<TransactionStep>& steps = part.steps;
  part.head.id = random_.next();
  for (std::uint32_t i = 0; i < steps.size(); ++i) {
    StepHead& head = steps[i].head;
    head.position = i;
    head.shard = static_cast<std::uint16_t>(shard_of(steps[i].key));
    part.head.add(head.shard);
    part.writes = part.writes || head.writes();
  }
  std::ranges::sort(steps, {}, [](const TransactionStep& step) {
    return std::tuple(step.head.shard, step.key, step.head.checks_range());
  });
  // Ranges may begin at a key that has a step of its own.
  const auto repeats = [](const TransactionStep& first, const TransactionStep& second) {
    return first.key == second.key && !second.head.checks_range();
  };
  if (part.head.coordinator() != place_.shard ||
      std::ranges::adjacent_find(steps, repeats) != steps.end()) {
    return fail(Errc::kInvalidArgument,
                "a transaction must name each key once, and go to the lowest of their shards");
  }
  std::vector<Share> shares;
  const auto shard_of_step = [](const TransactionStep& step) -> unsigned {
    return step.head.shard;
  };
  const auto others = std::ranges::upper_bound(steps, part.head.coordinator(), {}, shard_of_step);
  for (auto first = others; first != steps.end();) {
    const auto end =
        std::ranges::upper_bound(first, steps.end(), shard_of_step(*first), {}, shard_of_step);
    shares.push_back({first->head.shard, {}, time_to_hold(std::span(first, end))});
    for (; first != end; ++first) first->append_to(shares.back().steps);
  }
  steps.erase(others, steps.end());
  return shares;
}

Task<> TransactionManager::coordinate(OpenPart& part, const Responder& responder) {
  const Result<std::vector<Share>> shares = divide(part);
  if (!shares) co_return responder.refuse(shares.error());
  while (part.writes && dumps_.paused(scheduler_.now())) {
    if (now() >= part.deadline) co_return responder.refuse(key_held());
    co_await pause(std::chrono::milliseconds(1));
  }
  const Pin counted = part.writes ? Pin(coordinating_) : Pin();

  Result<void> outcome = co_await participant_.hold(part);
  const bool asks_others = outcome && !shares->empty();
  if (asks_others) {
    parts_.emplace(part.head.id, &part);
    outcome = co_await prepare_all(part, *shares);
  }
  if (outcome && !responder.has_room_for(part.results.size())) outcome = fail(buffers_full());
  if (outcome && asks_others && part.writes) outcome = co_await participant_.record_decision(part);

  if (outcome && asks_others) {
    co_await finish_across_shards(part, responder);
    co_return;
  }
  if (outcome) {
    outcome = co_await commit(part);
    co_return outcome ? responder.reply(NoFields{}, bytes_of(part.results))
                      : responder.refuse(outcome.error());
  }
  parts_.erase(part.head.id);
  if (asks_others) aborted_.add(part.head.id);
  responder.refuse(outcome.error());
  // A home that does not hear this finds it out by asking.
  Task<bool> telling = tell_all(asks_others ? part.head : TransactionHead(), false, false);
  co_await participant_.abort(part);
  co_await std::move(telling);
}

Task<Result<void>> TransactionManager::prepare_all(OpenPart& part, std::span<const Share> shares) {
  Task<Result<void>> promising;
  if (part.writes) promising = participant_.record_promise(part);
  Result<void> outcome;
  std::string results;
  const std::string terms = encode_part_rights(part.rights);
  for (const Share& share : shares) {
    const PrepareRequest request{part.head, part.writes ? 1U : 0U};
    const Result<PrepareRequest::Reply> reply =
        co_await call(share.shard, request, 2 * share.patience, share.steps, &results, terms);
    if (!reply) outcome = fail(reply.error());
    if (reply && part.results.append(results).size() > kMaxTransactionBytes) {
      outcome = fail(Errc::kTooLarge, "the transaction reads over 120 MiB; split it up");
    }
    if (!outcome) break;
    part.depth = std::max(part.depth, std::min(static_cast<unsigned>(reply->depth), kMaxDepth));
  }
  if (!part.writes) co_return outcome;
  const Result<void> promised = co_await std::move(promising);
  co_return outcome ? promised : outcome;
}

// The caller is answered only once every home has committed. Where the decision would end with
// this node, an earlier answer could be for writes that the others then abort.
Task<> TransactionManager::finish_across_shards(OpenPart& part, const Responder& responder) {
  const std::uint64_t id = part.head.id;
  part.verdict = Verdict::kCommitted;
  if (part.writes) decisions_.insert(id);
  Task<bool> telling = tell_all(part.head, true, part.writes);
  const Result<void> own = co_await commit(part);
  parts_.erase(id);
  const bool confirmed = co_await std::move(telling);

  if (own && confirmed) {
    responder.reply(NoFields{}, bytes_of(part.results));
  } else if (part.writes) {
    responder.refuse(Error(Errc::kTimeout,
                           "unavailable: a node failed during the commit, so the transaction's "
                           "writes there may be lost"));
  } else {
    // Some home may have let go of its keys before the last of the others were read.
    responder.refuse(Error(Errc::kPeerLost, "unavailable: a node failed during the transaction"));
  }
  if (!part.writes) co_return;
  co_await participant_.erase_decision(id);
  decisions_.erase(id);
}

Task<> TransactionManager::repeat_decision(TransactionHead head) {
  // This shard's own promise may still be there, and would be aborted without the decision.
  do co_await pause(kTellAgainAfter);
  while (parts_.contains(head.id));
  co_await tell_all(head, true, true);
  co_await participant_.erase_decision(head.id);
  decisions_.erase(head.id);
}

/// Gives whether all the other homes have committed. With `insist`, it waits until each has heard.
Task<bool> TransactionManager::tell_all(TransactionHead head, bool commit, bool insist) {
  std::vector<Task<bool>> calls;
  for (unsigned shard = 0; shard < place_.shards; ++shard) {
    if (shard == place_.shard || !head.has(shard)) continue;
    calls.push_back(tell(shard, {head.id, commit ? 1U : 0U}, insist));
  }
  bool all = true;
  for (Task<bool>& started : calls) {
    Task<bool> one = std::move(started);
    const bool committed = co_await std::move(one);
    all = all && committed;
  }
  co_return all;
}

Task<bool> TransactionManager::tell(unsigned shard, DecideRequest request, bool insist) {
  for (;;) {
    const Result<DecideRequest::Reply> reply = co_await call(shard, request, kDecideTimeout);
    if (reply) co_return reply->committed != 0;
    if (!insist || is_gone(shard)) co_return false;
    co_await pause(kTellAgainAfter);
  }
}

}  // namespace nessie::internal
