#pragma once

#include <fmt/core.h>

#include <cstdlib>
#include <string>

#include "cards/cards.h"
#include "rocketnet/log.h"
#include "rocketnet/pair.h"
#include "support/process.h"

/// These tests need the interposer and the guest's two devices, so a real card does not run them.
#define ROCKET_TEST_IN_GUEST(Suite)                                                                \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite);                                            \
  INSTANTIATE_TEST_SUITE_P(                                                                        \
      , Suite, testing::ValuesIn(std::vector<std::string>(second_card().empty() ? 0 : 1, "rdma")), \
      [](const auto& scheme) { return scheme.param; })

namespace rocket::test {

/// The address of the guest's second device.
inline std::string second_card() {
  const char* const host = std::getenv("RDMA_VM_ADDR2");
  return host == nullptr ? "" : host;
}

/// `full` with `$ROCKET_TEST_FULL_SIZE` set, as for the figures in docs/rdma.md.
inline std::size_t sized(std::size_t full, std::size_t quick) {
  return std::getenv("ROCKET_TEST_FULL_SIZE") == nullptr ? quick : full;
}

/// Replaces this process's cards with ones of these profiles. The transport looks at a card once,
/// so the old ones have to be removed.
inline void install_cards(const std::string& profiles) {
  for (const char* step : {"clear-faults", "remove", "restore"}) cards::command(step);
  cards::set_profiles(profiles);
  cards::command("reset-counters");
}

/// The environment of a child that has cards of these profiles.
inline ProcessOptions with_cards(const std::string& profiles, const std::string& control = {}) {
  return {.environment = {"LD_PRELOAD=" + built("tests/librocket_cards.so"),
                          "ROCKET_CARD=" + profiles, "ROCKET_CARD_CONTROL=" + control}};
}

class CardTest : public PairTest {
 protected:
  void SetUp() override {
    set_log_level(LogLevel::kError);  // Each test removes the cards of the one before.
    install_cards("");
  }
  void TearDown() override { set_log_level(LogLevel::kWarning); }

  void open_on(const std::string& profiles) {
    install_cards(profiles);
    open(fresh_address());
  }

  /// Returns once the client knows every key that the server has given out or revoked.
  void await_grants() {
    const std::size_t before = client.messages.size();
    post(server, Op::send({}));
    await([&] { return client.messages.size() > before; });
  }
};

}  // namespace rocket::test
