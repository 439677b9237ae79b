// Who is replaced, and who is not: nodes that cannot be reached, and a member of etcd that stalls.

#include "resilience/store.h"

namespace nessie::test {
namespace {

const Shape kPairShape{.data = 1, .redundant = 1, .spares = 0, .schemes = {Scheme::replicated(2)}};

class Unreachable : public testing::TestWithParam<unsigned> {
  void SetUp() override { ROCKET_NEEDS_ETCD(); }
};

TEST_P(Unreachable, ANodeFailsItsHealthCheckAndASpareTakesItsRole) {
  Store store(kPairShape, own_loopback_address());
  const std::vector<std::string> addresses = fixed_addresses("tcp", 4);
  std::vector<Process*> nodes;
  for (const unsigned role : {0, 1}) {
    const Arguments flags = role == GetParam() ? Arguments{"--self", addresses[3]} : Arguments();
    nodes.push_back(&store.add(addresses[role], {}, flags));
  }
  Process& hidden = *nodes[GetParam()];
  ASSERT_TRUE(eventually([&] { return contains(page(hidden, "/health").body, "check --self"); }));
  EXPECT_EQ(page(*nodes[1 - GetParam()], "/health").status, 200);
  EXPECT_EQ(page(*nodes[1 - GetParam()], "/ready").status, 503);

  const internal::ClusterConfig before = store.config();
  store.add(addresses[2]);
  store.await_successor(GetParam(), before);
  EXPECT_EQ(store.config().roles[GetParam()].address, addresses[2]);
  EXPECT_OK(store.connect(Mode::kAuto).put("key", "value"));
}

INSTANTIATE_TEST_SUITE_P(Role, Unreachable, testing::Values(0, 1));

TEST(Silence, OfMoreNodesThanTheSchemeSurvivesLosesNothing) {
  ROCKET_NEEDS_ETCD();
  Shape shape = kPairShape;
  shape.spares = 2;
  Store store("tcp", shape);
  must(store.client().put("key", "value"));
  const std::array holders{&store.holder(0), &store.holder(1)};
  const std::string spare = store.client().status().back().address;
  for (Process* holder : holders) holder->stop();
  store.node_at(spare).await_line("is not replaced since the rep:2 keys of data 0");
  idle_for(500ms);
  for (const Process* holder : holders) holder->resume();
  store.await_whole();
  EXPECT_EQ(store.client().get("key"), "value");
}

TEST(Silence, OfANodeWithOnlyUnprotectedKeysEndsInReplacementOnceTheLossIsAccepted) {
  ROCKET_NEEDS_ETCD();
  Store store("tcp", {.data = 1, .redundant = 0, .spares = 1, .schemes = {Scheme{}}});
  must(store.client().put("key", "value"));
  const internal::ClusterConfig before = store.config();
  const std::string spare = store.client().status().back().address;
  store.holder(0).stop();
  store.node_at(spare).await_line("give it up with `nessie accept-loss`");
  EXPECT_EQ(store.config().roles, before.roles);
  EXPECT_TRUE(eventually([&] {
    std::ignore = nessie_command({"accept-loss", spare, "--timeout", "300ms"});
    return store.config().roles[0].address == spare;
  }));
}

TEST(StalledEtcdMember, CausesNoErrorAndNoPause) {
  ROCKET_NEEDS_ETCD();
  const TempDir folder;
  const std::array hosts{own_loopback_address(), own_loopback_address(), own_loopback_address()};
  std::vector<std::unique_ptr<Process>> members;
  for (unsigned number = 0; number < hosts.size(); ++number) {
    const std::string peer = fmt::format("http://{}:23800", hosts[number]);
    const std::string url = fmt::format("http://{}:23790", hosts[number]);
    // The first is too slow to stand for election, so it is a follower.
    members.push_back(std::make_unique<Process>(
        Arguments{"etcd", fmt::format("--name=m{}", number),
                  "--data-dir=" + folder.path(hosts[number]), "--listen-client-urls=" + url,
                  "--advertise-client-urls=" + url, "--listen-peer-urls=" + peer,
                  "--initial-advertise-peer-urls=" + peer,
                  fmt::format(
                      "--initial-cluster=m0=http://{}:23800,m1=http://{}:23800,m2=http://{}:23800",
                      hosts[0], hosts[1], hosts[2]),
                  "--heartbeat-interval=50",
                  number == 0 ? "--election-timeout=20000" : "--election-timeout=500",
                  "--initial-election-tick-advance=false"},
        ProcessOptions{.environment = {"no_proxy=*", "NO_PROXY=*"}}));
  }
  for (const auto& member : members) member->await_line("ready to serve client requests");
  const std::string urls = fmt::format("{}:23790,{}:23790,{}:23790", hosts[0], hosts[1], hosts[2]);
  const std::string address = fixed_addresses("tcp", 1)[0];
  const auto node = serve(address, {}, {"--etcd", urls, "--data-nodes", "1"});
  Client client = connect(address);
  must(client.put("key", "value"));

  members[0]->stop();
  for (const auto end = Clock::now() + 2500ms; Clock::now() < end;
       std::this_thread::sleep_for(20ms)) {
    ASSERT_EQ(client.status().at(0).state, NodeState::kReady) << node->errors();
    ASSERT_OK(client.put("key", "value"));
  }
}

}  // namespace
}  // namespace nessie::test
