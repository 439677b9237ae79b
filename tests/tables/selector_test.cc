#include "base/random.h"
#include "client/side_chooser.h"
#include "nessie/rig.h"

namespace nessie::test {
namespace {

using internal::Choice;
using internal::Side;
using internal::SideChooser;
using internal::Time;
using internal::Work;

/// How long each side takes. A node that is `preempted` runs for only 4 ms of each 8.
struct Conditions {
  Duration by_client;
  Duration by_node;
  bool preempted = false;
  Duration to_wake{};  ///< For a node that has had no request for 100 us.
};

/// One client that makes gets in batches, on a clock of its own.
class ModelledClient {
 public:
  ModelledClient(bool one_sided, unsigned batch)
      : chooser_(one_sided, false), one_sided_(one_sided), batch_(batch) {}

  /// Gives the number of batches that end within `time`.
  double run(const Conditions& conditions, Duration time, std::optional<Side> fixed = {}) {
    double batches = 0;
    for (const Time end = now_ + time; now_ < end; ++batches) {
      now_ = fixed ? end_on(*fixed, conditions, now_) : run_batch(conditions);
    }
    return batches;
  }

 private:
  Time end_on(Side side, const Conditions& conditions, Time start) {
    const Duration usual = side == Side::kNode ? conditions.by_node : conditions.by_client;
    const Time end = start + usual * (85 + random_.below(31)) / 100;
    const Duration phase = end.time_since_epoch() % 8ms;
    const bool waits = conditions.preempted && phase >= 4ms && (side == Side::kNode || !one_sided_);
    return waits ? end + (8ms - phase) : end;
  }

  Time run_batch(const Conditions& conditions) {
    std::vector<Choice> choices(batch_);
    for (Choice& choice : choices) choice = chooser_.choose(Work::kGet, 100, now_, received_);
    const Time by_client = end_on(Side::kClient, conditions, now_);
    const Duration asleep = now_ - last_answer_ > 100us ? conditions.to_wake : Duration();
    const Time by_node = end_on(Side::kNode, conditions, now_ + asleep);
    Time last = now_;
    for (const Choice& choice : choices) {
      Time end = choice.side == Side::kNode ? by_node : by_client;
      if (choice.side == Side::kNode) last_answer_ = by_node;
      if (choice.give_up_at != Time::max()) {
        const Time noticed = choice.give_up_at + 1ms;  // At the engine's next tick.
        chooser_.end_request(end <= noticed, received_++);
        if (end > noticed) end = end_on(Side::kClient, conditions, noticed);
      }
      if (choice.timed()) chooser_.record(choice, end);
      last = std::max(last, end);
    }
    return last;
  }

  SideChooser chooser_;
  const bool one_sided_;
  const unsigned batch_;
  rocketnet::internal::Random random_{1};
  Time now_{1s};
  Time last_answer_{};
  std::uint64_t received_ = 0;
};

/// The selector's rate over that of the better side, from 100 ms after each change of conditions.
void expect_near_the_better_side(bool one_sided, const std::vector<Conditions>& changes) {
  for (const unsigned batch : {1U, 4U}) {
    ModelledClient client(one_sided, batch);
    for (std::size_t i = 0; i < changes.size(); ++i) {
      const double best =
          std::max(ModelledClient(one_sided, 1).run(changes[i], 400ms, Side::kNode),
                   ModelledClient(one_sided, 1).run(changes[i], 400ms, Side::kClient));
      client.run(changes[i], 100ms);
      EXPECT_GT(client.run(changes[i], 400ms) / best, 0.95)
          << "change " << i << ", batch " << batch;
    }
  }
}

TEST(Selector, FollowsTheNodesLoadWhereReadsAreOneSided) {
  const Conditions idle{20us, 12us};
  const Conditions saturated{20us, 200us};
  const Conditions preempted{20us, 12us, true};
  expect_near_the_better_side(true, {idle, saturated, idle, preempted, idle, {20us, 21us}});
}

TEST(Selector, IsNotMisledByANodeThatSleepsBetweenTrials) {
  expect_near_the_better_side(true, {{20us, 12us, false, 60us}, {20us, 30us, false, 60us}});
}

TEST(Selector, IsNotMisledByStallsThatBothSidesShare) {
  const Conditions idle{40us, 20us};
  const Conditions saturated{400us, 200us};
  const Conditions preempted{40us, 20us, true};
  expect_near_the_better_side(false, {idle, saturated, idle, preempted, {20us, 60us}, idle});
}

TEST(Selector, SendsASilentNodeOnlyAFewReadsAndNoWrite) {
  SideChooser chooser(true, false);
  unsigned requests = 0;
  for (Time now{}; now < Time(10s); now += 1ms) {
    std::vector<Choice> batch(32);
    for (Choice& choice : batch) choice = chooser.choose(Work::kGet, 100, now, 0);
    for (const Choice& choice : batch) {
      requests += choice.side == Side::kNode ? 1 : 0;
      if (choice.side == Side::kNode) chooser.end_request(false, 0);
      if (choice.timed()) chooser.record(choice, now + 20us);
    }
    ASSERT_EQ(chooser.choose(Work::kWrite, 100, now, 0).side, Side::kClient);
  }
  EXPECT_EQ(requests, 4U);
}

using SelectorOnANetwork = TransportTest;

TEST_P(SelectorOnANetwork, TriesBothSides) {
  const Node node = must(Node::start(node_options(fresh_address())));
  Client client = connect(node, Mode::kAuto);
  must(client.put("key", "value"));
  const ClientStatistics before = client.statistics();
  const auto deadline = Clock::now() + 60s;
  for (std::uint64_t asked = 0, gets = 1; asked < 2 || gets < asked + 3; ++gets) {
    ASSERT_LT(Clock::now(), deadline);
    ASSERT_EQ(must(client.get("key")), "value");
    asked = client.statistics().requests - before.requests;
  }
}
ROCKET_TEST_ON(SelectorOnANetwork, "tcp", "rdma");

using SelectorWithoutTheNode = TransportTest;

TEST_P(SelectorWithoutTheNode, GoesOnWhileItIsStopped) {
  const std::string address = fixed_addresses(scheme(), 1).front();
  const auto node = serve(address);
  Client client = connect(address, Mode::kAuto);
  must(client.put("key", "value"));
  std::vector<std::string> values(32);
  const auto read_for = [&](Duration time) {
    for (const auto end = Clock::now() + time; Clock::now() < end;) {
      std::vector<Operation> gets;
      for (std::string& value : values) gets.push_back(Operation::get("key", value));
      client.run(gets);
      for (const Operation& get : gets) ASSERT_OK(get.result);
    }
  };
  read_for(100ms);
  node->stop();
  read_for(400ms);
  node->resume();
  EXPECT_EQ(values.back(), "value");
}
ROCKET_TEST_ON(SelectorWithoutTheNode, "shm", "rdma");

}  // namespace
}  // namespace nessie::test
