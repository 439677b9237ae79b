#pragma once

#include <sys/stat.h>

#include <array>
#include <cstdint>

#include "deception/relaxed_atomic.h"

// The logic that decides, before each read, whether to prefetch for it. Nothing here changes
// `errno`, allocates or locks, and all of it may be called before the constructor has run.

namespace libception::shim {

/// The offset that stands for the descriptor's own file position.
inline constexpr std::int64_t kOwnOffset = -1;

/// The cached state of a descriptor. The number may since have been reused for another file, so
/// this is only used to decide to do nothing; before acting, the tracker checks again.
struct alignas(64) DescriptorSlot {
  RelaxedAtomic<int> owner;             ///< The descriptor plus one, or 0.
  RelaxedAtomic<bool> ignored;          ///< If set, `credit` counts calls, at any offset.
  RelaxedAtomic<std::uint64_t> credit;  ///< Bytes that may be read from `next` on the fast path.
  RelaxedAtomic<std::uint64_t> next;
  RelaxedAtomic<std::uint64_t> run_begin;  ///< Where the reads that led up to `next` began.
  RelaxedAtomic<std::uint64_t> file;
  RelaxedAtomic<std::uint64_t> device;
  RelaxedAtomic<std::uint64_t> size;
  RelaxedAtomic<std::int64_t> identified_ms;
};

/// The table has a fixed size, whatever the limit on descriptors. Higher numbers share slots.
inline constinit std::array<DescriptorSlot, 16384> slots{};

inline DescriptorSlot& slot_of(int descriptor) {
  return slots[static_cast<unsigned>(descriptor) % slots.size()];
}
inline int owner_code(int descriptor) {
  return static_cast<int>(static_cast<unsigned>(descriptor) + 1);
}

/// The slow path of `before_read`.
void before_read_slow(int descriptor, std::int64_t offset, std::uint64_t length);

/// Whether to skip a descriptor such as a pipe or a socket. Now and then it is checked again.
inline bool ignoring(int descriptor) {
  DescriptorSlot& slot = slot_of(descriptor);
  const std::uint64_t calls_left = slot.credit.get();
  if (slot.owner.get() != owner_code(descriptor) || !slot.ignored.get() || calls_left == 0) {
    return false;
  }
  slot.credit.set(calls_left - 1);
  return true;
}

inline void before_read(int descriptor, std::int64_t offset, std::uint64_t length) {
  if (ignoring(descriptor)) return;
  DescriptorSlot& slot = slot_of(descriptor);
  const std::uint64_t credit = slot.credit.get();
  const std::uint64_t next = slot.next.get();
  if (slot.owner.get() == owner_code(descriptor) && length <= credit &&
      (offset == kOwnOffset || static_cast<std::uint64_t>(offset) == next)) [[likely]] {
    slot.credit.set(credit - length);
    slot.next.set(next + length);
    return;
  }
  before_read_slow(descriptor, offset, length);
}

/// Records the result of the program's own `fstat`, which saves the shim making one.
void after_fstat(int descriptor, const struct stat& info);

void after_opening_folder(int descriptor);

inline void before_close(int descriptor) {
  DescriptorSlot& slot = slot_of(descriptor);
  if (slot.owner.get() != 0) slot.owner.set(0);  // The check avoids dirtying a clean page.
}

}  // namespace libception::shim
