#pragma once

#include <span>

#include "durability/durable_member.h"
#include "durability/node_folder.h"

namespace nessie::internal {

/// Errors: kInvalidArgument (a setting needs a data directory, or is out of range).
[[nodiscard]] Result<void> check_durability_options(const NodeOptions& options);

/// Recovers and opens the members of a node, one for each shard of `folder` and in order. They load
/// side by side, unless their workers are simulated. It blocks, and logs its progress.
/// Errors: those of `DurableMember::recover` and `open`.
[[nodiscard]] Result<void> open_durable_members(std::span<DurableMember* const> members,
                                                const NodeFolder& folder, Time locked_at,
                                                const NodeOptions& options,
                                                const storage::JournalOptions& journal_options,
                                                bool simulated);

}  // namespace nessie::internal
