#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Everything here throws on failure, which fails the test.

namespace rocket::test {

/// A new folder under `$TMPDIR`, removed with all that is in it.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string path(std::string_view name) const;
  /// Makes a file, and returns its path.
  std::string write(std::string_view name, std::string_view contents) const;

 private:
  std::string path_;
};

[[nodiscard]] std::string read_file(const std::string& path);
void write_file(const std::string& path, std::string_view contents);

/// Bytes of every value, the same for the same seed.
[[nodiscard]] std::string random_bytes(std::size_t count, std::uint64_t seed = 1);

/// A file of the build that this program belongs to, as in `built("lib/libdeception.so")`.
[[nodiscard]] std::string built(std::string_view path);
/// A command of that build, as in `command("rbmq")`.
[[nodiscard]] std::string command(std::string_view name);

}  // namespace rocket::test
