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

/// What a node registers in etcd: `self`, or else `listening`. Errors: kInvalidArgument.
[[nodiscard]] Result<std::string> advertised_address(const std::string& listening,
                                                     const std::string& self);

/// The peers, spelt in one way, so that nodes can compare their lists. Errors: kInvalidArgument.
[[nodiscard]] Result<std::vector<std::string>> canonical_peers(const NodeOptions& options);

/// The position among `peers` of the node that listens on `listening`. Errors: kInvalidArgument.
[[nodiscard]] Result<unsigned> find_self(const std::vector<std::string>& peers,
                                         const std::vector<std::string>& listening,
                                         const std::string& self);

/// The addresses at which this host can reach a listener: itself, unless it is a wildcard.
[[nodiscard]] std::vector<std::string> concrete_addresses(const std::string& listening);

}  // namespace nessie::internal
