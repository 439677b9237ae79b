// Nessie on imitated cards: what it costs them, and what their faults cost it.

#include <thread>

#include "cards/transport/on_card.h"
#include "nessie/rig.h"
#include "server/node_server.h"

namespace nessie::test {
namespace {

class NessieOnCards : public CardTest {
 protected:
  /// Two nodes. The first has no room for large values.
  void start_nodes(const std::array<std::string, 2>& profiles) {
    for (unsigned node = 0; node < 2; ++node) {
      Arguments words{command("nessie"), "serve",    "--listen",
                      peers_[node],      "--peers",  peers_[0] + "," + peers_[1],
                      "--no-shortcut",   "--memory", node == 0 ? "1M" : "16M"};
      for (const std::string& flag : network_flags()) words.push_back(flag);
      nodes_.push_back(
          std::make_unique<Process>(words, with_cards(profiles.at(node), control(node))));
      nodes_.back()->await_line("listening on ");
    }
  }

  /// The values of the first node's keys lie on the second.
  void start_store(const std::string& profiles = {}) {
    start_nodes({profiles, profiles});
    Client writer = connect(peers_[0]);
    for (unsigned i = 0; i < 3; ++i) {
      ASSERT_TRUE(eventually([&] { return writer.put(key_at(0, peers_, i), value_).has_value(); }));
    }
  }

  [[nodiscard]] std::string control(unsigned node) const {
    return folder_.path(std::to_string(node));
  }
  void tell(unsigned node, const std::string& fault) const {
    rocket::cards::Remote(control(node)).command(fault);
  }

  void expect_every_key() {
    std::optional<Client> reader;
    ASSERT_TRUE(eventually([&] {
      auto made = Client::connect(peers_[0], client_options(Mode::kServer));
      if (made) reader = std::move(*made);
      return made.has_value();
    }));
    for (unsigned i = 0; i < 3; ++i) {
      Result<std::string> found;
      EXPECT_TRUE(eventually([&] {
        return !failed_with(found = reader->get(key_at(0, peers_, i)), Errc::kPeerLost);
      }));
      ASSERT_OK(found);
      EXPECT_TRUE(*found == value_);
    }
    for (const auto& node : nodes_) EXPECT_TRUE(node->running()) << node->errors();
  }

  const TempDir folder_;
  const std::vector<std::string> peers_ = fixed_addresses(scheme(), 2);
  const std::string value_ = random_bytes(kMiB);
  std::vector<std::unique_ptr<Process>> nodes_;
};
// In the emulated guest the address sanitizer would make each of these take up to a minute.
#ifdef __SANITIZE_ADDRESS__
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(NessieOnCards);
#else
ROCKET_TEST_IN_GUEST(NessieOnCards);
#endif

TEST_P(NessieOnCards, NoKeyVanishesWhenALiveHostRejectsTheRedial) {
  start_store();
  for (const char* reason : {"10", "12"}) {
    tell(0, std::string("reject-connects 6 ") + reason);
    tell(0, "reset-counters");
    tell(1, "break-connections");
    ASSERT_TRUE(eventually([&] {  // The first node has dialled, and been rejected.
      return rocket::cards::Remote(control(0)).counters().qp_creates >= 3;
    }));
    expect_every_key();
    tell(0, "clear-faults");
  }
}

TEST_P(NessieOnCards, NoKeyVanishesAndNoNodeEndsWhenACardIsReset) {
  start_store();
  for (unsigned node = 0; node < 2; ++node) {
    tell(node, "remove rxe0");
    idle_for(2s);
    tell(node, "restore");
    expect_every_key();
  }
}

TEST_P(NessieOnCards, OnACardWithoutAtomicsTheNodeDoesTheWrites) {
  install_cards("irdma-44");
  const Node node = must(Node::start(node_options(fresh_address())));
  for (const Mode mode : kModes) {
    Client user = connect(node, mode);
    const std::string key = fmt::format("key {}", static_cast<int>(mode));
    must(user.put(key, value_));
    EXPECT_TRUE(must(user.get(key)) == value_);
    must(user.erase(key));
    EXPECT_EQ(must(user.increment(key, 5)), 5);
    EXPECT_EQ(user.statistics().network_atomics, 0U);
  }
}

TEST_P(NessieOnCards, NodesWithoutAtomicsStillLendEachOtherRoom) {
  install_cards("irdma-44");
  start_store("irdma-44");
  expect_every_key();
  // Twice the second node's memory, so the first must also free what it has put there.
  Client user = connect(peers_[0]);
  for (int i = 0; i < 30; ++i) must(user.put(key_at(0, peers_), value_));
}

TEST_P(NessieOnCards, ANodeWithAtomicsPutsNoValueWhereItCouldNeverBeMoved) {
  start_nodes({"", "irdma-44"});
  Client user = connect(peers_[0], Mode::kServer);
  ASSERT_TRUE(eventually([&] { return user.put(key_at(1, peers_), "small").has_value(); }));
  idle_for(1s);  // The nodes have joined each other by now.
  EXPECT_ERROR(user.put(key_at(0, peers_), value_), Errc::kNoMemory);
  EXPECT_OK(user.put(key_at(0, peers_), "small"));
}

TEST_P(NessieOnCards, LargeValuesCauseNoRegistrationOnceWarm) {
  NodeOptions options = node_options(fresh_address());
  options.memory_bytes = 64 * kMiB;
  const Node node = must(Node::start(options));
  ClientOptions uncached = client_options();
  uncached.cache_bytes = 0;
  Client user = must(Client::connect(node.addresses().front(), uncached));
  const auto put_and_get = [&](std::size_t bytes, std::size_t rounds) {
    const std::string_view value = std::string_view(value_).substr(0, bytes);
    for (std::size_t i = 0; i < rounds; ++i) {
      must(user.put("key", value));
      ASSERT_TRUE(must(user.get("key")) == value);
    }
  };
  put_and_get(kMiB, 3);
  rocket::cards::command("reset-counters");
  const std::size_t rounds = sized(1000, 10);
  put_and_get(64 * kKiB, rounds);
  put_and_get(kMiB, rounds);
  const auto counted = rocket::cards::counters();
  fmt::print("{} gets and puts each of 64 KiB and 1 MiB: {} registrations\n", rounds,
             counted.registrations);
  EXPECT_EQ(counted.registrations, 0U);
  EXPECT_GE(counted.traffic("rxe0").read_bytes, rounds * kMiB);
}

TEST_P(NessieOnCards, ABatchOfGetsRingsOneDoorbellForEachRoundTrip) {
  NodeOptions options = node_options(fresh_address());
  options.grace = 1s;  // A get that outlasts it checks its slot again, in a third round trip.
  const Node node = must(Node::start(options));
  ClientOptions uncached = client_options();
  uncached.cache_bytes = 0;
  Client user = must(Client::connect(node.addresses().front(), uncached));
  std::vector<std::string> keys;
  for (int i = 0; i < 32; ++i) {
    keys.push_back(fmt::format("key {}", i));
    must(user.put(keys.back(), value_.substr(0, 256)));
  }
  // A liveness probe, or the return of credit for one, falls into a batch now and then.
  std::uint64_t fewest = UINT64_MAX;
  for (int round = 0; round < 10; ++round) {
    std::vector<Operation> batch;
    std::vector<std::string> values(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i)
      batch.push_back(Operation::get(keys[i], values[i]));
    const std::uint64_t before = rocket::cards::thread_counters().doorbells;
    user.run(batch);
    const std::uint64_t doorbells = rocket::cards::thread_counters().doorbells - before;
    for (const Operation& get : batch) ASSERT_OK(get.result);
    fewest = std::min(fewest, doorbells);
  }
  fmt::print("32 gets: {} doorbells\n", fewest);
  EXPECT_EQ(fewest, 2U);  // One for the slots, and one for the entries.
}

TEST_P(NessieOnCards, NoTurnOfANodeWaitsForTheCardWhileClientsComeAndGo) {
  install_cards("slow");
  NodeOptions options = node_options(fresh_address());
  options.memory_bytes = sized(8 * rocketnet::kGiB, 64 * kMiB);
  const auto node = must(internal::NodeServer::start(server_worker, options));
  const std::size_t clients = sized(100, 10);
  std::atomic<bool> finished = false;
  const std::jthread visitors([&, address = node->addresses().front()] {
    for (std::size_t i = 0; i < clients; ++i) {
      auto visitor = Client::connect(address, client_options());
      EXPECT_OK(visitor.and_then([](Client& it) { return it.put("key", "value"); }));
    }
    finished = true;
  });
  rocket::cards::command("reset-counters");
  const auto deadline = rocketnet::deadline_after(10 * kTimeout);
  while ((!finished || rocket::cards::counters().qp_destroys < 2 * clients) &&
         Clock::now() < deadline) {
    node->poll(10ms);
  }
  const std::uint64_t slow_calls = rocket::cards::thread_counters().slow_calls();
  fmt::print("{} clients of a node of {}: {} slow calls on its thread, and {} on others\n", clients,
             rocketnet::format_size(options.memory_bytes), slow_calls,
             rocket::cards::counters().slow_calls() - slow_calls);
  EXPECT_EQ(slow_calls, 0U);
  EXPECT_GE(rocket::cards::counters().qp_destroys, 2 * clients);
}

}  // namespace
}  // namespace nessie::test
