#pragma once

#include <fstream>
#include <string>
#include <vector>

#include "support/source.h"

namespace rocket::test {

/// The lines of a file in tests/kafka/data, as words. One that starts with x is given as the bytes
/// that its hex digits stand for.
inline std::vector<std::vector<std::string>> read_samples(const std::string& name) {
  std::vector<std::vector<std::string>> lines;
  std::ifstream file(in_source("tests/kafka/data/" + name));
  bool starts_line = true;
  for (std::string word; file >> word; starts_line = file.peek() == '\n') {
    if (starts_line) lines.emplace_back();
    std::string& bytes = lines.back().emplace_back(word.starts_with('x') ? "" : word);
    for (std::size_t at = 1; word.starts_with('x') && at < word.size(); at += 2) {
      bytes += static_cast<char>(std::stoi(word.substr(at, 2), nullptr, 16));
    }
  }
  return lines;
}

}  // namespace rocket::test
