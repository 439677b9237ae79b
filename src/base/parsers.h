#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <string_view>

#include "base/text.h"
#include "rocketnet/log.h"
#include "rocketnet/units.h"

// Parsers of settings, beside the public ones in rocketnet/units.h.

namespace rocketnet::internal {

/// A parser for an enumeration whose values, from 0, have these names in lower case.
template <class Enum, std::size_t kCount>
auto one_of(const std::array<std::string_view, kCount>& names) {
  return [names](std::string_view text) -> Result<Enum> {
    const auto found = std::ranges::find(names, folded(text));
    if (found != names.end()) return static_cast<Enum>(found - names.begin());
    std::string why = quote(text) + " is not ";
    for (std::size_t i = 0; i < kCount; ++i) {
      why.append(i == 0 ? "" : i + 1 < kCount ? ", " : " or ").append(names[i]);
    }
    return fail(Errc::kInvalidArgument, std::move(why));
  };
}

template <class Enum, class... Names>
auto one_of(const char* first, Names... others) {
  return one_of<Enum>(std::array<std::string_view, 1 + sizeof...(Names)>{first, others...});
}

/// Like `into`, for a setting that may be repeated: each value is appended to `list`.
template <class T, class Parser>
auto appending(std::vector<T>& list, Parser parse) {
  return [&list, parse](std::string_view text) {
    return parse(text).map([&](T value) { list.push_back(std::move(value)); });
  };
}

/// For a switch such as `--no-shortcut`, which turns an option off.
inline Result<bool> parse_negated(std::string_view text) {
  return parse_switch(text).map(std::logical_not());
}

/// An empty one most likely comes from a variable that is not set, and would keep nothing.
inline Result<std::string> parse_folder(std::string_view text) {
  if (!trim(text).empty()) return std::string(text);
  return fail(Errc::kInvalidArgument, "the folder's name is empty");
}

/// Adds each of a list of etcd's URLs to `urls`, which must outlive the setting.
inline auto append_urls(std::vector<std::string>& urls) {
  return [&urls](std::string_view text) -> Result<void> {
    const std::vector<std::string> more = split_list(text);
    if (more.empty()) return fail(Errc::kInvalidArgument, "give a URL, as http://127.0.0.1:2379");
    urls.insert(urls.end(), more.begin(), more.end());
    return {};
  };
}

}  // namespace rocketnet::internal
