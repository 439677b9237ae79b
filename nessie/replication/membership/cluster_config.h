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

/// The role whose data a node has found in its data directory, and the last term that it held it.
struct DiskClaim {
  std::uint64_t store = 0;
  std::uint64_t generation = 0;
  std::uint64_t term = 0;
  std::uint64_t role = 0;
};

/// What a node brings to its store. Since a spare may get any role, every node must have as many
/// shards as the others, and none smaller than the store's.
struct Capacity {
  std::uint64_t memory_bytes = 0;  ///< Of each shard.
  std::uint64_t slots = 0;
  unsigned shards = 1;
  /// It has this much, if that is more, but uses it only to match a store whose nodes are larger.
  std::uint64_t most_memory_bytes = 0;
  std::uint64_t most_slots = 0;
  bool durable = false;  ///< It has a data directory.
  std::vector<DiskClaim> claims{};
};

/// A change to the data nodes that has been asked for. docs/resizing-design.md has the protocol.
struct Resize {
  enum class Phase : std::uint8_t { kCopying, kDraining, kFrozen };
  static constexpr std::uint64_t kPhases = 3;

  unsigned data_nodes = 0;  ///< 0 if there is none.
  std::string retiring{};   ///< The address of a node that is to have no role afterwards.
  std::string failure{};    ///< Why the last one was given up.

  /// The epoch in which the last attempt began. It holds only while that epoch lasts, so any change
  /// of role ends it. The fields below belong to it.
  std::uint64_t attempt = 0;
  std::uint64_t step = 0;  ///< Goes through the phases, and round again if it has to back off.
  std::vector<Role> roles{};
  std::vector<ToleranceRecord> tolerance_records{};

  [[nodiscard]] Phase phase() const { return static_cast<Phase>(step % kPhases); }
  friend bool operator==(const Resize&, const Resize&) = default;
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
  std::uint64_t memory_bytes = 0;  ///< With the next three, a `Capacity` that every node has.
  std::uint64_t slots = 0;
  unsigned groups = 1;
  bool durable = false;
  std::vector<ToleranceRecord> tolerance_records;  ///< By `shard_of`.
  SchemeCatalog catalog;
  /// Names the present shards: 0 at first, and then the `Resize::attempt` that made them.
  std::uint64_t generation = 0;
  Resize resize;
  std::vector<MemberId> retired;  ///< The latest members that are to take no role.

  /// Whether an attempt to resize holds.
  [[nodiscard]] bool resizing() const { return resize.attempt != 0 && resize.attempt == epoch; }
  /// The configuration as that attempt would leave it.
  [[nodiscard]] ClusterConfig resized() const;
  /// Succeeds if the store and its schemes can do with this many data nodes.
  /// Errors: kInvalidArgument.
  [[nodiscard]] Result<void> check_data_nodes(unsigned count) const;
  /// A code cannot span more data nodes than there are, so its K comes down to their number.
  [[nodiscard]] Scheme narrowed(Scheme scheme) const;
  /// Whether the disk is that of the role's last holder, and no copy from before it last started.
  [[nodiscard]] bool honours(const DiskClaim& claim) const {
    return claim.store == store && claim.generation == generation && claim.role < roles.size() &&
           claim.term >= roles[claim.role].disk_term;
  }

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
                                                         const Capacity& capacity = {});

/// The JSON that is kept in etcd.
[[nodiscard]] std::string encode_cluster_config(const ClusterConfig& config);
/// Errors: kProtocol.
[[nodiscard]] Result<ClusterConfig> decode_cluster_config(std::string_view text);

}  // namespace nessie::internal
