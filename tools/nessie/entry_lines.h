#pragma once

#include <charconv>
#include <string>
#include <string_view>
#include <utility>

#include "base/text.h"
#include "nessie/table.h"

// The text in which `nessie range` writes entries and `nessie table load` reads them: on each line
// a key, a tab and a value. A backslash is doubled, and a control byte is `\x` and two hex digits.

namespace nessie::tool {

/// Some editors start a file with this.
inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

[[nodiscard]] inline std::string escaped(std::string_view text) {
  return rocketnet::internal::printable(text, "\\");
}

/// The same, and never to be taken for the start of an editor's file.
[[nodiscard]] inline std::string escaped_key(std::string_view key) {
  return key.starts_with(kByteOrderMark) ? "\\xef" + escaped(key.substr(1)) : escaped(key);
}

/// Parses such lines from input that arrives in pieces. It also takes `\t`, `\n` and `\r`, CR LF,
/// blank lines, and a last line without an end. It holds one entry, within the store's limits.
class EntryParser {
 public:
  /// Takes bytes off `input` until an entry is whole, and then gives true. Errors:
  /// kInvalidArgument, kTooLarge.
  [[nodiscard]] Result<bool> parse(std::string_view& input) {
    if (whole_) start_line();
    while (!input.empty() && !whole_) {
      const std::size_t plain = escape_.empty() ? input.find_first_of("\\\t\r\n") : 0;
      const std::size_t taken = plain == 0 ? 1 : std::min(plain, input.size());
      if (plain != 0) add(input.substr(0, taken));
      const Result<void> step = plain == 0 ? take_special(input.front()) : Result<void>();
      input.remove_prefix(taken);
      if (!step) return rocketnet::fail(step.error());
      if (key_.size() > kMaxTableKeyBytes + kByteOrderMark.size() ||
          value_.size() > kMaxValueBytes) {
        return rocketnet::fail(Errc::kTooLarge, "a key is over 4 KiB, or a value over 512 MiB");
      }
    }
    return whole_;
  }
  /// The same at the end of the input.
  [[nodiscard]] Result<bool> finish() {
    std::string_view end = "\n\n";  // The first may be taken for a digit of an escape.
    return parse(end);
  }

  /// It lasts until the next call of those two.
  [[nodiscard]] TableEntry entry() const { return {key_, value_}; }
  /// Of that entry, or of the error. It counts from 1.
  [[nodiscard]] std::uint64_t line() const { return line_; }

 private:
  void start_line() {
    key_.clear();
    value_.clear();
    whole_ = in_value_ = false;
    ++line_;
  }

  /// A carriage return is a line's end only if a newline follows.
  void add(std::string_view text) {
    std::string& field = in_value_ ? value_ : key_;
    if (std::exchange(after_return_, false)) field += '\r';
    field += text;
  }

  Result<void> take_special(char next) {
    if (std::exchange(at_start_, false) && key_.starts_with(kByteOrderMark)) {
      key_.erase(0, kByteOrderMark.size());
    }
    if (!escape_.empty() || next == '\\') return continue_escape(next);
    if (next == '\n') return end_line();
    add(next == '\t' && in_value_ ? "\t" : "");
    in_value_ = in_value_ || next == '\t';
    after_return_ = next == '\r';
    return {};
  }

  Result<void> end_line() {
    after_return_ = false;
    whole_ = in_value_;
    if (whole_) return {};
    if (key_.find_first_not_of(' ') != std::string::npos) {
      return rocketnet::fail(Errc::kInvalidArgument, "it has no tab; write KEY, a tab and VALUE");
    }
    start_line();
    return {};
  }

  Result<void> continue_escape(char next) {
    constexpr std::string_view kLetters = "\\tnr";
    constexpr std::string_view kMeanings = "\\\t\n\r";
    escape_ += next;
    if (escape_.size() == 1 || (escape_[1] == 'x' && escape_.size() < 4)) return {};
    unsigned char byte = 0;
    const char* const end = escape_.data() + escape_.size();
    if (const std::size_t known = kLetters.find(escape_[1]); known != std::string_view::npos) {
      add(kMeanings.substr(known, 1));
    } else if (escape_[1] == 'x' && std::from_chars(&escape_[2], end, byte, 16).ptr == end) {
      add(std::string(1, static_cast<char>(byte)));
    } else {
      return rocketnet::fail(Errc::kInvalidArgument,
                             R"(a backslash must start \\, \t, \n, \r or \xHH; double any other)");
    }
    escape_.clear();
    return {};
  }

  std::string key_;
  std::string value_;
  std::string escape_;  ///< One that has begun.
  std::uint64_t line_ = 1;
  bool at_start_ = true;
  bool in_value_ = false;
  bool after_return_ = false;
  bool whole_ = false;
};

}  // namespace nessie::tool
