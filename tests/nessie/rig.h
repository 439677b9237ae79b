#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "nessie/client.h"
#include "nessie/history.h"
#include "nessie/node.h"
#include "support/addresses.h"
#include "support/process.h"
#include "support/results.h"
#include "support/transports.h"

// Nodes and clients for the tests that use real time. Everything here throws on failure.

/// `ROCKET_TEST_ON` these schemes and "rdma", except under the address sanitizer: in the emulated
/// guest it would make the long tests take minutes.
#ifdef __SANITIZE_ADDRESS__
#define NESSIE_LONG_TEST_ON(Suite, ...) ROCKET_TEST_ON(Suite, __VA_ARGS__)
#else
#define NESSIE_LONG_TEST_ON(Suite, ...) ROCKET_TEST_ON(Suite, __VA_ARGS__, "rdma")
#endif

namespace nessie::test {

using namespace std::chrono_literals;
using namespace rocket::test;  // NOLINT(google-build-using-namespace)
using rocketnet::Clock;
using rocketnet::kKiB;
using rocketnet::kMiB;
using rocketnet::must;

inline constexpr std::array kModes{Mode::kClient, Mode::kHybrid, Mode::kServer, Mode::kAuto};

/// `full`, or `reduced` where everything is many times slower: under a sanitizer, and in the guest.
[[nodiscard]] unsigned scaled(unsigned full, unsigned reduced);

/// False on an RDMA card without atomics, where a node makes its clients' writes.
[[nodiscard]] bool clients_can_write(const std::string& scheme);

/// A small node that offers no shortcut, so that its clients really use `address`.
[[nodiscard]] NodeOptions node_options(const std::string& address,
                                       const std::vector<std::string>& peers = {});
/// A patient client.
[[nodiscard]] ClientOptions client_options(Mode mode = Mode::kClient);
[[nodiscard]] Client connect(const std::string& address, Mode mode = Mode::kClient);
[[nodiscard]] inline Client connect(const Node& node, Mode mode = Mode::kClient) {
  return connect(node.addresses().front(), mode);
}

/// Runs `nessie serve` with the same options as `node_options`, and waits until it listens.
[[nodiscard]] std::unique_ptr<Process> serve(const std::string& address,
                                             const std::vector<std::string>& peers = {},
                                             const Arguments& flags = {});

/// The sum over all nodes, which must be up.
[[nodiscard]] NodeStatistics totals(Client& client);
/// A key whose home is node number `home`; another for each `variant`.
[[nodiscard]] std::string key_at(unsigned home, const std::vector<std::string>& peers,
                                 unsigned variant = 0);

/// Checks what each kind of write does to the expiry of `key`, which must be absent.
void expect_expiries_kept(Client& client, const std::string& key);

/// Runs a chosen move, and fills in its times and answer. `log`, if given, is kept up to date, so
/// that it is true whenever the process is killed.
void play(Client& client, Player& player, Move& move, Event* log = nullptr);

}  // namespace nessie::test
