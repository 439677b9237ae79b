#pragma once

// Listing, opening and describing devices.

#include "cards/interposer/objects.h"

namespace rocket::cards {

/// Makes the devices and contexts that are already known look as the profiles say.
void apply_profiles();

/// The context to hand out for one that librdmacm holds, which it does for the life of the process:
/// a new one if the device has been removed and restored since, and otherwise the same.
[[nodiscard]] ibv_context* current_context(ibv_context* context);

/// The inverse of `current_context`.
[[nodiscard]] ibv_context* original_context(ibv_context* context);

[[nodiscard]] inline Device state_of(ibv_device* device) {
  return LockedObjects()->devices.at(device);
}

}  // namespace rocket::cards
