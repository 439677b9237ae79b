#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace rocketnet::internal {

inline std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const auto first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

/// Trimmed and in lower case: the form in which typed words are compared.
inline std::string folded(std::string_view text) {
  std::string word(trim(text));
  for (char& c : word) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return word;
}

/// The items between commas or line ends, trimmed, without the empty ones.
inline std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, text.find_first_of(",\n"));
    if (const std::string_view item = trim(piece); !item.empty()) items.emplace_back(item);
    text.remove_prefix(std::min(text.size(), piece.size() + 1));
  }
  return items;
}

/// `text` with its control characters escaped, safe for a log line or a terminal.
/// Each character of `also` gets a backslash.
[[nodiscard]] std::string printable(std::string_view text, std::string_view also = {});

}  // namespace rocketnet::internal
