#pragma once

#include <charconv>
#include <string_view>

#include "base/text.h"

namespace rs::internal {

struct ByteRange {
  std::size_t offset = 0;
  std::size_t bytes = 0;  ///< For a part, 0 if it lies outside the file.
  bool is_part = true;
};

/// Parses a Range header for a file of `size` bytes. If it is not one range of bytes, returns the
/// whole file, as HTTP allows.
inline ByteRange parse_range(std::string_view header, std::size_t size) {
  using rocketnet::internal::trim;
  const ByteRange whole{0, size, false};
  const auto equals = header.find('=');
  const auto dash = header.find('-', equals);
  if (dash == std::string_view::npos ||
      rocketnet::internal::folded(header.substr(0, equals)) != "bytes") {
    return whole;
  }
  const std::string_view from = trim(header.substr(equals + 1, dash - equals - 1));
  const std::string_view to = trim(header.substr(dash + 1));
  // The number is left unchanged if there are no digits, or too many.
  const auto read = [](std::string_view digits, std::size_t& number) {
    return std::from_chars(digits.data(), digits.data() + digits.size(), number).ptr ==
           digits.data() + digits.size();
  };
  std::size_t first = SIZE_MAX;
  std::size_t last = SIZE_MAX;
  if (!read(from, first) || !read(to, last) || (from.empty() && to.empty())) return whole;
  if (from.empty()) return ByteRange{size - std::min(last, size), std::min(last, size)};
  if (last < first) return whole;
  return first < size ? ByteRange{first, std::min(last, size - 1) - first + 1} : ByteRange{};
}

}  // namespace rs::internal
