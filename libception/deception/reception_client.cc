#include "deception/reception_client.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "base/fd_message.h"
#include "deception/file_queries.h"
#include "deception/isolated.h"

// Calls that libc would make cancellation points, or that the shim wraps, go through syscall().

namespace libception::shim {
namespace {

/// A socket that lasts for one call.
class CallSocket {
 public:
  CallSocket() : descriptor_(static_cast<int>(::syscall(SYS_socket, AF_UNIX, kType, 0))) {
    if (descriptor_ < 0) return;
    // The socket is moved up, since a signal handler may expect to get the lowest free number.
    const long moved = ::syscall(SYS_fcntl, descriptor_, F_DUPFD_CLOEXEC, kHighDescriptor);
    if (moved >= 0) {
      ::syscall(SYS_close, descriptor_);
      descriptor_ = static_cast<int>(moved);
    }
    inode_ = inode();
  }
  CallSocket(const CallSocket&) = delete;
  CallSocket& operator=(const CallSocket&) = delete;
  ~CallSocket() {
    if (still_ours()) ::syscall(SYS_close, descriptor_);
  }

  [[nodiscard]] int get() const { return descriptor_; }
  /// Whether the number is still this socket. A signal handler may have closed and reused it.
  [[nodiscard]] bool still_ours() const { return inode_ != 0 && inode() == inode_; }

 private:
  static constexpr int kType = SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK;
  static constexpr int kHighDescriptor = 700;

  [[nodiscard]] ino_t inode() const {
    struct stat info {};
    return raw_stat(descriptor_, info) && S_ISSOCK(info.st_mode) ? info.st_ino : 0;
  }

  int descriptor_;
  ino_t inode_ = 0;
};

/// Sends the request with the file, reopened. Reception may keep the file long after the program
/// has closed it, so it never gets the program's own descriptor, whose locks it would keep too.
bool send_with_file(int socket, const Request& request, int descriptor) {
  const RawFile again = reopen(descriptor);
  if (!again) return false;
  rocketnet::internal::FdMessage<Request> message(request, std::array{again.get()});
  return ::syscall(SYS_sendmsg, socket, message.header(), MSG_NOSIGNAL) == sizeof request;
}

}  // namespace

bool ReceptionClient::open(const Settings& settings) {
  void* const page =
      ::mmap(nullptr, sizeof(StatusPage), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return false;
  settings_ = &settings;
  status_ = static_cast<StatusPage*>(page);
  map_status();
  return true;
}

void ReceptionClient::map_status() {
  const char* const path = settings_->status_path.data();
  struct stat info {};
  if (!raw_stat(path, info) || identity_of(info) == mapped_.get()) return;
  run_unobserved(kNoDescriptor, [&] {
    const RawFile file(path, O_NOFOLLOW);
    if (!raw_stat(file.get(), info) || !S_ISREG(info.st_mode) ||
        info.st_size < static_cast<off_t>(sizeof(StatusPage))) {
      return;
    }
    // The mapping keeps this lock, which tells a private Reception that it still has users.
    ::syscall(SYS_flock, file.get(), LOCK_SH | LOCK_NB);
    if (::syscall(SYS_mmap, status_, sizeof(StatusPage), PROT_READ, MAP_SHARED | MAP_FIXED,
                  file.get(), 0L) != -1) {
      mapped_.set(identity_of(info));
    }
  });
}

const StatusPage* ReceptionClient::status(std::int64_t now_ms, SyscallGuard& guard) {
  if (status_->has_heartbeat(now_ms)) return status_;
  if (now_ms < next_search_ms_.get() || !guard.try_acquire()) return nullptr;
  next_search_ms_.set(now_ms + kHeartbeatMs);
  map_status();
  return status_->has_heartbeat(now_ms) ? status_ : nullptr;
}

bool ReceptionClient::await_input(int socket) const {
  const std::int64_t deadline_ms = coarse_now_ms() + status_->max_wait_ms;
  for (;;) {
    pollfd input{.fd = socket, .events = POLLIN, .revents = 0};
    timespec slice{.tv_sec = 0, .tv_nsec = kHeartbeatMs * 1'000'000 / 2};
    const long ready = ::syscall(SYS_ppoll, &input, 1L, &slice, nullptr, 0L);
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) return false;
    const std::int64_t now_ms = coarse_now_ms();
    if (now_ms >= deadline_ms || !status_->has_heartbeat(now_ms) || !is_working()) return false;
  }
}

Reply ReceptionClient::request_read(int descriptor, const Request& request) {
  if (coarse_now_ms() < next_call_ms_.get()) return {};
  Reply reply;
  run_unobserved(descriptor, [&] {
    reply = holds_lock(descriptor) ? Reply{.code = ReplyCode::kIgnored} : call(descriptor, request);
  });
  return reply;
}

Reply ReceptionClient::call(int descriptor, const Request& request) {
  const CallSocket socket;
  Reply reply;
  if (::syscall(SYS_connect, socket.get(), &settings_->socket, sizeof settings_->socket) == 0 &&
      send_with_file(socket.get(), request, descriptor) && await_input(socket.get()) &&
      socket.still_ours() &&
      ::syscall(SYS_recvfrom, socket.get(), &reply, sizeof reply, MSG_DONTWAIT, nullptr, nullptr) ==
          sizeof reply &&
      reply.magic == kMagic) {
    return reply;
  }
  // A failure, such as a socket that this user may not open, will not pass at once, so back off.
  next_call_ms_.set(coarse_now_ms() + kHeartbeatMs);
  return {};
}

}  // namespace libception::shim
