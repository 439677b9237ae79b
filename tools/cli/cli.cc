#include "cli/cli.h"

#include <CLI/CLI.hpp>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/parsers.h"
#include "base/text.h"
#include "cli/manual.h"
#include "rocketnet/log.h"

namespace rocket::cli {
namespace {

using rocketnet::Errc;
using rocketnet::fail;
using rocketnet::Result;
using rocketnet::Setting;
using rocketnet::Settings;

constexpr int kExitNotFound = 1;
constexpr int kExitUsage = 2;
constexpr int kExitFailed = 3;

Result<void> assign_log_level(std::string_view text) {
  using rocketnet::internal::one_of;
  return one_of<rocketnet::LogLevel>("debug", "info", "warning", "error", "off")(text).map(
      rocketnet::set_log_level);
}

Settings settings_of(const Command& command) {
  Settings settings = command.settings;
  settings.push_back(
      {"log-level", "LEVEL", "debug, info (default), warning, error or off", assign_log_level});
  return settings;
}

std::string examples_of(const std::vector<std::string>& lines) {
  std::string text = lines.empty() ? "" : "Examples:";
  for (const std::string& line : lines) text += "\n  " + line;
  return text;
}

void declare(CLI::App& app, const Command& command) {
  app.footer(examples_of(command.examples));
  for (const Argument& argument : command.arguments) {
    CLI::Option* const option = app.add_option(argument.name)->description(argument.help);
    option->required(argument.count != Argument::Count::kOptional);
    if (argument.count == Argument::Count::kOneOrMore) option->expected(1, -1)->allow_extra_args();
  }
  for (const Setting& setting : settings_of(command)) {
    const std::string flag = "--" + setting.name;
    CLI::Option* const option = setting.value_name.empty()
                                    ? app.add_flag(flag)
                                    : app.add_option(flag)->type_name(setting.value_name);
    option->description(setting.help)->take_all();
  }
  app.add_option("--config")
      ->type_name("FILE")
      ->description("A TOML file whose keys are these flags; a flag overrides it");
}

/// Assigns the keys that no flag overrides. Those of the program's other commands are passed over,
/// so that a server and its clients can share a file.
Result<void> assign_file(const CLI::App& app, const Program& program, const Command& command) {
  const auto& paths = app.get_option("--config")->results();
  if (paths.empty()) return {};
  const auto ignore = [](std::string_view) { return Result<void>(); };
  Settings settings = settings_of(command);
  for (Setting& setting : settings) {
    if (app.count("--" + setting.name) > 0) setting.assign = ignore;
  }
  for (const Command& other : program.commands) {
    for (const Setting& setting : other.settings) {
      const auto same = [&](const Setting& known) { return known.name == setting.name; };
      if (std::any_of(settings.begin(), settings.end(), same)) continue;
      settings.emplace_back(setting).assign = ignore;
    }
  }
  return rocketnet::load_config(paths.back(), settings);
}

Result<void> assign_command_line(const CLI::App& app, const Command& command) {
  const auto assign_each = [&](const std::string& name, const auto& assign) -> Result<void> {
    for (const std::string& value : app.get_option(name)->results()) {
      if (auto done = assign(value); !done) return fail(done.error().within(name));
    }
    return {};
  };
  for (const Argument& argument : command.arguments) {
    if (auto done = assign_each(argument.name, argument.assign); !done) return done;
  }
  for (const Setting& setting : settings_of(command)) {
    if (auto done = assign_each("--" + setting.name, setting.assign); !done) return done;
  }
  return {};
}

/// The usual soft limit of 1,024 exists for `select`, which nothing here calls.
void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  (void)::setrlimit(RLIMIT_NOFILE, &limit);  // Running out is reported where it happens.
}

/// A standard stream that was closed must fail, not reach whatever is opened next in its place.
void reopen_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) >= 0) continue;
    [[maybe_unused]] const int opened =
        ::open("/dev/null", (stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
  }
}

Result<void> run_catching(const Command& command) {
  try {
    return command.run();
  } catch (const rocketnet::Exception& exception) {
    return fail(exception.error());
  } catch (const std::exception& exception) {
    return fail(Errc::kSystem, std::string(exception.what()));
  }
}

int exit_code_for(Errc code) {
  if (code == Errc::kNotFound) return kExitNotFound;
  return code == Errc::kInvalidArgument ? kExitUsage : kExitFailed;
}

int print_error(const Program& program, std::string_view message, int exit_code) {
  (void)std::fputs(
      fmt::format("{}: {}\n", program.name, rocketnet::internal::printable(message)).c_str(),
      stderr);
  return exit_code;
}

int print_usage_error(const Program& program, const CLI::App& app, std::string_view message) {
  const auto chosen = app.get_subcommands();
  const std::string word = chosen.empty() ? "" : " " + chosen.front()->get_name();
  return print_error(program, fmt::format("{}; see {}{} --help", message, program.name, word),
                     kExitUsage);
}

}  // namespace

int run(const Program& program, int argc, const char* const* argv) {
  if (argc == 2 && argv[1] == std::string_view("--man")) {
    return print(manual_page(program)) ? 0 : kExitFailed;
  }
  CLI::App app(program.summary, program.name);
  app.require_subcommand(0, 1);
  const std::string version = fmt::format("{} {}", program.name, rocketnet::version());
  app.set_version_flag("--version", version);
  std::vector<CLI::App*> parsers;
  std::vector<std::string> examples;
  for (const Command& command : program.commands) {
    CLI::App* const parser =
        command.name.empty() ? &app : app.add_subcommand(command.name, command.summary);
    parser->set_version_flag("--version", version);
    declare(*parser, command);
    parsers.push_back(parser);
    if (!command.examples.empty()) examples.push_back(command.examples.front());
  }
  if (parsers.front() != &app) app.footer(examples_of(examples));

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return print_usage_error(program, app, error.what());
  }
  const auto chosen = std::find_if(parsers.begin(), parsers.end(),
                                   [](const CLI::App* parser) { return parser->parsed(); });
  if (chosen == parsers.end()) return print_usage_error(program, app, "name a command");
  const Command& command = program.commands[chosen - parsers.begin()];

  rocketnet::set_log_level(rocketnet::LogLevel::kInfo);
  const Result<void> assigned = assign_file(**chosen, program, command).and_then([&] {
    return assign_command_line(**chosen, command);
  });
  if (!assigned) return print_error(program, assigned.error().message(), kExitUsage);

  reopen_closed_streams();
  raise_descriptor_limit();
  const Result<void> done = run_catching(command);
  return done ? 0
              : print_error(program, done.error().message(), exit_code_for(done.error().code()));
}

Result<void> print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return {};
  }
  return fail(Errc::kSystem,
              "cannot write to standard output: " + std::generic_category().message(errno));
}

}  // namespace rocket::cli
