#pragma once

#include <malloc.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/ip.h"
#include "base/system.h"
#include "support/waiting.h"

// Many bare connections at once, and what they cost the test's own process.

/// Skips a test if the process may not have both ends of a thousand connections.
#define CROWD_NEEDS_DESCRIPTORS() \
  if (!::rocket::test::allow_descriptors(4096)) GTEST_SKIP() << "ulimit -Hn is below 4096"

// NOLINTNEXTLINE(*-reserved-identifier,*-identifier-naming,cert-*): the sanitizers' own name.
extern "C" [[gnu::weak]] std::size_t __sanitizer_get_current_allocated_bytes();

namespace rocket::test {

using Crowd = std::vector<rocketnet::internal::Fd>;

inline bool allow_descriptors(rlim_t count) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::max(limit.rlim_cur, count);
  return ::setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

/// What is allocated now, by all threads.
inline std::size_t heap_bytes() {
  if (__sanitizer_get_current_allocated_bytes != nullptr) {
    return __sanitizer_get_current_allocated_bytes();
  }
  const auto heap = ::mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

/// Connects to the loopback port at the end of `address`. Each connection sends as much of `bytes`
/// as is taken at once, and reads nothing.
inline Crowd connect_crowd(const std::string& address, std::size_t count, std::string_view bytes,
                           const Workers& workers = {}) {
  const auto port = static_cast<std::uint16_t>(std::stoi(address.substr(address.rfind(':') + 1)));
  auto place = rocketnet::internal::to_socket_address({"tcp", "127.0.0.1", port});
  Crowd crowd;
  while (crowd.size() < count) {
    const int socket = crowd.emplace_back(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)).get();
    if (::connect(socket, place.get(), place.length) != 0) {
      throw rocketnet::Exception(rocketnet::internal::system_error("cannot connect"));
    }
    ::send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    for (rocketnet::Worker* const worker : workers) worker->poll();
  }
  return crowd;
}

/// How many the server has hung up on, as far as their unread input lets that show.
inline std::ptrdiff_t count_closed(const Crowd& crowd) {
  return std::ranges::count_if(crowd, [](const rocketnet::internal::Fd& socket) {
    pollfd state{socket.get(), POLLRDHUP, 0};
    return ::poll(&state, 1, 0) > 0;
  });
}

}  // namespace rocket::test
