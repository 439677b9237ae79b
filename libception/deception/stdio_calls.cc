// Wrappers of stdio's reading calls, whose reads inside glibc never reach the wrapper of `read`.
// They look at the fields of FILE that glibc's own macros use, and without its lock: a wrong
// value only misjudges a prefetch. The calls that open a folder as a stream are here too.

#include <dirent.h>

#include <cstdio>

#include "deception/originals.h"
#include "deception/tracker.h"

namespace libception::shim {
namespace {

constexpr std::uint64_t kUsualBuffer = 4096;

std::uint64_t distance(const char* from, const char* to) {
  return reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
}

std::uint64_t buffered(const FILE* stream) {
  return distance(stream->_IO_read_ptr, stream->_IO_read_end);
}

void before_refill(const FILE* stream, std::uint64_t length) {
  const std::uint64_t buffer = distance(stream->_IO_buf_base, stream->_IO_buf_end);
  if (length < buffer || buffer == 0) length += buffer == 0 ? kUsualBuffer : buffer - length;
  before_read(stream->_fileno, kOwnOffset, length);
}

void before_taking(const FILE* stream, std::uint64_t length) {
  if (length == 0) return;
  const std::uint64_t ready = buffered(stream);
  if (length > ready) before_refill(stream, length - ready);
}

/// Forwards a call that reads a line. Its length is not known beforehand, so a refill in mid-line
/// is seen only afterwards, and is taken to predict the next one.
template <class Result, class... Arguments>
Result take_line(const FILE* stream, LibcFunction call, Arguments... arguments) {
  const std::uint64_t ready = buffered(stream);
  if (ready == 0) before_refill(stream, 1);
  const Result result = forward<Result>(call, arguments...);
  if (ready != 0 && buffered(stream) >= ready) before_refill(stream, 1);
  return result;
}

DIR* listing(DIR* folder) {
  if (folder != nullptr) after_opening_folder(::dirfd(folder));
  return folder;
}

}  // namespace

// This defines the wrappers once for the locking calls, and once for their unlocked twins.
#define DECEPTION_STDIO_CALLS(fread, fread_chk, fgets, fgets_chk, fgetc, getc)                \
  DECEPTION_WRAPPER(size_t, fread, void* buffer, size_t size, size_t count, FILE* stream) {   \
    before_taking(stream, size* count);                                                       \
    return forward<size_t>(LibcFunction::k_##fread, buffer, size, count, stream);             \
  }                                                                                           \
  DECEPTION_WRAPPER(size_t, fread_chk, void* buffer, size_t room, size_t size, size_t count,  \
                    FILE* stream) {                                                           \
    before_taking(stream, size* count);                                                       \
    return forward<size_t>(LibcFunction::k_##fread_chk, buffer, room, size, count, stream);   \
  }                                                                                           \
  DECEPTION_WRAPPER(char*, fgets, char* line, int length, FILE* stream) {                     \
    return take_line<char*>(stream, LibcFunction::k_##fgets, line, length, stream);           \
  }                                                                                           \
  DECEPTION_WRAPPER(char*, fgets_chk, char* line, size_t room, int length, FILE* stream) {    \
    return take_line<char*>(stream, LibcFunction::k_##fgets_chk, line, room, length, stream); \
  }                                                                                           \
  DECEPTION_WRAPPER(int, fgetc, FILE* stream) {                                               \
    before_taking(stream, 1);                                                                 \
    return forward<int>(LibcFunction::k_##fgetc, stream);                                     \
  }                                                                                           \
  DECEPTION_WRAPPER(int, getc, FILE* stream) {                                                \
    before_taking(stream, 1);                                                                 \
    return forward<int>(LibcFunction::k_##getc, stream);                                      \
  }

DECEPTION_STDIO_CALLS(fread, __fread_chk, fgets, __fgets_chk, fgetc, getc)
DECEPTION_STDIO_CALLS(fread_unlocked, __fread_unlocked_chk, fgets_unlocked, __fgets_unlocked_chk,
                      fgetc_unlocked, getc_unlocked)

/// The inline `getc_unlocked` calls this when the buffer is empty.
DECEPTION_WRAPPER(int, __uflow, FILE* stream) {
  before_taking(stream, 1);
  return forward<int>(LibcFunction::k___uflow, stream);
}

DECEPTION_WRAPPER(ssize_t, getline, char** line, size_t* room, FILE* stream) {
  return take_line<ssize_t>(stream, LibcFunction::k_getline, line, room, stream);
}

DECEPTION_WRAPPER(ssize_t, getdelim, char** line, size_t* room, int end, FILE* stream) {
  return take_line<ssize_t>(stream, LibcFunction::k_getdelim, line, room, end, stream);
}

DECEPTION_WRAPPER(ssize_t, __getdelim, char** line, size_t* room, int end, FILE* stream) {
  return take_line<ssize_t>(stream, LibcFunction::k___getdelim, line, room, end, stream);
}

DECEPTION_WRAPPER(DIR*, opendir, const char* path) {
  return listing(forward<DIR*>(LibcFunction::k_opendir, path));
}

DECEPTION_WRAPPER(DIR*, fdopendir, int descriptor) {
  return listing(forward<DIR*>(LibcFunction::k_fdopendir, descriptor));
}

DECEPTION_WRAPPER(int, fclose, FILE* stream) {
  if (stream != nullptr) before_close(stream->_fileno);
  return forward<int>(LibcFunction::k_fclose, stream);
}

}  // namespace libception::shim
