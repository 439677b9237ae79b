// `nessie check`: reads a data directory, and can salvage it.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "nessie/data_dir.h"
#include "rocketnet/log.h"

namespace nessie::tool {
namespace {

struct CheckJob {
  std::string path;
  CheckOptions options;
  bool json = false;

  [[nodiscard]] std::string format(const DataDirReport& report) const {
    if (json) {
      const nlohmann::json object{{"flaws", report.flaws},
                                  {"damage", report.damage},
                                  {"unfinished", report.unfinished},
                                  {"bytes", report.bytes},
                                  {"records", report.records}};
      return object.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
    }
    std::string text;
    for (const std::string& line : report.damage) text += line + "\n";
    for (const std::string& line : report.unfinished) text += line + "\n";
    text += fmt::format("{}: {} read", report.flaws == 0 ? "intact" : "damaged",
                        rocketnet::format_size(report.bytes));
    return text +
           (report.records > 0 ? fmt::format(", {} intact records\n", report.records) : "\n");
  }

  [[nodiscard]] Result<void> run() const {
    const DataDirReport report = rocketnet::must(check_data_dir(path, options));
    Result<void> printed = cli::print(format(report));
    if (!printed || report.flaws == 0) return printed;
    const std::string count = fmt::format("{} has {} {}; ", rocketnet::quote(path), report.flaws,
                                          report.flaws == 1 ? "flaw" : "flaws");
    if (options.salvage_into.empty()) {
      return rocketnet::fail(Errc::kLost,
                             count + "restore a backup, or save the rest with --salvage NEW_DIR");
    }
    return rocketnet::fail(Errc::kLost, count + "the rest is in " +
                                            rocketnet::quote(options.salvage_into) +
                                            ", where keys may be absent or have earlier values");
  }
};

}  // namespace

cli::Command check_command() {
  const auto job = std::make_shared<CheckJob>();
  return {
      .name = "check",
      .summary = "Verify a stopped node's data directory",
      .examples = {"nessie check /var/lib/nessie",
                   "nessie check /var/lib/nessie --salvage /var/lib/nessie.new"},
      .arguments = {{"DIR", "The node's --data-dir",
                     rocketnet::into(job->path, rocketnet::parse_text)}},
      .settings = {{"salvage", "DIR", "Copy every intact record into this new folder",
                    rocketnet::into(job->options.salvage_into, rocketnet::parse_text)},
                   {"json", "", "Print JSON", rocketnet::into(job->json, rocketnet::parse_switch)}},
      .run = [job] { return job->run(); }};
}

}  // namespace nessie::tool
