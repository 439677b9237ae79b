#include "deception/directory_prefetcher.h"

#include <dirent.h>

#include <algorithm>
#include <climits>

#include "common/page_cache.h"
#include "deception/bare.h"
#include "deception/isolated.h"

namespace libception::shim {
namespace {

constexpr std::int64_t kTimeoutMs = 30'000;  // A server lists its configuration, and no more.
constexpr std::uint64_t kWarmFiles = 128;    // After so many without a miss, the tree is warm,
constexpr std::uint64_t kWarmProbeEvery = 16;
constexpr std::size_t kBatchBytes = 4096;  // Of entries: about 128 names.
constexpr std::size_t kShortestEntry = 24;

void fetch_if_small(int folder, const char* name, dev_t device) {
  const OwnFile file(name, O_NOFOLLOW, folder);
  struct stat about {};
  if (!look_at(file.get(), about) || !S_ISREG(about.st_mode) || about.st_dev != device) return;
  const auto size = static_cast<std::uint64_t>(about.st_size);
  if (size <= kSmallFile) advise(file.get(), {0, std::min(size, kSafeAdvice)});
}

/// Returns where the next batch begins.
std::int64_t fetch_batch(int folder, std::int64_t from, dev_t device) {
  alignas(dirent64) std::array<char, kBatchBytes + sizeof(dirent64)> entries;
  if (::syscall(SYS_lseek, folder, from, SEEK_SET) < 0) return from;
  const long length = ::syscall(SYS_getdents64, folder, entries.data(), kBatchBytes);
  std::array<const dirent64*, kBatchBytes / kShortestEntry> files;
  auto end = files.begin();
  for (long at = 0; at < length;) {
    const auto* const entry = reinterpret_cast<const dirent64*>(&entries[at]);
    if (entry->d_type == DT_REG) *end++ = entry;
    at += entry->d_reclen;
    from = entry->d_off;
  }
  // The order in which they were made, and so most likely the disk's.
  std::sort(files.begin(), end, [](auto* a, auto* b) { return a->d_ino < b->d_ino; });
  std::for_each(files.begin(), end,
                [&](auto* file) { fetch_if_small(folder, file->d_name, device); });
  return from;
}

}  // namespace

void DirectoryPrefetcher::note_listing(const struct stat& folder, std::int64_t now_ms) {
  const std::uint64_t identity = identity_of(folder);
  Folder& entry = folders_[identity % folders_.size()];
  entry.identity.set(identity);
  entry.missed.set(false);
  entry.next_entry.set(0);
  over_ms_.set(now_ms + kTimeoutMs);
}

bool DirectoryPrefetcher::wants_probe(std::int64_t now_ms) {
  if (!under_way(now_ms)) return false;
  const std::uint64_t files = files_since_miss_.get();
  files_since_miss_.set(files + 1);
  return files < kWarmFiles || files % kWarmProbeEvery == 0;
}

void DirectoryPrefetcher::note_miss(int descriptor, std::int64_t now_ms) {
  files_since_miss_.set(0);
  // Aside even with one thread, since the program may have a lock on any of the neighbours.
  run_isolated(descriptor, [&] {
    if (follow(descriptor)) over_ms_.set(now_ms + kTimeoutMs);
  });
}

/// False if the file is not in a folder that the program has listed.
bool DirectoryPrefetcher::follow(int descriptor) {
  std::array<char, PATH_MAX> path;
  const long length =
      ::syscall(SYS_readlinkat, AT_FDCWD, Path("/proc/thread-self/fd/", descriptor).get(),
                path.data(), path.size() - 1);
  const std::size_t slash = std::string_view(path.data(), std::max(length, 0L)).rfind('/');
  if (slash == std::string_view::npos) return false;
  path[slash + 1] = '\0';
  struct stat about {};
  if (!look_at(path.data(), about)) return false;
  const std::uint64_t identity = identity_of(about);
  Folder& entry = folders_[identity % folders_.size()];
  if (entry.identity.get() != identity) return false;
  if (entry.missed.get()) {
    // A backup program may have taken care not to touch the folder's time. Only its owner can.
    const OwnFile untouched(path.data(), O_DIRECTORY | O_NOATIME);
    const OwnFile plain(untouched ? nullptr : path.data(), O_DIRECTORY);
    const int folder = (untouched ? untouched : plain).get();
    entry.next_entry.set(fetch_batch(folder, entry.next_entry.get(), about.st_dev));
  }
  entry.missed.set(true);
  return true;
}

}  // namespace libception::shim
