#pragma once

#include <string>
#include <vector>

#include "client/context.h"
#include "nessie/node.h"

// Turns a node's options into what it runs with.

namespace nessie::internal {

/// Errors: kInvalidArgument.
[[nodiscard]] Result<Layout> plan_layout(const NodeOptions& options);

/// Those of a new incarnation that listens on `listening`, but for its number.
[[nodiscard]] NodeInfo draw_facts(const NodeOptions& options, const Layout& layout,
                                  const std::vector<std::string>& listening, Random& random);

/// Errors: those of `Region::create`.
[[nodiscard]] Result<rocketnet::Region> lend_region(const NodeOptions& options,
                                                    const Layout& layout,
                                                    const std::string& atomic_domain);

}  // namespace nessie::internal
