#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <unordered_map>

#include "memory/key_table.h"
#include "rocketnet/options.h"
#include "wire/frame.h"

namespace rocketnet::internal {

/// How a card names a region.
struct Target {
  std::uint32_t key = 0;
  std::uint64_t base = 0;
};

/// The peer's grants: what each key that it has given out stands for on each path. The peer numbers
/// its keys in order, from a random start.
class RemoteKeys {
 public:
  void start_at(std::uint32_t first_key) { next_key_ = first_key; }

  /// False if the peer has broken a limit.
  [[nodiscard]] bool add(const GrantBody& grant) {
    if (grant.path >= kMaxCards) return false;
    const auto [entry, is_new] = targets_.try_emplace(grant.key);
    entry->second.at(grant.path) = Target{grant.card_key, grant.base};
    if (is_new) next_key_ = grant.key + 1;
    return targets_.size() <= kMaxExposedRegions;
  }
  void remove(std::uint32_t key) { targets_.erase(key); }

  /// Nothing if the grant may still be on its way. A key that is revoked or made up gives a target
  /// that the peer's card refuses, so that it fails in its turn, as any other mistake does.
  [[nodiscard]] std::optional<Target> find(std::uint32_t key, unsigned path) const {
    if (const auto found = targets_.find(key); found != targets_.end()) return found->second[path];
    if (key - next_key_ < kMaxExposedRegions) return std::nullopt;
    return Target{.key = 0, .base = std::uint64_t{1} << 62};
  }

 private:
  std::unordered_map<std::uint32_t, std::array<std::optional<Target>, kMaxCards>> targets_;
  std::uint32_t next_key_ = 0;
};

}  // namespace rocketnet::internal
