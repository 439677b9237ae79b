#pragma once

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <memory>
#include <string>

#include "common/seccomp.h"
#include "common/system.h"
#include "libception/control.h"
#include "reception/storage.h"
#include "support/process.h"
#include "support/results.h"
#include "support/source.h"

namespace libception::test {

using namespace rocket::test;
using rocketnet::kKiB;
using rocketnet::kMiB;
using rocketnet::must;

inline Arguments operator+(Arguments first, const Arguments& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Outcome shell(const std::string& script, const Arguments& arguments = {}) {
  return run(Arguments{"sh", "-c", script, "sh"} + arguments);
}

inline bool installed(const std::string& program) {
  return shell("PATH=$PATH:/usr/sbin; command -v \"$1\"", {program}).status == 0;
}

/// Drops this one file from the page cache.
inline void evict(const std::string& path) {
  const Fd file(::open(path.c_str(), O_RDONLY));
  ::fdatasync(file.get());
  ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
}

/// Lines of text, no two alike, that belong to whoever runs the tests and are not cached.
inline std::string cold_file(const std::string& path, std::size_t size) {
  static std::string text;
  while (text.size() < size) text += std::to_string(text.size()) + std::string(200, '.') + "\n";
  write_file(path, std::string_view(text).substr(0, size));
  ::chmod(path.c_str(), 0644);
  evict(path);
  return path;
}

/// A Reception of the test's own, and a folder on a disk that it serves.
class WithReception : public testing::Test {
 protected:
  void SetUp() override {
    struct stat about {};
    ::stat(folder_.path().c_str(), &about);
    ::chmod(folder_.path().c_str(), 0755);
    if (!resolve_volume(about.st_dev)) {
      GTEST_SKIP() << folder_.path() << " is not on a block device; set TMPDIR to a folder that is";
    }
    start();
  }

  void TearDown() override {
    // A sanitizer's report would show here.
    if (reception_ && reception_->running()) {
      EXPECT_EQ(reception_->terminate(), 0) << reception_->errors();
    }
  }

  /// In place of the one that is running, if any.
  void start(const Arguments& flags = {}, const Arguments& prefix = {}) {
    TearDown();
    reception_ = std::make_unique<Process>(
        prefix + Arguments{command("reception"), "--socket", socket_, "--solid-state"} + flags);
    reception_->await_line("listening on ");
  }

  [[nodiscard]] Arguments with_shim(const Arguments& words) const {
    // The tests may run in a container, whose filter is taken to be harmless.
    return Arguments{"env", "LD_PRELOAD=" + built("lib/libdeception.so"),
                     "LIBCEPTION_SOCKET=" + socket_,
                     fmt::format("{}={}", kSeccompVariable, count_seccomp_filters().value_or(0))} +
           words;
  }

  /// Of all devices together.
  [[nodiscard]] std::uint64_t total(std::uint64_t Counters::*field) const {
    std::uint64_t sum = 0;
    for (const DeviceStats& device : must(read_stats(socket_)).devices)
      sum += device.counters.*field;
    return sum;
  }
  [[nodiscard]] std::uint64_t fetched() const { return total(&Counters::fetched_bytes); }

  TempDir folder_;
  std::string socket_ = folder_.path("socket");
  std::unique_ptr<Process> reception_;
};

/// A disk of tools/slowdisk's, without its delays.
class SlowDisk {
 public:
  explicit SlowDisk(int partitions = 1) : made_(tool("up", {"256M", std::to_string(partitions)})) {
    if (made_.status != 0 && made_.status != kUnavailable) throw std::runtime_error(made_.errors);
    if (made_.status == 0) set("delay=0");
  }
  SlowDisk(const SlowDisk&) = delete;
  SlowDisk& operator=(const SlowDisk&) = delete;
  ~SlowDisk() {
    if (made_.status == 0) {
      EXPECT_EQ(tool("down").errors, "");
    }
  }

  /// Empty if there is one.
  [[nodiscard]] std::string why_not() const { return made_.status == 0 ? "" : made_.errors; }
  [[nodiscard]] std::string path(const std::string& name) const {
    return folder_.path("disk/" + name);
  }
  [[nodiscard]] std::string name() const {
    return "loop" + std::to_string(std::stoi(read_file(path("loop"))));
  }
  void set(const std::string& setting) const { EXPECT_EQ(tool("set", {setting}).errors, ""); }

 private:
  static constexpr int kUnavailable = 4;

  [[nodiscard]] Outcome tool(const std::string& opcode, const Arguments& words = {}) const {
    return run(Arguments{"env", "ROCKET_BUILD_DIR=" + built(""), in_source("tools/slowdisk"),
                         opcode, folder_.path("disk")} +
               words);
  }

  TempDir folder_;
  Outcome made_;
};

}  // namespace libception::test
