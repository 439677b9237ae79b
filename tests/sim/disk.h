#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "storage/file_system.h"

namespace rocket::sim {

/// A file system in memory that takes every liberty that storage/file_system.h allows. On one
/// thread, the same seed and the same calls give the same run. Any thread may use it. Paths are
/// absolute, and the root exists.
class Disk final : public rocketnet::storage::FileSystem {
 public:
  explicit Disk(std::uint64_t seed);
  ~Disk() override;

  /// Loses any part of what has not been synced: writes are dropped, torn by sector and by byte, or
  /// garbled, in any order; a file has any length that it has had; and each change of names stays
  /// or goes. Files that are open fail from then on, and locks are released.
  void power_failure();
  /// After this many more changes and syncs, every call fails until `resume` or `power_failure`. So
  /// a process can be made to die between any two calls.
  void halt_after(std::uint64_t calls);
  [[nodiscard]] bool halted() const;
  void resume();

  /// Files cannot grow beyond this total.
  void set_capacity(std::uint64_t bytes);
  [[nodiscard]] std::uint64_t used_bytes() const;
  /// Fails one sync of a file, after this many more. As on Linux, the writes that it covered can
  /// still be read, but no later sync stores them.
  void fail_sync_after(std::uint64_t syncs);
  /// How many syncs of a file have followed one of the same open file that failed.
  [[nodiscard]] std::uint64_t retried_syncs() const;
  /// Fails one opening of a file or folder for want of a descriptor, after this many more.
  void fail_open_after(std::uint64_t openings);
  /// Syncs of the files and folders whose paths match succeed and do nothing.
  void ignore_syncs(std::function<bool(const std::string& path)> matches);

  // These act outside the simulation, durably, as an operator or a fault of the medium would.

  /// The path of every file, in order.
  [[nodiscard]] std::vector<std::string> files() const;
  [[nodiscard]] std::string contents(const std::string& path) const;
  /// Makes the file and its folders if need be.
  void set_contents(const std::string& path, const std::string& bytes);
  /// Reads of the byte at `offset` fail.
  void make_unreadable(const std::string& path, std::uint64_t offset);
  /// Replaces all that it holds with what can be read from `other` now.
  void copy_from(const Disk& other);

  rocketnet::Result<std::unique_ptr<rocketnet::storage::File>> open(
      const std::string& path, rocketnet::storage::OpenMode mode) override;
  rocketnet::Result<void> rename(const std::string& from, const std::string& to) override;
  rocketnet::Result<void> remove(const std::string& path) override;
  bool is_folder(const std::string& path) override;
  rocketnet::Result<void> make_folder(const std::string& path) override;
  rocketnet::Result<std::vector<std::string>> list(const std::string& path) override;
  rocketnet::Result<void> sync_folder(const std::string& path) override;
  rocketnet::Result<std::unique_ptr<rocketnet::storage::FolderLock>> lock(
      const std::string& path) override;
  /// Each `power_failure` changes it.
  std::uint64_t boot_id() override;

 private:
  struct Inode;
  struct State;
  class OpenFile;
  class Lock;

  std::shared_ptr<State> state_;
};

}  // namespace rocket::sim
