#include "rocketnet/rights.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "rocketnet/log.h"
#include "security/admission.h"
#include "security/credential.h"

namespace rocketnet {
namespace {

/// The name, or the prefix without its `*`.
std::string_view stem_of(const Grant& grant) {
  const std::string_view pattern = grant.pattern;
  return pattern.substr(0, pattern.size() - (pattern.ends_with('*') ? 1 : 0));
}

bool is_for_statistics(const Grant& grant) {
  return grant.right == Right::kRead && grant.pattern == kStatisticsName;
}

/// Whether it gives `right` on any data.
bool gives(const Grant& grant, Right right) {
  return grant.right == right && !is_for_statistics(grant);
}

bool covers(const Grant& grant, std::string_view name) {
  return grant.pattern.ends_with('*') ? name.starts_with(stem_of(grant)) : name == grant.pattern;
}

Error log_denial(std::string text, std::string_view peer) {
  static constinit internal::ThrottledLog denials;
  denials.warn(fmt::format("denied{}{}: {}", peer.empty() ? "" : " ", peer, text));
  return {Errc::kDenied, std::move(text)};
}

}  // namespace

std::string_view to_string(Right right) {
  return right == Right::kRead ? "read" : right == Right::kWrite ? "write" : "admin";
}

Result<std::vector<Grant>> parse_grants(std::string_view text) {
  const auto colon = text.find(':');
  const std::vector<std::string> words = internal::split_list(text.substr(0, colon));
  std::vector<Grant> grants;
  bool known = colon != std::string_view::npos && !words.empty();
  for (std::size_t i = 0; known && i < words.size(); ++i) {
    const std::string word = internal::folded(words[i]);
    const std::size_t before = grants.size();
    for (const Right right : internal::kRights) {
      if (word != "all" && word != to_string(right)) continue;
      grants.push_back({right, std::string(internal::trim(text.substr(colon + 1)))});
    }
    known = grants.size() > before;
  }
  if (!known) {
    return fail(Errc::kInvalidArgument,
                fmt::format("{} is not RIGHT:PATTERN; write read, write, admin or all, and then a "
                            "name or a prefix with a last *, as in read:logs.* or read,write:jobs",
                            quote(text)));
  }
  return internal::check_pattern(grants.front().pattern).map([&] { return grants; });
}

Rights::Rights(Terms terms, std::uint64_t identity)
    : identity_(identity), terms_(std::make_shared<const Terms>(std::move(terms))) {
  for (const Grant& grant : terms_->grants) {
    if (grant.pattern == "*") on_everything_ |= static_cast<std::uint8_t>(grant.right);
  }
}

Rights Rights::root(std::uint64_t identity) {
  Rights rights;
  rights.identity_ = identity;
  rights.on_everything_ = kAllRights;
  return rights;
}

const Terms& Rights::terms() const {
  static const auto* const none = new Terms;  // Workers may ask during exit.
  return terms_ ? *terms_ : *none;
}

bool Rights::matches(Right right, std::string_view name) const {
  return std::ranges::any_of(terms().grants, [&](const Grant& grant) {
    return gives(grant, right) && covers(grant, name);
  });
}

bool Rights::allows_all_with(Right right, std::string_view prefix) const {
  return allows_everything(right) || std::ranges::any_of(terms().grants, [&](const Grant& grant) {
           return grant.right == right && grant.pattern.ends_with('*') && covers(grant, prefix);
         });
}

bool Rights::allows_any_with(Right right, std::string_view prefix) const {
  return allows_everything(right) || std::ranges::any_of(terms().grants, [&](const Grant& grant) {
           return gives(grant, right) &&
                  (covers(grant, prefix) || stem_of(grant).starts_with(prefix));
         });
}

bool Rights::allows_statistics() const {
  return allows_everything(Right::kRead) || allows_everything(Right::kAdmin) ||
         std::ranges::any_of(terms().grants, is_for_statistics);
}

Error Rights::deny(Right right, std::string_view name, std::string_view peer) const {
  constexpr std::size_t kShownBytes = 128;
  return log_denial(fmt::format("the credential {} lacks the right {} on {}{}", quote(terms().name),
                                to_string(right), quote(name.substr(0, kShownBytes)),
                                name.size() > kShownBytes ? "..." : ""),
                    peer);
}

Error Rights::deny_unless_root(std::string_view action, std::string_view peer) const {
  return log_denial(fmt::format("{} needs the root secret, and {} is only a credential", action,
                                quote(terms().name)),
                    peer);
}

}  // namespace rocketnet
