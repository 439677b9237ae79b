#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "rocketnet/export.h"
#include "rocketnet/result.h"
#include "rocketnet/units.h"

namespace rocketnet {
namespace internal {
class Memory;
}

/// A peer's access rights to a region. Combine with `|`.
enum class Access : std::uint32_t { kNone = 0, kRead = 1, kWrite = 2, kAtomic = 4, kAll = 7 };

constexpr Access operator|(Access a, Access b) {
  return static_cast<Access>(static_cast<std::uint32_t>(a) | static_cast<std::uint32_t>(b));
}
constexpr Access operator&(Access a, Access b) {
  return static_cast<Access>(static_cast<std::uint32_t>(a) & static_cast<std::uint32_t>(b));
}
constexpr bool allows(Access held, Access wanted) { return (held & wanted) == wanted; }

struct RegionOptions {
  /// Maps the memory twice, back to back, so that a range that wraps around is contiguous.
  /// Offsets, local and remote, then run to twice the size.
  bool mirrored = false;
  /// Commits the pages now, so that a shortage is an error here and not a signal later. Otherwise
  /// the region is sparse: a page is committed by `Region::commit`, or when it is first touched.
  bool reserve = true;
  /// Takes 2 MiB pages from the kernel's pool (`vm.nr_hugepages`).
  bool huge_pages = false;
  /// By default the pages move to the node of the first RDMA card that uses them.
  std::optional<unsigned> numa_node{};
  /// Who performs atomics on the region: the CPU if empty, else the RDMA device of this name.
  /// The two are not atomic with each other. See `Connection::atomic_domain`.
  std::string atomic_domain{};
  /// Promises that peers' writes are read only after the message or immediate that follows them.
  /// With `RdmaOptions::relaxed_ordering`, they may then take effect in any order.
  bool relaxed_ordering = false;
  /// Promises that it is exposed only with `Access::kRead`. Its file is then sealed, so that not
  /// even a `shm://` peer of the same user can write to it. `Region::release` then only zeroes.
  bool read_only_to_peers = false;
};

/// The host's memory, or that of the process's cgroup where that is less.
struct HostMemory {
  std::size_t total_bytes = 0;
  /// What could be committed now, less a margin that keeps the out-of-memory killer away.
  std::size_t available_bytes = 0;
};

/// The figures may be 20 ms old. Any thread may call it.
[[nodiscard]] ROCKET_EXPORT HostMemory host_memory();

/// Zero-filled, page-aligned memory that every transport can use without a staging copy.
///
/// Copies share the memory, which lives until the last copy and the last exposure are gone.
/// Any thread and any worker may use it. It is registered with an RDMA device on first use there.
class ROCKET_EXPORT Region {
 public:
  Region() = default;

  /// `bytes` is rounded up to whole pages. Errors: kInvalidArgument, kNoMemory, kLimit.
  [[nodiscard]] static Result<Region> create(std::size_t bytes, const RegionOptions& options = {});

  [[nodiscard]] std::byte* data() const { return bytes_.data(); }
  /// Without the mirror.
  [[nodiscard]] std::size_t size() const { return bytes_.size(); }
  [[nodiscard]] MutableBytes bytes() const { return bytes_; }
  explicit operator bool() const { return memory_ != nullptr; }

  /// Whether it was created without `RegionOptions::reserve`. If not, the next two do nothing.
  [[nodiscard]] bool sparse() const;
  /// Commits the pages of a range, and keeps their contents. Each aligned 2 MiB within it becomes a
  /// huge page if the kernel has one, which takes a fraction of a millisecond. Others may use the
  /// range meanwhile. Errors: kInvalidArgument, kNoMemory (the host or the cgroup is short).
  [[nodiscard]] Result<void> commit(std::size_t offset, std::size_t bytes) const;
  /// Gives the whole pages within a range back to the system. They read as zeros afterwards, for
  /// peers too, and reading one commits it again. Pages that an RDMA card has pinned are only
  /// zeroed.
  void release(std::size_t offset, std::size_t bytes) const;

  /// Takes the region away from every `shm://` peer that has ever mapped it, which `revoke` cannot.
  /// The contents are copied to a new file at the same address, and the old one is emptied
  /// meanwhile, unless it is sealed. First close every `shm://` and `rdma://` connection that has
  /// used the region, and let no other thread use it during the call.
  /// Errors: kInvalidArgument, kNoMemory, kLimit. The region is then as it was.
  [[nodiscard]] Result<void> renew() const;

 private:
  friend class Connection;
  friend class Listener;
  std::shared_ptr<internal::Memory> memory_;
  MutableBytes bytes_;
};

/// A byte of a peer's region.
struct RemoteAddress {
  std::uint32_t key = 0;
  std::uint64_t offset = 0;
};

/// How a peer names an exposed region. Send it as plain bytes, on the connection that made it.
struct RemoteRegion {
  std::uint32_t key = 0;
  Access access = Access::kNone;
  std::uint64_t bytes = 0;  ///< Without the mirror.

  [[nodiscard]] RemoteAddress at(std::uint64_t offset) const { return {key, offset}; }
};

}  // namespace rocketnet
