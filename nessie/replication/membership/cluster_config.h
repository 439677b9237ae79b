#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cluster/configuration.h"
#include "format/common.h"
#include "nessie/scheme.h"

namespace nessie::internal {

using rocketnet::cluster::MemberId;
using rocketnet::cluster::Role;

/// Data and redundant nodes together: the most that a code can span.
inline constexpr std::size_t kMaxRoles = 64;

/// The schemes that values may be given.
struct SchemeCatalog {
  static constexpr std::size_t kMaxSchemes = 32;
  static constexpr unsigned kMaxExtra = 8;  ///< Of a `Scheme`.

  struct Entry {
    Scheme scheme;
    bool closing = false;  ///< Being dropped: it takes no more values.
    friend bool operator==(const Entry&, const Entry&) = default;
  };

  std::vector<Entry> entries{Entry{}};
  Scheme default_scheme;

  [[nodiscard]] const Entry* find(Scheme scheme) const;
  friend bool operator==(const SchemeCatalog&, const SchemeCatalog&) = default;
};

/// A record of which kinds of scheme a shard's keys have. It is kept in etcd, so that it
/// outlasts the holder and all its followers. Bit t stands for the schemes of *depth* t, which
/// survive t losses.
struct ToleranceRecord {
  std::uint64_t edition = 0;  ///< The holder raises it, so that its changes cannot swap places.
  unsigned depths = 0;        ///< The shard may have keys under these.
  unsigned wiped = 0;         ///< Such keys went with their records, and nobody has accepted that.
  friend bool operator==(const ToleranceRecord&, const ToleranceRecord&) = default;
};

/// The memory and the index slots of each of a node's shards. Since a spare may get any role, every
/// node must have as many shards as the founder, and none smaller.
struct Capacity {
  std::uint64_t memory_bytes = 0;
  std::uint64_t slots = 0;
  unsigned shards = 1;
};

/// All that a store's nodes must agree on. It is one key in etcd, changed by compare-and-swap.
/// Roles 0 to S - 1 are those of the data nodes, and the next D those of the redundant nodes.
///
/// The data nodes' first shards form one *coding group*, their second shards another, and so on.
/// Copies and parities never leave their group, so each stripe spans distinct nodes. A role is held
/// for all the groups at once.
struct ClusterConfig : rocketnet::cluster::Configuration {
  unsigned data_nodes = 0;
  unsigned redundant_nodes = 0;
  std::uint64_t memory_bytes = 0;  ///< With the next two, the founder's `Capacity`.
  std::uint64_t slots = 0;
  unsigned groups = 1;
  std::vector<ToleranceRecord> tolerance_records;  ///< By `shard_of`.
  SchemeCatalog catalog;

  /// The number in the shard map of a data role's shard.
  [[nodiscard]] unsigned shard_of(unsigned role, unsigned group) const {
    return role * groups + group;
  }
  /// The `ToleranceRecord::depths` of all of a data role's shards.
  [[nodiscard]] unsigned recorded_depths(unsigned role) const;
  /// The role's name in messages, such as "data 0".
  [[nodiscard]] std::string name_of(unsigned role) const;
  /// The depths that every role is taken to have: the default scheme's, so that its writes never
  /// wait for etcd. That is not so for `none`, or every lost data node would count as wiped.
  [[nodiscard]] unsigned presumed_depths() const;

  /// Adds `scheme`, or opens it again if it is closing; if it is there, does nothing.
  /// Errors: kInvalidArgument (the store has too few nodes for it), kLimit.
  [[nodiscard]] Result<void> create(Scheme scheme);
  /// Errors: kNotFound, also for one that is closing.
  [[nodiscard]] Result<void> set_default(Scheme scheme);
  /// The two steps of dropping. Errors: kNotFound; kInvalidArgument (`none`, or the default);
  /// from `remove`, kExists (it was opened again meanwhile).
  [[nodiscard]] Result<void> close(Scheme scheme);
  [[nodiscard]] Result<void> remove(Scheme scheme);

  friend bool operator==(const ClusterConfig&, const ClusterConfig&) = default;
};

/// How many followers each home has.
inline unsigned follower_count(const ClusterConfig& config) {
  return std::min(config.data_nodes + config.redundant_nodes - 1, SchemeCatalog::kMaxExtra);
}

/// The role of a home's follower. The redundant nodes come first, and then the data nodes after
/// `shard`.
inline unsigned follower_role(const ClusterConfig& config, unsigned shard, unsigned position) {
  if (position < config.redundant_nodes) return config.data_nodes + position;
  return (shard + 1 + position - config.redundant_nodes) % config.data_nodes;
}

/// The configuration of a new store. The caller draws its `store`. Errors: kInvalidArgument.
[[nodiscard]] Result<ClusterConfig> first_cluster_config(const ClusterOptions& options,
                                                         Capacity capacity = {});

/// The JSON that is kept in etcd.
[[nodiscard]] std::string encode_cluster_config(const ClusterConfig& config);
/// Errors: kProtocol.
[[nodiscard]] Result<ClusterConfig> decode_cluster_config(std::string_view text);

}  // namespace nessie::internal
