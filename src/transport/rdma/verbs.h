#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory>
#include <span>
#include <string_view>

#include "base/check.h"
#include "rocketnet/result.h"
#include "transport/rdma/quirks.h"

// Ownership and errors for the verbs library's objects and calls.

namespace rocketnet::internal {

/// Takes what the call to destroy `object` returned. False, with a warning, if the card may
/// still use the object, as happens while its firmware is being reset. Memory that the object could
/// reach must then never be used again.
bool is_destroyed(const void* object, int status);

/// Owns a verbs object.
template <class T, int (*Destroy)(T*)>
struct VerbsDeleter {
  void operator()(T* object) const noexcept { is_destroyed(object, Destroy(object)); }
};
template <class T, int (*Destroy)(T*)>
using VerbsPtr = std::unique_ptr<T, VerbsDeleter<T, Destroy>>;

/// The cards that the verbs library can use at this moment.
class CardList {
 public:
  CardList() : cards_(ibv_get_device_list(&count_), ibv_free_device_list) {}

  [[nodiscard]] std::span<ibv_device*> all() const {
    return {cards_.get(), cards_ ? static_cast<std::size_t>(count_) : 0};
  }

 private:
  int count_ = 0;
  std::unique_ptr<ibv_device*, void (*)(ibv_device**)> cards_;
};

[[nodiscard]] CardProtocol protocol_of(const ibv_device& card);
[[nodiscard]] CardIdentity identify(const ibv_device& card, const ibv_device_attr& limits);
/// The release of rdma-core that this process has loaded, as in 44.
[[nodiscard]] std::optional<unsigned> library_release();
[[nodiscard]] std::optional<unsigned> numa_node_of(const ibv_device& card);

/// The error for a failed verbs call. Shortage of memory nearly always means the locked-memory
/// limit.
[[nodiscard]] Error verbs_error(std::string_view what, int cause = errno);

/// Takes what a call returned: 0, or the error number as verbs give it, or -1 with `errno` set.
[[nodiscard]] inline Result<void> checked(int status, const char* what) {
  if (status == 0) return {};
  return fail(verbs_error(what, status < 0 ? errno : status));
}

}  // namespace rocketnet::internal
