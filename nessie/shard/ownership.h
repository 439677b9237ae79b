#pragma once

#include <cstdint>
#include <optional>

#include "format/item.h"
#include "format/rules.h"

namespace nessie::internal {

inline Error value_lost() {
  return {Errc::kLost,
          "the value is lost: more nodes failed than its scheme survives; put or erase the key"};
}

inline Error perhaps_lost() {
  return {
      Errc::kLost,
      "the key may be lost: its node failed with keys that their scheme did not protect enough; "
      "put or erase it, or run `nessie accept-loss` to let all such keys read as absent"};
}

/// The terms on which a node holds an `OwnedShard`: when it may serve, which schemes it offers, and
/// what an earlier owner may have lost. The shard calls it on its own thread.
///
/// This class itself is ownership for life, by a node that had no predecessor and has no followers.
class Ownership {
 public:
  Ownership() = default;
  Ownership(const Ownership&) = delete;
  Ownership& operator=(const Ownership&) = delete;
  virtual ~Ownership() = default;

  /// Succeeds if the node may answer for the shard at `now`. Errors: kPeerLost.
  [[nodiscard]] virtual Result<void> check_serving(Time /*now*/) const { return {}; }

  /// Gives `requested`, or without one the store's default. Errors: kUnsupported.
  [[nodiscard]] virtual Result<Scheme> choose_scheme(std::optional<Scheme> requested) const {
    if (requested.value_or(Scheme()) == Scheme()) return Scheme();
    return fail(no_schemes());
  }
  /// Whether a key may be given a scheme of this depth now. If not, the shard asks again later.
  [[nodiscard]] virtual bool admits(unsigned /*depth*/) { return true; }

  /// Whether a key with this hash that is not in the index may have been lost.
  [[nodiscard]] virtual bool may_have_lost(std::uint64_t /*hash*/) const { return false; }
  /// Whether an earlier owner may have lost the record of a table, even if that has been accepted.
  [[nodiscard]] virtual bool had_predecessor() const { return false; }
  /// Records that the key with this hash is absent on purpose.
  virtual void note_erased(std::uint64_t /*hash*/) {}
  /// Asks for the value of an unrestored item ahead of the others, since a request waits for it.
  virtual void restore_first(ItemId /*id*/) {}

  /// A region that the shard shares with other keys.
  struct SharedMemory {
    std::uint64_t bytes = 0;
    std::uint64_t taken_bytes = 0;  ///< About what those use, and would not give up.
  };
  /// Nothing if the region is the shard's own.
  [[nodiscard]] virtual std::optional<SharedMemory> shared_memory() const { return std::nullopt; }
};

}  // namespace nessie::internal
