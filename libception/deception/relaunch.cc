#include "deception/relaunch.h"

#include <dlfcn.h>
#include <sys/auxv.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "common/protocol.h"
#include "common/seccomp.h"
#include "deception/raw_syscalls.h"
#include "deception/syscall_guard.h"

namespace libception::shim {
namespace {

constexpr const char* kPreloadVariable = "LD_PRELOAD";
constexpr std::array kOwnVariables{kSocketVariable, kModeVariable, kWindowVariable,
                                   kSolidStateVariable, kSeccompVariable};
/// Programs through which the user sets the environment on purpose, as in `env -i env`.
constexpr std::array<std::string_view, 8> kLaunchers{"env", "sh",      "bash",      "dash",
                                                     "zsh", "busybox", "coreutils", "libception"};
constexpr std::size_t kMaxRoomBytes = 32 << 10;  // The room is on a stack of unknown size.

using PathText = std::array<char, PATH_MAX>;

constinit PathText shim_path{};
/// The name by which this program was started, which may be a link or a script, and the file that
/// it led to. An upgrade replaces the one or the other. Both are empty if nothing is restored.
constinit std::array<PathText, 2> own_paths{};
constinit std::array<std::array<char, 160>, kOwnVariables.size()> own_entries{};  // "NAME=value"

const char* file_name_of(const char* path) {
  const char* const slash = std::strrchr(path, '/');
  return slash == nullptr ? path : slash + 1;
}

/// Concatenates `parts` into `text`, or leaves it empty if they do not fit.
void join(std::span<char> text, std::initializer_list<const char*> parts) {
  std::size_t length = 0;
  for (const char* const part : parts) length += std::strlen(part);
  char* end = text.data();
  *end = '\0';
  if (length >= text.size()) return;
  for (const char* const part : parts) end = ::stpcpy(end, part);
}

/// Reads a symbolic link into `text`, which must be all zeros.
void read_link(const char* link, PathText& text) {
  ::syscall(SYS_readlinkat, AT_FDCWD, link, text.data(), text.size() - 1);
}

/// Stores a path as absolute, since the program may change its directory.
void store_absolute(const char* path, PathText& text) {
  if (*path == '/') return join(text, {path});
  PathText folder{};
  read_link("/proc/thread-self/cwd", folder);
  join(text, {folder.data(), "/", path});
}

std::span<char* const> entries_of(char* const* environment) {
  std::size_t count = 0;
  while (environment != nullptr && environment[count] != nullptr) ++count;
  return {environment, count};
}

bool sets(const char* entry, std::string_view name) {
  return std::strncmp(entry, name.data(), name.size()) == 0 && entry[name.size()] == '=';
}

/// Returns a variable's last value, which is the one that the loader uses, or null.
const char* value_in(std::span<char* const> entries, std::string_view name) {
  const char* value = nullptr;
  for (const char* const entry : entries) {
    if (sets(entry, name)) value = entry + name.size() + 1;
  }
  return value;
}

bool names_the_shim(const char* preload) {
  return preload != nullptr && std::strstr(preload, file_name_of(shim_path.data())) != nullptr;
}

bool lacks_own_variable(std::span<char* const> entries, std::size_t index) {
  return own_entries[index][0] != '\0' && value_in(entries, kOwnVariables[index]) == nullptr;
}

bool find_file(int folder, const char* path, struct stat& info) {
  return ::syscall(SYS_newfstatat, folder, path, &info, AT_EMPTY_PATH) == 0;
}

bool is_this_program(Program program) {
  if (program.is_searched_for && std::strchr(program.path, '/') == nullptr) {
    return std::ranges::any_of(own_paths, [&](const PathText& own) {
      return std::strcmp(program.path, file_name_of(own.data())) == 0;
    });
  }
  struct stat wanted {};
  const auto leads_to_it = [&](const char* path) {
    struct stat info {};
    return find_file(AT_FDCWD, path, info) && info.st_dev == wanted.st_dev &&
           info.st_ino == wanted.st_ino;
  };
  return find_file(program.folder, program.path, wanted) &&
         (leads_to_it(own_paths[0].data()) || leads_to_it(own_paths[1].data()) ||
          leads_to_it("/proc/self/exe"));
}

}  // namespace

const char* remember_launch() {
  Dl_info self{};
  if (::dladdr(&shim_path, &self) != 0) store_absolute(self.dli_fname, shim_path);
  const auto* const started_as = reinterpret_cast<const char*>(::getauxval(AT_EXECFN));
  // A shim that was loaded by /etc/ld.so.preload will be loaded again by itself.
  if (started_as == nullptr || !names_the_shim(::secure_getenv(kPreloadVariable)) ||
      std::strpbrk(shim_path.data(), ": ") != nullptr) {
    return shim_path.data();
  }
  read_link("/proc/self/exe", own_paths[1]);
  if (std::ranges::count(kLaunchers, file_name_of(own_paths[1].data())) > 0)
    return shim_path.data();
  store_absolute(started_as, own_paths[0]);
  for (std::size_t index = 0; index < kOwnVariables.size(); ++index) {
    const char* const name = kOwnVariables[index];
    if (const char* const value = ::secure_getenv(name))
      join(own_entries[index], {name, "=", value});
  }
  return shim_path.data();
}

std::size_t room_to_restore(Program program, char* const* environment) {
  SyscallGuard guard;
  if (!guard.try_acquire() || own_paths[0][0] == '\0' || program.path == nullptr) return 0;
  if (environment != nullptr && environment != environ && !points_to_memory(environment)) return 0;
  const std::span<char* const> entries = entries_of(environment);
  const char* const preload = value_in(entries, kPreloadVariable);
  if (preload != nullptr && *preload == '\0') return 0;  // An empty value asks for no shim.
  bool is_complete = names_the_shim(preload);
  for (std::size_t index = 0; index < kOwnVariables.size(); ++index) {
    is_complete = is_complete && !lacks_own_variable(entries, index);
  }
  if (is_complete) return 0;

  const int saved_errno = errno;
  struct stat info {};
  // After a `chroot` the shim may be out of reach, and the loader would complain.
  const bool restores = is_this_program(program) && find_file(AT_FDCWD, shim_path.data(), info);
  errno = saved_errno;
  const std::size_t bytes = (entries.size() + kOwnVariables.size() + 2) * sizeof(char*) +
                            sizeof "LD_PRELOAD=:" + std::strlen(shim_path.data()) +
                            (preload == nullptr ? 0 : std::strlen(preload));
  return restores && bytes <= kMaxRoomBytes ? bytes : 0;
}

char* const* restore_environment(char* const* environment, void* room) {
  const std::span<char* const> entries = entries_of(environment);
  const char* const preload = value_in(entries, kPreloadVariable);
  char** const restored = static_cast<char**>(room);
  char** end = restored;
  for (char* const entry : entries) {
    if (!sets(entry, kPreloadVariable)) *end++ = entry;
  }
  for (std::size_t index = 0; index < kOwnVariables.size(); ++index) {
    if (lacks_own_variable(entries, index)) *end++ = own_entries[index].data();
  }
  char* text = reinterpret_cast<char*>(end + 2);
  end[0] = text;
  end[1] = nullptr;
  text = ::stpcpy(::stpcpy(text, kPreloadVariable), "=");
  if (preload != nullptr) text = ::stpcpy(text, preload);
  if (!names_the_shim(preload)) {
    ::stpcpy(::stpcpy(text, preload == nullptr ? "" : ":"), shim_path.data());
  }
  return restored;
}

}  // namespace libception::shim
