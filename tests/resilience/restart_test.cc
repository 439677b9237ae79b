// Nodes that are asked to stop: in turn, together, and when they cannot be spared.

#include <csignal>
#include <future>

#include "resilience/store.h"

namespace nessie::test {
namespace {

constexpr Scheme kTwoCopies = Scheme::replicated(2);

/// Runs rolling_restart.sh under load. `unprotected` keys are there besides the shape's schemes.
void roll(const Shape& shape, bool unprotected) {
  Store store(shape, own_loopback_address());
  std::string nodes;
  for (const auto& address : fixed_addresses("tcp", shape.data + shape.redundant + shape.spares)) {
    nodes += fmt::format("{},{} ", address, fixed_host_and_port());
    store.expect(address);
  }
  Arguments words{ROLLING_RESTART_SCRIPT, nodes};
  std::ranges::copy(store.serve_command(), std::back_inserter(words));
  Process script(words);
  script.await_line("all started");
  store.open();

  std::vector<Cargo> cargo;
  for (const Scheme one : shape.schemes) {
    cargo.emplace_back(to_string(one), scaled(400, 100)).write(store.client(), one);
  }
  if (unprotected) cargo.emplace_back("unprotected", 100).write(store.client(), {});
  Load load(store);
  load.await_progress();
  script.write_input("\n");
  script.await_line("all restarted");

  const auto status = nessie_command({"status", store.addresses(), "--wait-ready", "60s"});
  EXPECT_TRUE(ends_with(status, 0)) << status.output << script.errors();
  for (const Cargo& one : cargo) EXPECT_TRUE(one.intact(store.client())) << script.errors();
  EXPECT_TRUE(load.finish());
  script.write_input("\n");
  EXPECT_EQ(script.wait(), 0) << script.errors();
}

class Restart : public testing::Test {
  void SetUp() override { ROCKET_NEEDS_ETCD(); }
};

TEST_F(Restart, InTurnLosesNothingOfSixNodesWithACode) {
  roll({.spares = 1, .flags = {"--memory", "16M", "--keys", "5000"}}, true);
}

TEST_F(Restart, InTurnLosesNothingWithoutASpare) {
  roll({.data = 2, .redundant = 1, .spares = 0, .schemes = {Scheme::coded(2, 1), kTwoCopies}},
       false);
}

TEST_F(Restart, InTurnLosesNothingOfAnUnprotectedStoreWithASpare) {
  roll({.data = 1, .redundant = 0, .spares = 1, .schemes = {Scheme{}}}, false);
}

TEST_F(Restart, ANodeThatIsNeededStaysAndServesUntilAnotherHasStarted) {
  Store store("tcp", {.data = 2, .redundant = 1, .spares = 0, .schemes = {kTwoCopies}});
  const Cargo cargo("cargo", 100);
  cargo.write(store.client(), kTwoCopies);
  Process& home = store.holder(0);
  EXPECT_TRUE(eventually([&] { return page(home, "/ready").status == 200; }));
  ASSERT_EQ(store.holder(2).terminate(), 0);
  EXPECT_TRUE(ends_with(nessie_command({"status", store.addresses()}), 3, "0 of 1"));
  EXPECT_TRUE(
      eventually([&] { return contains(page(home, "/ready").body, "redundant 0 is vacant"); }));

  home.signal(SIGTERM);
  EXPECT_CONTAINS(home.await_line("not stopping yet: the rep:2 keys of data 0"), "another node");
  EXPECT_TRUE(cargo.intact(store.client()));
  EXPECT_EQ(page(home, "/health").status, 200);
  EXPECT_EQ(page(home, "/ready").status, 503);

  store.add(fixed_addresses("tcp", 1)[0]);
  EXPECT_EQ(home.wait(), 0);
  store.add(fixed_addresses("tcp", 1)[0]);
  EXPECT_TRUE(cargo.intact(store.client()));
}

TEST_F(Restart, AGetThatIsDiallingWhenTheRoleFallsVacantWaitsForTheNextHolder) {
  Store store("tcp",
              {.data = 2, .redundant = 1, .spares = 0, .schemes = {kTwoCopies}, .lease = 4s});
  const std::string key = store.key_at(0);
  must(store.client().put(key, "value"));
  ClientOptions options = client_options();
  options.network.hello_timeout = kTimeout;
  const std::string other = store.config().roles.at(1).address;
  store.holder(0).stop();  // It accepts connections, and answers none.
  Client client = must(Client::connect(other, options));
  auto value = std::async(std::launch::async, [&] { return client.get(key); });
  EXPECT_TRUE(eventually([&] { return store.config().roles.at(0).address.empty(); }));
  EXPECT_EQ(value.wait_for(500ms), std::future_status::timeout);
  store.add(fixed_addresses("tcp", 1)[0]);
  EXPECT_EQ(value.get(), "value");
}

TEST_F(Restart, UnprotectedKeysWaitForASpareAndASecondSignalGivesThemUp) {
  Store store("tcp", {.data = 2, .redundant = 0, .spares = 0, .schemes = {Scheme{}}});
  const std::string key = store.key_at(0);
  const std::string value = random_bytes(9 * kMiB);  // It is handed over in pieces.
  const Version version = must(store.client().put(key, value));
  Process& first = store.holder(0);
  EXPECT_TRUE(eventually([&] { return contains(page(first, "/ready").body, "no spare"); }));
  first.signal(SIGTERM);
  first.await_line("not stopping yet: its keys under the scheme none would be lost");
  Process& second = store.add(fixed_addresses("tcp", 1)[0]);
  EXPECT_EQ(first.wait(), 0);
  EXPECT_TRUE(store.client().get(key) == value);
  EXPECT_EQ(must(store.client().run(Operation::inspect(key))).version, version);

  second.signal(SIGTERM);
  second.await_line("a second signal");
  EXPECT_EQ(second.terminate(), 3);
  EXPECT_CONTAINS(second.errors(), "has ended although");
}

TEST_F(Restart, ANodeThatDiesWhileHandingOverLosesOnlyUnprotectedKeysAndNoneSilently) {
  Store store("tcp", {.data = 1, .redundant = 1, .spares = 1, .schemes = {kTwoCopies}});
  const Cargo kept("kept", 100);
  const Cargo exposed("exposed", 200, 100 * kKiB);
  kept.write(store.client(), kTwoCopies);
  exposed.write(store.client(), {});
  Process& donor = store.holder(0);
  Process& spare = store.node_at(store.client().status().back().address);
  donor.signal(SIGTERM);
  spare.await_line("role data 0");
  donor.kill();

  EXPECT_TRUE(kept.intact(store.client()));
  const auto found = exposed.read(store.client());
  for (std::size_t i = 0; i < found.size(); ++i) {
    EXPECT_TRUE(found[i] ? *found[i] == exposed.value(i) : found[i].error().code() == Errc::kLost)
        << i;
  }
  exposed.write(store.client(), {});
  EXPECT_TRUE(exposed.intact(store.client()));
}

TEST_F(Restart, OfNodesThatAreStoppedTogetherOnlyAsManyLeaveAsTheSchemeSurvives) {
  Store store("tcp", {.spares = 0, .flags = {"--memory", "16M", "--keys", "5000"}});
  const Cargo cargo("cargo", 200);
  cargo.write(store.client(), kSrs32);
  const std::array nodes{&store.holder(0), &store.holder(1), &store.holder(3)};
  for (const Process* node : nodes) node->signal(SIGTERM);
  const auto staying = [&] { return std::ranges::count_if(nodes, &Process::running); };
  ASSERT_TRUE(eventually([&] { return staying() <= 1; }));
  ASSERT_EQ(staying(), 1);
  (*std::ranges::find_if(nodes, &Process::running))->await_line("would be lost");

  for (const std::string& address : fixed_addresses("tcp", 3)) store.add(address);
  for (Process* node : nodes) EXPECT_EQ(node->wait(), 0);
  EXPECT_TRUE(cargo.intact(store.client()));
}

TEST_F(Restart, ANodeKnowsOfACrashBeforeEtcdDoes) {
  Store store("tcp",
              {.data = 1, .redundant = 1, .spares = 0, .schemes = {kTwoCopies}, .lease = 1h});
  must(store.client().put("key", "value"));
  Process& last_copy = store.holder(1);
  store.kill({0});
  last_copy.signal(SIGTERM);
  last_copy.await_line("not stopping yet: the rep:2 keys of data 0 would be lost");
  EXPECT_EQ(last_copy.terminate(), 3);
}

TEST_F(Restart, AWholeStoreStopsAtOnceEvenWithoutEtcd) {
  Store store("tcp", {.data = 2, .redundant = 1, .spares = 0, .schemes = {kTwoCopies}});
  Cargo("cargo", 50).write(store.client(), {});
  const std::array nodes{&store.holder(0), &store.holder(1), &store.holder(2)};
  store.etcd().process().kill();
  for (const Process* node : nodes) node->signal(SIGTERM);
  for (Process* node : nodes) EXPECT_EQ(node->wait(), 0);
}

TEST_F(Restart, NodesThatHoldNothingLeaveOneByOneAndNoLossIsReported) {
  Store store("tcp", {.data = 1, .redundant = 1, .spares = 0, .schemes = {kTwoCopies}});
  for (Process* node : {&store.holder(0), &store.holder(1)}) EXPECT_EQ(node->terminate(), 0);
  for (const std::string& address : fixed_addresses("tcp", 2)) store.add(address);
  EXPECT_TRUE(ends_with(nessie_command({"status", store.addresses(), "--wait-ready", "60s"}), 0));
}

TEST(RestartWithoutEtcd, ANodeWithKeysStaysUntilAllAreStoppedOrItIsToldTwice) {
  const std::vector<std::string> peers = fixed_addresses("tcp", 4);
  std::vector<std::unique_ptr<Process>> nodes;
  for (const std::string& address : peers) nodes.push_back(serve(address, peers));
  Client client = connect(peers[0]);
  for (const unsigned home : {0, 1, 2}) must(client.put(key_at(home, peers), "value"));
  EXPECT_EQ(nodes[3]->terminate(), 0) << "it has no keys";

  for (const unsigned node : {0, 1}) nodes[node]->signal(SIGTERM);
  for (const unsigned node : {0, 1}) nodes[node]->await_line("this node's keys would be lost");
  EXPECT_OK(client.put(key_at(0, peers), "still served"));
  EXPECT_EQ(nodes[0]->terminate(), 3);
  EXPECT_CONTAINS(nodes[0]->errors(), "are lost");

  EXPECT_TRUE(nodes[1]->running());
  EXPECT_EQ(nodes[2]->terminate(), 0);
  EXPECT_EQ(nodes[1]->wait(), 0);
}

}  // namespace
}  // namespace nessie::test
