#include "client/store_requests.h"

#include <algorithm>

#include "protocol/scan.h"

namespace nessie::internal {
namespace {

/// What `Client::scan` is given and gives. It is below 2^53, so any language can hold it.
struct ScanCursor {
  static constexpr unsigned kShardBits = 7;
  static constexpr unsigned kShardAt = kSegmentBits + ScanRequest::kTagBits;
  static constexpr unsigned kGenerationAt = kShardAt + kShardBits;
  static_assert(kMaxNodes == 1U << kShardBits && kGenerationAt + kShardBits == 53);

  std::uint64_t generation = 0;  ///< The low bits of that of the shard map.
  unsigned shard = 0;
  ScanRequest::Reply place;

  [[nodiscard]] static ScanCursor decode(std::uint64_t bits) {
    return {bits >> kGenerationAt,
            static_cast<unsigned>((bits >> kShardAt) % kMaxNodes),
            {static_cast<std::uint32_t>(bits % ScanRange::kEnd),
             static_cast<std::uint32_t>(bits >> kSegmentBits) % (1U << ScanRequest::kTagBits)}};
  }
  [[nodiscard]] std::uint64_t encode() const {
    return generation << kGenerationAt | std::uint64_t{shard} << kShardAt |
           std::uint64_t{place.tag} << kSegmentBits | place.position;
  }
};

/// Asks a shard's home for a page, and adds its keys to `keys`.
Task<Result<ScanRequest::Reply>> ask_for_page(Cluster& cluster, WaitGroup& group, unsigned shard,
                                              ScanRequest request, std::vector<std::string>& keys) {
  const Result<NodeConnection*> home = co_await cluster.reach(group, shard);
  if (!home) co_return fail(home.error());
  const Pin pin = (*home)->pin();
  std::string body;
  const Sink sink{.text = &body};
  PendingCall<ScanRequest> call;
  call.sink = &sink;
  (*home)->post_call(group, call, request);
  const bool answered = co_await group.wait();
  if (!answered) co_return fail(Errc::kPeerLost, "unavailable: the keys' node does not answer");
  if (call.error) co_return fail(*call.error);
  Bytes list = bytes_of(body);
  while (const auto key = take_key(list)) keys.emplace_back(*key);
  co_return call.reply;
}

/// A worker answers for all its shards, on the connection to any of them.
Task<Result<NodeStatistics>> ask_worker(Cluster& cluster, unsigned shard) {
  WaitGroup group(cluster.context().scheduler, cluster.context().deadline());
  const Result<NodeConnection*> link = co_await cluster.reach(group, shard);
  if (!link) co_return fail(link.error());
  std::string body;
  const StatusRequest request;
  const Result<NoFields> reply = co_await (*link)->call(group, request, &body);
  if (!reply) co_return fail(reply.error().within("unavailable"));
  const std::optional<NodeStatus> report = decode_report(bytes_of(body));
  if (!report) co_return fail(other_version());
  co_return report->statistics;
}

template <class Request>
Task<Result<void>> call_home(Cluster& cluster, unsigned node, Request request) {
  WaitGroup group(cluster.context().scheduler, cluster.context().deadline());
  const Result<NodeConnection*> link = co_await cluster.reach(group, node);
  if (!link) co_return fail(link.error());
  const Pin pin = (*link)->pin();
  PendingCall<Request> call;
  (*link)->post_call(group, call, request);
  const bool answered = co_await group.wait();
  if (!answered) {
    co_return fail(Errc::kTimeout,
                   "unavailable: node " + (*link)->connection().peer() + " does not answer");
  }
  if (call.error) co_return fail(*call.error);
  const Result<void> leased = co_await cluster.await_read_lease(group, **link);
  co_return leased;
}

/// Sends `request` to all homes at once, and gives the first error.
template <class Request>
Task<Result<void>> call_homes(Cluster& cluster, Request request) {
  std::vector<Task<Result<void>>> tasks;
  for (unsigned node = 0; node < cluster.context().nodes(); ++node) {
    tasks.push_back(call_home(cluster, node, request));
  }
  Result<void> outcome;
  for (Task<Result<void>>& started : tasks) {
    Task<Result<void>> task = std::move(started);
    const Result<void> told = co_await std::move(task);
    if (outcome) outcome = told;
  }
  co_return outcome;
}

}  // namespace

Task<Result<void>> ping_homes(Cluster& cluster) { return call_homes(cluster, PingRequest{}); }

Task<Result<void>> accept_losses(Cluster& cluster) {
  return call_homes(cluster, AmendRequest{.change = ConfigChange::kAcceptLoss});
}

Task<Result<ScanPage>> scan_index(Cluster& cluster, std::uint64_t cursor, std::size_t slots) {
  Context& context = cluster.context();
  ScanCursor at = ScanCursor::decode(cursor);
  const auto is_current = [&] { return at.generation == context.generation % kMaxNodes; };
  if (at.generation >= kMaxNodes || (is_current() && at.shard >= context.nodes())) {
    co_return fail(Errc::kInvalidArgument,
                   "the cursor is not from a scan of this store; start from 0");
  }
  ScanPage page;
  WaitGroup group(context.scheduler, context.deadline());
  for (;;) {
    // After a resize the keys have other homes, so the scan starts again.
    if (!is_current()) at = {context.generation % kMaxNodes, 0, {}};
    const std::size_t shards = context.nodes();
    const ScanRequest request{
        at.place.position, at.place.tag,
        static_cast<std::uint32_t>(std::min<std::size_t>(slots, ScanRequest::kMaxSlots))};
    const auto reply = co_await ask_for_page(cluster, group, at.shard, request, page.keys);
    if (reply) {
      at.place = *reply;
      if (at.place.position >= ScanRange::kEnd) at = {at.generation, at.shard + 1, {}};
      page.cursor = at.shard == shards ? 0 : at.encode();
      co_return page;
    }
    const Errc code = reply.error().code();
    const bool may_pass =
        code == Errc::kWouldBlock || (code == Errc::kPeerLost && context.owners_write());
    if (!may_pass || group.overdue()) co_return fail(reply.error());
    cluster.note_waiting();
    co_await group.sleep(std::chrono::milliseconds(10));
    if (group.overdue()) co_return fail(reply.error());
  }
}

Task<std::vector<NodeStatus>> ask_for_status(Cluster& cluster) {
  const ShardMapCache& store = *cluster.context().shard_map_cache;
  const ShardMap& shard_map = store.first();
  std::vector<Task<Result<NodeStatistics>>> requests;
  for (unsigned shard = 0; shard < shard_map.shards; shard += shard_map.shards_per_worker()) {
    requests.push_back(ask_worker(cluster, shard));
  }
  std::vector<NodeStatus> statuses;
  for (unsigned worker = 0; worker < requests.size(); ++worker) {
    Task<Result<NodeStatistics>> request = std::move(requests[worker]);
    const Result<NodeStatistics> part = co_await std::move(request);
    if (worker % shard_map.workers_per_node == 0) {
      const unsigned shard = worker * shard_map.shards_per_worker();
      statuses.push_back({store.routes()[shard], part});
    } else if (!part) {
      statuses.back().statistics = part;
    } else if (statuses.back().statistics) {
      add_statistics(*statuses.back().statistics, *part);
    }
  }
  co_return statuses;
}

}  // namespace nessie::internal
