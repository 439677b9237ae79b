#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "memory/mapping.h"
#include "rocketnet/operation.h"
#include "rocketnet/region.h"
#include "rocketnet/result.h"

namespace rocketnet::internal {

inline constexpr std::size_t kMaxExposedRegions = 1U << 16;

inline Error too_many_regions() {
  return {Errc::kLimit, "a connection can expose 65,536 regions; revoke some"};
}

constexpr bool is_atomic(OpKind kind) {
  return kind == OpKind::kCompareSwap || kind == OpKind::kFetchAdd;
}

constexpr Access access_needed(OpKind kind) {
  if (kind == OpKind::kRead) return Access::kRead;
  if (is_atomic(kind)) return Access::kAtomic;
  return Access::kWrite;
}

/// A table of exposed regions, which checks keys, rights and bounds in software as a NIC would.
/// A key's low half is its slot, and its high half tells the slot's occupants apart.
class KeyTable {
 public:
  /// Errors: kLimit.
  [[nodiscard]] Result<std::uint32_t> add(std::shared_ptr<const Mapping> mapping, Access access);
  /// Adds a region under the `key` that the peer's table chose.
  void put(std::uint32_t key, std::shared_ptr<const Mapping> mapping, Access access);
  void remove(std::uint32_t key);

  /// Null if the access is refused; `refusal` then says why.
  [[nodiscard]] std::byte* resolve(RemoteAddress at, std::size_t bytes, Access wanted) const {
    const Slot* const slot = find(at.key);
    if (slot == nullptr || !allows(slot->access, wanted) || at.offset > slot->extent.size() ||
        bytes > slot->extent.size() - at.offset ||
        (wanted == Access::kAtomic && at.offset % sizeof(std::uint64_t) != 0)) [[unlikely]] {
      return nullptr;
    }
    return slot->extent.data() + at.offset;
  }
  [[nodiscard]] Error refusal(RemoteAddress at, std::size_t bytes, Access wanted) const;

  /// Keeps the pages of a key that `resolve` has just accepted.
  [[nodiscard]] const std::shared_ptr<const Mapping>& owner(std::uint32_t key) const {
    return slots_[key % kMaxExposedRegions].mapping;
  }

 private:
  struct Slot {
    std::uint32_t key = 0;
    Access access = Access::kNone;
    MutableBytes extent;
    std::shared_ptr<const Mapping> mapping;
  };

  [[nodiscard]] const Slot* find(std::uint32_t key) const {
    const std::size_t index = key % kMaxExposedRegions;
    if (index >= slots_.size() || slots_[index].key != key || !slots_[index].mapping)
      return nullptr;
    return &slots_[index];
  }

  std::vector<Slot> slots_;
  std::vector<std::uint32_t> retired_;
  bool follows_ = false;
};

}  // namespace rocketnet::internal
