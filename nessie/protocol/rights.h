#pragma once

#include <string>
#include <string_view>

#include "protocol/scan.h"
#include "rocketnet/rights.h"

// The rules on rights that several parts of a node share. docs/nessie-rights.md has them all.

namespace nessie::internal {

using rocketnet::Right;
using rocketnet::Rights;

/// Any right on a table needs its record, to find the keys' homes. Errors: kDenied.
[[nodiscard]] inline Result<void> check_any_right(const Rights& rights, std::string_view table,
                                                  std::string_view peer) {
  if (rights.allows(Right::kRead, table) || rights.allows(Right::kWrite, table) ||
      rights.allows(Right::kAdmin, table)) {
    return {};
  }
  return fail(Errc::kDenied, std::string(rights.deny(Right::kRead, table, peer).message()) +
                                 ", and has no other right on that table");
}

/// Takes out of a list of keys those that `rights` may not read.
inline void keep_readable(std::string& list, const Rights& rights) {
  if (rights.allows_everything(Right::kRead)) return;
  std::string kept;
  Bytes rest = bytes_of(list);
  while (const auto key = take_key(rest)) {
    if (rights.allows(Right::kRead, *key)) append_key(kept, *key);
  }
  list = std::move(kept);
}

}  // namespace nessie::internal
