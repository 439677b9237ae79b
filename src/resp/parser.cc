#include "resp/parser.h"

#include <fmt/core.h>

#include <charconv>
#include <utility>

#include "base/text.h"

namespace rocketnet::resp {
namespace {

/// The line that starts an array or a bulk string.
struct Header {
  enum class State { kWhole, kPartial, kMalformed };
  State state;
  std::int64_t number = 0;
  std::size_t end = 0;
};

/// `at` is just past the type.
inline Header read_header(std::string_view input, std::size_t at) {
  constexpr std::size_t kMaxDigits = 18;
  const bool negative = at < input.size() && input[at] == '-';
  const std::size_t first = negative ? at + 1 : at;
  std::int64_t number = 0;
  for (at = first; at < input.size() && input[at] >= '0' && input[at] <= '9'; ++at) {
    if (at - first == kMaxDigits) return {Header::State::kMalformed};
    number = number * 10 + (input[at] - '0');
  }
  if (at == input.size()) return {Header::State::kPartial};
  if (at == first || input[at] != '\r') return {Header::State::kMalformed};
  if (at + 1 == input.size()) return {Header::State::kPartial};
  if (input[at + 1] != '\n') return {Header::State::kMalformed};
  return {Header::State::kWhole, negative ? -number : number, at + 2};
}

[[gnu::cold]] Failure malformed(const char* what) { return fail(Errc::kProtocol, what); }

[[gnu::cold]] Failure over_limit(std::string_view what, std::size_t limit, std::string_view unit) {
  return fail(Errc::kProtocol, fmt::format("{}; the limit is {} {}", what, limit, unit));
}

[[gnu::cold]] Failure not_a_bulk(std::string_view type) {
  return fail(Errc::kProtocol, fmt::format("expected '$', got '{}'", internal::printable(type)));
}

bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

/// Takes what follows a backslash within double quotes off `rest`, which is not empty.
char take_escape(std::string_view& rest) {
  unsigned char byte = 0;
  if (rest.size() >= 3 && rest[0] == 'x' &&
      std::from_chars(rest.data() + 1, rest.data() + 3, byte, 16).ptr == rest.data() + 3) {
    rest.remove_prefix(3);
    return static_cast<char>(byte);
  }
  const char letter = rest.front();
  rest.remove_prefix(1);
  const std::size_t known = std::string_view("nrtba").find(letter);
  return known == std::string_view::npos ? letter : "\n\r\t\b\a"[known];
}

/// Moves one word from `rest` to `out`, which never overtakes it. False if its quotes are amiss.
bool take_word(std::string_view& rest, char*& out) {
  char quote = 0;
  while (!rest.empty() && (quote != 0 || !is_space(rest.front()))) {
    const char c = rest.front();
    rest.remove_prefix(1);
    if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    } else if (quote != 0 && c == quote) {
      return rest.empty() || is_space(rest.front());
    } else if (c == '\\' && !rest.empty() && (quote == '"' || (quote != 0 && rest[0] == quote))) {
      *out++ = take_escape(rest);
    } else {
      *out++ = c;
    }
  }
  return quote == 0;
}

}  // namespace

Result<std::size_t> Parser::parse(std::span<char> input, const Limits& limits) {
  if (input.empty()) return expected_bytes_ = 0;
  if (input.front() != '*') return parse_inline(input, limits);
  const std::string_view text(input.data(), input.size());
  if (checked_bytes_ > 0) {
    // Words are not kept across calls, since the input moves. The last call finds them all again.
    auto taken = parse_array(text, limits);
    if (!taken || *taken == 0) return taken;
  }
  return parse_array(text, limits);
}

Result<std::size_t> Parser::parse_array(std::string_view input, const Limits& limits) {
  words_.clear();
  expected_bytes_ = 0;
  std::size_t at = std::exchange(checked_bytes_, 0);
  std::size_t missing = missing_words_;
  if (at == 0) {
    const Header count = read_header(input, 1);
    if (count.state == Header::State::kPartial) return 0;
    if (count.state == Header::State::kMalformed) return malformed("invalid multibulk length");
    if (count.number <= 0) return count.end;
    missing = static_cast<std::size_t>(count.number);
    if (missing > limits.words)
      return over_limit("invalid multibulk length", limits.words, "words");
    at = count.end;
  }
  for (; missing > 0 && at < input.size(); --missing) {
    if (input[at] != '$') return not_a_bulk(input.substr(at, 1));
    const Header length = read_header(input, at + 1);
    if (length.state == Header::State::kPartial) break;
    if (length.state == Header::State::kMalformed || length.number < 0) {
      return malformed("invalid bulk length");
    }
    const auto bytes = static_cast<std::size_t>(length.number);
    const std::size_t end = length.end + bytes + 2;
    if (bytes > limits.word_bytes) {
      return over_limit("invalid bulk length", limits.word_bytes, "bytes");
    }
    if (end > limits.command_bytes) {
      return over_limit("too big request", limits.command_bytes, "bytes");
    }
    if (end > input.size()) {
      expected_bytes_ = end;
      break;
    }
    if (input[end - 2] != '\r' || input[end - 1] != '\n') {
      return malformed("a bulk string is longer than its length says");
    }
    words_.emplace_back(input.data() + length.end, bytes);
    at = end;
  }
  if (missing == 0) return at;
  checked_bytes_ = at;
  missing_words_ = missing;
  return 0;
}

Result<std::size_t> Parser::parse_inline(std::span<char> input, const Limits& limits) {
  words_.clear();
  expected_bytes_ = 0;
  const std::string_view text(input.data(), std::min(input.size(), limits.inline_bytes));
  const std::size_t end = text.find('\n', std::exchange(checked_bytes_, 0));
  if (end == std::string_view::npos) {
    if (text.size() == limits.inline_bytes) {
      return over_limit("too big inline request", limits.inline_bytes, "bytes");
    }
    checked_bytes_ = text.size();
    return 0;
  }
  char* out = input.data();
  for (std::string_view rest = text.substr(0, end); !rest.empty();) {
    if (is_space(rest.front())) {
      rest.remove_prefix(1);
      continue;
    }
    const char* const start = out;
    if (!take_word(rest, out)) return malformed("unbalanced quotes in request");
    words_.emplace_back(start, out);
  }
  return end + 1;
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  std::int64_t number = 0;
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, number);
  if (parsed.ec != std::errc() || parsed.ptr != end) return std::nullopt;
  if (text.size() > 1 && text[text[0] == '-' ? 1 : 0] == '0') return std::nullopt;
  return number;
}

}  // namespace rocketnet::resp
