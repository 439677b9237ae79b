#include "transport/shm/process_liveness.h"

#include <pthread.h>
#include <sys/syscall.h>

#include <csignal>
#include <future>

#include "base/fork.h"

namespace rocketnet::internal {
namespace {

struct LivenessPage {
  pid_t process = ::getpid();
  Fd file;
  Mapping page;
  std::promise<int> registered;
};

/// Gives this thread a robust list of its own, with the word as its one lock. A pthread mutex would
/// do the same, but the place of its word is private to each libc.
void* hold_futex(void* argument) {
  auto& liveness = *static_cast<LivenessPage*>(argument);
  ::pthread_setname_np(::pthread_self(), "rocket-life");
  auto* const word = reinterpret_cast<std::atomic<std::uint32_t>*>(liveness.page.data());
  word->store(static_cast<std::uint32_t>(::gettid()));
  robust_list_head head{};
  robust_list entry{&head.list};
  head.list.next = &entry;
  head.futex_offset =
      reinterpret_cast<std::intptr_t>(word) - reinterpret_cast<std::intptr_t>(&entry);
  const int cause = ::syscall(SYS_set_robust_list, &head, sizeof head) == 0 ? 0 : errno;
  liveness.registered.set_value(cause);
  while (cause == 0) ::pause();
  return nullptr;
}

int start_holder(LivenessPage& liveness) {
  auto registered = liveness.registered.get_future();
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);  // The program's signals are not for this thread.
  pthread_t thread{};
  const int cause = ::pthread_create(&thread, nullptr, hold_futex, &liveness);
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (cause != 0) return cause;
  ::pthread_detach(thread);
  return registered.get();
}

}  // namespace

Result<const Fd*> ProcessLiveness::own() {
  static LivenessPage* current = nullptr;
  const std::lock_guard lock(process_mutex<LivenessPage>());
  // A forked child inherits its parent's page but not the thread, and needs its own.
  if (current != nullptr && current->process == ::getpid()) return &current->file;

  auto file = create_memory_file("rocket-life", page_bytes());
  auto page = file ? Mapping::create(*file, {.bytes = page_bytes()}) : fail(file.error());
  if (!page) return fail(page.error());
  // Every peer gets this file, and one that could write to it would end the others' connections.
  if (!finish_sealing(*file, true)) file = reopen_read_only(*file);
  if (!file) return fail(file.error());
  auto liveness = std::make_unique<LivenessPage>();
  liveness->file = std::move(*file);
  liveness->page = std::move(*page);
  if (const int cause = start_holder(*liveness); cause != 0) {
    return fail(system_error("cannot start the thread that shows this process alive", cause));
  }
  current = liveness.release();
  return &current->file;
}

Result<ProcessLiveness> ProcessLiveness::watch(const Fd& file) {
  return Mapping::create(file, {.bytes = page_bytes(), .writable = false}).map([](Mapping page) {
    ProcessLiveness liveness;
    liveness.page_ = std::move(page);
    return liveness;
  });
}

}  // namespace rocketnet::internal
