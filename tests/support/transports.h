#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "rocketnet/options.h"
#include "sim/simulation.h"
#include "support/files.h"

/// Runs the `TEST_P`s of a `TransportTest` on some schemes, with names that end in `/shm` and so
/// on:
///
///     ROCKET_TEST_ON(Splice, "shm", "tcp");
///
/// "rdma" and "srdma" are left out unless `$ROCKET_TEST_RDMA_HOST` gives the IP address of a
/// device.
#define ROCKET_TEST_ON(Suite, ...)                                                            \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite);                                       \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(::rocket::test::usable({__VA_ARGS__})), \
                           [](const auto& scheme) { return scheme.param; })
#define ROCKET_TEST_ON_ALL(Suite) ROCKET_TEST_ON(Suite, "shm", "tcp", "tls", "sim", "rdma")
/// Those that reach another process.
#define ROCKET_TEST_ON_REAL(Suite) ROCKET_TEST_ON(Suite, "shm", "tcp", "rdma")

namespace rocket::test {

/// Empty if the tests have no RDMA device.
[[nodiscard]] std::string rdma_host();
/// Whether a connection through that device has atomics.
[[nodiscard]] bool card_has_atomics();
[[nodiscard]] std::vector<std::string> usable(std::vector<std::string> schemes);

/// Somewhere to listen: a new name, or port 0. Connect to the address that the listener reports.
[[nodiscard]] std::string fresh_address(const std::string& scheme);

/// For both ends: `insecure`, since an RDMA address is never loopback, a patient hello, and the
/// test certificate.
[[nodiscard]] rocketnet::NetworkOptions network_options();

/// The flags that give a command the same.
[[nodiscard]] std::vector<std::string> network_flags();

/// A fixture whose parameter is a scheme. On "sim" it holds a simulation, seeded from
/// `$ROCKET_TEST_SEED` or with 1, in which a worker's operations advance only while it polls. On
/// "srdma", which needs a secret, `$ROCKET_SECRET_FILE` gives one to the test and its children.
class TransportTest : public testing::TestWithParam<std::string> {
 protected:
  TransportTest();
  ~TransportTest() override;

  [[nodiscard]] static const std::string& scheme() { return GetParam(); }
  [[nodiscard]] static std::string fresh_address() { return test::fresh_address(scheme()); }
  /// One to listen on again later: over tcp, no other socket can be given its port meanwhile.
  [[nodiscard]] static std::string lasting_address();
  [[nodiscard]] static rocketnet::NetworkOptions network() { return network_options(); }
  /// Null on the real transports.
  [[nodiscard]] sim::Simulation* simulation() const { return simulation_.get(); }

 private:
  std::unique_ptr<sim::Simulation> simulation_;
  std::unique_ptr<TempDir> secret_folder_;
};

}  // namespace rocket::test
