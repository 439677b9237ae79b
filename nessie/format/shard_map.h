#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "format/common.h"
#include "nessie/statistics.h"

// What nodes tell clients about their store. Clients never talk to etcd.

namespace nessie::internal {

inline constexpr std::size_t kMaxStoreNameBytes = 64;

/// Who changes a store's index. It is fixed when the store is created.
enum class WritePolicy : std::uint32_t {
  kDirect,  ///< Any client, by compare-and-swap. That can be neither logged nor fenced.
  kOwned,   ///< Only the shard's owner, through its log. Clients read under a lease.
};

/// Says which node owns each shard. The shards divide the range of key hashes evenly, in order, and
/// each data node owns the same number of consecutive ones. A node divides its own among its
/// workers in the same way.
struct ShardMap {
  struct Node {
    /// Empty while the role is vacant, and for the one node of a store without `--peers`.
    std::string address;
    std::uint64_t since = 0;  ///< The epoch in which the role last changed hands.
    friend bool operator==(const Node&, const Node&) = default;
  };

  std::string store_name{};
  std::uint64_t store_id = 0;  ///< Seeds the hash of keys. No address goes into it.
  WritePolicy write_policy = WritePolicy::kDirect;
  std::uint32_t shards = 0;
  std::uint32_t shards_per_node = 1;
  std::uint32_t roles = 0;    ///< One for each data node, and one for each redundant node.
  std::int64_t revision = 0;  ///< Rises with every change. A fixed map stays at 0.
  std::vector<Node> nodes{};  ///< By role, and then the spares.
  std::uint32_t workers_per_node = 1;
  /// Changes with each resize, which replaces all the shards, and perhaps their number.
  std::uint64_t generation = 0;

  /// The fixed map of a store whose nodes are `peers`, or that has one node if there are none.
  [[nodiscard]] static ShardMap of_peers(const std::string& store_name,
                                         const std::vector<std::string>& peers,
                                         WritePolicy write_policy = WritePolicy::kDirect,
                                         std::uint32_t shards_per_node = 1,
                                         std::uint32_t workers_per_node = 1);

  /// Whether the store has no etcd, so that no shard ever changes hands.
  [[nodiscard]] bool fixed() const { return write_policy == WritePolicy::kDirect || revision == 0; }
  [[nodiscard]] unsigned data_nodes() const { return shards / shards_per_node; }
  /// The position in `nodes` of the shard's owner.
  [[nodiscard]] unsigned node_of(unsigned shard) const { return shard / shards_per_node; }
  [[nodiscard]] unsigned first_shard_of(unsigned node) const { return node * shards_per_node; }
  [[nodiscard]] unsigned shards_per_worker() const { return shards_per_node / workers_per_node; }
  /// Which of its node's workers owns the shard.
  [[nodiscard]] unsigned worker_of(unsigned shard) const {
    return shard % shards_per_node / shards_per_worker();
  }
  /// Where the shard's worker listens. Empty if the map has no address for it.
  [[nodiscard]] std::string address_of(unsigned shard) const;

  [[nodiscard]] bool divides_nodes_like(const ShardMap& other) const {
    return shards_per_node == other.shards_per_node && workers_per_node == other.workers_per_node;
  }

  /// Whether `other` is this map, or another revision of it.
  [[nodiscard]] bool same_store(const ShardMap& other) const {
    return store_id == other.store_id && write_policy == other.write_policy &&
           divides_nodes_like(other) &&
           (!fixed() || (shards == other.shards && nodes == other.nodes));
  }
  /// The nodes' addresses with commas between, for messages.
  [[nodiscard]] std::string list_addresses() const;
};

[[nodiscard]] std::string encode_shard_map(const ShardMap& shard_map);
/// Nothing if the bytes are not a map that any store could have.
[[nodiscard]] std::optional<ShardMap> decode_shard_map(Bytes bytes);

/// The fields of a `SchemeStatus` that add up over nodes.
inline constexpr std::array kSchemeCounts{&SchemeStatus::keys,
                                          &SchemeStatus::value_bytes,
                                          &SchemeStatus::redundant_bytes,
                                          &SchemeStatus::unrestored_keys,
                                          &SchemeStatus::unrestored_bytes,
                                          &SchemeStatus::restored_bytes,
                                          &SchemeStatus::lost_keys,
                                          &SchemeStatus::wiped_homes};

/// Adds the statistics of a shard, a worker or a node to those of others of the same store.
void add_statistics(NodeStatistics& sum, const NodeStatistics& part);

/// A worker's answer to kStatus. It leaves out the address, and needs the statistics.
[[nodiscard]] std::string encode_report(const NodeStatus& status);
[[nodiscard]] std::optional<NodeStatus> decode_report(Bytes bytes);

}  // namespace nessie::internal
