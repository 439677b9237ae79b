#include "transport/rdma/registration.h"

#include <fmt/core.h>

#include <array>
#include <mutex>

#include "base/random.h"
#include "rocketnet/log.h"
#include "transport/rdma/domain.h"
#include "transport/rdma/setup_thread.h"

namespace rocketnet::internal {
namespace {

/// One domain's registrations of one region, without relaxed ordering and with it.
struct RegionState {
  struct Local {
    std::mutex mutex;
    bool requested = false;
    SharedRegistration registration;
  };
  struct Exposed {
    std::mutex mutex;  ///< Held while registering, so that a second user waits for the first.
    std::weak_ptr<const Registration> shared;
    SharedRegistration kept;
    std::shared_ptr<Domain> kept_in;
  };

  std::atomic<bool> remembered{false};
  std::array<Local, 2> local;
  std::array<std::array<Exposed, static_cast<std::size_t>(Access::kAll) + 1>, 2> exposed;
};

unsigned verbs_flags(RegistrationFlags flags) {
  return IBV_ACCESS_LOCAL_WRITE | (flags.relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0) |
         (allows(flags.access, Access::kRead) ? IBV_ACCESS_REMOTE_READ : 0) |
         (allows(flags.access, Access::kWrite) ? IBV_ACCESS_REMOTE_WRITE : 0) |
         (allows(flags.access, Access::kAtomic) ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

/// It lies as far into a huge page as the memory does, so that the card can use huge pages. It is
/// also below 2^47, like the addresses that cards are usually given.
std::uint64_t random_base(const Mapping& mapping) {
  constexpr std::uint64_t kRange = std::uint64_t{1} << 46;
  return entropy() % kRange / kHugePageBytes * kHugePageBytes + kHugePageBytes +
         reinterpret_cast<std::uintptr_t>(mapping.data()) % kHugePageBytes;
}

std::shared_ptr<RegionState> state_in(Domain& domain, Memory& memory) {
  auto state = memory.state_of<RegionState>(domain.handle().get());
  if (!state->remembered.exchange(true)) domain.remember(memory);
  return state;
}

void register_locally(Domain& domain, Memory& memory, bool relaxed_ordering) {
  // Taken first, so that a region that is renewed meanwhile does not get its old pages.
  const auto state = state_in(domain, memory);
  const auto made = register_memory(domain, memory, {.relaxed_ordering = relaxed_ordering});
  if (!made) {
    return log(LogLevel::kWarning,
               made.error().within("a region's transfers will be copied").message());
  }
  auto& local = state->local.at(relaxed_ordering ? 1 : 0);
  const std::lock_guard lock(local.mutex);
  local.registration = released_in_background(*made);
}

RegionState::Exposed& exposed_part(RegionState& state, const Memory& memory,
                                   RegistrationFlags& flags) {
  flags.relaxed_ordering = flags.relaxed_ordering && memory.options().relaxed_ordering;
  return state.exposed.at(flags.relaxed_ordering ? 1 : 0)
      .at(static_cast<std::size_t>(flags.access));
}

}  // namespace

Result<SharedRegistration> register_memory(const Domain& domain, Memory& memory,
                                           RegistrationFlags flags,
                                           std::optional<std::uint64_t> base) {
  // Pinned pages cannot move.
  if (const auto node = domain.device().numa_node()) memory.prefer_node(*node);
  const MutableBytes extent = memory.mapping()->extent();
  const std::uint64_t first = base.value_or(reinterpret_cast<std::uintptr_t>(extent.data()));
  ibv_mr* const mr = ibv_reg_mr_iova2(domain.handle().get(), extent.data(), extent.size(), first,
                                      verbs_flags(flags));
  if (mr == nullptr) {
    const int cause = errno;
    return fail(
        verbs_error(fmt::format("cannot pin {} for RDMA", format_size(extent.size())), cause));
  }
  return std::make_shared<const Registration>(memory.mapping(), domain.handle(), mr, first);
}

Access access_through(const Device& device, const Memory& memory, Access access) {
  if (device.quirks().atomics && memory.options().atomic_domain == device.name()) return access;
  return access & (Access::kRead | Access::kWrite);
}

Result<SharedRegistration> register_for_peers(Domain& domain, Memory& memory,
                                              RegistrationFlags flags) {
  const auto state = state_in(domain, memory);
  auto& exposed = exposed_part(*state, memory, flags);
  const std::lock_guard lock(exposed.mutex);
  Result<SharedRegistration> registration = exposed.shared.lock();
  if (!*registration) {
    registration = register_memory(domain, memory, flags, random_base(*memory.mapping()));
  }
  if (!registration) return registration;
  exposed.shared = *registration;
  if (memory.is_pinned(flags.access) && domain.kind() == DomainName::Kind::kLasting) {
    exposed.kept = *registration;
    exposed.kept_in = domain.shared_from_this();
  }
  return registration;
}

SharedRegistration find_registration_for_peers(Domain& domain, Memory& memory,
                                               RegistrationFlags flags) {
  const auto state = state_in(domain, memory);
  auto& exposed = exposed_part(*state, memory, flags);
  const std::unique_lock lock(exposed.mutex, std::try_to_lock);
  return lock ? exposed.shared.lock() : nullptr;
}

SharedRegistration released_in_background(SharedRegistration registration) {
  const Registration* const pointer = registration.get();
  return {pointer, [owned = std::move(registration), fork = ForkDetector()](const void*) mutable {
            // A child shares its parent's cards, and has no setup thread.
            if (fork.in_child()) return never_destroy(std::move(owned));
            SetupThread::for_regions().release(std::move(owned));
          }};
}

// It is never a registration for peers: our own transfers would keep a revoked key alive.
SharedRegistration find_local_registration(Domain& domain, Bytes bytes, bool relaxed_ordering) {
  const std::shared_ptr<Memory> memory = Memory::holding(bytes);
  if (!memory) return nullptr;
  const auto state = state_in(domain, *memory);
  auto& local = state->local.at(relaxed_ordering ? 1 : 0);
  const std::lock_guard lock(local.mutex);
  if (!std::exchange(local.requested, true)) {
    SetupThread::for_regions().run(
        [owner = domain.shared_from_this(), region = std::weak_ptr(memory), relaxed_ordering] {
          if (const auto alive = region.lock()) register_locally(*owner, *alive, relaxed_ordering);
        });
  }
  return local.registration;
}

}  // namespace rocketnet::internal
