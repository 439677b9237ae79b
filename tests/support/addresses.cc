#include "support/addresses.h"

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>

#include "support/transports.h"

namespace rocket::test {
namespace {

/// Below those that the kernel picks.
unsigned next_port() {
  static std::atomic<unsigned> port = 20000;
  return ++port;
}

std::string fixed_address(const std::string& scheme) {
  if (scheme == "shm") return fresh_address(scheme);
  if (scheme.ends_with("rdma")) return fmt::format("{}://{}:{}", scheme, rdma_host(), next_port());
  return scheme + "://" + fixed_host_and_port();
}

}  // namespace

std::string fixed_host_and_port() {
  const int id = ::getpid();  // Each process has a host of its own.
  return fmt::format("127.{}.{}.{}:{}", 1 + (id >> 16), id >> 8 & 255, id & 255, next_port());
}

std::vector<std::string> fixed_addresses(const std::string& scheme, unsigned count) {
  std::vector<std::string> addresses;
  while (addresses.size() < count) addresses.push_back(fixed_address(scheme));
  return addresses;
}

}  // namespace rocket::test
