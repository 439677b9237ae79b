#include "reception/options.h"

#include <fmt/core.h>

#include <array>

#include "base/parsers.h"
#include "base/text.h"
#include "common/protocol.h"
#include "common/system.h"
#include "reception/storage.h"
#include "rocketnet/log.h"

namespace libception {
namespace {

namespace fs = std::filesystem;
using rocketnet::format_size;
using rocketnet::into;
using rocketnet::quote;
using rocketnet::internal::appending;
using rocketnet::internal::folded;

constexpr std::array<std::string_view, 4> kModeNames{"both", "serialize", "prefetch", "observe"};

/// Wraps `parse` so that it refuses values outside a range, which `range` describes.
template <class Parser, class T>
auto within(Parser parse, T least, T most, std::string range) {
  return [=](std::string_view text) -> Result<T> {
    Result<T> value = parse(text);
    if (!value || (*value >= least && *value <= most)) return value;
    return fail(Errc::kInvalidArgument, fmt::format("{} is not from {}", quote(text), range));
  };
}

auto size_within(std::size_t least, std::size_t most) {
  return within(rocketnet::parse_size, least, most,
                format_size(least) + " to " + format_size(most));
}

Result<Duration> parse_wait(std::string_view text) {
  return within(rocketnet::parse_duration, Duration(0), Duration(std::chrono::minutes(10)),
                "0 to 10m")(text);
}

Result<std::size_t> parse_largest_window(std::string_view text) {
  return size_within(kGranule, kLargestWindow)(text).map(
      [](std::size_t bytes) -> std::size_t { return round_up(bytes, kGranule); });
}

Result<std::size_t> parse_window(std::string_view text) {
  return folded(text) == "adaptive" ? Result<std::size_t>(0) : parse_largest_window(text);
}

Result<std::size_t> parse_percentage(std::string_view text) {
  text = rocketnet::internal::trim(text);
  if (text.ends_with('%')) text.remove_suffix(1);
  return rocketnet::parse_count_within(text, 1, 100);
}

/// Parses a folder into the form in which the kernel names its files: absolute, and without links.
Result<std::string> parse_folder(std::string_view text) {
  std::error_code error;
  const fs::path folder = fs::canonical(text, error);
  if (!error) return folder.string();
  return fail(Errc::kInvalidArgument,
              fmt::format("{}: {}; name a folder that exists", quote(text), error.message()));
}

/// Takes "sda", "/dev/sda" or a link to it, such as "/dev/mapper/video".
Result<std::string> parse_device(std::string_view text) {
  std::error_code error;
  const fs::path typed(rocketnet::internal::trim(text));
  const fs::path name = (typed.is_absolute() ? fs::canonical(typed, error) : typed).filename();
  if (!name.empty() && fs::exists("/sys/class/block" / name / "dev", error)) return name.string();
  return fail(Errc::kInvalidArgument, quote(text) + " is not a block device; lsblk lists them");
}

/// Returns the host's memory, or the lowest limit of the cgroups that are charged for our caching.
std::uint64_t usable_memory() {
  std::uint64_t bytes = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  const std::string groups = "\n" + read_text("/proc/self/cgroup") + "\n";
  const auto apply = [&](std::string_view mark, const fs::path& root, const char* limit_name) {
    const std::size_t found = groups.find(mark);
    if (found == std::string::npos) return;
    const std::size_t begin = found + mark.size();
    for (fs::path group = groups.substr(begin, groups.find('\n', begin) - begin);;
         group = group.parent_path()) {
      if (const auto limit = read_number(root / group / limit_name)) bytes = std::min(bytes, limit);
      if (!group.has_relative_path()) break;
    }
  };
  apply("\n0::/", "/sys/fs/cgroup", "memory.max");
  apply("\n0::/", "/sys/fs/cgroup", "memory.high");
  apply(":memory:/", "/sys/fs/cgroup/memory", "memory.limit_in_bytes");
  return bytes;
}

}  // namespace

std::uint64_t memory_limit(const Options& options) {
  return options.memory != 0 ? options.memory : usable_memory() / 4;
}

Result<void> check_options(const Options& options) {
  const auto refuse = [](std::string text) {
    return fail(Errc::kInvalidArgument, std::move(text));
  };
  if (const std::uint64_t usable = usable_memory(); options.memory > usable) {
    return refuse(
        fmt::format("--memory {} is more than the {} that this host or cgroup has; lower it",
                    format_size(options.memory), format_size(usable)));
  }
  if (const std::uint64_t limit = memory_limit(options); options.window > limit) {
    return refuse(fmt::format("a --window of {} does not fit in the --memory of {}; change either",
                              format_size(options.window), format_size(limit)));
  }
  for (const std::string& device : options.devices) {
    const auto volume = resolve_volume_at(fs::path("/sys/class/block") / device);
    if (options.solid_state || !volume || volume->rotational) continue;
    return refuse(fmt::format(
        "--device {} does not rotate, and so would be left alone; add --solid-state, or drop it",
        quote(device)));
  }
  return {};
}

std::string_view name_of(Mode mode) { return kModeNames.at(static_cast<std::size_t>(mode)); }

Result<Mode> parse_mode(std::string_view text) {
  return rocketnet::internal::one_of<Mode>(kModeNames)(text);
}

void add_settings(rocketnet::Settings& settings, Options& options) {
  settings.insert(
      settings.end(),
      {{"mode", "MODE", "both (default), serialize, prefetch or observe",
        into(options.mode, parse_mode)},
       {"window", "SIZE", "Fetch this much at a time, or adaptive (default)",
        into(options.window, parse_window)},
       {"max-window", "SIZE", "The most that an adaptive window grows to (default 16M)",
        into(options.max_window, parse_largest_window)},
       {"memory", "SIZE", "The most to hold fetched and unread (default a quarter of memory)",
        into(options.memory, size_within(rocketnet::kMiB, std::size_t{1} << 50))},
       {"early-fetch", "on|off", "Fetch a stream's next window if the disk is free (default on)",
        into(options.early_fetch, rocketnet::parse_switch)},
       {"walks", "on|off", "Fetch a folder's small files for a program that walks it (default on)",
        into(options.walks, rocketnet::parse_switch)},
       {"small-read", "SIZE", "Reads that run no further than this are not widened (default 64K)",
        into(options.small_read, size_within(0, kSmallFile))},
       {"small-share", "PERCENT", "Of a busy disk's time, for small reads to go first (default 7)",
        into(options.small_share, parse_percentage)},
       {"depth", "N", "Windows that a device reads at once (default one for each of its disks)",
        rocketnet::count_into(options.depth, 1, 256)},
       {"deadline", "TIME", "A read yields to none that came this much later (default 3s)",
        into(options.deadline, parse_wait)},
       {"max-wait", "TIME", "A program waits this long for its turn at most (default 10s)",
        into(options.max_wait, parse_wait)},
       {"solid-state", "", "Act on disks that say they do not seek, too",
        into(options.solid_state, rocketnet::parse_switch)},
       {"path", "FOLDER", "Act only on files below this; may be repeated",
        appending(options.paths, parse_folder), true},
       {"device", "NAME", "Act only on this disk, partition or array; may be repeated",
        appending(options.devices, parse_device), true}});
}

}  // namespace libception
