#include "format/shard_map.h"

#include "base/text.h"
#include "format/address.h"
#include "format/entry.h"
#include "nessie/node.h"

namespace nessie::internal {
namespace {

/// The store's name follows, and then the nodes.
struct ShardMapHead {
  std::uint64_t store_id;
  std::int64_t revision;
  std::uint64_t generation;
  WritePolicy write_policy;
  std::uint16_t data_nodes;
  std::uint16_t shards_per_node;
  std::uint32_t roles;
  std::uint16_t name_bytes;
  std::uint16_t workers_per_node;
};

/// The address follows.
struct NodeHead {
  std::uint64_t since;
  std::uint64_t address_bytes;
};

struct ReportHead {
  NodeStatistics statistics;
  std::uint64_t epoch;
  std::uint32_t number;
  std::uint16_t role;
  std::uint16_t state;
};

struct SchemeRow {
  SchemeCode scheme;
  std::uint16_t is_default;
  std::uint32_t tolerance;
  std::array<std::uint64_t, kSchemeCounts.size()> counts;
};

}  // namespace

ShardMap ShardMap::of_peers(const std::string& store_name, const std::vector<std::string>& peers,
                            WritePolicy write_policy, std::uint32_t shards_per_node,
                            std::uint32_t workers_per_node) {
  // Such nodes start in any order and agree on nothing, so the id can only come from the name.
  ShardMap shard_map{store_name, hash_bytes(bytes_of(store_name), 0), write_policy};
  for (const std::string& peer : peers) shard_map.nodes.push_back({peer});
  if (peers.empty()) shard_map.nodes.emplace_back();
  shard_map.roles = static_cast<std::uint32_t>(shard_map.nodes.size());
  shard_map.shards = shard_map.roles * shards_per_node;
  shard_map.shards_per_node = shards_per_node;
  shard_map.workers_per_node = workers_per_node;
  return shard_map;
}

std::string ShardMap::address_of(unsigned shard) const {
  return worker_address(nodes[node_of(shard)].address, 0, worker_of(shard)).value_or("");
}

std::string ShardMap::list_addresses() const {
  std::string text;
  for (const Node& node : nodes) text.append(text.empty() ? "" : ",").append(node.address);
  return rocketnet::internal::printable(text);
}

std::string encode_shard_map(const ShardMap& shard_map) {
  const ShardMapHead head{shard_map.store_id,
                          shard_map.revision,
                          shard_map.generation,
                          shard_map.write_policy,
                          static_cast<std::uint16_t>(shard_map.data_nodes()),
                          static_cast<std::uint16_t>(shard_map.shards_per_node),
                          shard_map.roles,
                          static_cast<std::uint16_t>(shard_map.store_name.size()),
                          static_cast<std::uint16_t>(shard_map.workers_per_node)};
  std::string text = std::string(text_of(encode(head))) + shard_map.store_name;
  for (const ShardMap::Node& node : shard_map.nodes) {
    text.append(text_of(encode(NodeHead{node.since, node.address.size()}))).append(node.address);
  }
  return text;
}

std::optional<ShardMap> decode_shard_map(Bytes bytes) {
  const auto head = take<ShardMapHead>(bytes);
  if (!head) return std::nullopt;
  const std::uint32_t shards = std::uint32_t{head->data_nodes} * head->shards_per_node;
  if (head->name_bytes > std::min(bytes.size(), kMaxStoreNameBytes) ||
      head->write_policy > WritePolicy::kOwned || shards == 0 || shards > kMaxNodes ||
      head->data_nodes > head->roles || head->roles > kMaxNodes || head->workers_per_node == 0 ||
      head->shards_per_node % head->workers_per_node != 0) {
    return std::nullopt;
  }
  ShardMap shard_map{rocketnet::internal::printable(text_of(bytes.first(head->name_bytes))),
                     head->store_id,
                     head->write_policy,
                     shards,
                     head->shards_per_node,
                     head->roles,
                     head->revision};
  shard_map.workers_per_node = head->workers_per_node;
  shard_map.generation = head->generation;
  bytes = bytes.subspan(head->name_bytes);
  while (const auto node = take<NodeHead>(bytes)) {
    if (node->address_bytes > bytes.size()) return std::nullopt;
    shard_map.nodes.push_back(
        {std::string(text_of(bytes.first(node->address_bytes))), node->since});
    bytes = bytes.subspan(node->address_bytes);
  }
  if (shard_map.roles > shard_map.nodes.size()) return std::nullopt;
  return shard_map;
}

void add_statistics(NodeStatistics& sum, const NodeStatistics& part) {
  using S = NodeStatistics;
  for (const auto count :
       {&S::keys, &S::slots, &S::memory_bytes, &S::entries, &S::used_bytes, &S::leased_bytes,
        &S::requests, &S::swept, &S::compacted, &S::expired, &S::evicted, &S::lost, &S::lost_keys,
        &S::table_keys, &S::tree_bytes, &S::meganodes, &S::meganode_splits, &S::meganode_merges,
        &S::moved_keys}) {
    sum.*count += part.*count;
  }
  sum.sessions = std::max(sum.sessions, part.sessions);  // Each joins every shard.
  sum.wiped |= part.wiped;
}

std::string encode_report(const NodeStatus& status) {
  std::string text(text_of(encode(ReportHead{*status.statistics, status.epoch, status.number,
                                             static_cast<std::uint16_t>(status.role),
                                             static_cast<std::uint16_t>(status.state)})));
  for (const SchemeStatus& one : status.schemes) {
    SchemeRow row{
        code_of(one.scheme), static_cast<std::uint16_t>(one.is_default), one.tolerance, {}};
    for (std::size_t i = 0; i < kSchemeCounts.size(); ++i) row.counts[i] = one.*kSchemeCounts[i];
    text.append(text_of(encode(row)));
  }
  return text;
}

std::optional<NodeStatus> decode_report(Bytes bytes) {
  const auto head = take<ReportHead>(bytes);
  if (!head || head->role > static_cast<unsigned>(NodeRole::kSpare) ||
      head->state > static_cast<unsigned>(NodeState::kStopping)) {
    return std::nullopt;
  }
  NodeStatus status{.address = {},
                    .statistics = head->statistics,
                    .role = static_cast<NodeRole>(head->role),
                    .number = head->number,
                    .state = static_cast<NodeState>(head->state),
                    .epoch = head->epoch};
  while (const auto row = take<SchemeRow>(bytes)) {
    SchemeStatus one{scheme_of(row->scheme), row->is_default != 0, row->tolerance};
    for (std::size_t i = 0; i < kSchemeCounts.size(); ++i) one.*kSchemeCounts[i] = row->counts[i];
    status.schemes.push_back(one);
  }
  return status;
}

}  // namespace nessie::internal
