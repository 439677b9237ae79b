#pragma once

#include <alloca.h>
#include <fcntl.h>

#include <cstddef>

// Keeps the shim in a program that starts itself anew with an environment of its own making, as
// nginx does for a binary upgrade. Other programs get the environment that they are given.

namespace libception::shim {

/// What an `exec` or a spawn is about to run.
struct Program {
  const char* path;
  bool is_searched_for = false;  ///< In $PATH, if it has no slash.
  int folder = AT_FDCWD;         ///< With an empty `path`, the file itself.
};

/// For the constructor: copies the shim's variables and this program's names, which a server may
/// overwrite with its title. Returns the path of the shim's own file, which lasts for ever.
const char* remember_launch();

/// The room that `restore_environment` needs. It is 0 if the environment must be left as it is.
[[nodiscard]] std::size_t room_to_restore(Program program, char* const* environment);

/// A copy of `environment`, made in `room`, with those of the shim's variables that it lacks.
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
