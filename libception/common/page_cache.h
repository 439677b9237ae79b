#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>

#include "common/protocol.h"

// The page-cache operations that the shim and Reception share.

namespace libception {

/// Starts reading `range` into the cache, `piece` bytes to a call, without waiting for it.
inline void advise(int descriptor, Range range, std::uint64_t piece = kSafeAdvice) {
  for (std::uint64_t at = range.begin; at < range.end; at += piece) {
    ::posix_fadvise(descriptor, static_cast<off_t>(at),
                    static_cast<off_t>(std::min(piece, range.end - at)), POSIX_FADV_WILLNEED);
  }
}

/// Whether the byte at `offset` is cached. Unlike `mincore` this is accurate for every user, but a
/// miss starts a small read, and so costs a seek.
inline bool readable_at_once(int descriptor, std::uint64_t offset) {
  char byte = 0;
  const iovec into{.iov_base = &byte, .iov_len = 1};
  return ::syscall(SYS_preadv2, descriptor, &into, 1L, offset, 0L, RWF_NOWAIT) == 1;
}

/// Whether a descriptor is read-only and uses the page cache. A writable one is never passed on:
/// while it is open, the file cannot be executed and is not seen as closed.
inline bool only_reads_through_cache(int descriptor) {
  const long flags = ::syscall(SYS_fcntl, descriptor, F_GETFL);
  return flags >= 0 && (flags & (O_ACCMODE | O_DIRECT | O_PATH)) == O_RDONLY;
}

}  // namespace libception
