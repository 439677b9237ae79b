#pragma once

#include <vector>

#include "rocketnet/doctor.h"
#include "rocketnet/result.h"

namespace rocket::cli {

/// Prints what a `doctor` found, as a table or as JSON. Errors: kSystem, for the first problem.
[[nodiscard]] rocketnet::Result<void> print_findings(
    const std::vector<rocketnet::Finding>& findings, bool json);

}  // namespace rocket::cli
