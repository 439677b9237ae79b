#include "support/transports.h"

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>

#include "support/addresses.h"
#include "support/certificates.h"
#include "support/waiting.h"

namespace rocket::test {

std::string rdma_host() {
  const char* const host = std::getenv("ROCKET_TEST_RDMA_HOST");
  return host == nullptr ? "" : host;
}

bool card_has_atomics() {
  static const bool kHasAtomics = [] {
    rocketnet::Worker worker;
    const auto listener = must(
        worker.listen(fresh_address("rdma"), [](rocketnet::Connection) {}, {network_options()}));
    return must(worker.connect(listener.address(), {network_options()})).has_atomics();
  }();
  return kHasAtomics;
}

std::vector<std::string> usable(std::vector<std::string> schemes) {
  if (rdma_host().empty()) {
    std::erase_if(schemes, [](const std::string& scheme) { return scheme.ends_with("rdma"); });
  }
  return schemes;
}

std::string fresh_address(const std::string& scheme) {
  static std::atomic<unsigned> count;
  if (scheme == "shm" || scheme == "sim") {
    return fmt::format("{}://test-{}-{}", scheme, ::getpid(), ++count);
  }
  return fmt::format("{}://{}:0", scheme, scheme.ends_with("rdma") ? rdma_host() : "127.0.0.1");
}

rocketnet::NetworkOptions network_options() {
  return {.insecure = true, .hello_timeout = kTimeout, .tls = test_certificate()};
}

std::vector<std::string> network_flags() {
  const auto& tls = test_certificate();
  return {"--insecure", "--hello-timeout", "60s",      "--tls-cert", tls.certificate,
          "--tls-key",  tls.key,           "--tls-ca", tls.authority};
}

std::string TransportTest::lasting_address() {
  return scheme() == "tcp" ? "tcp://" + fixed_host_and_port() : fresh_address();
}

TransportTest::~TransportTest() {
  if (secret_folder_) ::unsetenv("ROCKET_SECRET_FILE");
}

TransportTest::TransportTest() {
  if (scheme() == "srdma") {
    secret_folder_ = std::make_unique<TempDir>();
    ::setenv("ROCKET_SECRET_FILE", secret_folder_->write("secret", "open-sesame-0123").c_str(), 1);
  }
  if (scheme() != "sim") return;
  const char* const seed = std::getenv("ROCKET_TEST_SEED");
  simulation_ = std::make_unique<sim::Simulation>(
      sim::Options{.seed = seed == nullptr ? 1 : rocketnet::must(rocketnet::parse_count(seed)),
                   .steps_per_poll = 16});
}

}  // namespace rocket::test
