#include "rbmq/topic_names.h"

#include <fmt/core.h>

#include <algorithm>

#include "rocketnet/log.h"

namespace rbmq::internal {
namespace {

bool has_reserved(std::string_view text) {
  return std::ranges::any_of(
      text, [](unsigned char c) { return c <= ' ' || c == 0x7f || c == '*' || c == '>'; });
}

Result<void> check_length(std::string_view name) {
  if (!name.empty() && name.size() <= kMaxTopicBytes) return {};
  return rocketnet::fail(Errc::kInvalidArgument, "a topic's name must be 1 to 255 bytes long");
}

}  // namespace

bool is_topic(std::string_view name) { return check_length(name) && !has_reserved(name); }

Result<void> check_topic(std::string_view name) {
  if (auto fits = check_length(name); !fits || !has_reserved(name)) return fits;
  return rocketnet::fail(
      Errc::kInvalidArgument,
      fmt::format("the topic {} has white space, a control character, * or >; choose a "
                  "name without them",
                  rocketnet::quote(name)));
}

Result<void> check_pattern(std::string_view pattern) {
  if (auto fits = check_length(pattern); !fits) return fits;
  for (NameParts parts(pattern); !parts.empty();) {
    const std::string_view part = parts.take();
    if (part == "*" || (part == ">" && parts.empty()) || !has_reserved(part)) continue;
    return rocketnet::fail(
        Errc::kInvalidArgument,
        fmt::format("cannot subscribe to {}: a name has no white space or control character, "
                    "* stands alone between dots, and > alone at the end",
                    rocketnet::quote(pattern)));
  }
  return {};
}

bool pattern_matches(std::string_view pattern, std::string_view topic) {
  NameParts wanted(pattern);
  NameParts given(topic);
  while (!wanted.empty() && !given.empty()) {
    const std::string_view part = wanted.take();
    if (part == ">") return true;
    if (given.take() != part && part != "*") return false;
  }
  return wanted.empty() && given.empty();
}

}  // namespace rbmq::internal
