#pragma once

#include <stdexcept>
#include <string>

#include "rocketnet/metrics.h"

namespace rocket::test {

/// The value of `rbmq_native_NAME`.
inline std::uint64_t native_figure(const rocketnet::Metrics& metrics, const std::string& name) {
  const std::string text = metrics.text();
  const std::string start = "\nrbmq_native_" + name + " ";
  const std::size_t at = text.find(start);
  if (at == std::string::npos) throw std::runtime_error("there is no metric " + name);
  return static_cast<std::uint64_t>(std::stod(text.substr(at + start.size(), 32)));
}

/// A value that names its number, and whose every byte depends on that.
inline std::string numbered_value(std::uint64_t number, std::size_t bytes = 0) {
  std::string value = std::to_string(number) + ":";
  value.resize(std::max(bytes, value.size()), static_cast<char>('a' + number % 26));
  return value;
}

}  // namespace rocket::test
