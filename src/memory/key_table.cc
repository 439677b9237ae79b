#include "memory/key_table.h"

#include <fmt/core.h>

namespace rocketnet::internal {

Result<std::uint32_t> KeyTable::add(std::shared_ptr<const Mapping> mapping, Access access) {
  auto key = static_cast<std::uint32_t>(slots_.size());
  if (!retired_.empty()) {
    key = retired_.back();
    retired_.pop_back();
  } else if (slots_.size() == kMaxExposedRegions) {
    return fail(too_many_regions());
  }
  key += kMaxExposedRegions;
  if (key < kMaxExposedRegions) key += kMaxExposedRegions;  // So that 0 is never a key.
  put(key, std::move(mapping), access);
  follows_ = false;
  return key;
}

void KeyTable::put(std::uint32_t key, std::shared_ptr<const Mapping> mapping, Access access) {
  const std::size_t index = key % kMaxExposedRegions;
  if (index >= slots_.size()) slots_.resize(index + 1);
  const MutableBytes extent = mapping->extent();
  slots_[index] = {key, access, extent, std::move(mapping)};
  follows_ = true;
}

void KeyTable::remove(std::uint32_t key) {
  if (find(key) == nullptr) return;
  slots_[key % kMaxExposedRegions] = {};
  if (!follows_) retired_.push_back(key);
}

Error KeyTable::refusal(RemoteAddress at, std::size_t bytes, Access wanted) const {
  const Slot* const slot = find(at.key);
  const char* const verb = wanted == Access::kRead    ? "read"
                           : wanted == Access::kWrite ? "write"
                                                      : "atomic";
  std::string cause;
  if (slot == nullptr) {
    cause = "the key is unknown or revoked";
  } else if (!allows(slot->access, wanted)) {
    cause = wanted == Access::kAtomic
                ? "the region was exposed without that right, or has another atomic domain"
                : "the region was exposed without that right";
  } else if (wanted == Access::kAtomic && at.offset % sizeof(std::uint64_t) != 0) {
    cause = "the offset is not a multiple of 8";
  } else {
    cause = fmt::format("it is out of the region's bounds of {} bytes", slot->extent.size());
  }
  return {Errc::kRemoteAccess, fmt::format("refused {} of {} bytes at offset {} of key {:#x}: {}",
                                           verb, bytes, at.offset, at.key, cause)};
}

}  // namespace rocketnet::internal
