#pragma once

#include <cstddef>
#include <utility>

#include "base/system.h"
#include "rocketnet/result.h"
#include "rocketnet/units.h"

namespace rocketnet::internal {

inline constexpr std::size_t kHugePageBytes = 2 * kMiB;

[[nodiscard]] std::size_t page_bytes();

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

/// An anonymous file whose size is sealed, so that no holder can make another's mapping fault.
/// It needs no `/dev/shm`, and leaves nothing behind after a crash. Its mode lets nobody open it
/// again for writing.
[[nodiscard]] Result<Fd> create_memory_file(const char* name, std::size_t bytes,
                                            bool huge_pages = false);

/// Lets nobody add a seal. With `no_more_writers`, only the mappings that exist can ever write to
/// it, whoever holds the file.
[[nodiscard]] Result<void> finish_sealing(const Fd& file, bool no_more_writers);

/// Another descriptor for `file`, through which it can be neither written nor mapped writable.
[[nodiscard]] Result<Fd> reopen_read_only(const Fd& file);

/// Owns a shared mapping of a memory file.
class Mapping {
 public:
  struct Shape {
    std::size_t bytes = 0;
    bool mirrored = false;
    bool writable = true;
  };

  Mapping() = default;
  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), shape_(other.shape_) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(shape_, other.shape_);
    return *this;
  }
  ~Mapping();

  /// Refuses a file that is too short or could shrink, since it may come from a peer.
  [[nodiscard]] static Result<Mapping> create(const Fd& file, Shape shape);

  /// Shows `file`, which has the same size, at the same addresses.
  [[nodiscard]] Result<void> map(const Fd& file) const;

  /// Fills the page tables now, sparing the data path a fault for each page.
  void populate() const { populate(0, shape_.bytes); }
  void populate(std::size_t offset, std::size_t bytes) const;
  /// For a sparse file: a core dump reads every page, and so would commit them all.
  void leave_out_of_core_dumps() const;

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  /// With the mirror.
  [[nodiscard]] MutableBytes extent() const {
    return {data_, shape_.mirrored ? 2 * shape_.bytes : shape_.bytes};
  }

 private:
  std::byte* data_ = nullptr;
  Shape shape_;
};

}  // namespace rocketnet::internal
