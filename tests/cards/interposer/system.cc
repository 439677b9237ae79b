#include "cards/interposer/system.h"

#include <dlfcn.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <string_view>
#include <thread>

namespace rocket::cards {

void* real_symbol(const char* name) {
  // Unlike RTLD_NEXT, a handle gives a symbol's default version, however the library was loaded.
  const char* const file =
      std::string_view(name).starts_with("rdma_") ? "librdmacm.so.1" : "libibverbs.so.1";
  void* const library = ::dlopen(file, RTLD_NOW);
  void* const symbol = library == nullptr ? nullptr : ::dlsym(library, name);
  if (symbol == nullptr) die(std::string("cannot find ") + name + " in " + file);
  return symbol;
}

void die(const std::string& message) {
  (void)std::fprintf(stderr, "librocket_cards: %s\n", message.c_str());
  ::_exit(2);
}

void run_in_background(std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(std::move(body)).detach();
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

bool is_readable(int fd) {
  pollfd watched{.fd = fd, .events = POLLIN};
  return ::poll(&watched, 1, 0) > 0;
}

}  // namespace rocket::cards
