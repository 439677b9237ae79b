#pragma once

#include <string>

#include "rocketnet/result.h"

namespace rocket::cli {

/// Makes `path` and its folders, with a random secret that only its owner and `group`, if that is
/// not empty, may read. A file that is there is only checked, so many may call this at once.
/// Errors: kInvalidArgument (the group, or the file that is there), and those of the system.
[[nodiscard]] rocketnet::Result<void> ensure_secret_file(const std::string& path,
                                                         const std::string& group);

}  // namespace rocket::cli
