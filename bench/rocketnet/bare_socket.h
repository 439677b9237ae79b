#pragma once

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "common/stream.h"
#include "rocketnet/address.h"

namespace rocket::bench {

template <class Status>
Status checked(Status status, const char* call) {
  if (status < 0) give_up(std::string(call) + ": " + std::generic_category().message(errno));
  return status;
}

/// Connected once made. It lasts as long as the program.
class Socket {
 public:
  Socket(const std::string& address, bool listens) {
    const auto endpoint = must(rocketnet::parse_address(address)).front();
    if (endpoint.scheme != "tcp") give_up("the address must be tcp://HOST:PORT");
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    const std::string port = std::to_string(endpoint.port);
    if (const int cause = ::getaddrinfo(endpoint.host.c_str(), port.c_str(), &hints, &found)) {
      give_up(address + ": " + ::gai_strerror(cause));
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> place(found, ::freeaddrinfo);
    fd_ = checked(::socket(place->ai_family, SOCK_STREAM, 0), "socket");
    if (listens) {
      set(SOL_SOCKET, SO_REUSEADDR, 1);
      set(SOL_SOCKET, SO_RCVTIMEO, timeval{.tv_sec = kTimeout.count(), .tv_usec = 0});
      checked(::bind(fd_, place->ai_addr, place->ai_addrlen), "bind");
      checked(::listen(fd_, 1), "listen");
      announce_ready(address);
      ::close(std::exchange(fd_, checked(::accept(fd_, nullptr, nullptr), "accept")));
    } else {
      checked(::connect(fd_, place->ai_addr, place->ai_addrlen), "connect");
    }
    set(IPPROTO_TCP, TCP_NODELAY, 1);
  }

  void send(Bytes message) const {
    while (!message.empty()) {
      const auto sent = checked(::send(fd_, message.data(), message.size(), MSG_NOSIGNAL), "send");
      message = message.subspan(sent);
    }
  }

  void receive(MutableBytes into) const {
    constexpr std::uint64_t kMaxTries = 200'000'000;  // About a minute, with no clock to read.
    for (std::uint64_t tries = 0; !into.empty(); ++tries) {
      const ssize_t got = ::recv(fd_, into.data(), into.size(), MSG_DONTWAIT);
      if (got == 0 || tries == kMaxTries) give_up("the peer has gone");
      if (got > 0 || errno != EAGAIN) into = into.subspan(checked(got, "recv"));
    }
  }

  [[nodiscard]] int descriptor() const { return fd_; }

 private:
  template <class Value>
  void set(int level, int name, Value value) const {
    checked(::setsockopt(fd_, level, name, &value, sizeof value), "setsockopt");
  }

  int fd_ = -1;
};

}  // namespace rocket::bench
