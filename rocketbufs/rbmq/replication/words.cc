#include "rbmq/replication/words.h"

#include <fmt/core.h>

#include <algorithm>

namespace rbmq::internal::replication {

std::string word_of(std::string_view text) {
  if (text.empty()) return "-";
  std::string word;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte <= ' ' || byte > '~' || c == '%' || text == "-") {
      word += fmt::format("%{:02x}", unsigned{byte});
    } else {
      word += c;
    }
  }
  return word;
}

std::string word_of(const std::vector<std::int32_t>& numbers) {
  std::string word;
  for (const std::int32_t number : numbers)
    word.append(word.empty() ? "" : ",").append(std::to_string(number));
  return word.empty() ? "-" : word;
}

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view piece = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), piece.size() + 1));
  return piece;
}

std::string_view Words::word() {
  const std::string_view next = take_until(rest_, ' ');
  if (next.empty()) ok_ = false;
  return next;
}

std::string Words::text() {
  std::string_view escaped = word();
  std::string plain;
  if (escaped == "-") return plain;
  while (!escaped.empty()) {
    const std::size_t length = escaped.front() == '%' ? 3 : 1;
    if (escaped.size() < length) {
      ok_ = false;
      break;
    }
    plain += length == 1 ? escaped.front()
                         : static_cast<char>(parse<std::uint8_t>(escaped.substr(1, 2), 16));
    escaped.remove_prefix(length);
  }
  return plain;
}

std::vector<std::int32_t> Words::numbers() {
  std::string_view list = word();
  std::vector<std::int32_t> parsed;
  if (list == "-") return parsed;
  while (ok_ && !list.empty()) parsed.push_back(parse<std::int32_t>(take_until(list, ','), 10));
  return parsed;
}

}  // namespace rbmq::internal::replication
