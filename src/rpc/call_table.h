#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/check.h"

namespace rocketnet::internal {

/// The table of a connection's open calls: it gives each an id, by which its reply finds it.
///
/// An id is a slot number plus a count of that slot's uses, so a lookup needs no search and a late
/// reply does not match the slot's next call. No id is 0. The table grows to its working size and
/// then allocates nothing. It has no lock.
template <class Call, std::uint32_t kCapacity>
class CallTable {
  static_assert(std::has_single_bit(kCapacity), "an id must keep its slot when it wraps");

 public:
  using Id = std::uint32_t;

  [[nodiscard]] std::size_t size() const { return slots_.size() - free_.size(); }
  [[nodiscard]] bool empty() const { return size() == 0; }
  [[nodiscard]] bool full() const { return size() == kCapacity; }

  /// The table must not be full.
  [[nodiscard]] Id add(Call call) {
    if (free_.empty()) [[unlikely]] {
      ROCKET_CHECK(slots_.size() < kCapacity);
      free_.push_back(static_cast<Id>(slots_.size()));
      slots_.push_back({free_.back(), std::nullopt});
    }
    Slot& slot = slots_[free_.back()];
    free_.pop_back();
    slot.id += kCapacity;
    if (slot.id == 0) slot.id = kCapacity;
    slot.call.emplace(std::move(call));
    return slot.id;
  }

  /// Null unless `id` is open. The pointer is valid until the next `add`.
  [[nodiscard]] Call* find(Id id) {
    if (id % kCapacity >= slots_.size()) return nullptr;
    Slot& slot = slots_[id % kCapacity];
    return slot.id == id && slot.call ? &*slot.call : nullptr;
  }

  /// Removes the call and returns it, if it is open.
  std::optional<Call> remove(Id id) {
    if (find(id) == nullptr) return std::nullopt;
    free_.push_back(id % kCapacity);
    return std::exchange(slots_[id % kCapacity].call, std::nullopt);
  }

  /// Calls `visit(id, call)` for each open call. It may add and remove calls, after which it must
  /// not use `call`.
  template <class Visit>
  void for_each(Visit visit) {
    for (std::size_t i = 0; i < slots_.size(); ++i) {  // NOLINT(*-loop-convert): it may grow.
      if (Slot& slot = slots_[i]; slot.call) visit(Id{slot.id}, *slot.call);
    }
  }

 private:
  struct Slot {
    Id id;
    std::optional<Call> call;
  };

  std::vector<Slot> slots_;
  std::vector<Id> free_;
};

}  // namespace rocketnet::internal
