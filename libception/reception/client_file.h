#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>

#include "common/system.h"
#include "reception/residency.h"

namespace libception {

/// A file whose descriptor a client has passed. They may share an offset, which nothing here moves.
/// The methods of `Residency` belong to the worker's thread; any thread may call the others.
class ClientFile final : public Residency {
 public:
  /// Takes the descriptor of a regular file opened read-only or with O_PATH, or returns null.
  [[nodiscard]] static std::shared_ptr<ClientFile> borrow(Fd& descriptor);

  ClientFile(Fd descriptor, dev_t device, std::uint64_t inode, std::uint64_t size);

  [[nodiscard]] dev_t device() const { return device_; }
  [[nodiscard]] std::uint64_t inode() const { return inode_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] std::string path() const;
  /// Whether it can be read. An O_PATH descriptor only tells where the file lies.
  [[nodiscard]] bool is_readable() const;
  [[nodiscard]] bool lives_in_memory() const;

  /// Whether it holds a lock or lease that would outlive the client's `close` while we kept it.
  [[nodiscard]] bool holds_lock() const;

  std::uint64_t cached_up_to(Range range) override;
  ProbeCost probe_cost() override;

  // These may wait for the disk.

  /// Returns the volume offset of the first data of `range`, if the file system tells.
  [[nodiscard]] std::optional<std::uint64_t> position_of(Range range) const;
  void start_reading(Range range, std::uint64_t piece) const;
  void await(Range piece) const;

 private:
  /// Returns how far `mincore` finds the range resident, or nothing if the file cannot be mapped.
  [[nodiscard]] std::optional<std::uint64_t> resident_up_to(Range range) const;

  Fd descriptor_;
  dev_t device_;
  std::uint64_t inode_;
  std::uint64_t size_;
  std::optional<bool> mincore_is_honest_;
};

}  // namespace libception
