#include "support/files.h"

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/system.h"
#include "sim/random.h"

namespace rocket::test {

namespace fs = std::filesystem;
using rocketnet::Exception;
using rocketnet::internal::system_error;

TempDir::TempDir() : path_(fs::temp_directory_path() / "rocket-test-XXXXXX") {
  if (::mkdtemp(path_.data()) == nullptr) throw Exception(system_error("cannot make " + path_));
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string TempDir::path(std::string_view name) const { return fs::path(path_) / name; }

std::string TempDir::write(std::string_view name, std::string_view contents) const {
  write_file(path(name), contents);
  return path(name);
}

std::string read_file(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw Exception(system_error("cannot read " + path));
  std::ostringstream contents;
  contents << file.rdbuf();
  return std::move(contents).str();
}

void write_file(const std::string& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << contents << std::flush)) throw Exception(system_error("cannot write " + path));
}

std::string random_bytes(std::size_t count, std::uint64_t seed) {
  sim::Random random(seed);
  std::string bytes(count + sizeof seed, '\0');
  char* const data = bytes.data();
  for (std::size_t at = 0; at < count; at += sizeof seed) {
    const std::uint64_t word = random.next();
    std::memcpy(data + at, &word, sizeof word);
  }
  bytes.resize(count);
  return bytes;
}

std::string built(std::string_view path) {
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / path;
}

std::string command(std::string_view name) { return built("bin/").append(name); }

}  // namespace rocket::test
