// The `libception` command, which runs a program with the shim and inspects Reception.

#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "cli/cli.h"
#include "cli/findings.h"
#include "cli/stop_signal.h"
#include "libception/control.h"
#include "rocketnet/log.h"
#include "stats_view.h"

namespace {

namespace cli = rocket::cli;
using namespace libception;
using namespace rocketnet;

/// The Reception that a command talks to.
struct ReceptionAddress {
  std::string socket;

  Setting setting() {
    return {"socket", "PATH", "Reception's (default $LIBCEPTION_SOCKET, the system's, or yours)",
            into(socket, parse_text)};
  }
  [[nodiscard]] Result<std::string> find() const {
    return socket.empty() ? find_reception() : socket;
  }
};

struct RunCommand {
  std::vector<std::string> words;
  ReceptionAddress target;
  Options options;
  bool tuned = false;         ///< Whether any setting of Reception's was given.
  bool needs_daemon = false;  ///< Whether the shim could not honour one of them alone.
  rlimit descriptors{};

  cli::Command command() {
    ::getrlimit(RLIMIT_NOFILE, &descriptors);  // This is read before `cli::run` raises it.
    Settings settings;
    add_settings(settings, options);
    for (Setting& setting : settings) {
      const bool for_daemon =
          setting.name != "mode" && setting.name != "window" && setting.name != "solid-state";
      setting.assign = [this, for_daemon, assign = setting.assign](std::string_view text) {
        tuned = true;
        needs_daemon |= for_daemon;
        return assign(text);
      };
    }
    settings.push_back({"socket", "PATH", "Use the Reception there, whether or not it runs yet",
                        into(target.socket, parse_text)});
    return {
        .name = "run",
        .summary =
            "Run a program with the shim. With a setting, or with no Reception running, "
            "it gets a private one",
        .examples = {"libception run -- nginx", "libception run --window 8M -- diff -r old new"},
        .arguments = {{"COMMAND", "The program and its arguments, after --", cli::append_to(words),
                       cli::Argument::Count::kOneOrMore}},
        .settings = std::move(settings),
        .run = [this] { return prepare().map([this] { become_command(); }); }};
  }

  [[nodiscard]] Result<void> prepare() const {
    if (!target.socket.empty() && tuned) {
      return fail(Errc::kInvalidArgument,
                  "the Reception at --socket has its own settings; give these to `reception`");
    }
    must(check_options(options));
    if (const Result<void> approved = approve_seccomp_filters(); !approved) {
      if (approved.error().code() != Errc::kDenied) return approved;
      log(LogLevel::kWarning, approved.error().within("running without the shim").message());
      return {};
    }
    if (!target.socket.empty()) return preload_for(target.socket);
    if (options.mode == Mode::kPrefetch && !needs_daemon) return preload_alone(options);
    if (!tuned && is_serving(default_socket())) return preload_for(default_socket());
    return start_private_reception(options).and_then(preload_for);
  }

  /// Runs the command by `exec`, so that signals and the exit status are the program's own.
  [[noreturn]] void become_command() {
    std::vector<char*> arguments;
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    ::setrlimit(RLIMIT_NOFILE, &descriptors);
    ::execvp(arguments.front(), arguments.data());
    const int cause = errno;
    fmt::print(stderr, "libception: cannot run {}: {}\n", quote(words.front()),
               std::generic_category().message(cause));
    ::_exit(cause == ENOENT ? 127 : 126);  // As a shell does.
  }
};

struct StatsCommand {
  ReceptionAddress target;
  bool json = false;
  Duration every{};

  cli::Command command() {
    return {
        .name = "stats",
        .summary = "Show what Reception has done for each device",
        .examples = {"libception stats", "libception stats --every 1s", "libception stats --json"},
        .settings = {target.setting(),
                     {"json", "", "Report as a line of JSON", into(json, parse_switch)},
                     {"every", "TIME", "Go on reporting, this often", into(every, parse_duration)}},
        .run = [this] { return target.find().map([this](const auto& socket) { show(socket); }); }};
  }

  void show(const std::string& socket) const {
    const cli::StopSignal stop(cli::StopSignal::Role::kClient);
    const bool live = every > Duration::zero();
    const std::string clear = live && !json && ::isatty(STDOUT_FILENO) != 0 ? "\033[H\033[J" : "";
    do {
      const Stats stats = must(read_stats(socket));
      must(cli::print(clear + (json ? as_json(stats) : as_table(stats))));
    } while (live && !stop.wait(every));
  }
};

struct ModeCommand {
  ReceptionAddress target;
  Mode mode{};

  cli::Command command() {
    return {.name = "mode",
            .summary = "Switch a running Reception's mode",
            .examples = {"libception mode observe"},
            .arguments = {{"MODE", "both, serialize, prefetch or observe", into(mode, parse_mode)}},
            .settings = {target.setting()},
            .run = [this] { return set_mode(must(target.find()), mode); }};
  }
};

struct DoctorCommand {
  ReceptionAddress target;
  std::vector<std::string> paths;
  bool json = false;

  cli::Command command() {
    return {
        .name = "doctor",
        .summary = "Tell whether Libception is at work, and whether it can help here",
        .examples = {"libception doctor", "libception doctor /srv/video --json"},
        .arguments = {{"PATH", "Look at the disks under this, and not at all of them",
                       cli::append_to(paths), cli::Argument::Count::kOptional}},
        .settings = {target.setting(), {"json", "", "Report as JSON", into(json, parse_switch)}},
        .run = [this] {
          return cli::print_findings(examine(target.find().value_or(default_socket()), paths),
                                     json);
        }};
  }
};

}  // namespace

int main(int argc, char** argv) {
  RunCommand run;
  StatsCommand stats;
  ModeCommand mode;
  DoctorCommand doctor;

  // The parser would take "[a,b]" for a list, so it is not shown what follows --.
  std::vector<const char*> own(argv, argv + argc);
  const auto dashes = std::find(own.begin(), own.end(), std::string_view("--"));
  cli::Command running = run.command();
  if (argc > 1 && own[1] == std::string_view("run") && own.end() - dashes > 1) {
    run.words.assign(dashes + 1, own.end());
    running.arguments.clear();
    own.erase(dashes, own.end());
  }
  return cli::run({"libception",
                   "Make unmodified programs read a rotating disk in large pieces, in good order",
                   {running, stats.command(), mode.command(), doctor.command()}},
                  static_cast<int>(own.size()), own.data());
}
