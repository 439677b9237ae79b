#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "protocol/rights.h"
#include "transaction/part.h"

// What a credential needs for a transaction. The coordinator checks every step that names its key
// or table. Only the home of a meganode knows whose that is, so each home checks the rest, under
// its locks. Errors: kDenied.

namespace nessie::internal {

/// The coordinator's check, of steps that `decode_steps` has given.
[[nodiscard]] Result<void> check_steps(std::span<const TransactionStep> steps, const Rights& rights,
                                       std::string_view peer);

/// A home's check of the steps in a meganode of `table`. `record` is null unless they write that.
[[nodiscard]] Result<void> check_meganode_steps(std::string_view table,
                                                const TransactionStep* record,
                                                std::span<const TransactionStep> entries,
                                                const Rights& rights);

/// What follows the fields of a `PrepareRequest`: the terms of `Part::rights`, or nothing.
[[nodiscard]] std::string encode_part_rights(const std::optional<Rights>& rights);
/// Terms that cannot be read allow nothing.
[[nodiscard]] std::optional<Rights> decode_part_rights(std::string_view encoded);

}  // namespace nessie::internal
