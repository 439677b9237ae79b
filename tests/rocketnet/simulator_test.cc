// Other suites trust the simulator to find their bugs, so it must take the liberties it claims.

#include <set>

#include "pair.h"

namespace rocket::test {
namespace {

struct Scene : sim::Simulation, Pair {
  explicit Scene(const sim::Options& options) : Simulation(options) {
    open("sim://scene");
    remote = lend(4096);
  }

  RemoteRegion remote;
};

/// All that `scenario` returns over many seeds.
std::set<std::string> outcomes(const std::function<std::string(Scene&)>& scenario) {
  std::set<std::string> seen;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    Scene scene({.seed = seed, .steps_per_poll = 1});
    seen.insert(scenario(scene));
  }
  return seen;
}

/// What a read at `offset` sees while the owner keeps changing every byte.
std::string read_amid_changes(Scene& scene, std::uint64_t offset) {
  std::string copy(8, '-');
  char letter = 'a';
  fill(scene.region, std::string(16, letter));
  scene.on_step([&] { fill(scene.region, std::string(16, ++letter)); });
  must(scene.perform(Op::read(writable(copy), scene.remote.at(offset))));
  if (copy == std::string(8, copy.front())) return "whole";
  return copy.front() > copy.back() ? "tail first" : "torn";
}

TEST(Simulator, TearsEveryTransferButAnAlignedWord) {
  EXPECT_EQ(outcomes([](Scene& scene) { return read_amid_changes(scene, 1); }),
            (std::set<std::string>{"whole", "torn", "tail first"}));
  EXPECT_EQ(outcomes([](Scene& scene) { return read_amid_changes(scene, 8); }),
            std::set<std::string>{"whole"});
}

TEST(Simulator, ReordersAtomicsAndLetsAWriteOvertakeThem) {
  const auto seen = outcomes([](Scene& scene) {
    const RemoteAddress word = scene.remote.at(0);
    std::uint64_t first = 0;
    std::uint64_t second = 0;
    const std::uint64_t four = 4;
    const std::array batch{Op::fetch_add(word, 1, first), Op::fetch_add(word, 2, second),
                           Op::write(std::as_bytes(std::span(&four, 1)), word)};
    must(scene.finish(scene.client, must(scene.client->post(batch))));
    return std::to_string(first) + std::to_string(second);
  });
  EXPECT_EQ(seen, (std::set<std::string>{"01", "20", "04", "40", "45", "64"}));
}

TEST(Simulator, AKillLeavesAnyPrefixOfTheOperations) {
  const auto seen = outcomes([](Scene& scene) {
    scene.party(scene.client_worker).kill(scene.random().below(3));
    const Bytes word = bytes_of("xxxxxxxx");
    (void)scene.client->post(std::array{Op::write(word, scene.remote.at(0)),
                                        Op::write(word, scene.remote.at(8)),
                                        Op::write(word, scene.remote.at(16))});
    scene.await([&] { return scene.client.closed && scene.server.closed; });
    EXPECT_ERROR(scene.server.closed, Errc::kPeerLost);
    EXPECT_ERROR(scene.dial("sim://scene"), Errc::kPeerLost, "killed");
    return std::to_string(text_of(scene.region.bytes()).find('\0'));
  });
  EXPECT_EQ(seen, (std::set<std::string>{"0", "8", "16"}));
}

TEST(Simulator, OnlyItsOwnPollsAdvanceAWorkerAndAStallStopsThem) {
  Scene scene({});
  const sim::Party client = scene.last_caller();
  std::array<std::uint64_t, 2> previous{};
  for (auto& word : previous) must(scene.client->post(Op::fetch_add(scene.remote.at(0), 1, word)));
  scene.client->flush();
  for (int i = 0; i < 100; ++i) scene.server_worker.poll();
  EXPECT_EQ(client.steps(), 0U);

  client.stall(1);
  scene.party(scene.server_worker).stall();
  EXPECT_ERROR(scene.client->wait(2, 20ms), Errc::kTimeout);
  EXPECT_TRUE(client.stalled());
  EXPECT_EQ(text_at(scene.region, 0, 1), "\1");
  client.resume();
  EXPECT_OK(scene.client->wait(2, kTimeout));
}

TEST(Simulator, ACutEndsBothEndsAndAServedListenerTakesABlockingCall) {
  Scene scene({.cut_chance = 0.2});
  scene.await([&] { return !scene.client->post(Op::fence()) && scene.server.closed; });
  EXPECT_ERROR(scene.server.closed, Errc::kPeerLost);
  scene.serve(&scene.server_worker);
  EXPECT_OK(scene.client_worker.connect("sim://scene"));
}

TEST(Simulator, ASeedReplaysWhateverTheClockDoes) {
  const auto play = [](std::uint64_t seed, Duration pause) {
    Scene scene({.seed = seed});
    Peer near;
    Peer far;
    scene.join(near, far, {{.stall_after = 1ms}});
    const RemoteRegion same = must(far->expose(scene.region, Access::kAll));
    const std::string ours = random_bytes(500, 1);
    const std::string theirs = random_bytes(500, 2);
    std::string history;
    scene.on_step([&] { history += text_at(scene.region, 0, 500); });
    for (int round = 0; round < 20; ++round) {
      if (round == 10) idle_for(pause, scene.both());  // Ticks, probes and sleeps come meanwhile.
      must(near->post(Op::write(bytes_of(theirs), same.at(0))));
      must(scene.perform(Op::write(bytes_of(ours), scene.remote.at(0))));
      must(scene.finish(near, round + 1));
    }
    return std::pair(scene.trace(), history);
  };
  EXPECT_TRUE(play(5, 0s) == play(5, 1200ms));
  EXPECT_NE(play(5, 0s).first, play(6, 0s).first);
}

}  // namespace
}  // namespace rocket::test
