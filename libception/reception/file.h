#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>

#include "reception/residency.h"
#include "common/system.h"

namespace libception {

/// A descriptor that a client has passed. The two may share an offset, which nothing here moves.
/// The calls of `Residency` belong to the receptionist's thread; any thread may make the others.
class File final : public Residency {
 public:
  /// Takes the descriptor if it is of a regular file that is open only for reading, or is only
  /// named by O_PATH. Else null.
  [[nodiscard]] static std::shared_ptr<File> borrow(Fd& descriptor);

  File(Fd descriptor, dev_t device, std::uint64_t inode, std::uint64_t size);

  [[nodiscard]] dev_t device() const { return device_; }
  [[nodiscard]] std::uint64_t inode() const { return inode_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] std::string path() const;
  /// If not, it is only named, and may be asked no more than where it lies.
  [[nodiscard]] bool is_readable() const;
  [[nodiscard]] bool lives_in_memory() const;

  /// Whether it holds a lock or lease that would outlive the client's `close` while we kept it.
  [[nodiscard]] bool holds_lock() const;

  std::uint64_t cached_up_to(Range range) override;
  Sight sight() override;

  // These may wait for the disk.

  /// Where on the volume the first data of `range` lies, if the file system tells.
  [[nodiscard]] std::optional<std::uint64_t> position_of(Range range) const;
  void start_reading(Range range, std::uint64_t piece) const;
  void await(Range piece) const;

 private:
  /// What `mincore` says, or nothing if the file cannot be mapped.
  [[nodiscard]] std::optional<std::uint64_t> resident_up_to(Range range) const;

  Fd descriptor_;
  dev_t device_;
  std::uint64_t inode_;
  std::uint64_t size_;
  std::optional<bool> mincore_is_honest_;
};

}  // namespace libception
