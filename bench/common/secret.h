#pragma once

#include <string>

#include "rocketnet/reload.h"

namespace rocket::bench {

/// The user's name, for a peer that wants one beside the password.
inline constexpr const char* kUser = "bench";

/// The password of every server, derived from `ROCKET_SECRET_FILE`. Empty if that is not set.
inline std::string run_password() { return rocketnet::must(rocketnet::Secret::of({})).password(); }

}  // namespace rocket::bench
