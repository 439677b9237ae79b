// Nodes that are out of touch but alive: paused, cut off, or without etcd.

#include <sstream>

#include "resilience/store.h"

namespace nessie::test {
namespace {

const Shape kSmallShape{.data = 2, .redundant = 1, .spares = 1, .schemes = {Scheme::replicated(2)}};

std::int64_t now_ns() { return Clock::now().time_since_epoch().count(); }

/// Puts until the key's new home takes it.
void insist(Client& client, const std::string& key, const char* value) {
  ASSERT_TRUE(eventually([&] { return client.put(key, value).has_value(); }));
}

/// A node that has yet to read etcd again leaves a new spare out of the status.
bool becomes_the_spare(Store& store, const std::string& address) {
  return eventually([&] {
    const NodeStatus last = store.client().status().back();
    return last.address == address && last.role == NodeRole::kSpare;
  });
}

class Fencing : public TransportTest {
 protected:
  void SetUp() override { ROCKET_NEEDS_ETCD(); }
};

TEST_P(Fencing, APausedNodeServesNothingStaleAndComesBackAsASpare) {
  Store store(scheme(), kSmallShape);
  const std::string key = store.key_at(0);
  const std::string contested = store.key_at(0);
  must(store.client().put(key, "old"));
  // These sleep through the failover, so all that they know of is the old holder and its memory.
  std::vector<Client> sleepers;
  for (std::size_t i = 0; i < 2 * kModes.size(); ++i) {
    sleepers.push_back(store.connect(kModes[i % kModes.size()]));
    ASSERT_EQ(must(sleepers.back().get(key)), "old");
  }
  Client hasty = store.connect(Mode::kServer, 300ms * scaled(1, 3));
  ASSERT_TRUE(eventually([&] { return hasty.get(key).has_value(); }));
  Load load(store);
  load.await_progress();

  const internal::ClusterConfig before = store.config();
  Process& paused = store.holder(0);
  paused.stop();
  // It will find this request waiting when it wakes.
  EXPECT_FALSE(hasty.run(Operation::put(contested, "late").with_scheme({})));
  store.await_successor(0, before);
  insist(store.client(), key, "new");
  insist(store.client(), contested, "new");
  for (std::size_t i = 0; i < sleepers.size(); ++i) {
    if (i == kModes.size()) paused.resume();
    const Result<std::string> found = sleepers[i].get(key);
    EXPECT_TRUE(!found || *found == "new") << "client " << i << " read " << *found;
  }

  store.await_whole();
  EXPECT_TRUE(becomes_the_spare(store, before.roles[0].address));
  for (Client& sleeper : sleepers) EXPECT_EQ(must(sleeper.get(contested)), "new");
  load.await_progress();
  EXPECT_TRUE(load.finish());
}

TEST_P(Fencing, WithoutEtcdTheStoreStopsWithinALeaseLosesNothingAndResumes) {
  Store store(scheme(), kSmallShape);
  const Cargo unprotected("unprotected", 100);
  unprotected.write(store.client(), {});
  std::vector<Client> clients;
  for (const Mode mode : {Mode::kClient, Mode::kServer}) {
    clients.push_back(store.connect(mode, 200ms * scaled(1, 3)));
    ASSERT_TRUE(eventually([&] { return unprotected.intact(clients.back()); }));
  }
  Load load(store);
  load.await_progress();
  const internal::ClusterConfig before = store.config();

  // A restart gives every lease a new term, and after a pause they have all lapsed.
  const bool restart = scheme() == "tcp";
  restart ? store.etcd().process().kill() : store.etcd().process().stop();
  std::this_thread::sleep_for(store.shape().lease);
  for (Client& client : clients) {
    for (const auto& found : unprotected.read(client)) ASSERT_FALSE(found);
    for (const Operation& put : unprotected.try_write(client, {})) ASSERT_FALSE(put.result);
  }
  restart ? store.etcd().restart() : store.etcd().process().resume();

  load.await_progress();
  store.await_whole();
  EXPECT_TRUE(unprotected.intact(store.client()));
  EXPECT_TRUE(load.finish());
  EXPECT_EQ(store.config().roles, before.roles);
}

RESILIENCE_TEST_ON_BOTH(Fencing);

/// ADDRESS KEY OTHER_KEY: reads the key in every way, and writes the other unprotected, until it
/// reads "new". Prints "old" and "wrote" for each success, with when it began and ended.
ROCKET_ROLE(cut_off_client) {
  std::vector<Client> clients;
  for (const Mode mode : {Mode::kClient, Mode::kServer}) {
    clients.push_back(must(Client::connect(
        arguments.at(0), {.mode = mode, .timeout = 500ms, .network = network_options()})));
  }
  for (const auto deadline = Clock::now() + 2 * kTimeout; Clock::now() < deadline;) {
    for (Client& client : clients) {
      std::string value;
      std::array batch{Operation::get(arguments.at(1), value),
                       Operation::put(arguments.at(2), "").with_scheme({})};
      const std::int64_t begin = now_ns();
      client.run(batch);
      if (batch[0].result && value == "new") return 0;
      if (batch[0].result) fmt::print("old {} {}\n", begin, now_ns());
      if (batch[1].result) fmt::print("wrote {} {}\n", begin, now_ns());
    }
    std::this_thread::sleep_for(10ms);
  }
  return 1;
}

/// Runs in a network namespace of its own, and puts one node and a client of it in another.
void cut_a_node_off() {
  Process far_host({"unshare", "--net", "sh", "-c", "echo here; exec sleep 600"});
  far_host.await_line("here");
  const Arguments far{"nsenter", "-n", "-t", std::to_string(far_host.id())};
  const auto configure = [&](const std::string& script) {
    return run({"sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; far=\"nsenter -n -t $0\"; " + script,
                far.back()});
  };
  const auto wired = configure(
      "ip link add near type veth peer name far netns $0;"
      "ip address add 192.0.2.1/24 dev near; ip link set near up; ip link set lo up;"
      "$far ip address add 192.0.2.2/24 dev far; $far ip link set far up; $far ip link set lo up");
  if (wired.status != 0) GTEST_SKIP() << "no namespaces: " << wired.errors;

  Shape shape = kSmallShape;
  shape.flags.emplace_back("--accept-loss");  // The witness's key is unprotected.
  Store store(shape, "192.0.2.1");
  store.add("tcp://192.0.2.2:7500", far);
  for (int i = 1; i <= 3; ++i) store.add(fmt::format("tcp://192.0.2.1:750{}", i));
  store.open();
  const std::string key = store.key_at(0);
  must(store.client().put(key, "old"));
  Arguments words = role("cut_off_client", {"tcp://192.0.2.2:7500", key, store.key_at(0)});
  words.insert(words.begin(), far.begin(), far.end());
  Process witness(words);
  witness.await_line("old ");
  witness.await_line("wrote ");
  Load load(store);
  load.await_progress();

  const internal::ClusterConfig before = store.config();
  ASSERT_EQ(configure("ip link set near down").status, 0);
  store.await_successor(0, before);
  insist(store.client(), key, "new");
  const std::int64_t replaced = now_ns();
  std::this_thread::sleep_for(1s);
  const std::int64_t healed = now_ns();
  ASSERT_EQ(configure("ip link set near up").status, 0);
  EXPECT_EQ(witness.wait(), 0) << witness.errors();

  std::istringstream successes(witness.output());
  std::string what;
  for (std::int64_t begin = 0, end = 0; successes >> what >> begin >> end;) {
    EXPECT_TRUE(begin < replaced || (what == "wrote" && end > healed)) << what << " " << begin;
  }
  store.await_whole();
  EXPECT_TRUE(becomes_the_spare(store, before.roles[0].address));
  load.await_progress();
  EXPECT_TRUE(load.finish());
}

TEST(Partition, ANodeThatIsCutOffServesNothingStaleAndTakesNoWrite) {
  ROCKET_NEEDS_ETCD();
  if (std::getenv("ROCKET_TEST_OWN_NETWORK") != nullptr) return cut_a_node_off();
  Process inner({"unshare", "--map-root-user", "--net", role("").front(),
                 "--gtest_filter=Partition.*", "--gtest_brief=1"},
                {.environment = {"ROCKET_TEST_OWN_NETWORK=1"}});
  const int status = inner.wait({}, 3 * kTimeout);
  if (inner.errors().starts_with("unshare:") || contains(inner.output(), "SKIPPED")) {
    GTEST_SKIP() << "this host lets us make no network: " << inner.errors();
  }
  EXPECT_EQ(status, 0) << inner.output() << inner.errors();
}

}  // namespace
}  // namespace nessie::test
