// Protection domains and registrations.

#include <algorithm>

#include "cards/interposer/keys.h"
#include "cards/interposer/objects.h"
#include "cards/interposer/profile.h"
#include "cards/interposer/tally.h"

namespace rocket::cards {
namespace {

bool registration_must_fail() {
  const LockedObjects objects;
  if (objects->registrations_to_fail == 0) return false;
  --objects->registrations_to_fail;
  return true;
}

void count_registration(const Registration& made) {
  tally([&](Counters& counters) {
    ++counters.registrations;
    if ((made.access & IBV_ACCESS_RELAXED_ORDERING) != 0) ++counters.relaxed_registrations;
    counters.registered_bytes += static_cast<std::int64_t>(made.bytes);
    auto& recent = counters.recent_registrations;
    std::shift_right(recent.begin(), recent.end(), 1);
    recent.front() = made;
  });
}

}  // namespace

extern "C" {

// librdmacm keeps a domain of its own, which is not counted against the program.
ibv_pd* ibv_alloc_pd(ibv_context* context) {
  if (!InsideLibrary::now()) count(&Counters::other_slow_calls);
  if (is_removed(context)) return null_with(EIO);
  return REAL(ibv_alloc_pd)(context);
}

int ibv_dealloc_pd(ibv_pd* pd) {
  if (!InsideLibrary::now()) count(&Counters::other_slow_calls);
  ibv_context* const context = pd->context;
  return after_release(context, REAL(ibv_dealloc_pd)(pd));
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova,
                         unsigned access) {
  if (is_removed(pd->context)) return null_with(EIO);
  if (registration_must_fail()) return null_with(ENOMEM);
  wait_for_firmware(length);
  ibv_mr* const region = REAL(ibv_reg_mr_iova2)(pd, address, length, iova, access);
  if (region == nullptr) return nullptr;
  if (has(kReusedKeys)) region->rkey = issue_alias(pd->context->device, region->rkey);
  count_registration({.bytes = length, .iova = iova, .access = access, .key = region->rkey});
  return region;
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova,
                        int access) {
  return ibv_reg_mr_iova2(pd, address, length, iova, access);
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* address, std::size_t length, int access) {
  return ibv_reg_mr_iova2(pd, address, length, reinterpret_cast<std::uintptr_t>(address), access);
}

int ibv_dereg_mr(ibv_mr* mr) {
  if (LockedObjects()->destroy_must_fail()) return error_number(EBUSY);
  const ibv_mr was = *mr;
  wait_for_firmware();
  if (const int result = REAL(ibv_dereg_mr)(mr); result != 0) return result;
  free_alias(was.context->device, was.rkey);
  count(&Counters::deregistrations);
  adjust(&Counters::registered_bytes, -static_cast<std::int64_t>(was.length));
  return after_release(was.context, 0);
}

}  // extern "C"
}  // namespace rocket::cards
