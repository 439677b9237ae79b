#pragma once

// Remote keys that come back unchanged, as mlx5's do.
//
// Soft-RoCE never repeats a key soon, so the program is given an alias, which a sender turns back
// into the real key through a table in /dev/shm. Each entry is one atomic word that names its
// owner, so a process that is killed holds no lock, and its entries are taken over.

#include <cstdint>

#include "cards/interposer/system.h"

namespace rocket::cards {

/// The alias that this process freed last on the device, or else a new one.
[[nodiscard]] std::uint32_t issue_alias(ibv_device* device, std::uint32_t real_key);

/// Does nothing for a key that is not an alias.
void free_alias(ibv_device* device, std::uint32_t key);

/// Any other key than a live alias is returned as it is.
[[nodiscard]] std::uint32_t real_key_of(std::uint32_t key);

}  // namespace rocket::cards
