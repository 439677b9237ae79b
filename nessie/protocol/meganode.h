#pragma once

#include "protocol/table.h"
#include "protocol/transaction.h"

// The messages by which homes balance and repair tables. docs/tables-design.md has the protocol.

namespace nessie::internal {

/// How full a shard is, as far as tables are concerned.
struct ShardLoad {
  std::uint64_t capacity_bytes = 0;
  std::uint64_t used_bytes = 0;  ///< Without what it would evict. A full index counts as memory.

  [[nodiscard]] std::uint64_t room() const {
    return capacity_bytes - std::min(used_bytes, capacity_bytes);
  }
};

/// What a home has under the key of a table's record, or a meganode's.
struct RecordStatus {
  enum class State : std::uint16_t {
    kAbsent,
    kLive,
    kLost,     ///< It has the key and not the value.
    kUnknown,  ///< It lacks the key, and is wiped.
    kBusy,     ///< The record is being made, erased or restored.
  };

  Version expected = kNoVersion;  ///< What a transaction's step expects of it.
  std::uint32_t unused = 0;
  SchemeCode scheme = 0;
  State state = State::kAbsent;
};

/// Asks how full a shard is. The body may be the key of a record, whose value is then the reply's
/// body. That may be about to change, so only a transaction can rely on it. Errors: kPeerLost.
struct ShardLoadRequest {
  static constexpr Method kMethod = Method::kShardLoad;
  struct Reply {
    ShardLoad load{};
    RecordStatus record{};
    // For the record of a meganode.
    std::uint64_t keys = 0;
    std::uint64_t entry_bytes = 0;
  };
};

/// In a list of meganodes, this precedes the value of each one's record.
struct ListedMeganode {
  MeganodeId id = 0;
  RecordStatus status{};  ///< kLive, or kBusy if it is changing.
  std::uint64_t value_bytes = 0;
};

/// Asks for the meganodes of the tables whose records belong on one shard. The reply's body lists
/// some. Errors: kPeerLost.
struct ListMeganodesRequest {
  static constexpr Method kMethod = Method::kListMeganodes;
  struct Reply {
    MeganodeId next = 0;  ///< The `first` of the next request, if there are more.
    std::uint32_t more = 0;
    std::uint32_t wiped = 0;
  };

  MeganodeId first = 0;
  std::uint64_t table_shard = 0;
};

}  // namespace nessie::internal
