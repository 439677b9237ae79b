#include "storage/journal_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace rocketnet::storage {
namespace {

/// The number in `name`, if `name_of` would give that very name for it, or else 0.
std::uint64_t number_in(std::string_view name, std::string (*name_of)(std::uint64_t)) {
  const std::string_view digits = name.substr(name.find('-') + 1);
  std::uint64_t number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return name_of(number) == name ? number : 0;
}

}  // namespace

std::string segment_name(std::uint64_t number) { return fmt::format("log-{:010}", number); }
std::string snapshot_name(std::uint64_t number) { return fmt::format("snapshot-{:010}", number); }

Result<JournalFiles> list_journal(const Folder& folder) {
  const Result<std::vector<std::string>> names = folder.list();
  if (!names) return fail(names.error());
  JournalFiles files;
  for (const std::string& name : *names) {
    std::string_view stem = name;
    if (stem.ends_with(kTemporarySuffix)) stem.remove_suffix(kTemporarySuffix.size());
    const std::uint64_t segment = number_in(stem, segment_name);
    const std::uint64_t snapshot = number_in(stem, snapshot_name);
    if (segment == 0 && snapshot == 0) continue;
    if (stem != name) {
      files.temporaries.push_back(name);
    } else if (segment != 0) {
      files.segments.push_back(segment);
    } else {
      files.snapshots.push_back(snapshot);
    }
  }
  std::ranges::sort(files.segments);
  std::ranges::sort(files.snapshots);
  return files;
}

Result<void> remove_files_before(const Folder& folder, std::uint64_t number) {
  const Result<JournalFiles> files = list_journal(folder);
  if (!files) return fail(files.error());
  Result<void> removed;
  for (const std::uint64_t old : files->snapshots) {
    if (removed && old < number) removed = folder.remove(snapshot_name(old));
  }
  for (const std::uint64_t old : files->segments) {
    if (removed && old < number) removed = folder.remove(segment_name(old));
  }
  return removed;
}

}  // namespace rocketnet::storage
