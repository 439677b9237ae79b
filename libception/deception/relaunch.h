#pragma once

#include <alloca.h>
#include <fcntl.h>

#include <cstddef>

// Keeps the shim in a program that re-executes itself with a fresh environment, as nginx does for a
// binary upgrade. Other programs get the environment that they are given.

namespace libception::shim {

/// The program that an `exec` or a spawn is about to run.
struct Program {
  const char* path;
  bool is_searched_for = false;  ///< Whether it is looked up in $PATH, if it has no slash.
  int folder = AT_FDCWD;         ///< With an empty `path`, this is the file itself.
};

/// Copies, at start-up, the shim's variables and this program's names, which a server may overwrite
/// with its title. Returns the path of the shim's own file, which lasts for ever.
const char* remember_launch();

/// Returns the bytes that `restore_environment` needs, or 0 if the environment must stay as it is.
[[nodiscard]] std::size_t room_to_restore(Program program, char* const* environment);

/// Returns a copy of `environment`, made in `room`, with the shim's variables that it lacks.
[[nodiscard]] char* const* restore_environment(char* const* environment, void* room);

/// Calls `launch` with the environment that `program` should have. It allocates only on the stack,
/// since the caller may be a signal handler or the child of a `vfork`.
template <class Launch>
auto with_environment_for(Program program, char* const* environment, Launch launch) {
  const std::size_t bytes = room_to_restore(program, environment);
  if (bytes == 0) return launch(environment);
  void* const room = alloca(bytes);
  return launch(restore_environment(environment, room));
}

}  // namespace libception::shim
