#include "client/store_requests.h"

#include <algorithm>

#include "client/index_protocol.h"
#include "client/slot_reading.h"

namespace nessie::internal {
namespace {

// A cursor is a node's number and then a slot's.
constexpr unsigned kSlotBits = 48;
constexpr std::size_t kMaxSlotsPerPage = 65536;

/// Adds the keys in these slots to `keys`. Returns the slots that changed as they were read.
Task<Result<std::vector<SlotReading>>> list_keys(Cluster& cluster, WaitGroup& group,
                                                 NodeConnection& home,
                                                 std::vector<SlotReading> readings,
                                                 std::vector<std::string>& keys) {
  Context& context = cluster.context();
  co_await home.refresh_views(group, context);
  bool read = co_await read_words(group, home, readings);
  std::erase_if(readings, [](const SlotReading& reading) { return reading.word.empty(); });
  if (read) read = co_await read_keys(cluster, group, home, readings);
  std::vector<SlotReading> again;
  for (const SlotReading& reading : readings) again.push_back({.slot = reading.slot});
  if (read) read = co_await read_words(group, home, again);
  if (!read)
    co_return fail(Errc::kPeerLost, "unavailable: a node that holds some of the keys is down");

  std::vector<SlotReading> changed;
  IndexProtocol index(cluster, group);
  for (std::size_t i = 0; i < readings.size(); ++i) {
    const SlotReading& reading = readings[i];
    Step step = again[i].word == reading.word ? Step::kDone : Step::kRetry;
    bool listed = step == Step::kDone && reading.header && !reading.header->expired();
    if (listed && reading.word.state() == SlotState::kMoving) {
      // A mover that died may have left the key in two slots.
      index.set_key(home, reading.key(), context.hash_of(reading.key()));
      step = co_await index.lookup(IndexProtocol::Intent::kRead, nullptr);
      listed = step == Step::kDone && index.found() && index.committed_slot() == reading.slot;
    }
    if (listed) keys.emplace_back(reading.key());
    if (step != Step::kDone) changed.push_back({.slot = reading.slot});
  }
  co_return changed;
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
  const auto node = static_cast<unsigned>(cursor >> kSlotBits);
  const std::uint64_t first = cursor % (std::uint64_t{1} << kSlotBits);
  if (node >= context.nodes()) {
    co_return fail(Errc::kInvalidArgument,
                   "the cursor is not from a scan of this store; start from 0");
  }
  WaitGroup group(context.scheduler, context.deadline());
  const Result<NodeConnection*> home = co_await cluster.reach(group, node);
  if (!home) co_return fail(home.error());
  const Pin pin = (*home)->pin();
  const std::uint64_t total = (*home)->layout().slots();
  const std::uint64_t end =
      std::min(total, first + std::clamp<std::size_t>(slots, 1, kMaxSlotsPerPage));

  ScanPage page{.keys = {}, .cursor = cursor + (end - first)};
  if (end == total) page.cursor = std::uint64_t{(node + 1) % context.nodes()} << kSlotBits;
  std::vector<SlotReading> unread;
  for (std::uint64_t slot = first; slot < end; ++slot) unread.push_back({.slot = slot});
  while (!unread.empty()) {
    if (group.overdue()) co_return fail(Errc::kTimeout, "the keys kept changing; try again");
    auto changed = co_await list_keys(cluster, group, **home, std::move(unread), page.keys);
    if (!changed) co_return fail(changed.error());
    unread = std::move(*changed);
  }
  // A read lease that is granted later will do, since a node never gets back a role that it has
  // lost.
  const Result<void> leased = co_await cluster.await_read_lease(group, **home);
  co_return leased.map([&] { return std::move(page); });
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
