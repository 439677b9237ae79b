#pragma once

#include <string>

#include "rocketnet/reload.h"

namespace rocket::bench {

/// The user's name, for a peer that wants one beside the password.
inline constexpr const char* kUser = "bench";

/// The password of the peers' servers, from `ROCKET_SECRET_FILE`. Empty if that is not set.
inline std::string run_secret() { return rocketnet::must(rocketnet::Secret::of({})).get(); }

}  // namespace rocket::bench
