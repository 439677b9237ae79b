#include "cli/findings.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "cli/cli.h"

namespace rocket::cli {
namespace {

using namespace rocketnet;

const char* name_of(Verdict verdict) {
  if (verdict == Verdict::kOk) return "ok";
  return verdict == Verdict::kWarning ? "warning" : "problem";
}

std::string as_table(const std::vector<Finding>& findings) {
  std::size_t width = 0;
  for (const Finding& finding : findings) width = std::max(width, finding.subject.size());
  std::string table;
  const auto add_row = [&](std::string_view verdict, std::string_view subject,
                           std::string_view text) {
    table += fmt::format("{:<7}  {:<{}}  {}\n", verdict, subject, width, text);
  };
  for (const Finding& finding : findings) {
    add_row(name_of(finding.verdict), finding.subject, finding.detail);
    if (!finding.remedy.empty()) add_row("", "", "-> " + finding.remedy);
  }
  return table;
}

std::string as_json(const std::vector<Finding>& findings, bool healthy) {
  using Json = nlohmann::ordered_json;
  Json report{{"healthy", healthy}, {"findings", Json::array()}};
  for (const Finding& finding : findings) {
    report["findings"].push_back({{"verdict", name_of(finding.verdict)},
                                  {"subject", finding.subject},
                                  {"detail", finding.detail},
                                  {"remedy", finding.remedy}});
  }
  // An address or a peer's message need not be UTF-8.
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

Result<void> print_findings(const std::vector<Finding>& findings, bool json) {
  const auto problem = std::find_if(findings.begin(), findings.end(), [](const Finding& finding) {
    return finding.verdict == Verdict::kProblem;
  });
  const bool healthy = problem == findings.end();
  auto printed = print(json ? as_json(findings, healthy) : as_table(findings));
  if (!printed || healthy) return printed;
  return fail(Errc::kSystem, fmt::format("{}: {}", problem->subject, problem->detail));
}

}  // namespace rocket::cli
