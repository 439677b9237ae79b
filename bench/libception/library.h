#pragma once

#include <cstdint>
#include <string>

#include "common/measure.h"

namespace rocket::bench {

/// Files named 0.bin, 1.bin and so on, whose sizes and bytes follow from their numbers.
struct Library {
  std::uint64_t count = 100;
  std::size_t size = 32 * rocketnet::kMiB;
  bool varied = false;  ///< Sizes are log-normal, as videos' are, with `size` as their mean.

  [[nodiscard]] std::uint64_t size_of(std::uint64_t file) const;

  /// Writes them out of order, each followed by `gap` bytes of padding, to spread them over a disk.
  void make(const std::string& folder, std::size_t gap) const;

  /// Drops them, and nothing else, from the page cache.
  void evict(const std::string& folder) const;
};

void add_settings(rocketnet::Settings& settings, Library& library);

[[nodiscard]] bool is_content(std::uint64_t file, std::uint64_t offset, Bytes bytes);

}  // namespace rocket::bench
