#pragma once

#include <array>
#include <string>
#include <string_view>

#include "rocketnet/rights.h"

// The text of credentials and passwords, which docs/formats.md describes.

namespace rocketnet::internal {

inline constexpr std::array kRights{Right::kRead, Right::kWrite, Right::kAdmin};
/// Encoded terms travel in a hello, which is a control frame.
inline constexpr std::size_t kMaxTermsBytes = 960;

// Errors, for all of these: kInvalidArgument.

[[nodiscard]] Result<void> check_name(std::string_view name);
[[nodiscard]] Result<void> check_pattern(std::string_view pattern);

[[nodiscard]] Result<std::string> encode_terms(const Terms& terms);
/// Takes only what `encode_terms` makes.
[[nodiscard]] Result<Terms> decode_terms(std::string_view encoded);

/// As in "2030-01-31T12:00:00Z".
[[nodiscard]] std::string format_time(std::chrono::sys_seconds time);
/// Reads that form, a date alone, or a span from `now` such as "30d".
[[nodiscard]] Result<std::chrono::sys_seconds> parse_expiry(std::string_view text,
                                                            std::chrono::sys_seconds now);

/// A credential or a password: one line of characters that need no escaping in a URL or a shell.
struct Token {
  enum class Kind { kCredential, kPassword };

  /// Whether `text` claims to be of that kind, in any version.
  [[nodiscard]] static bool is(Kind kind, std::string_view text);
  /// Checks the form alone. A message never repeats `text`.
  [[nodiscard]] static Result<Token> parse(Kind kind, std::string_view text);
  [[nodiscard]] std::string text() const;

  Kind kind = Kind::kCredential;
  std::string terms{};  ///< Encoded.
  std::string keys{};
};

/// A password without its key, which names the holder where the password itself does not travel.
[[nodiscard]] inline std::string_view user_of(std::string_view password) {
  return password.substr(0, password.rfind('.'));
}

}  // namespace rocketnet::internal
