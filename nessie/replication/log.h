#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "protocol/description.h"
#include "protocol/peer_requests.h"
#include "replication/membership/cluster_config.h"

// The records of the replication log. A data node, the *home* of a *shard* of
// the keys, sends a log to its *followers*. They stand in a fixed order, and a scheme that survives
// t losses uses the first t, so each follower holds every key that a later one does.

namespace nessie::internal {

/// Whether a store of this shape could have the scheme.
inline bool fits(const ClusterConfig& config, SchemeCode code) {
  const Scheme scheme = scheme_of(code);
  if (!is_coded(code)) return scheme.extra <= follower_count(config);
  return scheme.data <= config.data_nodes && scheme.extra > 0 &&
         scheme.extra <= std::min(config.redundant_nodes, follower_count(config));
}

/// The header of one change in the log: what a key has become. The key, the fresh bytes and the
/// stale bytes follow.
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

/// Takes the next change off `bytes`. Gives nothing at their end, or for one that this store could
/// not have.
[[nodiscard]] std::optional<Change> take_change(Bytes& bytes, const ClusterConfig& config);

inline void raise(RequiredChanges& required, const RequiredChanges& heard) {
  for (unsigned position = 0; position < kMaxDepth; ++position) {
    required[position] = std::max(required[position], heard[position]);
  }
}

/// The limit on a reply with values. It is more than the largest cell of a protected value.
inline constexpr std::size_t kMaxFetchedBytes = 2 * kMaxProtectedBytes;

/// Decodes all of `bytes` as ranges. Gives nothing if they ask for too much.
[[nodiscard]] std::optional<std::vector<Range>> take_ranges(Bytes bytes);

/// Writes the reply to a `ListRequest` into `page`. `describe(id)` gives an item below `limit` as a
/// change without its value, or nothing if there is no such item.
template <class Describe>
std::string encode_key_page(std::string page, ItemId first, std::size_t limit, Describe describe) {
  page.resize(sizeof(ItemId));
  ItemId id = first;
  for (; id < limit && page.size() < kListPageBytes; ++id) {
    if (const std::optional<Change> change = describe(id)) change->append_to(page);
  }
  page.replace(0, sizeof id, text_of(encode(id < limit ? id : kNoItem)));
  return page;
}

}  // namespace nessie::internal
