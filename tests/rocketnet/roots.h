#pragma once

#include <string>

namespace rocket::test {

inline constexpr const char* kRoot = "the-first-root-0123456789";
inline constexpr const char* kNextRoot = "the-second-root-0123456789";

/// A secret file that holds both, as Windows would save it.
inline std::string two_roots(const std::string& first, const std::string& second) {
  return first + "\r\n" + second + "\r\n";
}

}  // namespace rocket::test
