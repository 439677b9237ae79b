#pragma once

#include <memory>

#include "memory/memory.h"
#include "transport/rdma/verbs.h"

// Registering memory with a card. Any thread may make these calls.

namespace rocketnet::internal {

class Device;
class Domain;

/// Memory that a card may use. Destroying it is slow.
struct Registration {
  Registration(std::shared_ptr<const Mapping> mapping, std::shared_ptr<ibv_pd> owner,
               ibv_mr* region, std::uint64_t first)
      : pages(std::move(mapping)), domain(std::move(owner)), mr(region), base(first) {}
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  ~Registration() {
    if (!is_destroyed(mr, ibv_dereg_mr(mr))) never_destroy(pages);
  }

  const std::shared_ptr<const Mapping> pages;
  const std::shared_ptr<ibv_pd> domain;
  ibv_mr* const mr;
  const std::uint64_t base;  ///< The card's address for the first byte.

  [[nodiscard]] bool holds(Bytes bytes) const {
    const Bytes extent = pages->extent();
    return bytes.data() >= extent.data() &&
           bytes.data() + bytes.size() <= extent.data() + extent.size();
  }
};
using SharedRegistration = std::shared_ptr<const Registration>;

struct RegistrationFlags {
  Access access = Access::kNone;  ///< What peers may do.
  bool relaxed_ordering = false;
};

/// Slow. Without a `base`, the card's addresses are the process's own.
[[nodiscard]] Result<SharedRegistration> register_memory(const Domain& domain, Memory& memory,
                                                         RegistrationFlags flags,
                                                         std::optional<std::uint64_t> base = {});

/// `access`, less atomics unless the card performs the region's.
[[nodiscard]] Access access_through(const Device& device, const Memory& memory, Access access);

/// The registration through which the peers in `domain` reach `memory`, shared by all who expose it
/// likewise. Slow for the first. It lasts as long as its users, or in a lasting domain as long as a
/// region that `is_pinned`.
///
/// Its base is random. A peer thus learns nothing of our address space, and a key that the card
/// issues again does not open the new region to the holders of the old.
[[nodiscard]] Result<SharedRegistration> register_for_peers(Domain& domain, Memory& memory,
                                                            RegistrationFlags flags);

/// The same, if it exists already. Never slow.
[[nodiscard]] SharedRegistration find_registration_for_peers(Domain& domain, Memory& memory,
                                                             RegistrationFlags flags);

/// A share in `registration` that a setup thread gives up, whichever thread drops it.
[[nodiscard]] SharedRegistration released_in_background(SharedRegistration registration);

/// The registration for our own use of the region that holds `bytes`, whose addresses are the
/// process's. Never slow: the first call only starts to register the region. Null until that has
/// succeeded, and for bytes in no region.
[[nodiscard]] SharedRegistration find_local_registration(Domain& domain, Bytes bytes,
                                                         bool relaxed_ordering);

}  // namespace rocketnet::internal
