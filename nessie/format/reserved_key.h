#pragma once

#include <string_view>

#include "format/table_key.h"

namespace nessie::internal {

/// The start of the keys under which a home keeps its records of transactions. As keys, they reach
/// followers and disks like any other.
inline constexpr std::string_view kReservedPrefix = "\xff\xc0nessie-txn\x9c\xe7\x81\xfe";

inline bool is_reserved(std::string_view key) { return key.starts_with(kReservedPrefix); }

inline Error reserved_key() {
  return {Errc::kInvalidArgument,
          "the key starts with the 16 bytes that the store keeps for its own records; use another"};
}

/// For a hashed key that `is_table_key`.
inline Error reserved_for_tables() {
  return {Errc::kInvalidArgument,
          "the key starts with the 7 bytes that the store keeps for its tables; use another"};
}

}  // namespace nessie::internal
