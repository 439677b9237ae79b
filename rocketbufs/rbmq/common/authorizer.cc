#include "rbmq/common/authorizer.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace rbmq::internal {
namespace {

constexpr std::array kEachRight{Right::kRead, Right::kWrite, Right::kAdmin};

/// What comes before a native pattern's first wildcard, which is all of a topic's name.
std::string_view fixed_start_of(std::string_view pattern) {
  return pattern.substr(0, pattern.find_first_of("*>"));
}

}  // namespace

Error Authorizer::deny_topic(Right right, std::string_view topic) const {
  return rights_.deny(right, is_internal_topic(topic) ? "*" : topic, peer_);
}

bool Authorizer::sees_topic(std::string_view topic) const {
  return std::ranges::any_of(kEachRight, [&](Right right) { return allows_topic(right, topic); });
}

Result<void> Authorizer::check_sees_topic(std::string_view topic, Right wanted) const {
  if (sees_topic(topic)) return {};
  return fail(deny_topic(wanted, topic));
}

bool Authorizer::allows_pattern(Right right, std::string_view pattern) const {
  const std::string_view start = fixed_start_of(pattern);
  return start == pattern ? allows_topic(right, pattern) : rights_.allows_all_with(right, start);
}

Result<void> Authorizer::check_pattern(Right right, std::string_view pattern) const {
  if (allows_pattern(right, pattern)) return {};
  const std::string_view start = fixed_start_of(pattern);
  return fail(start == pattern ? deny_topic(right, pattern)
                               : rights_.deny(right, std::string(start) + '*', peer_));
}

Result<void> Authorizer::check_glob(std::string_view glob) const {
  if (rights_.allows_everything(Right::kRead)) return {};
  std::string start;
  for (std::size_t i = 0; i < glob.size(); ++i) {
    if (glob[i] == '*' || glob[i] == '?' || glob[i] == '[') {
      if (rights_.allows_all_with(Right::kRead, start)) return {};
      return fail(rights_.deny(Right::kRead, start + '*', peer_));
    }
    if (glob[i] == '\\' && i + 1 < glob.size()) ++i;
    start += glob[i];
  }
  return check_topic(Right::kRead, start);
}

bool Authorizer::sees_group(std::string_view group) const {
  return std::ranges::any_of(kEachRight, [&](Right right) { return rights_.allows(right, group); });
}

Result<void> Authorizer::check_sees_group(std::string_view group, Right wanted) const {
  if (sees_group(group)) return {};
  return fail(rights_.deny(wanted, group, peer_));
}

bool Authorizer::sees_group_on(std::string_view topic, std::string_view group) const {
  return allows_pattern(Right::kAdmin, topic) || (sees_topic(topic) && sees_group(group));
}

Result<void> Authorizer::check_member(std::string_view pattern, std::string_view group) const {
  return check_pattern(Right::kRead, pattern).and_then([&] {
    return check_group(Right::kWrite, group).map_error([](const Error& why) {
      return why.within("a member needs write on its group's name");
    });
  });
}

// A group that is full holds its topic's publishers back, so the topic's admin may end any.
Result<void> Authorizer::check_group_deletion(std::string_view pattern,
                                              std::string_view group) const {
  if (!allows_pattern(Right::kRead, pattern)) return check_pattern(Right::kAdmin, pattern);
  return allows_pattern(Right::kAdmin, pattern) ? Result<void>()
                                                : check_group(Right::kAdmin, group);
}

Result<void> Authorizer::check_dead_letters(Right right, std::string_view topic) const {
  return check_topic(right, topic).map_error([&](const Error& why) {
    return Error(why.code(),
                 fmt::format("{}, the group's dead-letter topic; {}", why.message(),
                             right == Right::kAdmin
                                 ? "create that topic first"
                                 : "grant that, or use a group whose max-deliveries is 0"));
  });
}

}  // namespace rbmq::internal
