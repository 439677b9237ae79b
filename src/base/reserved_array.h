#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <span>
#include <type_traits>

#include "base/system.h"

namespace rocketnet::internal {

/// An array of zeros that takes memory only where it has been written, and can give that back. So
/// it can have the largest size that it may need from the start, and its elements never move.
template <class T>
class ReservedArray {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  /// Throws `Exception` if there is no room in the address space.
  explicit ReservedArray(std::size_t size) : bytes_(size * sizeof(T) + 1) {
    void* const start = ::mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) throw Exception(system_error("cannot reserve address space"));
    ::madvise(start, bytes_, MADV_HUGEPAGE);  // Only a hint.
    elements_ = {static_cast<T*>(start), size};
  }
  ReservedArray(const ReservedArray&) = delete;
  ReservedArray& operator=(const ReservedArray&) = delete;
  ~ReservedArray() { ::munmap(elements_.data(), bytes_); }

  [[nodiscard]] T& operator[](std::size_t index) { return elements_[index]; }
  [[nodiscard]] const T& operator[](std::size_t index) const { return elements_[index]; }
  [[nodiscard]] std::span<T> range(std::size_t first, std::size_t count) {
    return elements_.subspan(first, count);
  }

  /// Gives back the whole pages among the elements from `first` up to `end`. They become zeros.
  void release(std::size_t first, std::size_t end) {
    const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
    const std::size_t from = (first * sizeof(T) + page - 1) / page * page;
    const std::size_t to = end * sizeof(T) / page * page;
    auto* const bytes = reinterpret_cast<std::byte*>(elements_.data());
    if (from < to) ::madvise(bytes + from, to - from, MADV_DONTNEED);
  }

 private:
  std::size_t bytes_;
  std::span<T> elements_;
};

}  // namespace rocketnet::internal
