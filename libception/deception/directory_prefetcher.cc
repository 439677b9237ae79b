#include "deception/directory_prefetcher.h"

#include <dirent.h>

#include <algorithm>
#include <climits>

#include "common/page_cache.h"
#include "deception/isolated.h"
#include "deception/raw_syscalls.h"

namespace libception::shim {
namespace {

constexpr std::int64_t kTimeoutMs = 30'000;  // A server lists its configuration, and no more.
constexpr std::uint64_t kWarmFiles = 128;    // After so many without a miss, the tree is warm.
constexpr std::uint64_t kWarmProbeEvery = 16;
constexpr std::size_t kBatchBytes = 4096;  // About 128 directory entries.
constexpr std::size_t kShortestEntry = 24;

void fetch_if_small(int folder, const char* name, dev_t device) {
  const RawFile file(name, O_NOFOLLOW, folder);
  struct stat info {};
  if (!raw_stat(file.get(), info) || !S_ISREG(info.st_mode) || info.st_dev != device) return;
  const auto size = static_cast<std::uint64_t>(info.st_size);
  if (size <= kSmallFile) advise(file.get(), {0, std::min(size, kSafeAdvice)});
}

/// Prefetches the small files of one batch of entries. Returns where the next batch begins.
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
  // Inode order is the order of creation, and so most likely the order on disk.
  std::sort(files.begin(), end, [](auto* a, auto* b) { return a->d_ino < b->d_ino; });
  std::for_each(files.begin(), end,
                [&](auto* file) { fetch_if_small(folder, file->d_name, device); });
  return from;
}

}  // namespace

void DirectoryPrefetcher::record_listing(const struct stat& folder, std::int64_t now_ms) {
  const std::uint64_t identity = identity_of(folder);
  Folder& entry = folders_[identity % folders_.size()];
  entry.identity.set(identity);
  entry.missed.set(false);
  entry.next_entry.set(0);
  active_until_ms_.set(now_ms + kTimeoutMs);
}

bool DirectoryPrefetcher::wants_probe(std::int64_t now_ms) {
  if (!is_active(now_ms)) return false;
  const std::uint64_t files = files_since_miss_.get();
  files_since_miss_.set(files + 1);
  return files < kWarmFiles || files % kWarmProbeEvery == 0;
}

void DirectoryPrefetcher::record_miss(int descriptor, std::int64_t now_ms) {
  files_since_miss_.set(0);
  // This is isolated even with one thread, since the program may have a lock on any neighbour.
  run_isolated(descriptor, [&] {
    if (follow(descriptor)) active_until_ms_.set(now_ms + kTimeoutMs);
  });
}

/// Prefetches the file's neighbours. Returns false unless its folder is one that was listed.
bool DirectoryPrefetcher::follow(int descriptor) {
  std::array<char, PATH_MAX> path;
  const long length =
      ::syscall(SYS_readlinkat, AT_FDCWD, PathBuilder("/proc/thread-self/fd/", descriptor).get(),
                path.data(), path.size() - 1);
  const std::size_t slash = std::string_view(path.data(), std::max(length, 0L)).rfind('/');
  if (slash == std::string_view::npos) return false;
  path[slash + 1] = '\0';
  struct stat info {};
  if (!raw_stat(path.data(), info)) return false;
  const std::uint64_t identity = identity_of(info);
  Folder& entry = folders_[identity % folders_.size()];
  if (entry.identity.get() != identity) return false;
  if (entry.missed.get()) {
    // A backup program may have taken care not to touch the folder's time. Only its owner can.
    const RawFile untouched(path.data(), O_DIRECTORY | O_NOATIME);
    const RawFile plain(untouched ? nullptr : path.data(), O_DIRECTORY);
    const int folder = (untouched ? untouched : plain).get();
    entry.next_entry.set(fetch_batch(folder, entry.next_entry.get(), info.st_dev));
  }
  entry.missed.set(true);
  return true;
}

}  // namespace libception::shim
