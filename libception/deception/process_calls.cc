// Wrappers of the calls that add a seccomp filter, or start a program.

#include <linux/seccomp.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>

#include "deception/originals.h"
#include "deception/relaunch.h"
#include "deception/syscall_guard.h"

namespace libception::shim {
namespace {

using StringArray = char* const*;

/// Reads the most variadic arguments that there can be, as libc does.
template <std::size_t kCount>
std::array<long, kCount> take_arguments(va_list list) {
  std::array<long, kCount> arguments;
  for (long& argument : arguments) argument = va_arg(list, long);
  return arguments;
}

/// Whether a `prctl` precedes a filter. Dropping privileges does, and the filter may come unseen.
bool leads_to_filter(int option) {
  return option == PR_SET_SECCOMP || option == PR_SET_NO_NEW_PRIVS;
}

/// Calls `execve`, or `execvpe` for a program that is searched for.
int execute(Program program, StringArray words, StringArray environment) {
  const LibcFunction call =
      program.is_searched_for ? LibcFunction::k_execvpe : LibcFunction::k_execve;
  return with_environment_for(program, environment, [&](StringArray restored) {
    return forward<int>(call, program.path, words, restored);
  });
}

/// Runs `execv` or `execvp`, by that name if possible, since a later library may wrap it.
int execute_with_environ(LibcFunction call, Program program, StringArray words) {
  if (room_to_restore(program, environ) == 0) return forward<int>(call, program.path, words);
  return execute(program, words, environ);
}

/// Calls `launch` with the arguments of an `execl` as an array, after reading `rest` to their end.
template <class Launch>
int with_words(const char* first, va_list& rest, Launch launch) {
  va_list counted;
  va_copy(counted, rest);
  std::size_t count = 1;
  for (const char* word = first; word != nullptr; word = va_arg(counted, char*)) ++count;
  va_end(counted);
  char** const words = static_cast<char**>(alloca(count * sizeof(char*)));
  words[0] = const_cast<char*>(first);
  for (std::size_t index = 1; index < count; ++index) words[index] = va_arg(rest, char*);
  return launch(words);
}

}  // namespace

DECEPTION_WRAPPER(int, prctl, int option, ...) {
  va_list list;
  va_start(list, option);
  const auto [a, b, c, d] = take_arguments<4>(list);
  va_end(list);
  if (leads_to_filter(option)) stop_working();
  return original<int (*)(int, ...)>(LibcFunction::k_prctl)(option, a, b, c, d);
}

// libc has no `seccomp`, so libseccomp and others use `syscall`. So do the shim's own raw calls.
DECEPTION_WRAPPER(long, syscall, long number, ...) {
  va_list list;
  va_start(list, number);
  const std::array<long, 6> given = take_arguments<6>(list);
  va_end(list);
  const auto next = original<long (*)(long, ...)>(LibcFunction::k_syscall);
  const auto [a, b, c, d, e, f] = given;
  const int first = static_cast<int>(a);
  if (number == SYS_execve) {
    return with_environment_for(
        {reinterpret_cast<const char*>(a)}, reinterpret_cast<StringArray>(c),
        [&](StringArray restored) { return next(number, given[0], given[1], restored); });
  }
  if (number == SYS_execveat) {
    return with_environment_for({.path = reinterpret_cast<const char*>(b), .folder = first},
                                reinterpret_cast<StringArray>(d), [&](StringArray restored) {
                                  return next(number, first, given[1], given[2], restored,
                                              given[4]);
                                });
  }
  const bool sets_mode = first == SECCOMP_SET_MODE_STRICT || first == SECCOMP_SET_MODE_FILTER;
  if ((number == SYS_seccomp && sets_mode) || (number == SYS_prctl && leads_to_filter(first))) {
    stop_working();
  }
  return next(number, a, b, c, d, e, f);
}

// Within libc these call one another directly, so each needs a wrapper.

DECEPTION_WRAPPER(int, execve, const char* path, StringArray words, StringArray environment) {
  return execute({path}, words, environment);
}

DECEPTION_WRAPPER(int, execvpe, const char* name, StringArray words, StringArray environment) {
  return execute({name, true}, words, environment);
}

DECEPTION_WRAPPER(int, execv, const char* path, StringArray words) {
  return execute_with_environ(LibcFunction::k_execv, {path}, words);
}

DECEPTION_WRAPPER(int, execvp, const char* name, StringArray words) {
  return execute_with_environ(LibcFunction::k_execvp, {name, true}, words);
}

#define DECEPTION_CALL_WITH_LIST(name, launch)                                             \
  DECEPTION_WRAPPER(int, name, const char* path, const char* first, ...) {                 \
    va_list rest;                                                                          \
    va_start(rest, first);                                                                 \
    const int result = with_words(first, rest, [&](StringArray words) { return launch; }); \
    va_end(rest);                                                                          \
    return result;                                                                         \
  }

DECEPTION_CALL_WITH_LIST(execl, execute_with_environ(LibcFunction::k_execv, {path}, words))
DECEPTION_CALL_WITH_LIST(execlp, execute_with_environ(LibcFunction::k_execvp, {path, true}, words))
DECEPTION_CALL_WITH_LIST(execle, execute({path}, words, va_arg(rest, StringArray)))

DECEPTION_WRAPPER(int, fexecve, int file, StringArray words, StringArray environment) {
  return with_environment_for({.path = "", .folder = file}, environment, [&](StringArray restored) {
    return forward<int>(LibcFunction::k_fexecve, file, words, restored);
  });
}

DECEPTION_WRAPPER(int, execveat, int folder, const char* path, StringArray words,
                  StringArray environment, int flags) {
  return with_environment_for(
      {.path = path, .folder = folder}, environment, [&](StringArray restored) {
        return forward<int>(LibcFunction::k_execveat, folder, path, words, restored, flags);
      });
}

#define DECEPTION_SPAWN_CALL(name, is_searched_for)                                               \
  DECEPTION_WRAPPER(                                                                              \
      int, name, pid_t* child, const char* path, const posix_spawn_file_actions_t* actions,       \
      const posix_spawnattr_t* attributes, StringArray words, StringArray environment) {          \
    return with_environment_for({path, is_searched_for}, environment, [&](StringArray restored) { \
      return forward<int>(LibcFunction::k_##name, child, path, actions, attributes, words,        \
                          restored);                                                              \
    });                                                                                           \
  }

DECEPTION_SPAWN_CALL(posix_spawn, false)
DECEPTION_SPAWN_CALL(posix_spawnp, true)

}  // namespace libception::shim
