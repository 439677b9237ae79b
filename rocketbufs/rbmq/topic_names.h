#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "rocketbufs/rbmq.h"

// The names of topics, and the patterns that match them.

namespace rbmq::internal {

[[nodiscard]] bool is_topic(std::string_view name);
/// Checks a topic's name. Errors: kInvalidArgument.
[[nodiscard]] Result<void> check_topic(std::string_view name);
/// Checks a pattern, which may be a plain topic's name. Errors: kInvalidArgument.
[[nodiscard]] Result<void> check_pattern(std::string_view pattern);
[[nodiscard]] bool pattern_matches(std::string_view pattern, std::string_view topic);

/// Splits a name into its dot-separated parts, one at a time. A part may be empty.
class NameParts {
 public:
  explicit NameParts(std::string_view name) : rest_(name) {}

  [[nodiscard]] bool empty() const { return empty_; }
  std::string_view take() {
    const std::string_view part = rest_.substr(0, rest_.find('.'));
    empty_ = part.size() == rest_.size();
    if (!empty_) rest_.remove_prefix(part.size() + 1);
    return part;
  }

 private:
  std::string_view rest_;
  bool empty_ = false;
};

struct NameHash : std::hash<std::string_view> {
  using is_transparent = void;
};

/// A map from names that can be searched by `string_view`.
template <class T>
using NameMap = std::unordered_map<std::string, T, NameHash, std::equal_to<>>;

}  // namespace rbmq::internal
