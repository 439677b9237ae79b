#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "format/item.h"
#include "protocol/message.h"
#include "replication/membership/cluster_config.h"

// What the nodes of a store with etcd say to each other. A data node, the *home* of a *shard* of
// the keys, sends a log to its *followers*. They stand in a fixed order, and a scheme that survives
// t losses uses the first t, so each follower holds every key that a later one does.

namespace nessie::internal {

inline unsigned follower_count(const ClusterConfig& cluster_config) {
  return std::min(cluster_config.data_nodes + cluster_config.redundant_nodes - 1,
                  Catalogue::kMaxExtra);
}

/// The redundant nodes come first, and then the data nodes after `shard`.
inline unsigned follower_role(const ClusterConfig& cluster_config, unsigned shard,
                              unsigned position) {
  if (position < cluster_config.redundant_nodes) return cluster_config.data_nodes + position;
  return (shard + 1 + position - cluster_config.redundant_nodes) % cluster_config.data_nodes;
}

/// Whether a store of this shape could have the scheme.
inline bool fits(const ClusterConfig& cluster_config, SchemeCode code) {
  const Scheme scheme = scheme_of(code);
  if (!is_coded(code)) return scheme.extra <= follower_count(cluster_config);
  return scheme.data <= cluster_config.data_nodes && scheme.extra > 0 &&
         scheme.extra <= std::min(cluster_config.redundant_nodes, follower_count(cluster_config));
}

/// Goes with every request among nodes, in place of a key.
struct Envelope {
  std::uint64_t addressee = 0;  ///< The `Role::since` of the node that it is meant for.
  std::uint64_t term = 0;       ///< The sender's.
  std::uint32_t shard = 0;      ///< The sender's.
  std::uint32_t unused = 0;
};

/// What a key has become. The key, the fresh bytes and the stale bytes follow.
struct Record {
  enum Flags : std::uint8_t {
    kErased = 1,
    kLost = 2,  ///< The key stays, without a value.
  };

  std::uint64_t sequence = 0;  ///< 0 if it only describes the key to a new follower.
  ItemId item = 0;
  std::uint8_t depth = 0;  ///< How many followers it goes to.
  std::uint8_t flags = 0;
  SchemeCode stale_scheme = 0;
  EntryHeader entry;
  CellAddress coded;
  CellAddress stale_coded;
  /// A copy, or what to add to the coded heap at `coded`: old ^ new if the cell is the same.
  std::uint32_t fresh_bytes = 0;
  /// What to add at `stale_coded`, to leave zeros there.
  std::uint32_t stale_bytes = 0;

  [[nodiscard]] bool has_value() const { return flags == 0; }
};

struct Change {
  Record record;
  Bytes key;
  Bytes fresh;
  Bytes stale;

  void append_to(std::string& log) const {
    log.append(text_of(encode(record))).append(text_of(key));
    log.append(text_of(fresh)).append(text_of(stale));
  }
};

/// The next one in `bytes`, unless they have ended or are not one that this store could have.
[[nodiscard]] std::optional<Change> take_change(Bytes& bytes, const ClusterConfig& cluster_config);

/// kAppend: this, then changes. The reply has id 0, `version` the stream and `number` the number.
/// kNotFound means that the follower has had to discard the stream.
struct BatchHead {
  enum Flags : std::uint32_t {
    kFresh = 1,    ///< Discard whatever you hold of this shard.
    kResumed = 2,  ///< This stream goes on from the sealed one.
    kWhole = 4,    ///< You now hold all that you should.
  };

  std::uint64_t number = 0;     ///< From 1, within the stream.
  std::uint64_t through = 0;    ///< No record up to this one is still to come.
  std::uint64_t committed = 0;  ///< Every follower has its records up to this one.
  std::uint64_t unwanted = 0;   ///< Nobody will ask to go back before this one.
  std::uint32_t stream = 0;     ///< From 1, within the term.
  std::uint32_t flags = 0;
};

/// kSeal shuts earlier terms out. Its reply is this, then the changes that may be uncommitted.
struct SealReply {
  std::uint64_t through = 0;
  std::uint64_t whole = 0;
};

// kList: an `ItemId`. The reply is the one to go on from, or kNoItem, then changes without bytes.
// kFetchCopies: `ItemId`s. The reply has for each a 32-bit length and the value, or kNoCopy.
inline constexpr std::uint32_t kNoCopy = UINT32_MAX;
/// A reply to kList ends with the key that takes it past this.
inline constexpr std::size_t kListPageBytes = 224 * kKiB;

/// kProbe, from any member to any other. The reply's `version` is the `MemberId` of who answers.
struct ProbeRequest {
  enum Flags : std::uint32_t {
    kCondition = 1,   ///< Reply with your `Member`.
    kHoldWrites = 2,  ///< I am about to leave, so hold back the writes that need me.
    kStoreStops = 4,  ///< Every member is stopping.
  };

  MemberId sender = 0;
  std::uint64_t epoch = 0;  ///< The latest that the sender knows.
  std::uint32_t flags = 0;
  std::uint32_t unused = 0;
};

/// kHandOver, from a new home to its donor.
struct HandOverRequest {
  enum Step : std::uint32_t {
    kList,     ///< As the request of that name, from the item in `start`.
    kFetch,    ///< As kFetchCopies, but each value is cut to one piece, from the byte in `start`.
    kRelease,  ///< I have every value.
  };

  MemberId donor = 0;
  Step step = kList;
  std::uint32_t start = 0;
};
inline constexpr std::size_t kHandOverPieceBytes = 4 * kMiB;

/// kFetchData, to another home: this, then `Range`s of its coded heap. Its followers keep what
/// they need to go back to this moment, until a kUnpin with the same body.
struct DataRequest {
  SchemeCode scheme = 0;
  std::uint16_t lane = 0;
};

/// A moment in a shard's log.
struct LogPosition {
  std::uint64_t term = 0;  ///< 0 for whenever.
  std::uint64_t sequence = 0;
  std::uint64_t shard = 0;
};

/// The reply is the bytes, the `Range`s among them that are not restored yet, and then this.
struct DataReply {
  LogPosition cut;
  std::uint32_t unknown_ranges = 0;
  std::uint32_t restoring = 0;  ///< Whether any of its values is unrestored.
};

/// kFetchParity: this, the `LogPosition`s, then `Range`s of the parity heap. The reply has a bit
/// for each of those shards that the parity does not cover yet, and if there is none, the bytes.
/// kWouldBlock means that the follower has not reached a cut.
struct ParityRequest {
  SchemeCode scheme = 0;
  std::uint16_t cuts = 0;
};

/// More than the largest cell of a protected value.
inline constexpr std::size_t kMaxFetchedBytes = 2 * kMaxProtectedBytes;

/// All of `bytes`, unless they ask for too much.
[[nodiscard]] std::optional<std::vector<Range>> take_ranges(Bytes bytes);

inline Error garbled() {
  return {Errc::kProtocol, "a message between nodes was malformed or out of place"};
}

}  // namespace nessie::internal
