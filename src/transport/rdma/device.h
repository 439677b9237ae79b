#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/check.h"
#include "memory/memory.h"

namespace rocketnet::internal {

/// Owns a verbs object. Failing to destroy one is fatal: the device could still write to memory
/// that is about to be freed.
template <class T, int (*Destroy)(T*)>
struct VerbsDeleter {
  void operator()(T* object) const noexcept { ROCKET_CHECK(Destroy(object) == 0); }
};
template <class T, int (*Destroy)(T*)>
using VerbsPtr = std::unique_ptr<T, VerbsDeleter<T, Destroy>>;

/// A range that a device may use. Its addresses count from 0, so that a peer names a byte by key
/// and offset and learns nothing of our address space.
struct Registration {
  std::shared_ptr<const Mapping> pages;  ///< Null for memory that is not a region.
  Bytes range;
  VerbsPtr<ibv_mr, ibv_dereg_mr> mr;
  std::uint64_t base = 0;  ///< The device's address for the first byte.

  [[nodiscard]] bool holds(Bytes bytes) const {
    return bytes.data() >= range.data() &&
           bytes.data() + bytes.size() <= range.data() + range.size();
  }
  [[nodiscard]] ibv_sge sge(Bytes bytes) const {
    return {base + static_cast<std::uint64_t>(bytes.data() - range.data()),
            static_cast<std::uint32_t>(bytes.size()), mr->lkey};
  }
};
using SharedRegistration = std::shared_ptr<const Registration>;

/// The value of the word that shows a device's byte order for atomics. No two bytes are alike.
inline constexpr std::uint64_t kProbeValue = 0x0102030405060708;

/// One RDMA device and this process's protection domain on it. Thread-safe, and never destroyed.
class Device {
 public:
  [[nodiscard]] static Result<Device*> of(ibv_context* context);

  [[nodiscard]] ibv_context* context() const { return domain_->context; }
  [[nodiscard]] ibv_pd* domain() const { return domain_; }
  [[nodiscard]] std::string name() const { return ibv_get_device_name(context()->device); }
  [[nodiscard]] const ibv_device_attr& limits() const { return limits_; }
  /// The key of a word that holds `kProbeValue`, or 0 if the device has no atomics.
  [[nodiscard]] std::uint32_t probe_key() const { return probe_ ? probe_->mr->rkey : 0; }

  /// A registration that gives peers `access`, shared by all who expose the region likewise.
  [[nodiscard]] Result<SharedRegistration> expose(Memory& memory, Access access);

  /// A registration for our own use of `bytes`. Lasts as long as their region, or, if they are not
  /// in one, only as long as the result.
  [[nodiscard]] Result<SharedRegistration> register_local(Bytes bytes, bool writable);

  /// A connection's own buffers, from a pool, since registering is slow. `bytes` is the same at
  /// every call. They return to the pool when released.
  [[nodiscard]] Result<SharedRegistration> acquire_buffers(std::size_t bytes);

 private:
  explicit Device(ibv_pd* domain) : domain_(domain) {}
  [[nodiscard]] Result<SharedRegistration> pin(std::shared_ptr<const Mapping> pages, Bytes range,
                                               unsigned flags);

  ibv_pd* domain_;
  ibv_device_attr limits_{};
  SharedRegistration probe_;
  std::mutex pool_mutex_;
  std::vector<SharedRegistration> pool_;
};

/// The error for a failed verbs call. Shortage of memory nearly always means the locked-memory
/// limit.
[[nodiscard]] Error verbs_error(std::string_view what, int cause = errno);

/// Takes what a call returned: 0, or the error number as verbs give it, or -1 with `errno` set.
[[nodiscard]] inline Result<void> checked(int status, const char* what) {
  if (status == 0) return {};
  return fail(verbs_error(what, status < 0 ? errno : status));
}

}  // namespace rocketnet::internal
