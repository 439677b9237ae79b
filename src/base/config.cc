#include "rocketnet/config.h"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/text.h"
#include "rocketnet/log.h"

namespace rocketnet {
namespace {

Result<void> assign(const Setting& setting, const toml::node& node) {
  if (const auto* text = node.as_string()) return setting.assign(text->get());
  if (const auto* number = node.as_integer()) return setting.assign(std::to_string(number->get()));
  if (const auto* real = node.as_floating_point())
    return setting.assign(fmt::to_string(real->get()));
  if (const auto* flag = node.as_boolean()) return setting.assign(flag->get() ? "true" : "false");
  if (!node.is_array() || !setting.repeats) {
    return fail(Errc::kInvalidArgument, "expected one string, number or boolean");
  }
  for (const toml::node& element : *node.as_array()) {
    if (auto assigned = assign(setting, element); !assigned) return assigned;
  }
  return {};
}

/// TOML itself lets two spellings of one key stand side by side, so `seen` collects the names.
Result<void> assign(const Settings& settings, std::string_view key, const toml::node& node,
                    std::set<std::string>& seen) {
  std::string name = internal::folded(key);
  std::replace(name.begin(), name.end(), '_', '-');
  if (!seen.insert(name).second) return fail(Errc::kInvalidArgument, "it is set twice; keep one");
  std::string known;
  for (const Setting& setting : settings) {
    if (setting.name == name) return assign(setting, node);
    known.append(known.empty() ? "" : ", ").append(setting.name);
  }
  return fail(Errc::kInvalidArgument, "no such setting; the settings are " + known);
}

}  // namespace

Result<void> load_config(const std::string& path, const Settings& settings) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    return fail(Errc::kInvalidArgument, quote(path) + " is a folder; name a TOML file");
  }
  try {
    std::set<std::string> seen;
    for (const auto& [key, node] : toml::parse_file(path)) {
      if (auto assigned = assign(settings, key.str(), node, seen); !assigned) {
        return fail(assigned.error().within(
            fmt::format("{}:{}: {}", path, key.source().begin.line, quote(key.str()))));
      }
    }
  } catch (const toml::parse_error& error) {
    const auto line = error.source().begin.line;
    return fail(Errc::kInvalidArgument,
                fmt::format("{}{}: {}", path, line > 0 ? fmt::format(":{}", line) : "",
                            error.description()));
  }
  return {};
}

}  // namespace rocketnet
