#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace libception {

/// A block device that may hold a file system, and the disks beneath it.
struct Volume {
  std::vector<std::string> layers;   ///< Its own name, then those of all that it is built on.
  std::vector<std::string> disks;    ///< The whole physical disks, sorted.
  bool rotational = false;           ///< Whether any of them rotates.
  std::uint64_t start = 0;           ///< A partition's offset on its disk, in bytes.
  std::uint64_t read_ahead = 0;      ///< The kernel's readahead, in bytes.
  std::uint64_t largest_advice = 0;  ///< What the kernel will read for one `posix_fadvise`.

  /// Returns the name of the queue that volumes on these disks share: "sda", or "sda+sdb".
  [[nodiscard]] std::string queue_name() const;
};

/// Follows partitions, md and device-mapper down to the disks. Returns nothing if `sysfs` does not
/// tell, as for NFS, FUSE, overlayfs, Btrfs and ZFS, whose files name no block device.
[[nodiscard]] std::optional<Volume> resolve_volume(dev_t device,
                                                   const std::filesystem::path& sysfs = "/sys");
/// Does the same for the device at `link` in sysfs, such as /sys/block/sda.
[[nodiscard]] std::optional<Volume> resolve_volume_at(const std::filesystem::path& link);

}  // namespace libception
