#include "cli/stop_signal.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>

#include "rocketnet/events.h"

namespace rocket::cli {
namespace {

int open_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGTERM);
  ::sigaddset(&signals, SIGINT);
  const int descriptor = ::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
  if (descriptor < 0) {
    throw rocketnet::Exception(
        {rocketnet::Errc::kSystem,
         "cannot watch for signals: " + std::generic_category().message(errno)});
  }
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return descriptor;
}

}  // namespace

StopSignal::StopSignal() : descriptor_(open_signals()) {}

StopSignal::~StopSignal() { ::close(descriptor_); }

bool StopSignal::wait(rocketnet::Duration timeout) const {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(timeout);
  const timespec limit{.tv_sec = seconds.count(), .tv_nsec = (timeout - seconds).count()};
  pollfd input{.fd = descriptor_, .events = POLLIN, .revents = 0};
  return ::ppoll(&input, 1, &limit, nullptr) > 0;
}

void StopSignal::serve(rocketnet::Worker& worker) const {
  bool stopped = false;
  const rocketnet::Watch watch(worker, descriptor_, [&](rocketnet::Readiness) { stopped = true; });
  while (!stopped) worker.poll(std::chrono::hours(1));
}

}  // namespace rocket::cli
