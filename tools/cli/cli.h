#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "rocketnet/config.h"
#include "rocketnet/result.h"

// The framework of all the suite's commands: flags, help, configuration files and exit codes.

namespace rocket::cli {

/// A positional argument.
struct Argument {
  enum class Count { kOne, kOptional, kOneOrMore };

  std::string name;  ///< In capitals, as in "ADDR".
  std::string help;
  std::function<rocketnet::Result<void>(std::string_view)> assign;
  Count count = Count::kOne;
};

struct Command {
  std::string name;  ///< Empty if it is the program's only command and takes no word.
  std::string summary;
  std::vector<std::string> examples{};  ///< Whole command lines.
  std::vector<Argument> arguments{};
  /// Each is a flag and a key of the `--config` file. A flag replaces the file's value, or list.
  rocketnet::Settings settings{};
  /// Runs once all the above are assigned. It may throw `rocketnet::Exception` instead of failing.
  std::function<rocketnet::Result<void>()> run;
};

struct Program {
  std::string name;
  std::string summary;
  std::vector<Command> commands;
};

/// The whole of a `main`. Adds `--help`, `--version`, `--config` and `--log-level` (default info),
/// raises the soft limit on descriptors, runs the chosen command and prints its error.
/// `--man` alone prints the manual page.
/// Returns 0, or 1 for kNotFound, 2 for kInvalidArgument and bad usage, 3 for any other failure.
[[nodiscard]] int run(const Program& program, int argc, const char* const* argv);

/// Adds each value to `target`, which must outlive the setting.
inline auto append_to(std::vector<std::string>& target) {
  return [&target](std::string_view text) -> rocketnet::Result<void> {
    target.emplace_back(text);
    return {};
  };
}

/// Writes `text` to standard output and flushes it. Errors: kSystem (a full disk, say).
[[nodiscard]] rocketnet::Result<void> print(std::string_view text);

}  // namespace rocket::cli
