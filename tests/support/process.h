#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/system.h"
#include "support/files.h"
#include "support/waiting.h"

/// Defines something that this test program can be started as, with `role("name", {...})`:
///
///     ROCKET_ROLE(echo) { std::puts(arguments.at(0).c_str()); return 0; }
#define ROCKET_ROLE(name)                                                                  \
  static int role_##name(const ::rocket::test::Arguments& arguments);                      \
  static const bool role_##name##_is_known = ::rocket::test::add_role(#name, role_##name); \
  static int role_##name([[maybe_unused]] const ::rocket::test::Arguments& arguments)

namespace rocket::test {

using Arguments = std::vector<std::string>;

/// The command line that runs a `ROCKET_ROLE`. Its standard output is not buffered.
[[nodiscard]] Arguments role(const std::string& name, const Arguments& arguments = {});
bool add_role(const char* name, int (*body)(const Arguments&));

struct ProcessOptions {
  /// Standard input. If empty, it is a pipe that `write_input` feeds.
  std::string input_file{};
  /// Standard output. If empty, it is a file of the process's own.
  std::string output_file{};
  /// "NAME=value", on top of the test's own.
  std::vector<std::string> environment{};
};

/// A child process. It is killed on destruction, and when the thread that made it ends.
///
/// A wait polls `workers` meanwhile. One that outlasts `kTimeout` throws, with the child's output.
class Process {
 public:
  /// The first word is a path, or is looked up in `$PATH`. If it cannot run, the status is 127.
  explicit Process(Arguments command_line, const ProcessOptions& options = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  void write_input(std::string_view bytes, const Workers& workers = {});
  void close_input() { input_.reset(); }

  /// All of standard output so far, and all of standard error.
  [[nodiscard]] std::string output() const;
  [[nodiscard]] std::string errors() const;

  /// Waits for the `nth` whole line that has `marker`, on either, and returns what follows the
  /// marker: `await_line("listening on ")` gives the address.
  std::string await_line(std::string_view marker, const Workers& workers = {}, int nth = 1);

  void signal(int number) const;
  /// SIGSTOP, returning once it has taken effect.
  void stop();
  /// Returns once it has stopped, as when it signals itself, or has exited.
  void await_stop();
  void resume() const;
  /// SIGKILL, returning once the child is gone.
  void kill();
  /// SIGTERM, then `wait`.
  int terminate(const Workers& workers = {});

  /// The exit status, or 128 plus the signal that ended it.
  int wait(const Workers& workers = {}, rocketnet::Duration timeout = kTimeout);
  [[nodiscard]] bool running();

  [[nodiscard]] pid_t id() const { return id_; }
  [[nodiscard]] std::size_t resident_bytes() const;
  /// User and system time, of all its threads.
  [[nodiscard]] rocketnet::Duration cpu_time() const;

 private:
  [[noreturn]] void give_up(std::string_view waiting_for);

  TempDir folder_;
  std::string name_;
  std::string output_path_;
  rocketnet::internal::Fd input_;
  pid_t id_ = 0;
  std::optional<int> status_;
};

struct Outcome {
  int status;
  std::string output;
  std::string errors;
};

/// Runs a command to its end.
[[nodiscard]] Outcome run(const Arguments& command_line, std::string_view input = {},
                          const Workers& workers = {});

}  // namespace rocket::test
