#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cstring>

#include "common/stats_reply.h"
#include "common/system.h"
#include "control/private_folder.h"
#include "libception/control.h"
#include "rocketnet/log.h"

namespace libception {
namespace {

using rocketnet::quote;

constexpr timeval kTimeout{.tv_sec = 3, .tv_usec = 0};

rocketnet::Failure silent(const std::string& socket) {
  return fail(Errc::kTimeout,
              "the Reception at " + quote(socket) + " does not answer; it may have been stopped");
}

Result<Fd> dial(const std::string& path, int flags = 0) {
  const Result<sockaddr_un> address = socket_address(path);
  if (!address) return fail(address.error());
  Fd socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0));
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    ::setsockopt(socket.get(), SOL_SOCKET, option, &kTimeout, sizeof kTimeout);
  }
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) == 0) {
    return socket;
  }
  if (errno == EAGAIN) return silent(path);
  if (errno == ENOENT || errno == ECONNREFUSED) {
    return fail(Errc::kNotFound, "no Reception is running at " + quote(path) +
                                     "; start `reception`, or use `libception run`");
  }
  if (errno == EACCES) {
    return fail(Errc::kDenied, "this user may not open " + quote(path) + "; join its group");
  }
  return fail(system_error("cannot connect to " + quote(path)));
}

Result<Stats> call(const std::string& path, const Request& request) {
  const Result<Fd> socket = dial(path);
  if (!socket) return fail(socket.error());
  StatsReply report;
  ::send(socket->get(), &request, sizeof request, MSG_NOSIGNAL);
  const ssize_t got = ::recv(socket->get(), &report, sizeof report, 0);
  if (got < 0 && errno == EAGAIN) return silent(path);
  if (got == sizeof(Reply) && report.code == ReplyCode::kRefused) {
    return fail(Errc::kDenied, "only root and Reception's own user may change its mode");
  }
  if (got < static_cast<ssize_t>(kReportHeaderBytes) || report.magic != kMagic ||
      report.mode > static_cast<std::uint64_t>(Mode::kObserve)) {
    return fail(Errc::kProtocol, "the Reception at " + quote(path) +
                                     " hung up; it is of another version, or this user has too "
                                     "many calls waiting");
  }
  Stats stats{static_cast<Mode>(report.mode), report.ignored, report.refused, {}};
  const std::size_t count = (got - kReportHeaderBytes) / sizeof(StatsReply::Device);
  for (const StatsReply::Device& device : std::span(report.devices).first(count)) {
    const char* const name = device.name.data();
    stats.devices.push_back({{name, ::strnlen(name, device.name.size())}, device.counters});
  }
  return stats;
}

std::vector<std::string> private_sockets() {
  std::vector<std::string> sockets;
  for (const char* const parent : kPrivateParents) {
    for (const std::filesystem::path& folder : list_folder(parent)) {
      struct stat info {};
      if (folder.filename().string().starts_with(kPrivatePrefix) &&
          ::lstat(folder.c_str(), &info) == 0 && info.st_uid == ::geteuid() &&
          dial(folder / kPrivateSocket)) {
        sockets.push_back(folder / kPrivateSocket);
      }
    }
  }
  return sockets;
}

}  // namespace

std::string default_socket() {
  const char* const path = std::getenv(kSocketVariable);
  return path == nullptr || *path == '\0' ? kSystemSocket : path;
}

Result<std::string> find_reception() {
  const std::string usual = default_socket();
  const Result<Fd> connection = dial(usual);
  if (connection || connection.error().code() != Errc::kNotFound) return usual;
  const auto sockets = usual == kSystemSocket ? private_sockets() : std::vector<std::string>();
  if (sockets.empty()) return fail(connection.error());
  if (sockets.size() == 1) return sockets.front();
  std::string list;
  for (const std::string& socket : sockets) list += " " + quote(socket);
  return fail(Errc::kInvalidArgument,
              "several Receptions are running; give --socket one of" + list);
}

bool is_serving(const std::string& socket) {
  const Fd file(::open((socket + kStatusSuffix).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  StatusPage status{};
  return ::read(file.get(), &status, sizeof status) == sizeof status &&
         status.has_heartbeat(coarse_now_ms()) && dial(socket, SOCK_NONBLOCK);
}

Result<Stats> read_stats(const std::string& socket) {
  return call(socket, {.opcode = Opcode::kStats});
}

Result<void> set_mode(const std::string& socket, Mode mode) {
  return call(socket, {.opcode = Opcode::kSetMode, .mode = static_cast<std::uint16_t>(mode)})
      .map([](const Stats&) {});
}

}  // namespace libception
