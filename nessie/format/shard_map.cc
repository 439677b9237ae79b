#include "format/shard_map.h"

#include "format/entry.h"
#include "nessie/node.h"

namespace nessie::internal {
namespace {

struct ShardMapHead {
  std::uint64_t store;
  std::int64_t revision;
  std::uint32_t data_nodes;
  std::uint32_t roles;
};

/// The address follows.
struct PostHead {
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

std::string encode_shard_map(const ShardMap& shard_map) {
  std::string text(text_of(encode(
      ShardMapHead{shard_map.store, shard_map.revision, shard_map.data_nodes, shard_map.roles})));
  for (const ShardMap::Post& post : shard_map.posts) {
    text.append(text_of(encode(PostHead{post.since, post.address.size()}))).append(post.address);
  }
  return text;
}

std::optional<ShardMap> decode_shard_map(Bytes bytes) {
  const auto head = take<ShardMapHead>(bytes);
  if (!head) return std::nullopt;
  ShardMap shard_map{head->store, head->revision, head->data_nodes, head->roles, {}};
  while (const auto post = take<PostHead>(bytes)) {
    if (post->address_bytes > bytes.size()) return std::nullopt;
    shard_map.posts.push_back(
        {std::string(text_of(bytes.first(post->address_bytes))), post->since});
    bytes = bytes.subspan(post->address_bytes);
  }
  if (shard_map.data_nodes == 0 || shard_map.data_nodes > shard_map.roles ||
      shard_map.roles > kMaxNodes || shard_map.roles > shard_map.posts.size()) {
    return std::nullopt;
  }
  return shard_map;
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
