// Wrappers of the system calls that read, describe or close a descriptor. Each makes the original
// call, unaltered.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "deception/originals.h"
#include "deception/raw_syscalls.h"
#include "deception/syscall_guard.h"
#include "deception/tracker.h"

extern "C" void* __libc_stack_end;

static_assert(sizeof(off_t) == sizeof(off64_t) && sizeof(long) == sizeof(off_t),
              "a call and its 64 twin are taken to be alike, with an offset in one register");

namespace libception::shim {
namespace {

/// Whether `address` is in our callers' frames on the main thread, as a server's offset usually is.
bool is_on_main_stack(const void* address) {
  constexpr std::uintptr_t kGuardGap = 1 << 20;  // The kernel maps nothing this near that stack.
  const auto here = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  const std::uintptr_t depth = reinterpret_cast<std::uintptr_t>(__libc_stack_end) - here;
  return depth < kGuardGap && reinterpret_cast<std::uintptr_t>(address) - here < depth;
}

bool is_readable(const void* address) {
  return is_on_main_stack(address) || (SyscallGuard().try_acquire() && points_to_memory(address));
}

void before_read_at(int descriptor, off_t offset, size_t length) {
  if (offset >= 0) before_read(descriptor, offset, length);
}

void before_scatter(int descriptor, const iovec* parts, int count, off_t offset) {
  if (count <= 0 || count > IOV_MAX || offset < kOwnOffset || ignoring(descriptor)) return;
  // At most a page of vectors is examined, so checking its two ends covers the rest.
  count = std::min(count, 256);
  if (!is_readable(parts) || !is_readable(&parts[count - 1].iov_len)) return;
  std::uint64_t length = 0;
  for (int index = 0; index < count; ++index) length += parts[index].iov_len;
  before_read(descriptor, offset, length);
}

void before_transfer(int source, const off_t* offset, size_t length) {
  if (offset == nullptr) return before_read(source, kOwnOffset, length);
  if (!ignoring(source) && is_readable(offset)) before_read_at(source, *offset, length);
}

ssize_t scatter_at(LibcFunction call, int descriptor, const iovec* parts, int count, off_t offset) {
  if (offset >= 0) before_scatter(descriptor, parts, count, offset);
  return forward(call, descriptor, parts, count, offset);
}

ssize_t scatter_with_flags(LibcFunction call, int descriptor, const iovec* parts, int count,
                           off_t offset, int flags) {
  if ((flags & RWF_NOWAIT) == 0) before_scatter(descriptor, parts, count, offset);
  return forward(call, descriptor, parts, count, offset, flags);
}

void* map(LibcFunction call, void* address, size_t length, int protection, int flags,
          int descriptor, off_t offset) {
  // Code is not read from start to end.
  if ((flags & MAP_ANONYMOUS) == 0 && (protection & (PROT_READ | PROT_EXEC)) == PROT_READ) {
    before_read_at(descriptor, offset, length);
  }
  return forward<void*>(call, address, length, protection, flags, descriptor, offset);
}

int describe(LibcFunction call, int descriptor, struct stat* info) {
  const int result = forward<int>(call, descriptor, info);
  if (result == 0) after_fstat(descriptor, *info);
  return result;
}

}  // namespace

DECEPTION_WRAPPER(ssize_t, read, int descriptor, void* buffer, size_t length) {
  before_read(descriptor, kOwnOffset, length);
  return forward(LibcFunction::k_read, descriptor, buffer, length);
}

DECEPTION_WRAPPER(ssize_t, __read_chk, int descriptor, void* buffer, size_t length, size_t room) {
  before_read(descriptor, kOwnOffset, length);
  return forward(LibcFunction::k___read_chk, descriptor, buffer, length, room);
}

DECEPTION_WRAPPER(ssize_t, readv, int descriptor, const iovec* parts, int count) {
  before_scatter(descriptor, parts, count, kOwnOffset);
  return forward(LibcFunction::k_readv, descriptor, parts, count);
}

// The calls that take an offset have a twin each, for programs built with large-file names.
#define DECEPTION_CALLS_WITH_OFFSETS(pread, pread_chk, preadv, preadv2, sendfile, mmap)            \
  DECEPTION_WRAPPER(ssize_t, pread, int descriptor, void* buffer, size_t length, off_t offset) {   \
    before_read_at(descriptor, offset, length);                                                    \
    return forward(LibcFunction::k_##pread, descriptor, buffer, length, offset);                   \
  }                                                                                                \
  DECEPTION_WRAPPER(ssize_t, pread_chk, int descriptor, void* buffer, size_t length, off_t offset, \
                    size_t room) {                                                                 \
    before_read_at(descriptor, offset, length);                                                    \
    return forward(LibcFunction::k_##pread_chk, descriptor, buffer, length, offset, room);         \
  }                                                                                                \
  DECEPTION_WRAPPER(ssize_t, preadv, int descriptor, const iovec* parts, int count,                \
                    off_t offset) {                                                                \
    return scatter_at(LibcFunction::k_##preadv, descriptor, parts, count, offset);                 \
  }                                                                                                \
  DECEPTION_WRAPPER(ssize_t, preadv2, int descriptor, const iovec* parts, int count, off_t offset, \
                    int flags) {                                                                   \
    return scatter_with_flags(LibcFunction::k_##preadv2, descriptor, parts, count, offset, flags); \
  }                                                                                                \
  DECEPTION_WRAPPER(ssize_t, sendfile, int sink, int source, off_t* offset, size_t length) {       \
    before_transfer(source, offset, length);                                                       \
    return forward(LibcFunction::k_##sendfile, sink, source, offset, length);                      \
  }                                                                                                \
  DECEPTION_WRAPPER(void*, mmap, void* address, size_t length, int protection, int flags,          \
                    int descriptor, off_t offset) {                                                \
    return map(LibcFunction::k_##mmap, address, length, protection, flags, descriptor, offset);    \
  }

DECEPTION_CALLS_WITH_OFFSETS(pread, __pread_chk, preadv, preadv2, sendfile, mmap)
DECEPTION_CALLS_WITH_OFFSETS(pread64, __pread64_chk, preadv64, preadv64v2, sendfile64, mmap64)

DECEPTION_WRAPPER(ssize_t, splice, int source, off_t* source_offset, int sink, off_t* sink_offset,
                  size_t length, unsigned flags) {
  before_transfer(source, source_offset, length);
  return forward(LibcFunction::k_splice, source, source_offset, sink, sink_offset, length, flags);
}

DECEPTION_WRAPPER(ssize_t, copy_file_range, int source, off_t* source_offset, int sink,
                  off_t* sink_offset, size_t length, unsigned flags) {
  before_transfer(source, source_offset, length);
  return forward(LibcFunction::k_copy_file_range, source, source_offset, sink, sink_offset, length,
                 flags);
}

DECEPTION_WRAPPER(int, fstat, int descriptor, struct stat* info) {
  return describe(LibcFunction::k_fstat, descriptor, info);
}

DECEPTION_WRAPPER(int, fstat64, int descriptor, struct stat* info) {
  return describe(LibcFunction::k_fstat64, descriptor, info);
}

// A server reuses one number for file after file. Missing a close costs only a prefetch.

DECEPTION_WRAPPER(int, close, int descriptor) {
  before_close(descriptor);
  return forward<int>(LibcFunction::k_close, descriptor);
}

DECEPTION_WRAPPER(int, dup2, int from, int to) {
  before_close(to);
  return forward<int>(LibcFunction::k_dup2, from, to);
}

DECEPTION_WRAPPER(int, dup3, int from, int to, int flags) {
  before_close(to);
  return forward<int>(LibcFunction::k_dup3, from, to, flags);
}

}  // namespace libception::shim
