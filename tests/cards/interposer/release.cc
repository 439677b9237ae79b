// Imitates a release of rdma-core, which shows only in the real name of libibverbs' file.

#include <dlfcn.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "cards/interposer/commands.h"
#include "cards/interposer/profile.h"

namespace rocket::cards {
namespace {

void rename_library(std::array<char, PATH_MAX>& path) {
  const std::size_t name_at = std::string_view(path.data()).rfind('/') + 1;
  if (!std::string_view(&path[name_at]).starts_with("libibverbs.so")) return;
  start();
  if (card().release == 0) return;
  (void)std::snprintf(&path[name_at], path.size() - name_at, "libibverbs.so.1.14.%u.0",
                      card().release);
}

}  // namespace

extern "C" char* realpath(const char* name, char* resolved) noexcept {
  static auto* const real =
      reinterpret_cast<char* (*)(const char*, char*)>(::dlsym(RTLD_NEXT, "realpath"));
  // The oldest version of the function, which `dlsym` may find, needs a buffer.
  std::array<char, PATH_MAX> buffer;
  buffer[0] = '\0';
  if (real(name, buffer.data()) == nullptr) {
    // Some callers read the part that glibc did resolve.
    if (resolved != nullptr && buffer[0] != '\0') std::strcpy(resolved, buffer.data());
    return nullptr;
  }
  rename_library(buffer);
  return resolved == nullptr ? ::strdup(buffer.data()) : std::strcpy(resolved, buffer.data());
}

extern "C" char* __realpath_chk(const char* path, char* resolved, std::size_t capacity) noexcept {
  if (capacity < PATH_MAX) std::abort();
  return realpath(path, resolved);
}

}  // namespace rocket::cards
