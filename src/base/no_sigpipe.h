#pragma once

#include <cerrno>
#include <csignal>
#include <ctime>

namespace rocketnet::internal {

/// Blocks SIGPIPE on this thread for a scope. `splice` and `sendfile` have no MSG_NOSIGNAL, and a
/// library must leave the process's handlers alone.
class NoSigpipe {
 public:
  NoSigpipe() {
    ::sigemptyset(&sigpipe_);
    ::sigaddset(&sigpipe_, SIGPIPE);
    ::pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
  }
  NoSigpipe(const NoSigpipe&) = delete;
  NoSigpipe& operator=(const NoSigpipe&) = delete;
  ~NoSigpipe() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

  void discard_pending() const {
    const int cause = errno;
    const timespec now{};
    ::sigtimedwait(&sigpipe_, nullptr, &now);
    errno = cause;
  }

 private:
  sigset_t sigpipe_{};
  sigset_t before_{};
};

}  // namespace rocketnet::internal
