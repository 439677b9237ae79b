#include "client/transaction_steps.h"

#include <algorithm>

namespace nessie::internal {
namespace {

struct StepSummary {
  /// Its home is the lowest of the steps' shards, however many shards there are.
  std::uint64_t least_hash = UINT64_MAX;
  bool writes = false;
};

StepSummary summarize_steps(const Context& context, std::string_view steps) {
  StepSummary summary;
  Bytes rest = bytes_of(steps);
  while (const std::optional<StepHead> head = take<StepHead>(rest)) {
    const std::size_t bytes = std::size_t{head->key_bytes} + head->value_bytes;
    ROCKET_CHECK(bytes <= rest.size());
    const std::string_view key = text_of(rest.first(head->key_bytes));
    summary.least_hash = std::min(summary.least_hash, context.hash_of(routing_part(key)));
    summary.writes = summary.writes || head->writes();
    rest = rest.subspan(bytes);
  }
  return summary;
}

}  // namespace

Task<Result<void>> send_steps(Cluster& cluster, std::string_view steps, std::string* results,
                              std::size_t max_result_bytes) {
  constexpr Duration kResendAfter = std::chrono::milliseconds(10);
  Context& context = cluster.context();
  WaitGroup group(context.scheduler, context.deadline());
  const StepSummary summary = summarize_steps(context, steps);
  std::string unwanted;
  const Sink sink{.text = results != nullptr ? results : &unwanted, .limit = max_result_bytes};
  const TransactRequest request;
  ++context.statistics.operations;
  for (;;) {
    const unsigned lowest = context.home_of(summary.least_hash);
    Result<NodeConnection*> home = cluster.link(lowest);
    if (*home == nullptr) home = co_await cluster.reach(group, lowest);
    // Without etcd no other node steps in, so there is nothing to wait for.
    if (!home && context.has_fixed_map()) co_return fail(home.error());

    PendingCall<TransactRequest> call;
    call.sink = &sink;
    if (home) {
      const Pin pin = (*home)->pin();
      (*home)->read_lease.used = true;
      ++context.statistics.requests;
      (*home)->queue_call(group, call, request, Bytes(), bytes_of(steps));
      const bool answered = co_await group.wait();
      if (answered && !call.error) co_return Result<void>();
      if (!answered) call.error = Error(Errc::kTimeout, "unavailable: a node did not answer");
    } else {
      call.error = home.error();
    }

    if (call.error->code() == Errc::kTimeout && summary.writes) {
      co_return fail(Errc::kTimeout,
                     "unavailable: a node did not answer, so the transaction may or may not have "
                     "been committed");
    }
    if (call.error->code() == Errc::kTimeout) {
      call.error = Error(Errc::kPeerLost, call.error->message());
    }
    if (call.error->code() != Errc::kPeerLost && call.error->code() != Errc::kWouldBlock) {
      co_return fail(*call.error);
    }
    if (!context.has_fixed_map()) cluster.note_waiting();
    co_await group.sleep(kResendAfter);
    // A request that is sent with no time left for its answer would have an unknown outcome.
    if (group.deadline() - context.scheduler.now() < kResendAfter) co_return fail(*call.error);
  }
}

}  // namespace nessie::internal
