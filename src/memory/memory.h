#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>

#include "base/fork.h"
#include "base/queue.h"
#include "base/sync.h"
#include "base/system.h"
#include "memory/mapping.h"
#include "rocketnet/operation.h"
#include "rocketnet/region.h"

namespace rocketnet::internal {

/// The implementation of a `Region`: its file, its mapping and each device's registrations.
class Memory : public std::enable_shared_from_this<Memory> {
 public:
  Memory(Fd file, Mapping mapping, RegionOptions options);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  [[nodiscard]] static Result<std::shared_ptr<Memory>> create(std::size_t bytes,
                                                              const RegionOptions& options);

  /// The region that holds all of `range`, if there is one. Takes a process-wide lock.
  [[nodiscard]] static std::shared_ptr<Memory> holding(Bytes range);

  [[nodiscard]] const Fd& file() const { return file_; }
  /// Shared, so that a device's registration can keep the pages without keeping this object.
  [[nodiscard]] const std::shared_ptr<const Mapping>& mapping() const { return mapping_; }
  [[nodiscard]] const RegionOptions& options() const { return options_; }

  /// As `Region`'s, for a range that lies within a sparse region.
  [[nodiscard]] Result<void> commit(std::size_t offset, std::size_t bytes);
  void release(std::size_t offset, std::size_t bytes);
  /// As `Region`'s.
  [[nodiscard]] Result<void> renew();

  /// Moves the pages to `node` where that is possible, unless they have been given a node already.
  void prefer_node(unsigned node);

  /// Asks every card that gives peers `access` to the region to keep it registered.
  void mark_pinned(Access access) { pinned_ |= 1U << static_cast<unsigned>(access); }
  [[nodiscard]] bool is_pinned(Access access) const {
    return (pinned_ >> static_cast<unsigned>(access) & 1U) != 0;
  }

  /// The `State` that `owner`, a card's protection domain, keeps with this region.
  template <class State>
  std::shared_ptr<State> state_of(const void* owner) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<void>& state = states_[owner];
    if (!state) state = std::make_shared<State>();
    return std::static_pointer_cast<State>(state);
  }
  void forget_state_of(const void* owner);

 private:
  ForkDetector fork_;
  Fd file_;
  std::shared_ptr<const Mapping> mapping_;
  RegionOptions options_;
  std::atomic<bool> has_node_{options_.numa_node.has_value()};
  std::atomic<unsigned> pinned_{0};  ///< A bit for each combination of rights.
  std::mutex mutex_;
  std::map<const void*, std::shared_ptr<void>> states_;
};

inline Error empty_region_error() {
  return {Errc::kInvalidArgument, "the region is empty; use Region::create"};
}

/// Copies to or from memory that others are using. An aligned word moves whole.
inline void copy_shared(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes != sizeof(std::uint64_t)) {
    put_bytes(to, {from, bytes});
    return;
  }
  const auto aligned = [](const std::byte* at) {
    return reinterpret_cast<std::uintptr_t>(at) % sizeof(std::uint64_t) == 0;
  };
  std::uint64_t word = 0;
  if (aligned(from)) {
    word = word_at(const_cast<std::byte*>(from)).load(std::memory_order_acquire);
  } else {
    std::memcpy(&word, from, sizeof word);
  }
  if (aligned(to)) {
    word_at(to).store(word, std::memory_order_release);
  } else {
    std::memcpy(to, &word, sizeof word);
  }
}

/// A compare-and-swap or fetch-and-add in the CPU's domain. Returns the word as it was.
inline std::uint64_t apply_atomic(OpKind kind, std::byte* at, std::uint64_t operand,
                                  std::uint64_t desired) {
  if (kind == OpKind::kFetchAdd) return word_at(at).fetch_add(operand);
  word_at(at).compare_exchange_strong(operand, desired);
  return operand;
}

}  // namespace rocketnet::internal
