#include "cli/stop_signal.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "base/system.h"
#include "rocketnet/events.h"
#include "rocketnet/log.h"
#include "rocketnet/reload.h"

namespace rocket::cli {
namespace {

using rocketnet::internal::Fd;

Fd owned(int descriptor) {
  if (descriptor >= 0) return Fd(descriptor);
  throw rocketnet::Exception(rocketnet::internal::system_error("cannot watch for signals"));
}

Fd open_signals(StopSignal::Role role) {
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGTERM);
  ::sigaddset(&signals, SIGINT);
  if (role == StopSignal::Role::kServer) ::sigaddset(&signals, SIGHUP);
  Fd descriptor = owned(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return descriptor;
}

void reload_and_report() {
  using rocketnet::LogLevel;
  if (rocketnet::reload()) return rocketnet::log(LogLevel::kInfo, "reloaded on SIGHUP");
  rocketnet::log(LogLevel::kError, "reloaded only in part; fix the files and send SIGHUP again");
}

}  // namespace

/// Takes signals on a thread of its own, whatever the command is busy with. The kernel would merge
/// two of a kind that waited together.
class StopSignal::Receiver {
 public:
  explicit Receiver(Role role) : signals_(open_signals(role)), thread_([this] { receive(); }) {}

  ~Receiver() {
    ::eventfd_write(quit_.get(), 1);
    thread_.join();
  }

  [[nodiscard]] int descriptor() const { return stopped_.get(); }
  [[nodiscard]] int count() const { return count_; }

  bool wait(rocketnet::Duration timeout, int signals) {
    if (timeout <= rocketnet::Duration::zero()) return count_ >= signals;
    std::unique_lock lock(mutex_);
    return counted_.wait_until(lock, rocketnet::deadline_after(timeout),
                               [&] { return count_ >= signals; });
  }

 private:
  void receive() {
    ::pthread_setname_np(::pthread_self(), "rocket-signals");
    std::array<pollfd, 2> watched{{{signals_.get(), POLLIN, 0}, {quit_.get(), POLLIN, 0}}};
    while (watched[1].revents == 0) {
      ::poll(watched.data(), watched.size(), -1);
      signalfd_siginfo signal{};
      if (::read(signals_.get(), &signal, sizeof signal) <= 0) continue;
      if (signal.ssi_signo == SIGHUP) {
        reload_and_report();
        continue;
      }
      const std::lock_guard lock(mutex_);
      ++count_;
      ::eventfd_write(stopped_.get(), 1);
      counted_.notify_all();
    }
  }

  const Fd signals_;
  const Fd stopped_ = owned(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  const Fd quit_ = owned(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  std::mutex mutex_;
  std::condition_variable counted_;
  std::atomic<int> count_{0};
  std::thread thread_;
};

StopSignal::StopSignal(Role role) : receiver_(std::make_unique<Receiver>(role)) {}

StopSignal::~StopSignal() = default;

int StopSignal::descriptor() const { return receiver_->descriptor(); }

int StopSignal::count() const { return receiver_->count(); }

bool StopSignal::wait(rocketnet::Duration timeout, int signals) const {
  return receiver_->wait(timeout, signals);
}

void StopSignal::serve(rocketnet::Worker& worker) const {
  bool stopped = false;
  const rocketnet::Watch watch(worker, descriptor(), [&](rocketnet::Readiness) { stopped = true; });
  while (!stopped) worker.poll(std::chrono::hours(1));
}

}  // namespace rocket::cli
