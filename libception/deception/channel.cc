#include "deception/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "common/fd_message.h"
#include "deception/inquiries.h"
#include "deception/isolated.h"

// Calls that libc would make cancellation points, or that the shim wraps, go through syscall().

namespace libception::shim {
namespace {

/// A socket for the length of one call.
class CallSocket {
 public:
  CallSocket() : descriptor_(static_cast<int>(::syscall(SYS_socket, AF_UNIX, kType, 0))) {
    if (descriptor_ < 0) return;
    // The lowest free number is the one that a signal handler expects to get next.
    const long moved = ::syscall(SYS_fcntl, descriptor_, F_DUPFD_CLOEXEC, kOutOfTheWay);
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
  /// While we waited, a signal handler may have closed the number and used it again.
  [[nodiscard]] bool still_ours() const { return inode_ != 0 && inode() == inode_; }

 private:
  static constexpr int kType = SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK;
  static constexpr int kOutOfTheWay = 700;

  [[nodiscard]] ino_t inode() const {
    struct stat about {};
    return look_at(descriptor_, about) && S_ISSOCK(about.st_mode) ? about.st_ino : 0;
  }

  int descriptor_;
  ino_t inode_ = 0;
};

/// Reception may keep the file long after the program has closed it, above all if it is stopped.
/// So it never gets the program's own descriptor, whose locks it would keep too.
bool send_with_file(int socket, const Request& request, int descriptor) {
  const OwnFile again = reopen(descriptor);
  if (!again) return false;
  FdMessage parcel(request);
  parcel.attach(again.get());
  return ::syscall(SYS_sendmsg, socket, parcel.header(), MSG_NOSIGNAL) == sizeof request;
}

}  // namespace

bool Channel::open(const Settings& settings) {
  void* const page = ::mmap(nullptr, sizeof(Status), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return false;
  settings_ = &settings;
  status_ = static_cast<Status*>(page);
  map_status();
  return true;
}

void Channel::map_status() {
  const char* const path = settings_->status_path.data();
  struct stat about {};
  if (!look_at(path, about) || identity_of(about) == mapped_.get()) return;
  unnoticed(kNoDescriptor, [&] {
    const OwnFile file(path, O_NOFOLLOW);
    if (!look_at(file.get(), about) || !S_ISREG(about.st_mode) ||
        about.st_size < static_cast<off_t>(sizeof(Status))) {
      return;
    }
    // The mapping keeps this lock, which tells a private Reception that it still has users.
    ::syscall(SYS_flock, file.get(), LOCK_SH | LOCK_NB);
    if (::syscall(SYS_mmap, status_, sizeof(Status), PROT_READ, MAP_SHARED | MAP_FIXED, file.get(),
                  0L) != -1) {
      mapped_.set(identity_of(about));
    }
  });
}

const Status* Channel::status(std::int64_t now_ms, Permit& permit) {
  if (status_->beating(now_ms)) return status_;
  if (now_ms < next_search_ms_.get() || !permit.take()) return nullptr;
  next_search_ms_.set(now_ms + kBeatMs);
  map_status();
  return status_->beating(now_ms) ? status_ : nullptr;
}

bool Channel::await_input(int socket) const {
  const std::int64_t deadline_ms = coarse_now_ms() + status_->max_wait_ms;
  for (;;) {
    pollfd input{.fd = socket, .events = POLLIN, .revents = 0};
    timespec slice{.tv_sec = 0, .tv_nsec = kBeatMs * 1'000'000 / 2};
    const long ready = ::syscall(SYS_ppoll, &input, 1L, &slice, nullptr, 0L);
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) return false;
    const std::int64_t now_ms = coarse_now_ms();
    if (now_ms >= deadline_ms || !status_->beating(now_ms) || !is_working()) return false;
  }
}

Reply Channel::ask(int descriptor, const Request& request) {
  if (coarse_now_ms() < next_call_ms_.get()) return {};
  Reply reply;
  unnoticed(descriptor, [&] {
    reply = holds_lock(descriptor) ? Reply{.answer = Answer::kIgnored} : call(descriptor, request);
  });
  return reply;
}

Reply Channel::call(int descriptor, const Request& request) {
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
  // Whatever is wrong, such as a socket that this user may not open, will not pass at once.
  next_call_ms_.set(coarse_now_ms() + kBeatMs);
  return {};
}

}  // namespace libception::shim
