#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "format/table_key.h"
#include "nessie/table.h"
#include "protocol/requests.h"

// The requests on many keys of a table. Each names one meganode, and goes to its shard. A home
// refuses it with `meganode_moved()` unless the meganode's record covers all its keys.

namespace nessie::internal {

inline bool is_table_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxTableNameBytes;
}

inline Error bad_table_name() {
  return {Errc::kInvalidArgument, "a table's name must have 1 to 255 bytes"};
}

inline Error table_key_too_long() {
  return {Errc::kTooLarge, "the key is over the limit of 4 KiB for a table; use a shorter one"};
}

inline Error other_scheme_than_table() {
  return {Errc::kInvalidArgument,
          "all keys of a table have the scheme of its first put; name no scheme, or copy the keys "
          "to a new table"};
}

inline Error malformed_table_reply() {
  return {Errc::kProtocol, "the node's answer about a table is malformed"};
}

/// Whether a home's refusal is `meganode_moved()`.
inline bool has_moved(const Error& refusal) { return refusal.code() == Errc::kAborted; }

/// A longer bound would divide the keys just as its first bytes do.
inline constexpr std::size_t kMaxBoundBytes = kMaxTableKeyBytes + 1;

/// The key of a meganode's record, or what precedes the user's key in each of its entries.
inline std::array<std::byte, kEntryPrefixBytes> meganode_prefix(TableKeyKind kind, MeganodeId id) {
  std::array<std::byte, kEntryPrefixBytes> key{};
  put_bytes(put_bytes(put_bytes(key.data(), bytes_of(kTablePrefix)), encode(kind)), encode(id));
  return key;
}

/// A range of users' keys. It borrows its texts.
struct Bounds {
  std::string_view from{};
  std::optional<std::string_view> to{};  ///< Excluded.

  [[nodiscard]] bool empty() const { return to && *to <= from; }
  [[nodiscard]] bool contains(std::string_view key) const {
    return from <= key && (!to || key < *to);
  }
  [[nodiscard]] bool contains(const Bounds& other) const {
    return from <= other.from && (!to || (other.to && *other.to <= *to));
  }
};

/// Makes `key` the least that is greater than all which start with it, or empty if none is.
inline void raise_past_prefix(std::string& key) {
  key.resize(key.find_last_not_of('\xff') + 1);
  if (!key.empty()) key.back() = static_cast<char>(static_cast<unsigned char>(key.back()) + 1);
}

/// A range of stored keys. Keep it for the next, which then allocates nothing.
struct StoredRange {
  /// The keys that have `prefix` before a user's key of `bounds`.
  void assign(std::string_view prefix, const Bounds& bounds) {
    low.assign(prefix).append(bounds.from);
    high.assign(prefix);
    bounds.to ? void(high.append(*bounds.to)) : raise_past_prefix(high);
  }
  void assign(MeganodeId id, const Bounds& bounds) {
    assign(text_of(meganode_prefix(TableKeyKind::kEntry, id)), bounds);
  }

  std::string low;
  std::string high;  ///< Excluded.
};

/// Says how a body holds `Bounds`: first `from`, and then `to`.
struct BoundsHead {
  std::uint16_t from_bytes = 0;
  std::uint16_t has_to = 0;

  /// Overwrites `body`. Each bound must be within `kMaxBoundBytes`.
  [[nodiscard]] static BoundsHead encode(const Bounds& bounds, std::string& body) {
    body.assign(bounds.from).append(bounds.to.value_or(""));
    return {static_cast<std::uint16_t>(bounds.from.size()),
            bounds.to ? std::uint16_t{1} : std::uint16_t{0}};
  }
  /// Takes any bytes. Gives nothing for a range that is malformed or empty.
  [[nodiscard]] std::optional<Bounds> decode(std::string_view body) const {
    if (from_bytes > std::min(body.size(), kMaxBoundBytes) ||
        body.size() - from_bytes > (has_to != 0 ? kMaxBoundBytes : 0)) {
      return std::nullopt;
    }
    Bounds bounds{.from = body.substr(0, from_bytes)};
    if (has_to != 0) bounds.to = body.substr(from_bytes);
    return bounds.empty() ? std::nullopt : std::optional(bounds);
  }
};

/// In a list of entries, this precedes the user's key and the value.
struct ListedEntryHead {
  Version version = 0;
  std::int64_t expiry_ms = 0;
  std::uint32_t value_bytes = 0;
  std::uint32_t key_bytes = 0;
};

inline std::size_t listed_bytes(const TableEntry& entry) {
  return sizeof(ListedEntryHead) + entry.key.size() + entry.value.size();
}

/// `at` needs room for `listed_bytes`. Returns the end.
inline std::byte* put_entry(std::byte* at, const TableEntry& entry) {
  const ListedEntryHead head{entry.version, entry.expiry.time_since_epoch().count(),
                             static_cast<std::uint32_t>(entry.value.size()),
                             static_cast<std::uint32_t>(entry.key.size())};
  return put_bytes(put_bytes(put_bytes(at, encode(head)), bytes_of(entry.key)),
                   bytes_of(entry.value));
}

/// Takes the next entry off a list of any bytes. Gives nothing at its end, or if it is malformed.
inline std::optional<TableEntry> take_entry(Bytes& list) {
  Bytes rest = list;
  const auto head = take<ListedEntryHead>(rest);
  if (!head || head->key_bytes > kMaxTableKeyBytes ||
      std::size_t{head->key_bytes} + head->value_bytes > rest.size()) {
    return std::nullopt;
  }
  list = rest.subspan(std::size_t{head->key_bytes} + head->value_bytes);
  return TableEntry{text_of(rest.first(head->key_bytes)),
                    text_of(rest.subspan(head->key_bytes, head->value_bytes)),
                    Expiry(std::chrono::milliseconds(head->expiry_ms)), head->version};
}

/// Asks for the first entries of a range, which is the body. The reply's body is a list of them,
/// and then the boundary: a forward scan goes on from there, and a reverse one up to there.
/// Errors: kLost, kPeerLost (ask again), kWouldBlock (the client is to read for itself).
struct RangeRequest {
  static constexpr Method kMethod = Method::kRange;
  /// A home looks at no more keys than this for one request, and sends no more bytes of them.
  static constexpr std::uint32_t kMaxEntries = 4096;
  static constexpr std::uint32_t kMaxBytes = kMiB;
  // The flags.
  static constexpr std::uint32_t kReverse = 1;
  static constexpr std::uint32_t kKeysOnly = 2;
  static constexpr std::uint32_t kSkipLost = 4;
  /// The keys are the names of the tables whose records the shard has. It needs no meganode.
  static constexpr std::uint32_t kTableNames = 8;

  struct Reply {
    std::uint32_t lost =
        0;  ///< How many keys it has skipped, or for `kTableNames` 1 if any may be.
    std::uint16_t boundary_bytes = 0;
    std::uint8_t more = 0;  ///< It stopped at the boundary, before the range's end.
    /// The only entry is without its value, which was too long. The client gets it as it would any.
    std::uint8_t value_left_out = 0;
  };

  MeganodeId meganode = 0;
  BoundsHead bounds{};
  std::uint32_t flags = 0;
  std::uint32_t max_entries = 0;
  std::uint32_t max_bytes = 0;
};

/// Erases the first keys of a range, which is the body. If there may be more, the reply's body is
/// where to go on from. A refusal means that nothing was erased, unless it is kSystem.
struct EraseRangeRequest {
  static constexpr Method kMethod = Method::kEraseRange;
  struct Reply {
    std::uint32_t erased = 0;
    std::uint32_t more = 0;
  };

  MeganodeId meganode = 0;
  BoundsHead bounds{};
  std::uint32_t unused = 0;
};

/// Puts the entries that the body lists, in order, until one cannot be put. It is refused only if
/// that is the first, or with kSystem.
struct LoadRequest {
  static constexpr Method kMethod = Method::kLoad;
  static constexpr std::size_t kMaxBytes = 64 * kKiB;
  struct Reply {
    std::uint32_t loaded_bytes = 0;  ///< Of the body.
  };

  MeganodeId meganode = 0;
  SchemeCode scheme = kNoSchemeGiven;
  std::uint16_t unused = 0;
  std::uint32_t also_unused = 0;
};

/// Has the home of a table's record mend it, if it or a meganode's has been lost. The body is the
/// table's name, or empty for all of the shard's. After a reply, what a new read finds is true.
struct RepairTablesRequest {
  static constexpr Method kMethod = Method::kRepairTables;
  using Reply = NoFields;

  MeganodeId meganode = 0;  ///< One that the record names in vain, or 0.
  std::uint64_t accept_loss = 0;
};

}  // namespace nessie::internal
