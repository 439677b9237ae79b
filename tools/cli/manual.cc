#include "cli/manual.h"

#include <fmt/core.h>

#include <algorithm>

#include "rocketnet/log.h"

namespace rocket::cli {
namespace {

constexpr std::string_view kEnding = R"(.TP
\fB\-\-config\fR \fIFILE\fR
A TOML file whose keys are the flags' names. A flag overrides it.
.TP
\fB\-\-log\-level\fR \fILEVEL\fR
debug, info (default), warning, error or off
.TP
\fB\-\-help\fR, \fB\-\-version\fR
Print and exit
.SH EXIT STATUS
0 if done, 1 if something was not found, 2 for bad usage or settings, and 3 for any other failure.
.SH SEE ALSO
The Rocket suite's manual, in share/doc/rocket\-suite.
)";

/// `text` as a line that roff takes neither for a request nor for prose to be prettified.
std::string literal(std::string_view text) {
  std::string line = "\\&";
  for (const char c : text) {
    line += c == '\\' ? "\\e" : c == '-' ? "\\-" : c == '\'' ? "\\(aq" : std::string(1, c);
  }
  return line;
}

std::string usage_of(const Program& program, const Command& command) {
  std::string words = program.name + (command.name.empty() ? "" : " ") + command.name + " [FLAGS]";
  for (const Argument& argument : command.arguments) {
    words += argument.count == Argument::Count::kOptional ? " [" + argument.name + "]"
                                                          : " " + argument.name;
    if (argument.count == Argument::Count::kOneOrMore) words += "...";
  }
  return literal(words);
}

std::string entry_for(const rocketnet::Setting& setting) {
  return fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", literal("--" + setting.name),
                     literal(setting.value_name), literal(setting.help));
}

bool all_take(const Program& program, const rocketnet::Setting& setting) {
  return std::ranges::all_of(program.commands, [&](const Command& command) {
    return std::ranges::any_of(command.settings, [&](const rocketnet::Setting& other) {
      return other.name == setting.name && other.help == setting.help;
    });
  });
}

std::string section_for(const Program& program, const Command& command) {
  std::string text =
      fmt::format(".SS {}\n{}.\n", usage_of(program, command), literal(command.summary));
  for (const Argument& argument : command.arguments) {
    text += fmt::format(".TP\n\\fI{}\\fR\n{}\n", literal(argument.name), literal(argument.help));
  }
  for (const rocketnet::Setting& setting : command.settings) {
    if (!all_take(program, setting)) text += entry_for(setting);
  }
  return text;
}

}  // namespace

std::string manual_page(const Program& program) {
  std::string page =
      fmt::format(".TH {0} 1 \"\" \"Rocket suite {1}\"\n.nh\n.ad l\n.SH NAME\n{0} \\- {2}\n",
                  program.name, rocketnet::version(), literal(program.summary));
  page += ".SH SYNOPSIS\n.nf\n";
  for (const Command& command : program.commands) page += usage_of(program, command) + "\n";
  page += ".fi\n.SH EXAMPLES\n.nf\n";
  for (const Command& command : program.commands) {
    for (const std::string& example : command.examples) page += literal(example) + "\n";
  }
  page += ".fi\n.SH DESCRIPTION\n";
  for (const Command& command : program.commands) page += section_for(program, command);
  page += ".SH COMMON FLAGS\n";
  for (const rocketnet::Setting& setting : program.commands.front().settings) {
    if (all_take(program, setting)) page += entry_for(setting);
  }
  return page.append(kEnding);
}

}  // namespace rocket::cli
