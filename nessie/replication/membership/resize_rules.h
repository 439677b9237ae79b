#pragma once

#include <optional>
#include <string>

#include "replication/membership/condition.h"

// How a resize goes from one configuration to the next. Like the rules of condition.h these keep no
// state, so any node may take the next step. docs/resizing-design.md has the protocol.

namespace nessie::internal {

/// Asks for this many data nodes, in place of any change under way. Errors: kInvalidArgument.
[[nodiscard]] Result<void> request_resize(ClusterConfig& config, MemberList members,
                                          unsigned data_nodes);
/// Asks for the node at `address` to leave. Errors: kNotFound, kExists, kInvalidArgument.
[[nodiscard]] Result<void> request_retirement(ClusterConfig& config, MemberList members,
                                              const std::string& address);

/// Ends the attempt that holds, if any. Another follows when the store is ready for it.
void end_attempt(ClusterConfig& config);
/// Gives the change up altogether.
void fail_resize(ClusterConfig& config, std::string why);

/// The roles of a new attempt. Errors: kWouldBlock, which says what it waits for.
[[nodiscard]] Result<std::vector<Role>> plan_roles(const ClusterConfig& config, MemberList members);

/// The configuration after the next step, if the members' conditions allow one.
[[nodiscard]] std::optional<ClusterConfig> next_resize_step(const ClusterConfig& config,
                                                            MemberList members);

}  // namespace nessie::internal
