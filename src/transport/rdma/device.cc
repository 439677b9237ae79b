#include "transport/rdma/device.h"

#include <fmt/core.h>
#include <sys/resource.h>

#include <array>
#include <map>

#include "base/codec.h"

namespace rocketnet::internal {
namespace {

constexpr std::size_t kPooledBuffers = 16;

/// One device's registrations of one region.
struct RegionState {
  SharedRegistration local;
  std::array<std::weak_ptr<const Registration>, static_cast<std::size_t>(Access::kAll) + 1> exposed;
};

unsigned flags_for(Access access) {
  return IBV_ACCESS_LOCAL_WRITE | (allows(access, Access::kRead) ? IBV_ACCESS_REMOTE_READ : 0) |
         (allows(access, Access::kWrite) ? IBV_ACCESS_REMOTE_WRITE : 0) |
         (allows(access, Access::kAtomic) ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

}  // namespace

Error verbs_error(std::string_view what, int cause) {
  rlimit limit{};
  if ((cause != ENOMEM && cause != EPERM) || ::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
      limit.rlim_cur == RLIM_INFINITY) {
    return system_error(what, cause);
  }
  return {Errc::kNoMemory,
          fmt::format("{}: the locked-memory limit is {}; raise it with ulimit -l unlimited, "
                      "LimitMEMLOCK=infinity under systemd, or --ulimit memlock=-1 in Docker",
                      what, format_size(limit.rlim_cur))};
}

Result<Device*> Device::of(ibv_context* context) {
  static std::mutex mutex;
  static auto* const devices = new std::map<ibv_context*, std::unique_ptr<Device>>;
  const std::lock_guard lock(mutex);
  std::unique_ptr<Device>& known = (*devices)[context];
  if (known) return known.get();

  VerbsPtr<ibv_pd, ibv_dealloc_pd> domain(ibv_alloc_pd(context));
  if (!domain) return fail(verbs_error("cannot allocate an RDMA protection domain"));
  std::unique_ptr<Device> device(new Device(domain.get()));
  if (const int cause = ibv_query_device(context, &device->limits_); cause != 0) {
    return fail(verbs_error("cannot query the RDMA device", cause));
  }
  if (device->limits_.atomic_cap != IBV_ATOMIC_NONE) {
    auto probe = Memory::create(sizeof kProbeValue, {}).and_then([&](const auto& memory) {
      put_bytes(memory->mapping()->data(), encode(kProbeValue));
      return device->expose(*memory, Access::kAtomic);
    });
    if (!probe) return fail(probe.error());
    device->probe_ = std::move(*probe);
  }
  device->domain_ = domain.release();
  known = std::move(device);
  return known.get();
}

Result<SharedRegistration> Device::pin(std::shared_ptr<const Mapping> pages, Bytes range,
                                       unsigned flags) {
  // A device's address must lie as far into its page as the real one does.
  const std::uint64_t base = reinterpret_cast<std::uintptr_t>(range.data()) % page_bytes();
  ibv_mr* const mr =
      ibv_reg_mr_iova2(domain_, const_cast<std::byte*>(range.data()), range.size(), base, flags);
  if (mr == nullptr) {
    const int cause = errno;
    return fail(
        verbs_error(fmt::format("cannot pin {} for RDMA", format_size(range.size())), cause));
  }
  auto registration = std::make_shared<Registration>();
  *registration = {std::move(pages), range, VerbsPtr<ibv_mr, ibv_dereg_mr>(mr), base};
  return registration;
}

Result<SharedRegistration> Device::expose(Memory& memory, Access access) {
  return memory.with_state<RegionState>(
      this, [&](RegionState& state) -> Result<SharedRegistration> {
        auto& shared = state.exposed.at(static_cast<std::size_t>(access));
        if (auto existing = shared.lock()) return existing;
        auto made = pin(memory.mapping(), memory.mapping()->extent(), flags_for(access));
        if (made) shared = *made;
        return made;
      });
}

Result<SharedRegistration> Device::register_local(Bytes bytes, bool writable) {
  const auto memory = Memory::holding(bytes);
  if (!memory) return pin(nullptr, bytes, writable ? IBV_ACCESS_LOCAL_WRITE : 0);
  // Never an exposed registration: our own transfers would keep a revoked key alive.
  return memory->with_state<RegionState>(
      this, [&](RegionState& state) -> Result<SharedRegistration> {
        if (state.local) return state.local;
        auto made = pin(memory->mapping(), memory->mapping()->extent(), IBV_ACCESS_LOCAL_WRITE);
        if (made) state.local = *made;
        return made;
      });
}

Result<SharedRegistration> Device::acquire_buffers(std::size_t bytes) {
  SharedRegistration buffers;
  {
    const std::lock_guard lock(pool_mutex_);
    if (!pool_.empty()) {
      buffers = std::move(pool_.back());
      pool_.pop_back();
    }
  }
  if (!buffers) {
    auto made = Memory::create(bytes, {}).and_then([this](const auto& memory) {
      return pin(memory->mapping(), memory->mapping()->extent(), IBV_ACCESS_LOCAL_WRITE);
    });
    if (!made) return made;
    buffers = std::move(*made);
  }
  return SharedRegistration(buffers.get(), [this, buffers](const Registration*) {
    const std::lock_guard lock(pool_mutex_);
    if (pool_.size() < kPooledBuffers) pool_.push_back(buffers);
  });
}

}  // namespace rocketnet::internal
