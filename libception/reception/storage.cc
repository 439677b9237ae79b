#include "reception/storage.h"

#include <fmt/core.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "common/protocol.h"
#include "common/system.h"

namespace libception {
namespace {

namespace fs = std::filesystem;

constexpr int kDeepestStack = 16;
constexpr std::uint64_t kSectorBytes = 512;

bool has(const fs::path& node, const char* entry) {
  std::error_code ignored;
  return fs::exists(node / entry, ignored);
}

fs::path whole_of(const fs::path& node) {
  return has(node, "partition") ? node.parent_path() : node;
}

void add_once(std::vector<std::string>& names, const fs::path& node) {
  const std::string name = node.filename();
  if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
}

/// Adds the device at `link`, and all beneath it. Returns false if some layer is not understood.
bool descend(const fs::path& link, int depth, Volume& volume) {
  std::error_code error;
  const fs::path node = fs::canonical(link, error);
  if (error || depth > kDeepestStack) return false;
  const fs::path whole = whole_of(node);
  add_once(volume.layers, node);
  add_once(volume.layers, whole);

  const std::vector<fs::path> members = list_folder(whole / "slaves");
  if (!members.empty()) {
    return std::all_of(members.begin(), members.end(),
                       [&](const fs::path& member) { return descend(member, depth + 1, volume); });
  }
  if (has(whole, "md") || has(whole, "dm") || !has(whole, "queue/rotational")) return false;
  add_once(volume.disks, whole);
  volume.rotational |= read_number(whole / "queue/rotational") != 0;
  return true;
}

}  // namespace

std::string Volume::queue_name() const {
  std::string name;
  for (const std::string& disk : disks) name += (name.empty() ? "" : "+") + disk;
  return name;
}

std::optional<Volume> resolve_volume(dev_t device, const fs::path& sysfs) {
  return resolve_volume_at(sysfs / fmt::format("dev/block/{}:{}", major(device), minor(device)));
}

std::optional<Volume> resolve_volume_at(const fs::path& link) {
  std::error_code error;
  const fs::path node = fs::canonical(link, error);
  Volume volume;
  if (error || !descend(node, 0, volume)) return std::nullopt;
  std::sort(volume.disks.begin(), volume.disks.end());
  const fs::path queue = whole_of(node) / "queue";
  volume.start = read_number(node / "start") * kSectorBytes;
  volume.read_ahead = read_number(queue / "read_ahead_kb") * rocketnet::kKiB;
  volume.largest_advice =
      std::max(volume.read_ahead, read_number(queue / "max_sectors_kb") * rocketnet::kKiB);
  return volume;
}

}  // namespace libception
