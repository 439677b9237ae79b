#include "security/credential.h"

#include <fmt/core.h>
#include <openssl/evp.h>

#include <algorithm>
#include <ctime>

#include "base/text.h"
#include "rocketnet/log.h"
#include "rocketnet/units.h"

namespace rocketnet::internal {
namespace {

using std::chrono::sys_seconds;

constexpr std::string_view kTokenVersion = "1";
/// The last second of the year 2199, which nanoseconds of the system's clock can still count.
constexpr std::uint64_t kLatestExpiry = 7'258'118'399;

std::string_view mark_of(Token::Kind kind) {
  return kind == Token::Kind::kCredential ? "rocket-cred" : "rocket-pass";
}

/// Base64 in the alphabet for URLs, with no padding.
std::string to_base64url(std::string_view bytes) {
  std::string text(4 * ((bytes.size() + 2) / 3) + 1, '\0');
  text.resize(static_cast<std::size_t>(EVP_EncodeBlock(
      reinterpret_cast<unsigned char*>(text.data()),
      reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size()))));
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  std::erase(text, '=');
  return text;
}

/// Takes only what `to_base64url` makes, so that no edit leaves the meaning as it was.
std::optional<std::string> from_base64url(std::string_view text) {
  std::string padded(text);
  std::ranges::replace(padded, '-', '+');
  std::ranges::replace(padded, '_', '/');
  padded.resize((text.size() + 3) / 4 * 4, 'A');
  std::string bytes(padded.size(), '\0');
  if (EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(padded.data()),
                      static_cast<int>(padded.size())) < 0) {
    return std::nullopt;
  }
  bytes.resize(text.size() * 3 / 4);
  return to_base64url(bytes) == text ? std::optional(bytes) : std::nullopt;
}

/// Takes what comes before the next `separator` off `text`, or all of it if there is none.
std::string_view take_field(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), field.size() + 1));
  return field;
}

std::optional<sys_seconds> parse_date(std::string_view text) {
  std::string full = folded(text);
  if (full.size() == std::string_view("2030-01-31").size()) full += "t00:00:00z";
  std::tm parts{};
  if (::strptime(full.c_str(), "%Y-%m-%dt%H:%M:%Sz", &parts) == nullptr) return std::nullopt;
  const sys_seconds time{std::chrono::seconds(::timegm(&parts))};
  // That catches the 30th of February too.
  return folded(format_time(time)) == full ? std::optional(time) : std::nullopt;
}

}  // namespace

Result<void> check_name(std::string_view name) {
  constexpr std::size_t kMaxNameBytes = 64;
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           std::string_view("._@-").find(c) != std::string_view::npos;
  };
  if (!name.empty() && name.size() <= kMaxNameBytes && std::ranges::all_of(name, is_plain)) {
    return {};
  }
  return fail(Errc::kInvalidArgument,
              "a credential's name has 1 to 64 letters, digits and . _ @ -, as in billing-7");
}

Result<void> check_pattern(std::string_view pattern) {
  const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7f; };
  if (!pattern.empty() && pattern.find('*') >= pattern.size() - 1 &&
      std::ranges::none_of(pattern, is_control)) {
    return {};
  }
  return fail(Errc::kInvalidArgument,
              fmt::format("{} is not a pattern; write a whole name, or a prefix with a last *, "
                          "with no other * and no control character",
                          quote(pattern)));
}

Result<std::string> encode_terms(const Terms& terms) {
  if (const auto named = check_name(terms.name); !named) return fail(named.error());
  std::string encoded = "name " + terms.name;
  if (terms.expires) {
    const auto seconds = static_cast<std::uint64_t>(terms.expires->time_since_epoch().count());
    if (seconds > kLatestExpiry) {
      return fail(Errc::kInvalidArgument, "an expiry must lie in the years 1970 to 2199");
    }
    encoded += fmt::format("\nexpires {}", seconds);
  }
  for (const Grant& grant : terms.grants) {
    if (const auto valid = check_pattern(grant.pattern); !valid) return fail(valid.error());
    encoded += fmt::format("\n{} {}", to_string(grant.right), grant.pattern);
  }
  if (encoded.size() <= kMaxTermsBytes) return encoded;
  return fail(Errc::kInvalidArgument,
              fmt::format("the name and rights take {} bytes, and a credential holds {}; cover "
                          "several names with one prefix",
                          encoded.size(), kMaxTermsBytes));
}

Result<Terms> decode_terms(std::string_view encoded) {
  Terms terms;
  for (std::string_view rest = encoded; !rest.empty();) {
    std::string_view value = take_field(rest, '\n');
    const std::string_view word = take_field(value, ' ');
    if (word == "name") terms.name = value;
    if (word == "expires") {
      const std::uint64_t seconds = std::min(parse_count(value).value_or(0), kLatestExpiry);
      terms.expires = sys_seconds(std::chrono::seconds(seconds));
    }
    for (const Right right : kRights) {
      if (word == to_string(right)) terms.grants.push_back({right, std::string(value)});
    }
  }
  // Whatever was skipped or misread above makes the two differ.
  if (const auto again = encode_terms(terms); again && *again == encoded) return terms;
  return fail(Errc::kInvalidArgument, "the credential's terms are damaged; copy it again");
}

std::string format_time(sys_seconds time) {
  const std::time_t seconds = time.time_since_epoch().count();
  std::tm parts{};
  ::gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", &parts)};
}

Result<sys_seconds> parse_expiry(std::string_view text, sys_seconds now) {
  const auto span = parse_duration(text);
  const std::optional<sys_seconds> time =
      span ? now + std::chrono::ceil<std::chrono::seconds>(*span) : parse_date(text);
  if (!time) {
    return fail(Errc::kInvalidArgument,
                fmt::format("{} is not a time; write a span such as 12h or 90d, or a time in UTC "
                            "such as 2030-01-31 or 2030-01-31T12:00:00Z",
                            quote(text)));
  }
  if (*time > now) return *time;
  return fail(Errc::kInvalidArgument, fmt::format("{} is not in the future", quote(text)));
}

bool Token::is(Kind kind, std::string_view text) {
  if (!text.starts_with(mark_of(kind))) return false;
  text.remove_prefix(mark_of(kind).size());
  const auto digits = text.find_first_not_of("0123456789");
  return digits > 0 && digits != std::string_view::npos && text[digits] == '.';
}

Result<Token> Token::parse(Kind kind, std::string_view text) {
  const std::string_view noun = kind == Kind::kCredential ? "credential" : "password";
  if (is(kind, text) && text.size() <= 2 * kMaxTermsBytes) {
    text.remove_prefix(mark_of(kind).size());
    if (take_field(text, '.') != kTokenVersion) {
      return fail(Errc::kInvalidArgument,
                  fmt::format("the {} is of a later format; upgrade this program", noun));
    }
    auto terms = from_base64url(take_field(text, '.'));
    auto keys = from_base64url(text);
    if (terms && keys && !terms->empty() && terms->size() <= kMaxTermsBytes) {
      return Token{kind, std::move(*terms), std::move(*keys)};
    }
  }
  return fail(Errc::kInvalidArgument,
              fmt::format("the {} is damaged; copy it again, whole and on one line", noun));
}

std::string Token::text() const {
  return fmt::format("{}{}.{}.{}", mark_of(kind), kTokenVersion, to_base64url(terms),
                     to_base64url(keys));
}

}  // namespace rocketnet::internal
