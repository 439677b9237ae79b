#include "reception/socket_files.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "rocketnet/log.h"

namespace libception {
namespace {

using rocketnet::Exception;
using rocketnet::quote;

constexpr const char* kLockSuffix = ".lock";

[[noreturn]] void cannot(const char* verb, const std::string& path) {
  const rocketnet::Error error = system_error(std::string("cannot ") + verb + " " + quote(path));
  throw Exception(
      {error.code(), std::string(error.message()) + "; choose another place with --socket"});
}

gid_t group_named(const std::string& name) {
  if (const group* const found = ::getgrnam(name.c_str())) return found->gr_gid;
  const auto number = rocketnet::parse_count(name);
  if (number && *number < static_cast<gid_t>(-1)) return static_cast<gid_t>(*number);
  throw Exception({Errc::kInvalidArgument, "there is no group " + quote(name) + "; add it first"});
}

}  // namespace

SocketFiles::SocketFiles(const SocketOptions& socket_options)
    : socket_path_(socket_options.socket) {
  must(socket_address(socket_path_));
  struct stat info {};
  if (::lstat(socket_path_.c_str(), &info) == 0 && !S_ISSOCK(info.st_mode)) {
    throw Exception({Errc::kInvalidArgument,
                     quote(socket_path_) + " exists and is not a socket; choose another path"});
  }
  lock();
  try {
    listen(socket_options.group);
    map_status();
  } catch (const Exception&) {
    remove_files();
    throw;
  }
}

SocketFiles::~SocketFiles() {
  status_->magic = 0;  // Shims then need not wait for the heartbeat to time out.
  ::munmap(status_, sizeof(StatusPage));
  remove_files();
}

void SocketFiles::remove_files() const {
  for (const char* const suffix : {"", kStatusSuffix, kLockSuffix}) {
    ::unlink((socket_path_ + suffix).c_str());
  }
}

void SocketFiles::lock() {
  const std::string folder = std::filesystem::path(socket_path_).parent_path();
  // This overrides the umask.
  if (::mkdir(folder.c_str(), 0755) == 0) ::chmod(folder.c_str(), 0755);
  const std::string path = socket_path_ + kLockSuffix;
  lock_ = Fd(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!lock_) cannot("create", path);
  if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    throw Exception({Errc::kExists, "another Reception has " + quote(socket_path_) +
                                        "; stop it, or choose another path with --socket"});
  }
}

void SocketFiles::listen(const std::string& group) {
  const sockaddr_un address = must(socket_address(socket_path_));
  const char* const path = socket_path_.c_str();
  ::unlink(path);
  listener_ = Fd(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (::bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    cannot("create", socket_path_);
  }
  if (!group.empty() && ::lchown(path, -1, group_named(group)) != 0) {
    throw Exception(system_error("cannot give the socket to group " + quote(group) +
                                 ", which takes root or a member"));
  }
  if (::chmod(path, group.empty() ? 0666 : 0660) != 0 ||
      ::listen(listener_.get(), SOMAXCONN) != 0) {
    cannot("listen on", socket_path_);
  }
}

void SocketFiles::map_status() {
  // The file is made anew, because shims have the old one mapped and must never see it shrink.
  const std::string path = socket_path_ + kStatusSuffix;
  ::unlink(path.c_str());
  status_file_ = Fd(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (!status_file_ || ::fchmod(status_file_.get(), 0644) != 0) cannot("create", path);
  errno = ::posix_fallocate(status_file_.get(), 0, sizeof(StatusPage));
  if (errno != 0) cannot("fill", path);
  void* const page = ::mmap(nullptr, sizeof(StatusPage), PROT_READ | PROT_WRITE, MAP_SHARED,
                            status_file_.get(), 0);
  if (page == MAP_FAILED) cannot("map", path);
  status_ = static_cast<StatusPage*>(page);
}

bool SocketFiles::has_users() const {
  // Each shim holds a shared lock through its mapping.
  if (::flock(status_file_.get(), LOCK_EX | LOCK_NB) != 0) return true;
  ::flock(status_file_.get(), LOCK_UN);
  return false;
}

void SocketFiles::publish(dev_t device, DeviceState state) {
  for (auto& entry : status_->devices) {
    const std::uint64_t word = entry.load(std::memory_order_relaxed);
    if (word != 0 && word >> 8 != device) continue;
    const std::uint64_t wanted = std::uint64_t{device} << 8 | static_cast<std::uint64_t>(state);
    if (word != wanted) entry.store(wanted, std::memory_order_relaxed);
    return;
  }
}

void SocketFiles::forget_devices() {
  for (auto& entry : status_->devices) entry.store(0, std::memory_order_relaxed);
}

}  // namespace libception
