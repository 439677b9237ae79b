#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "base/text.h"
#include "common/protocol.h"
#include "common/seccomp.h"
#include "common/system.h"
#include "libception/control.h"
#include "reception/storage.h"
#include "rocketnet/log.h"

namespace libception {
namespace {

namespace fs = std::filesystem;
using rocketnet::Finding;
using rocketnet::format_size;
using rocketnet::Verdict;
using rocketnet::internal::printable;

constexpr const char* kShimFile = "/libdeception.so";
constexpr std::uint64_t kTunedReadAhead = 2 << 20;
constexpr std::array<std::string_view, 4> kServers{"nginx", "apache2", "httpd", "lighttpd"};

Finding examine_shim() {
  const Result<std::string> shim = find_shim();
  if (shim) return {Verdict::kOk, "shim", printable(*shim)};
  return {Verdict::kProblem, "shim", std::string(shim.error().message())};
}

Finding examine_reception(const std::string& socket) {
  const Result<Stats> stats = read_stats(socket);
  if (stats) {
    if (const Result<void> health = check_health(socket); !health) {
      return {Verdict::kProblem, "reception", std::string(health.error().message())};
    }
    return {Verdict::kOk, "reception",
            fmt::format("running at {} in mode {}", printable(socket), name_of(stats->mode))};
  }
  const bool absent = stats.error().code() == Errc::kNotFound;
  return {absent ? Verdict::kWarning : Verdict::kProblem, "reception",
          std::string(stats.error().message())};
}

Finding examine_volume(const std::string& subject, const Volume& volume) {
  const std::string info =
      fmt::format("on {}, readahead {}", volume.queue_name(), format_size(volume.read_ahead));
  if (!volume.rotational) {
    return {Verdict::kOk, subject, "not rotational, " + info + ": Libception leaves it alone"};
  }
  Finding finding{Verdict::kOk, subject, "rotational, " + info + ": "};
  finding.detail += volume.read_ahead < kTunedReadAhead
                        ? "Libception will help wherever several streams compete"
                        : "already tuned for streams; Libception will help with early leavers and "
                          "small reads";
  if (volume.disks.front().starts_with("vd") || volume.disks.front().starts_with("xvd")) {
    finding.verdict = Verdict::kWarning;
    finding.remedy = "a virtual disk may say that it rotates when it does not; measure first";
  }
  return finding;
}

Finding examine_path(const std::string& path) {
  const std::string subject = printable(path);
  struct stat info {};
  struct statfs system {};
  if (::stat(path.c_str(), &info) != 0 || ::statfs(path.c_str(), &system) != 0) {
    return {Verdict::kProblem, subject, std::generic_category().message(errno),
            "name a file, folder or block device"};
  }
  if (const auto volume = resolve_volume(S_ISBLK(info.st_mode) ? info.st_rdev : info.st_dev)) {
    return examine_volume(subject, *volume);
  }
  if (system.f_type == TMPFS_MAGIC) {
    return {Verdict::kOk, subject, "in memory: Libception leaves it alone"};
  }
  return {Verdict::kWarning, subject,
          "its disks cannot be told, so Libception will prefetch but not order the reads",
          "for the full gain, use ext4 or XFS on a disk, md or LVM"};
}

void examine_disks(std::vector<Finding>& findings) {
  for (const fs::path& node : list_folder("/sys/block")) {
    if (read_number(node / "size") == 0) continue;
    if (const auto volume = resolve_volume_at(node)) {
      findings.push_back(examine_volume(node.filename(), *volume));
    }
  }
}

/// Returns the numbers on one line of /proc/PID/status.
std::vector<unsigned> numbers_of(const std::string& status, const std::string& label) {
  const std::size_t found = status.find("\n" + label + ":");
  if (found == std::string::npos) return {};
  const std::size_t begin = found + label.size() + 2;
  std::istringstream line(status.substr(begin, status.find('\n', begin) - begin));
  std::vector<unsigned> numbers;
  for (unsigned number = 0; line >> number;) numbers.push_back(number);
  return numbers;
}

bool may_call(const fs::path& process, const struct stat& socket) {
  const std::string status = read_text(process / "status");
  const auto has = [&](const char* label, unsigned id) {
    const std::vector<unsigned> ids = numbers_of(status, label);
    return std::find(ids.begin(), ids.end(), id) != ids.end();
  };
  return (socket.st_mode & S_IWOTH) != 0 || has("Uid", 0) || has("Uid", socket.st_uid) ||
         has("Gid", socket.st_gid) || has("Groups", socket.st_gid);
}

/// Whether the shim is active in a process. It maps its own file as shared for as long as it is.
bool shim_is_working(const std::string& maps) {
  std::istringstream lines(maps);
  for (std::string line; std::getline(lines, line);) {
    if (line.find(" r--s ") != std::string::npos && line.find(kShimFile) != std::string::npos) {
      return true;
    }
  }
  return false;
}

/// Finds the shim by processes' mappings, since the loader silently skips a library it cannot open.
void examine_processes(const std::string& socket_path, std::vector<Finding>& findings) {
  enum class State { kLoaded, kShutOut, kFiltered, kOff, kWithout };
  std::map<std::pair<std::string, State>, std::string> groups;
  struct stat socket {};
  const bool has_socket = ::stat(socket_path.c_str(), &socket) == 0;
  for (const fs::path& process : list_folder("/proc")) {
    if (!rocketnet::parse_count(process.filename().string())) continue;
    const std::string maps = read_text(process / "maps");
    const std::string name = read_text(process / "comm");
    State state = State::kWithout;
    if (shim_is_working(maps)) {
      state = has_socket && !may_call(process, socket) ? State::kShutOut : State::kLoaded;
    } else if (maps.find(kShimFile) != std::string::npos) {
      state = count_seccomp_filters((process / "status").c_str()).value_or(0) > 0 ? State::kFiltered
                                                                                  : State::kOff;
    } else if (maps.empty() ||
               std::find(kServers.begin(), kServers.end(), name) == kServers.end()) {
      continue;
    }
    groups[{printable(name), state}] += " " + process.filename().string();
  }
  for (const auto& [key, pids] : groups) {
    const auto& [name, state] = key;
    if (state == State::kLoaded) {
      findings.push_back({Verdict::kOk, name, "has the shim: process" + pids});
    } else if (state == State::kShutOut) {
      findings.push_back({Verdict::kProblem, name, "has the shim but may not call: process" + pids,
                          "add its user to the socket's group, and restart it"});
    } else if (state == State::kFiltered) {
      findings.push_back(
          {Verdict::kWarning, name,
           "has the shim, which does nothing under its seccomp filter: process" + pids,
           "if it inherits the filter, start it with `libception run`, which tries it"});
    } else if (state == State::kOff) {
      findings.push_back({Verdict::kWarning, name, "has the shim, which is off: process" + pids,
                          "check its LIBCEPTION_ variables, and that it has /proc; a program that "
                          "sandboxes itself cannot be served"});
    } else {
      findings.push_back({Verdict::kWarning, name, "runs without the shim: process" + pids,
                          "start it with `libception run`, or install the systemd drop-in"});
    }
  }
  if (groups.empty()) {
    findings.push_back({Verdict::kWarning, "processes", "none that this user can see has the shim",
                        ::geteuid() == 0 ? "start one with `libception run`" : "look as root"});
  }
}

}  // namespace

std::vector<Finding> examine(const std::string& socket, const std::vector<std::string>& paths) {
  std::vector<Finding> findings{examine_shim(), examine_reception(socket)};
  if (paths.empty()) examine_disks(findings);
  for (const std::string& path : paths) findings.push_back(examine_path(path));
  examine_processes(socket, findings);
  return findings;
}

}  // namespace libception
