#pragma once

#include <charconv>
#include <string>
#include <string_view>
#include <vector>

// Stored metadata is lines of words, with one space between them.

namespace rbmq::internal::replication {

/// `text` as one word: `-` if it is empty, and with `%XX` for each byte that is not plain.
[[nodiscard]] std::string word_of(std::string_view text);
/// The numbers with commas between them, or `-`.
[[nodiscard]] std::string word_of(const std::vector<std::int32_t>& numbers);

/// Reads one line's words in turn. One that is missing or malformed reads as empty or 0, and makes
/// `ok` false for good.
class Words {
 public:
  explicit Words(std::string_view line) : rest_(line) {}

  [[nodiscard]] std::string_view word();
  [[nodiscard]] std::string text();
  [[nodiscard]] std::vector<std::int32_t> numbers();
  template <class T>
  [[nodiscard]] T number() {
    return parse<T>(word(), 10);
  }
  [[nodiscard]] std::uint64_t hex() { return parse<std::uint64_t>(word(), 16); }

  [[nodiscard]] bool ok() const { return ok_; }
  [[nodiscard]] bool has_more() const { return ok_ && !rest_.empty(); }
  /// Whether all were read, and none is left.
  [[nodiscard]] bool ended() const { return ok_ && rest_.empty(); }

 private:
  template <class T>
  T parse(std::string_view digits, int base) {
    T value{};
    const char* const end = digits.data() + digits.size();
    const auto parsed = std::from_chars(digits.data(), end, value, base);
    if (parsed.ec != std::errc() || parsed.ptr != end) ok_ = false;
    return value;
  }

  std::string_view rest_;
  bool ok_ = true;
};

/// Takes what precedes the first `separator` off `text`, and the separator too.
[[nodiscard]] std::string_view take_until(std::string_view& text, char separator);

}  // namespace rbmq::internal::replication
