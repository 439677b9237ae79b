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
  /// Commits the pages now, so that a shortage is an error here and not a signal later.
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
};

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
