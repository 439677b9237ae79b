#pragma once

#include <string_view>

#include "format/table_key.h"

namespace nessie::internal {

/// The id of a new table's one meganode, given the version of the table's record. It is a digest
/// that a home can check, so a client cannot choose an id that another table has had or will have.
[[nodiscard]] MeganodeId first_meganode_id(std::string_view table, std::uint64_t version);

}  // namespace nessie::internal
