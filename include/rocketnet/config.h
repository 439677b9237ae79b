#pragma once

#include <functional>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "rocketnet/export.h"
#include "rocketnet/result.h"
#include "rocketnet/units.h"

namespace rocketnet {

/// One named setting, which a command line and a TOML file can both give.
struct Setting {
  std::string name;        ///< In lower case with hyphens, as in `--secret-file`.
  std::string value_name;  ///< Such as "SIZE". Empty for a switch, which is given "true".
  std::string help;
  std::function<Result<void>(std::string_view)> assign;
  bool repeats = false;  ///< It may be given many times, or as an array.
};
using Settings = std::vector<Setting>;

/// Stores a parsed value in `target`, which must outlive the setting: `into(n, parse_size)`.
template <class T, class Parser>
auto into(T& target, Parser parse) {
  return [&target, parse](std::string_view text) {
    return parse(text).map([&](auto value) { target = std::move(value); });
  };
}

/// Stores a whole number from `least` to `most` in `target`, which must outlive the setting.
template <class T>
auto count_into(T& target, std::type_identity_t<T> least = 0,
                std::type_identity_t<T> most = std::numeric_limits<T>::max()) {
  return [&target, least, most](std::string_view text) {
    return parse_count_within(text, least, most).map([&](auto count) {
      target = static_cast<T>(count);
    });
  };
}

inline Result<std::string> parse_text(std::string_view text) { return std::string(text); }

/// Assigns each key of a TOML file to the setting of that name. Letter case does not matter in
/// keys, nor does `_` for `-`. Errors name the file, line and key: kInvalidArgument.
[[nodiscard]] ROCKET_EXPORT Result<void> load_config(const std::string& path,
                                                     const Settings& settings);

}  // namespace rocketnet
