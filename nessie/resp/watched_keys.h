#pragma once

#include <string>
#include <unordered_map>

#include "client/transaction_state.h"

namespace nessie::internal::redis {

/// The keys that a connection watches, as each was when it began to.
struct WatchedKeys {
  /// About what the map takes for a key, beside its name.
  static constexpr std::size_t kEntryBytes = 96;

  std::unordered_map<std::string, KeyStamp> stamps;
  std::size_t bytes = 0;
  /// A WATCH has failed. Its client may have sent the rest already, so EXEC must not go ahead.
  bool broken = false;
};

}  // namespace nessie::internal::redis
