// Wrappers of the calls that add a seccomp filter, or start a program.

#include <linux/seccomp.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>

#include "deception/originals.h"
#include "deception/permit.h"
#include "deception/relaunch.h"

namespace libception::shim {
namespace {

using Words = char* const*;

/// As libc does, it takes as many as there can be.
template <std::size_t kCount>
std::array<long, kCount> take_arguments(va_list list) {
  std::array<long, kCount> arguments;
  for (long& argument : arguments) argument = va_arg(list, long);
  return arguments;
}

/// Giving up privileges is the step before a filter, which may itself come by a way that is unseen.
bool leads_to_filter(int option) {
  return option == PR_SET_SECCOMP || option == PR_SET_NO_NEW_PRIVS;
}

/// `execve`, or else `execvpe`.
int execute(Program program, Words words, Words environment) {
  const Call call = program.is_searched_for ? Call::k_execvpe : Call::k_execve;
  return with_environment_for(program, environment, [&](Words restored) {
    return forward<int>(call, program.path, words, restored);
  });
}

/// For `execv` and `execvp`, which a library after this one may want to see by those names.
int execute_with_environ(Call call, Program program, Words words) {
  if (room_to_restore(program, environ) == 0) return forward<int>(call, program.path, words);
  return execute(program, words, environ);
}

/// Calls `launch` with the words of an `execl` as an array, once `rest` has been read to their end.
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
  return original<int (*)(int, ...)>(Call::k_prctl)(option, a, b, c, d);
}

// libc has no `seccomp`, so libseccomp and others come this way. So do the shim's own bare calls.
DECEPTION_WRAPPER(long, syscall, long number, ...) {
  va_list list;
  va_start(list, number);
  const std::array<long, 6> given = take_arguments<6>(list);
  va_end(list);
  const auto next = original<long (*)(long, ...)>(Call::k_syscall);
  const auto [a, b, c, d, e, f] = given;
  const int first = static_cast<int>(a);
  if (number == SYS_execve) {
    return with_environment_for(
        {reinterpret_cast<const char*>(a)}, reinterpret_cast<Words>(c),
        [&](Words restored) { return next(number, given[0], given[1], restored); });
  }
  if (number == SYS_execveat) {
    return with_environment_for({.path = reinterpret_cast<const char*>(b), .folder = first},
                                reinterpret_cast<Words>(d), [&](Words restored) {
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

DECEPTION_WRAPPER(int, execve, const char* path, Words words, Words environment) {
  return execute({path}, words, environment);
}

DECEPTION_WRAPPER(int, execvpe, const char* name, Words words, Words environment) {
  return execute({name, true}, words, environment);
}

DECEPTION_WRAPPER(int, execv, const char* path, Words words) {
  return execute_with_environ(Call::k_execv, {path}, words);
}

DECEPTION_WRAPPER(int, execvp, const char* name, Words words) {
  return execute_with_environ(Call::k_execvp, {name, true}, words);
}

#define DECEPTION_CALL_WITH_LIST(name, launch)                                       \
  DECEPTION_WRAPPER(int, name, const char* path, const char* first, ...) {           \
    va_list rest;                                                                    \
    va_start(rest, first);                                                           \
    const int result = with_words(first, rest, [&](Words words) { return launch; }); \
    va_end(rest);                                                                    \
    return result;                                                                   \
  }

DECEPTION_CALL_WITH_LIST(execl, execute_with_environ(Call::k_execv, {path}, words))
DECEPTION_CALL_WITH_LIST(execlp, execute_with_environ(Call::k_execvp, {path, true}, words))
DECEPTION_CALL_WITH_LIST(execle, execute({path}, words, va_arg(rest, Words)))

DECEPTION_WRAPPER(int, fexecve, int file, Words words, Words environment) {
  return with_environment_for({.path = "", .folder = file}, environment, [&](Words restored) {
    return forward<int>(Call::k_fexecve, file, words, restored);
  });
}

DECEPTION_WRAPPER(int, execveat, int folder, const char* path, Words words, Words environment,
                  int flags) {
  return with_environment_for({.path = path, .folder = folder}, environment, [&](Words restored) {
    return forward<int>(Call::k_execveat, folder, path, words, restored, flags);
  });
}

#define DECEPTION_SPAWN_CALL(name, is_searched_for)                                           \
  DECEPTION_WRAPPER(int, name, pid_t* child, const char* path,                                \
                    const posix_spawn_file_actions_t* actions,                                \
                    const posix_spawnattr_t* attributes, Words words, Words environment) {    \
    return with_environment_for({path, is_searched_for}, environment, [&](Words restored) {   \
      return forward<int>(Call::k_##name, child, path, actions, attributes, words, restored); \
    });                                                                                       \
  }

DECEPTION_SPAWN_CALL(posix_spawn, false)
DECEPTION_SPAWN_CALL(posix_spawnp, true)

}  // namespace libception::shim
