#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstddef>

// The original functions that the wrappers hide: libc's, or those of a library preloaded later.

// clang-format off
#define DECEPTION_CALLS(X)                                                                   \
  X(read) X(__read_chk) X(pread) X(pread64) X(__pread_chk) X(__pread64_chk)                  \
  X(readv) X(preadv) X(preadv64) X(preadv2) X(preadv64v2)                                    \
  X(sendfile) X(sendfile64) X(splice) X(copy_file_range) X(mmap) X(mmap64)                   \
  X(close) X(dup2) X(dup3) X(fclose) X(fstat) X(fstat64) X(opendir) X(fdopendir)             \
  X(fread) X(fread_unlocked) X(__fread_chk) X(__fread_unlocked_chk)                          \
  X(fgets) X(fgets_unlocked) X(__fgets_chk) X(__fgets_unlocked_chk)                          \
  X(getline) X(getdelim) X(__getdelim)                                                       \
  X(fgetc) X(getc) X(fgetc_unlocked) X(getc_unlocked) X(__uflow)                                   \
  X(prctl) X(syscall) X(execve) X(execvpe) X(execv) X(execvp) X(fexecve) X(execveat)         \
  X(posix_spawn) X(posix_spawnp)
// clang-format on

/// Begins the definition of the exported function `name`. The C++ name differs, so that the macros,
/// inline versions and attributes of libc's headers do not apply to it. No wrapper is noexcept:
/// most are cancellation points, and cancellation unwinds through them.
#define DECEPTION_WRAPPER(Result, name, ...)                                                \
  extern "C" [[gnu::visibility("default")]] Result wrap_##name(__VA_ARGS__) __asm__(#name); \
  Result wrap_##name(__VA_ARGS__)

namespace libception::shim {

enum class LibcFunction : std::size_t {
#define DECEPTION_ENUMERATOR(name) k_##name,
  DECEPTION_CALLS(DECEPTION_ENUMERATOR)
#undef DECEPTION_ENUMERATOR
      kCount
};

inline constinit std::array<std::atomic<void*>, static_cast<std::size_t>(LibcFunction::kCount)>
    originals{};

/// Looks up an original. Since glibc 2.34 `dlsym` allocates nothing, so an allocator may call this.
[[gnu::cold]] void* find_original(LibcFunction call);
/// Looks up every original, in the constructor, so that no signal handler has to.
void find_originals();

/// Returns an original, looking it up if another library calls a wrapper before the constructor.
template <class Function>
Function original(LibcFunction call) {
  void* found = originals[static_cast<std::size_t>(call)].load(std::memory_order_relaxed);
  if (found == nullptr) [[unlikely]] {
    found = find_original(call);
  }
  return reinterpret_cast<Function>(found);
}

template <class Result = ssize_t, class... Arguments>
Result forward(LibcFunction call, Arguments... arguments) {
  return original<Result (*)(Arguments...)>(call)(arguments...);
}

}  // namespace libception::shim
