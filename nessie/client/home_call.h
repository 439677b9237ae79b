#pragma once

#include <string>
#include <string_view>

#include "client/cluster.h"

namespace nessie::internal {

/// Whom `ask_home` asks, and what goes with the request. It borrows the texts.
struct HomeCall {
  std::uint64_t hash = 0;  ///< It goes to `Context::home_of` this, which may change meanwhile.
  Time deadline{};
  std::string_view body{};
  std::string* reply = nullptr;  ///< Gets the reply's body, of up to 2 MiB.
  bool repeatable = true;        ///< It may be sent again when no answer came.
  /// If the selector's choice gives the request up, it fails with kWouldBlock.
  Choice* choice = nullptr;
};

/// A hash that leads to this shard, until the store is resized.
inline std::uint64_t hash_for_shard(const Context& context, unsigned shard) {
  const std::uint64_t width = UINT64_MAX / context.nodes();
  return width * shard + width / 2;
}

/// Makes a request of a home, and waits out a failover, a resize, held keys and full buffers.
/// Errors: the home's; those of `Cluster::reach`; kTimeout, after which it may have been run.
template <class Request>
Task<Result<typename Request::Reply>> ask_home(Cluster& cluster, Request request, HomeCall call) {
  constexpr Duration kAskAgainAfter = std::chrono::milliseconds(10);
  Context& context = cluster.context();
  WaitGroup group(context.scheduler, call.deadline);
  const Sink sink{.text = call.reply, .limit = 2 * kMiB};
  for (;;) {
    Result<NodeConnection*> home = cluster.link(context.home_of(call.hash));
    if (*home == nullptr) home = co_await cluster.reach(group, context.home_of(call.hash));
    // No other node steps in for a direct one, so there is nothing to wait for.
    if (!home && !context.owners_write()) co_return fail(home.error());

    PendingCall<Request> pending;
    if (home) {
      const Pin pin = (*home)->pin();
      if (call.reply != nullptr) pending.sink = &sink;
      (*home)->read_lease.used = true;
      ++context.statistics.requests;
      if (call.choice != nullptr) pending.give_up_at = call.choice->give_up_at;
      (*home)->queue_call(group, pending, request, Bytes(), bytes_of(call.body));
      const bool answered = co_await group.wait();
      if (call.choice != nullptr) (*home)->end_request(*call.choice, answered);
      if (!answered && pending.give_up_at != Time::max()) co_return fail(Errc::kWouldBlock, "");
      if (answered && !pending.error) co_return pending.reply;
      if (!answered && !call.repeatable) {
        co_return fail(Errc::kTimeout,
                       "unavailable: a node did not answer, so the change may or may not be made");
      }
      if (!answered) pending.error = Error(Errc::kPeerLost, "unavailable: a node does not answer");
    } else {
      pending.error = home.error();
    }
    const Errc code = pending.error->code();
    if (code != Errc::kPeerLost && code != Errc::kWouldBlock) co_return fail(*pending.error);
    if (context.owners_write()) cluster.note_waiting();
    co_await group.sleep(kAskAgainAfter);
    // A request that is sent with no time left for its answer would have an unknown outcome.
    if (call.deadline - context.scheduler.now() < kAskAgainAfter) co_return fail(*pending.error);
  }
}

}  // namespace nessie::internal
