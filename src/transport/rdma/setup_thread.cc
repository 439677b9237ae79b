#include "transport/rdma/setup_thread.h"

#include <pthread.h>

#include <array>
#include <csignal>
#include <thread>

#include "base/thread.h"

namespace rocketnet::internal {
namespace {

/// Blocks every signal while it lives. A thread that starts meanwhile inherits that, and so never
/// takes a signal that the program waits for elsewhere.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

SetupThread::SetupThread() {
  const SignalsBlocked blocked;
  std::thread([this] {
    ::pthread_setname_np(::pthread_self(), "rdma-setup");
    for (;;) reactor_.poll(std::chrono::hours(1));
  }).detach();
}

Result<void> SetupThread::start() {
  return catch_errors([] {
           return std::array{&for_queues(), &for_regions(), &for_identifiers()};
         })
      .map([](auto) {});
}

SetupThread& SetupThread::for_queues() {
  static auto* const thread = new SetupThread;
  return *thread;
}

SetupThread& SetupThread::for_identifiers() {
  static auto* const thread = new SetupThread;
  return *thread;
}

SetupThread& SetupThread::for_regions() {
  static auto* const thread = new SetupThread;
  return *thread;
}

}  // namespace rocketnet::internal
