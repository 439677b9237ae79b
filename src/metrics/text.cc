// Prometheus's text format, version 0.0.4.

#include <fmt/core.h>
#include <openssl/asn1.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "rocketnet/metrics.h"

namespace rocketnet {
namespace {

/// The length of the UTF-8 character that starts `bytes`, or 0 if it is invalid or a control.
std::size_t printable_length(std::string_view bytes) {
  unsigned long code = 0;
  const int length = ::UTF8_getc(reinterpret_cast<const unsigned char*>(bytes.data()),
                                 static_cast<int>(std::min<std::size_t>(bytes.size(), 4)), &code);
  const bool is_control = code < 0x20 || (code >= 0x7f && code < 0xa0);
  return length <= 0 || is_control || code > 0x10ffff ? 0 : length;
}

/// A label's value in quotes. A scraper drops the whole page for one label that is not UTF-8, and
/// for two that are alike, so other bytes are spelled as C escapes and a backslash is doubled. The
/// format then escapes each of those backslashes again. fmt's `{:?}` would not do: a process may
/// bind it to the copy in Debian's spdlog, which misreads such bytes.
std::string label_value(std::string_view bytes) {
  constexpr std::string_view kSpecial = "\"\n\\\r\t";
  constexpr std::array kSpelled{R"(\")", R"(\n)", R"(\\\\)", R"(\\r)", R"(\\t)"};
  std::string value = "\"";
  while (!bytes.empty()) {
    const std::size_t length = printable_length(bytes);
    if (const std::size_t special = kSpecial.find(bytes[0]); special != std::string_view::npos) {
      value += kSpelled.at(special);
    } else if (length == 0) {
      value += fmt::format(R"(\\x{:02x})", static_cast<unsigned char>(bytes[0]));
    } else {
      value += bytes.substr(0, length);
    }
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return value + '"';
}

std::string number(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "+Inf" : "-Inf";
  return fmt::format("{}", value);
}

}  // namespace

void Metrics::counter(std::string_view name, std::string_view help, double value, Labels labels) {
  add("counter", name, help, value, labels);
}

void Metrics::gauge(std::string_view name, std::string_view help, double value, Labels labels) {
  add("gauge", name, help, value, labels);
}

void Metrics::add(std::string_view type, std::string_view name, std::string_view help, double value,
                  Labels labels) {
  std::string& family = families_[std::string(name)];
  if (family.empty()) family = fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
  family += name;
  char before = '{';
  for (const auto& [label, bytes] : labels) {
    family += fmt::format("{}{}={}", std::exchange(before, ','), label, label_value(bytes));
  }
  family += fmt::format("{} {}\n", labels.size() > 0 ? "}" : "", number(value));
}

std::string Metrics::text() const {
  std::string page;
  for (const auto& family : families_) page += family.second;
  return page;
}

}  // namespace rocketnet
