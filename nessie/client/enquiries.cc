#include "client/enquiries.h"

#include <algorithm>

#include "client/index_protocol.h"
#include "client/occupant.h"

namespace nessie::internal {
namespace {

// A cursor is a node's number and then a slot's.
constexpr unsigned kSlotBits = 48;
constexpr std::size_t kMaxSlotsPerPage = 65536;

/// Adds the occupants' keys to `keys`. Returns the slots that changed as they were read.
Task<Result<std::vector<Occupant>>> list_keys(Cluster& cluster, WaitGroup& fiber,
                                              NodeConnection& home, std::vector<Occupant> occupants,
                                              std::vector<std::string>& keys) {
  Context& context = cluster.context();
  co_await home.refresh_views(fiber, context);
  bool read = co_await read_words(fiber, home, occupants);
  std::erase_if(occupants, [](const Occupant& occupant) { return occupant.word.empty(); });
  if (read) read = co_await read_keys(cluster, fiber, home, occupants);
  std::vector<Occupant> again;
  for (const Occupant& occupant : occupants) again.push_back({.slot = occupant.slot});
  if (read) read = co_await read_words(fiber, home, again);
  if (!read)
    co_return fail(Errc::kPeerLost, "unavailable: a node that holds some of the keys is down");

  std::vector<Occupant> changed;
  IndexProtocol probe(cluster, fiber);
  for (std::size_t i = 0; i < occupants.size(); ++i) {
    const Occupant& occupant = occupants[i];
    Step step = again[i].word == occupant.word ? Step::kDone : Step::kRetry;
    bool listed = step == Step::kDone && occupant.header && !occupant.header->expired();
    if (listed && occupant.word.state() == SlotState::kMoving) {
      // A mover that died may have left the key in two slots.
      probe.aim(home, occupant.key(), context.hash_of(occupant.key()));
      step = co_await probe.look(IndexProtocol::Intent::kRead, nullptr);
      listed = step == Step::kDone && probe.found() && probe.committed_slot() == occupant.slot;
    }
    if (listed) keys.emplace_back(occupant.key());
    if (step != Step::kDone) changed.push_back({.slot = occupant.slot});
  }
  co_return changed;
}

Task<> ask_node(Cluster& cluster, unsigned node, NodeStatus& status) {
  WaitGroup fiber(cluster.context().scheduler, cluster.context().deadline());
  const Result<NodeConnection*> link = co_await cluster.reach(fiber, node);
  if (!link) {
    status.statistics = fail(link.error());
    co_return;
  }
  std::string body;
  const StatusRequest request;
  const Result<NoFields> reply = co_await (*link)->call(fiber, request, &body);
  if (!reply) {
    status.statistics = fail(reply.error().within("unavailable"));
  } else if (const std::optional<NodeStatus> report = decode_report(bytes_of(body))) {
    status.statistics = report->statistics;
  } else {
    status.statistics = fail(other_version());
  }
}

template <class Request>
Task<Result<void>> call_home(Cluster& cluster, unsigned node, Request request) {
  WaitGroup fiber(cluster.context().scheduler, cluster.context().deadline());
  const Result<NodeConnection*> link = co_await cluster.reach(fiber, node);
  if (!link) co_return fail(link.error());
  const Pin pin = (*link)->pin();
  PendingCall<Request> call;
  (*link)->post_call(fiber, call, request);
  const bool answered = co_await fiber.wait();
  if (!answered) {
    co_return fail(Errc::kTimeout,
                   "unavailable: node " + (*link)->connection().peer() + " does not answer");
  }
  if (call.error) co_return fail(*call.error);
  const Result<void> trusted = co_await cluster.await_trust(fiber, **link);
  co_return trusted;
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
  WaitGroup fiber(context.scheduler, context.deadline());
  const Result<NodeConnection*> home = co_await cluster.reach(fiber, node);
  if (!home) co_return fail(home.error());
  const Pin pin = (*home)->pin();
  const std::uint64_t total = (*home)->layout().slots();
  const std::uint64_t end =
      std::min(total, first + std::clamp<std::size_t>(slots, 1, kMaxSlotsPerPage));

  ScanPage page{.keys = {}, .cursor = cursor + (end - first)};
  if (end == total) page.cursor = std::uint64_t{(node + 1) % context.nodes()} << kSlotBits;
  std::vector<Occupant> unread;
  for (std::uint64_t slot = first; slot < end; ++slot) unread.push_back({.slot = slot});
  while (!unread.empty()) {
    if (fiber.overdue()) co_return fail(Errc::kTimeout, "the keys kept changing; try again");
    auto changed = co_await list_keys(cluster, fiber, **home, std::move(unread), page.keys);
    if (!changed) co_return fail(changed.error());
    unread = std::move(*changed);
  }
  // Trust that comes later will do, since a node never gets back a role that it has lost.
  const Result<void> trusted = co_await cluster.await_trust(fiber, **home);
  co_return trusted.map([&] { return std::move(page); });
}

Task<std::vector<NodeStatus>> ask_for_status(Cluster& cluster) {
  std::vector<NodeStatus> statuses;
  for (const std::string& address : cluster.context().shard_map_cache->routes())
    statuses.push_back({address, {}});
  std::vector<Task<>> questions;
  for (unsigned node = 0; node < statuses.size(); ++node)
    questions.push_back(ask_node(cluster, node, statuses[node]));
  for (Task<>& asked : questions) {
    Task<> question = std::move(asked);
    co_await std::move(question);
  }
  co_return statuses;
}

}  // namespace nessie::internal
