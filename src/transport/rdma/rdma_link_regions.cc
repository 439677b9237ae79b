// How a link exposes regions. A key belongs to the connection. A grant tells the peer what it
// stands for on one path: the card's own key, and the region's base address.

#include <algorithm>

#include "transport/rdma/rdma_link.h"
#include "transport/rdma/setup_thread.h"

namespace rocketnet::internal {

Result<std::uint32_t> RdmaLink::grant(const std::shared_ptr<Memory>& memory, Access access) {
  if (exposures_.size() >= kMaxExposedRegions) return fail(too_many_regions());
  Exposure exposure{memory, access};
  const Path& main = main_path();
  auto registration = register_for_peers(main.domain(), *memory, flags_on(main, exposure));
  if (!registration) return fail(registration.error());

  while (next_key_ == 0 || exposures_.contains(next_key_)) ++next_key_;
  const std::uint32_t key = next_key_++;
  exposures_.emplace(key, std::move(exposure));
  announce(key, main.number(), std::move(*registration));
  for (const PathSlot& slot : slots_) {
    if (slot.path && slot.path.get() != &main && slot.path->works()) {
      grant_in_background(key, *slot.path);
    }
  }
  transmit();  // The peer may use the key though this worker is never polled again.
  return key;
}

void RdmaLink::start_pin(const std::shared_ptr<Memory>& memory, Access access,
                         const std::shared_ptr<PinState>& state) {
  Domain& domain = main_path().domain();
  const RegistrationFlags flags = flags_on(main_path(), {memory, access});
  if (SharedRegistration existing = find_registration_for_peers(domain, *memory, flags)) {
    state->registration = released_in_background(std::move(existing));
    state->ready = true;
    return;
  }
  SetupThread::for_regions().run(
      [owner = domain.shared_from_this(), memory, flags] {
        return register_for_peers(*owner, *memory, flags).map(released_in_background);
      },
      setup().reactor,
      [weak = weak(), pin = std::weak_ptr(state)](const Result<SharedRegistration>& registration) {
        const auto wanted = pin.lock();
        if (!wanted) return;
        wanted->registration = registration.value_or(nullptr);
        wanted->ready = true;
        if (const auto self = weak.lock()) self->report_pin(*wanted);
      });
}

RegistrationFlags RdmaLink::flags_on(const Path& path, const Exposure& exposure) const {
  Access access = exposure.access;
  // The queue pair refuses this peer's atomics, so it can share the registration of those that may.
  // Some cards do not refuse, so this is only for a peer that could write the same words anyway.
  if (!has_atomics() && allows(access, Access::kWrite) &&
      exposure.memory->is_pinned(access | Access::kAtomic)) {
    access = access | Access::kAtomic;
  }
  return {access_through(path.device(), *exposure.memory, access), network().rdma.relaxed_ordering};
}

void RdmaLink::grant_in_background(std::uint32_t key, const Path& path) {
  const Exposure& exposure = exposures_.at(key);
  SetupThread::for_regions().run(
      [owner = path.domain().shared_from_this(), memory = exposure.memory,
       flags = flags_on(path, exposure)] { return register_for_peers(*owner, *memory, flags); },
      setup().reactor,
      [weak = weak(), key, number = path.number()](const Result<SharedRegistration>& registration) {
        const auto self = weak.lock();
        if (!self || !self->exposures_.contains(key)) return;
        const auto& granted_on = self->slots_.at(number).path;
        if (!granted_on) return;
        if (!registration) return granted_on->mark_failed(registration.error());
        self->announce(key, number, *registration);
      });
}

void RdmaLink::announce(std::uint32_t key, unsigned path, SharedRegistration registration) {
  engine_.add_frame(FrameType::kGrant,
                    encode(GrantBody{key, path, registration->mr->rkey, 0, registration->base}));
  exposures_.at(key).registrations.at(path) = std::move(registration);
  mark_dirty();
}

void RdmaLink::withdraw(std::uint32_t key) {
  auto exposure = exposures_.extract(key);
  if (!exposure) return;
  // Registrations that nobody shares end here, and with them any write on its way. If one is
  // shared, to wait for the others would gain nothing.
  auto& registrations = exposure.mapped().registrations;
  if (std::ranges::any_of(registrations, [](const auto& each) { return each.use_count() > 1; })) {
    for (SharedRegistration& each : registrations) {
      SetupThread::for_regions().release(std::move(each));
    }
  }
  engine_.add_frame(FrameType::kRevoke, encode(key));
  mark_dirty();
}

void RdmaLink::release_exposures() {
  if (exposures_.empty()) return;
  SetupThread::for_regions().release(
      std::make_shared<decltype(exposures_)>(std::exchange(exposures_, {})));
}

}  // namespace rocketnet::internal
