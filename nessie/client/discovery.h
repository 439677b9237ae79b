#pragma once

#include <string_view>

#include "client/context.h"

namespace nessie::internal {

/// Asks all of `addresses` at once which store they belong to, and what its nodes are. It waits
/// for `options.timeout` at most. Errors: as `Client::connect`.
[[nodiscard]] Result<std::shared_ptr<ShardMapCache>> discover(std::string_view addresses,
                                                              const ClientOptions& options);

}  // namespace nessie::internal
