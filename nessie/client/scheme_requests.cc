#include "client/scheme_requests.h"

#include <algorithm>

namespace nessie {
namespace internal {
namespace {

using Call = Task<Result<std::string>>;

Task<ShardMap> latest_shard_map(Cluster& cluster) {
  WaitGroup group(cluster.context().scheduler, cluster.context().deadline());
  co_await cluster.refresh_shard_map(group);
  co_return cluster.context().shard_map_cache->shard_map();
}

/// For a node that does not answer: its place in the shard map says what it should be.
NodeStatus unreachable_status(const ShardMap& shard_map, unsigned entry, const Error& why) {
  NodeStatus status{.address = {}, .statistics = fail(why), .number = entry};
  if (entry >= shard_map.data_nodes()) {
    status.role = entry < shard_map.roles ? NodeRole::kRedundant : NodeRole::kSpare;
    status.number -= entry < shard_map.roles ? shard_map.data_nodes() : shard_map.roles;
  }
  return status;
}

Result<void> check_unused(const std::vector<NodeStatus>& nodes, Scheme scheme) {
  std::uint64_t keys = 0;
  for (const NodeStatus& node : nodes) {
    if (node.role != NodeRole::kData) continue;
    if (!node.statistics || node.state == NodeState::kRecovering ||
        node.state == NodeState::kCutOff) {
      return fail(Errc::kPeerLost, "unavailable: a data node cannot count its keys; try again");
    }
    const auto found = std::ranges::find(node.schemes, scheme, &SchemeStatus::scheme);
    if (found == node.schemes.end()) continue;
    keys += found->keys;
    if (found->wiped_homes > 0) {
      return fail(Errc::kExists, to_string(scheme) + " has lost keys; `nessie accept-loss` first");
    }
  }
  if (keys == 0) return {};
  return fail(Errc::kExists, to_string(scheme) + " still has " + std::to_string(keys) +
                                 (keys == 1 ? " key" : " keys") + "; move or erase them first");
}

/// What a scheme survives now. Each data node has counted the followers that it can rely on.
unsigned tolerance_of(Scheme scheme, std::span<const NodeStatus> nodes) {
  int least = scheme.extra;
  int impaired = 0;  // Data nodes without all their values. They share a code's parities.
  int silent = 0;
  for (const NodeStatus& node : nodes) {
    const auto found = std::ranges::find(node.schemes, scheme, &SchemeStatus::scheme);
    const bool known = found != node.schemes.end() && node.state != NodeState::kRecovering;
    if (node.role == NodeRole::kRedundant && !node.statistics && node.number < scheme.extra) {
      ++silent;
    }
    if (node.role != NodeRole::kData) continue;
    const bool whole = known && found->unrestored_keys == 0;
    if (known) least = std::min(least, static_cast<int>(found->tolerance) + (whole ? 0 : 1));
    impaired += whole ? 0 : 1;
  }
  if (scheme.kind != Scheme::Kind::kCoded) impaired = std::min(impaired, 1);
  return static_cast<unsigned>(std::max(0, std::min(least, scheme.extra - silent) - impaired));
}

}  // namespace

Task<std::vector<NodeStatus>> ask_for_reports(Cluster& cluster) {
  const ShardMap shard_map = co_await latest_shard_map(cluster);
  std::vector<Call> calls;
  for (const ShardMap::Node& entry : shard_map.nodes) {
    calls.push_back(cluster.call_once(entry.address, StatusRequest{}));
  }
  std::vector<NodeStatus> statuses;
  for (unsigned entry = 0; entry < calls.size(); ++entry) {
    Call call = std::move(calls[entry]);
    const Result<std::string> body = co_await std::move(call);
    std::optional<NodeStatus> report = body ? decode_report(bytes_of(*body)) : std::nullopt;
    NodeStatus status = unreachable_status(
        shard_map, entry,
        body ? Error(Errc::kPeerLost, "unavailable: its role has changed") : body.error());
    if (report && report->role == NodeRole::kSpare) report->number = status.number;
    if (report && report->role == status.role && report->number == status.number) {
      status = std::move(*report);
    }
    status.address = shard_map.nodes[entry].address;
    statuses.push_back(std::move(status));
  }
  co_return statuses;
}

Task<Result<void>> amend_schemes(Cluster& cluster, ConfigChange change, Scheme scheme) {
  if (cluster.context().has_fixed_map()) co_return fail(no_schemes());
  const ShardMap shard_map = co_await latest_shard_map(cluster);
  AmendRequest request{change, code_of(scheme)};
  Result<std::string> done;
  for (const ShardMap::Node& entry : shard_map.nodes) {
    done = co_await cluster.call_once(entry.address, request);
    if (done || done.error().code() != Errc::kPeerLost) break;
  }
  if (!done) co_return fail(done.error());

  // One that misses this reads the catalogue again before it serves.
  request.change = ConfigChange::kCatchUp;
  for (unsigned node = 0; node < shard_map.data_nodes(); ++node) {
    done = co_await cluster.call_once(shard_map.nodes[node].address, request);
  }
  co_return Result<void>();
}

// Closing it first keeps new values out while the keys are counted.
Task<Result<void>> drop_scheme(Cluster& cluster, Scheme scheme) {
  const Result<void> closed = co_await amend_schemes(cluster, ConfigChange::kClose, scheme);
  if (!closed) co_return closed;
  const std::vector<NodeStatus> nodes = co_await ask_for_reports(cluster);
  const Result<void> unused = check_unused(nodes, scheme);
  const ConfigChange last = unused ? ConfigChange::kRemove : ConfigChange::kCreate;
  const Result<void> amended = co_await amend_schemes(cluster, last, scheme);
  co_return unused ? amended : unused;
}

}  // namespace internal

std::vector<SchemeStatus> sum_schemes(std::span<const NodeStatus> nodes) {
  std::vector<SchemeStatus> sums;
  // Data nodes have the latest catalogue, so the others add to its schemes but bring none.
  bool listed = false;
  for (const NodeStatus& node : nodes) {
    for (const SchemeStatus& part : node.schemes) {
      auto sum = std::ranges::find(sums, part.scheme, &SchemeStatus::scheme);
      if (sum == sums.end() && listed && node.role != NodeRole::kData) continue;
      if (sum == sums.end()) sum = sums.insert(sum, {part.scheme, part.is_default && !listed});
      for (const auto count : internal::kSchemeCounts) (*sum).*count += part.*count;
    }
    listed = !sums.empty();
  }
  for (SchemeStatus& sum : sums) sum.tolerance = internal::tolerance_of(sum.scheme, nodes);
  return sums;
}

}  // namespace nessie
