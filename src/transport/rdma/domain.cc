#include "transport/rdma/domain.h"

#include <fmt/core.h>

#include <atomic>
#include <map>

#include "base/codec.h"
#include "transport/rdma/setup_thread.h"

namespace rocketnet::internal {
namespace {

struct OpenDomains {
  std::mutex mutex;
  std::map<std::pair<const Device*, std::string>, std::weak_ptr<Domain>> by_name;
  std::size_t sweep_at = 64;
};

}  // namespace

DomainName DomainName::of(const NetworkOptions& network, const KeyId& caller) {
  static std::atomic<std::uint64_t> connections{0};
  if (network.rdma.domain_per_connection) {
    return {Kind::kPassing, fmt::format("connection {}", ++connections)};
  }
  // The secret counts by where it comes from, so that a change of root registers nothing again.
  return {caller == KeyId{} ? Kind::kLasting : Kind::kPassing,
          fmt::format("key {}{}{}{}", text_of(caller), network.secret_file, '\0', network.secret)};
}

Result<std::shared_ptr<Domain>> Domain::open(const Device& device, const DomainName& name) {
  static auto* const domains = new OpenDomains;
  const std::lock_guard lock(domains->mutex);
  if (domains->by_name.size() >= domains->sweep_at) {
    std::erase_if(domains->by_name, [](const auto& entry) { return entry.second.expired(); });
    domains->sweep_at = 2 * domains->by_name.size() + 64;
  }
  std::weak_ptr<Domain>& known = domains->by_name[{&device, name.text}];
  if (auto domain = known.lock()) return domain;

  VerbsPtr<ibv_pd, ibv_dealloc_pd> handle(ibv_alloc_pd(device.context()));
  if (!handle) return fail(verbs_error("cannot allocate an RDMA protection domain"));
  auto domain = std::make_shared<Domain>(device, std::move(handle), name.kind);
  if (name.kind != DomainName::Kind::kClosed) {
    if (const auto probed = domain->register_probe(); !probed) return fail(probed.error());
  }
  known = domain;
  return domain;
}

Result<void> Domain::register_probe() {
  const Access access = device_.quirks().atomics ? Access::kRead | Access::kAtomic : Access::kRead;
  return Memory::create(sizeof kProbeValue, {})
      .and_then([&](const std::shared_ptr<Memory>& memory) {
        put_bytes(memory->mapping()->data(), encode(kProbeValue));
        return register_memory(*this, *memory, {.access = access}, 0);
      })
      .map([this](SharedRegistration probe) { probe_ = std::move(probe); });
}

Domain::~Domain() {
  // A child shares its parent's cards, and has no setup thread.
  if (fork_.in_child()) {
    never_destroy(std::move(probe_));
    never_destroy(std::move(handle_));
    return;
  }
  SetupThread::for_regions().run(
      [handle = std::move(handle_), probe = std::move(probe_), regions = std::move(regions_)] {
        for (const auto& region : regions) {
          if (const auto memory = region.lock()) memory->forget_state_of(handle.get());
        }
      });
}

void Domain::remember(Memory& memory) {
  const std::lock_guard lock(mutex_);
  if (regions_.size() == regions_.capacity()) {
    std::erase_if(regions_, [](const auto& region) { return region.expired(); });
    regions_.reserve(2 * regions_.size());
  }
  regions_.push_back(memory.weak_from_this());
}

}  // namespace rocketnet::internal
