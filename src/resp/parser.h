#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "rocketnet/result.h"
#include "rocketnet/units.h"

namespace rocketnet::resp {

/// The words of one command, its name first.
using Words = std::span<const std::string_view>;

struct Limits {
  std::size_t words = 1024 * 1024;
  std::size_t word_bytes = 512 * kMiB;
  std::size_t command_bytes = kGiB;
  std::size_t inline_bytes = 64 * kKiB;
};

/// Finds commands in a client's stream: arrays of bulk strings, or inline lines with Redis's
/// quoting. Its time is linear in the stream, wherever that is split.
class Parser {
 public:
  /// Returns how many bytes the command at the start of `input` takes, or 0 if it is not all there;
  /// then call again with the same bytes, which may have moved, and more. An inline command is
  /// unquoted in place. Errors: kProtocol, after which the stream cannot be followed.
  [[nodiscard]] Result<std::size_t> parse(std::span<char> input, const Limits& limits);

  /// The words of the last whole command, as views of `input`. A blank line has none.
  [[nodiscard]] Words words() const { return words_; }

  /// After `parse` has returned 0, the least size that the command is known to have.
  [[nodiscard]] std::size_t expected_bytes() const { return expected_bytes_; }

  [[nodiscard]] std::size_t allocated_bytes() const {
    return words_.capacity() * sizeof(std::string_view);
  }
  /// Gives back the memory of a command with many words.
  void trim() { words_ = std::vector<std::string_view>(); }

 private:
  [[nodiscard]] Result<std::size_t> parse_array(std::string_view input, const Limits& limits);
  [[nodiscard]] Result<std::size_t> parse_inline(std::span<char> input, const Limits& limits);

  std::vector<std::string_view> words_;
  std::size_t checked_bytes_ = 0;  ///< The part of an incomplete command that has been checked.
  std::size_t missing_words_ = 0;
  std::size_t expected_bytes_ = 0;
};

/// Reads a number as Redis does: no spaces, no plus sign and no leading zeros.
[[nodiscard]] std::optional<std::int64_t> parse_integer(std::string_view text);

/// Whether `word` is `lower_case`, in any letter case.
[[nodiscard]] inline bool is_word(std::string_view word, std::string_view lower_case) {
  if (word.size() != lower_case.size()) return false;
  for (std::size_t i = 0; i < word.size(); ++i) {
    const char c = word[i];
    if ((c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c) != lower_case[i]) return false;
  }
  return true;
}

}  // namespace rocketnet::resp
