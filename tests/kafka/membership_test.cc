// Rebalances, sessions and the stored state of groups, on a clock that the test moves.

#include <gtest/gtest.h>

#include "kafka/memory_node.h"
#include "kafka/raw_client.h"
#include "kafka/samples.h"
#include "rbmq/kafka/coordinator.h"
#include "sim/timeline.h"
#include "support/logs.h"
#include "support/results.h"

namespace rocket::test {
namespace {

using namespace wire;
using namespace std::chrono_literals;
using rbmq::internal::Code;
using rbmq::internal::kOffsetsTopic;
using rbmq::internal::Pending;
using State = Membership::State;

/// What one consumer knows. An answer that has yet to come is empty.
struct Consumer {
  std::optional<std::string> instance{};
  std::vector<std::string> protocols{"range"};
  std::string metadata{};
  rbmq::internal::kafka::Version version = 9;

  std::string id{};
  std::int32_t generation = -1;
  std::optional<Code> joined{};
  std::optional<Code> synced{};
  bool leads = false;
  bool skips_assignment = false;
  std::string protocol{};
  std::vector<std::string> peers{};
  std::string assignment{};
  Pending pending{};

  [[nodiscard]] MemberName name() const {
    return {id, instance ? NullableText(*instance) : std::nullopt};
  }
};

class KafkaGroup : public testing::Test {
 protected:
  static constexpr std::int32_t kSessionMs = 10'000;
  static constexpr std::int32_t kRebalanceMs = 60'000;

  KafkaGroup() {
    node.add_topic("orders", 2);
    const Pending search = coordinator.topic().find_coordinator("g", [](const auto&) {});
    pass(1s);
  }

  /// Heartbeats come from those that are `alive`.
  void pass(rbmq::Duration time, const std::vector<Consumer*>& alive = {}) {
    for (const auto end = now + time;; now = std::min(end, now + 100ms)) {
      for (const Consumer* const consumer : alive) (void)heartbeat(*consumer);
      while (worker.poll() > 0) {
      }
      if (now == end) return;
    }
  }

  Group& group() { return *coordinator.open("g").value(); }
  Membership& members() { return group().members; }
  Code heartbeat(const Consumer& consumer) {
    return members().heartbeat(consumer.name(), consumer.generation);
  }
  Code may_commit(const Consumer& consumer) {
    return members().check_commit(consumer.name(), consumer.generation);
  }

  void ask_to_join(Consumer& consumer, std::int32_t session_ms = kSessionMs) {
    std::vector<JoinGroup::Protocol> protocols;
    for (const std::string& name : consumer.protocols)
      protocols.push_back({name, bytes_of(consumer.metadata)});
    const Consumer asking = consumer;
    consumer.joined = consumer.synced = std::nullopt;
    consumer.pending = members().join(
        {"g", session_ms, kRebalanceMs, asking.name(), "consumer", protocols},
        {"app", "/host", consumer.version}, [&consumer](const JoinGroup::Response& answer) {
          consumer.joined = answer.error;
          if (!answer.member_id.empty()) consumer.id = answer.member_id;
          if (answer.error != Code::kNone) return;
          consumer.generation = answer.generation;
          consumer.leads = answer.leader == answer.member_id;
          consumer.skips_assignment = answer.skip_assignment;
          consumer.protocol = answer.protocol.value();
          consumer.peers.clear();
          for (const JoinGroup::Member& peer : answer.members)
            consumer.peers.emplace_back(peer.name.id);
        });
  }

  void join(Consumer& consumer) {
    ask_to_join(consumer);
    if (consumer.joined == Code::kMemberIdRequired) ask_to_join(consumer);
  }

  /// A leader assigns each member its own id.
  void sync(Consumer& consumer) {
    std::vector<SyncGroup::Assignment> assignments;
    for (const std::string& peer : consumer.peers) assignments.push_back({peer, bytes_of(peer)});
    consumer.pending =
        members().sync({"g", consumer.generation, consumer.name(), {}, {}, assignments},
                       [&consumer](const SyncGroup::Response& answer) {
                         consumer.synced = answer.error;
                         consumer.assignment = text_of(answer.assignment);
                       });
  }

  void settle(const std::vector<Consumer*>& all) {
    for (Consumer* const consumer : all) join(*consumer);
    pass(1s);
    for (Consumer* const consumer : all) sync(*consumer);
    pass(0s);
    for (const Consumer* const consumer : all) ASSERT_EQ(consumer->synced, Code::kNone);
  }

  void commit(std::string_view topic, rbmq::Offset offset) {
    const OffsetValue value{offset, -1, "", rbmq::internal::time_of_day(worker),
                            to_uuid(node.metadata().topics.find(topic)->second.id)};
    (void)coordinator.write(
        group().shard, {{encode_key({GroupKey::kOfOffset, "g", topic, 0}), encode_value(value)}},
        [](Code) {});
    pass(0s);
  }

  void store(std::string_view name, const std::string& key, const std::string& value) {
    const rbmq::Record record{bytes_of(key), bytes_of(value)};
    node.add_batch(std::string(kOffsetsTopic), coordinator.topic().partition_of(name).value(),
                   rbmq::internal::make_batch({&record, 1}, 0));
  }

  void fail_over() {
    node.change_leaders();
    pass(1s);
  }

  sim::Time now = sim::Time() + 1h;
  sim::ManualClock clock{now, 1};
  rocketnet::Worker worker{clock.worker_options()};
  MemoryNode node{worker, {}};
  Coordinator coordinator{worker, node, 100 * rocketnet::kKiB};
  Consumer a;
  Consumer b;
};

TEST_F(KafkaGroup, MembersThatStartTogetherShareOneGenerationAndGetAssignmentsOnceStored) {
  join(a);
  pass(100ms);
  join(b);
  EXPECT_FALSE(a.joined);
  pass(1s);
  EXPECT_EQ(a.generation, 1);
  EXPECT_EQ(b.generation, 1);
  EXPECT_NE(a.leads, b.leads);
  EXPECT_EQ(a.peers.size() + b.peers.size(), 2U);
  EXPECT_EQ(may_commit(a), Code::kRebalanceInProgress);

  node.hold_commits(true);
  sync(a);
  sync(b);
  pass(1s);
  EXPECT_FALSE(a.synced || b.synced);
  node.hold_commits(false);
  pass(0s);
  EXPECT_EQ(a.assignment, a.id);
  EXPECT_EQ(b.assignment, b.id);
  EXPECT_EQ(may_commit(a), Code::kNone);
  EXPECT_EQ(may_commit({}), Code::kUnknownMemberId);
}

TEST_F(KafkaGroup, ANewMemberStartsARebalanceThatFencesTheOldGeneration) {
  settle({&a});
  const Consumer before = a;
  join(b);
  EXPECT_EQ(heartbeat(a), Code::kRebalanceInProgress);
  EXPECT_EQ(may_commit(a), Code::kNone);  // It commits what it has read before it gives it up.
  join(a);
  EXPECT_EQ(b.generation, 2);
  EXPECT_TRUE(a.leads);
  EXPECT_EQ(may_commit(before), Code::kIllegalGeneration);
  EXPECT_EQ(heartbeat(before), Code::kIllegalGeneration);
}

TEST_F(KafkaGroup, AFollowerStartsARebalanceOnlyIfItsMetadataHasChanged) {
  settle({&a, &b});
  Consumer& follower = a.leads ? b : a;
  join(follower);
  EXPECT_EQ(follower.joined, Code::kNone);
  EXPECT_EQ(members().state(), State::kStable);
  // As a cooperative consumer does once it has given up some partitions.
  follower.metadata = "owns less";
  join(follower);
  EXPECT_EQ(members().state(), State::kPreparingRebalance);
}

TEST_F(KafkaGroup, ChoosesAProtocolThatAllSupport) {
  a.protocols = {"sticky", "range"};
  b.protocols = {"roundrobin", "range"};
  settle({&a, &b});
  EXPECT_EQ(a.protocol, "range");
  Consumer odd{.protocols = {"sticky"}};
  join(odd);
  EXPECT_EQ(odd.joined, Code::kInconsistentGroupProtocol);
  Consumer hasty;
  ask_to_join(hasty, Membership::kMinSessionMs - 1);
  EXPECT_EQ(hasty.joined, Code::kInvalidSessionTimeout);
  EXPECT_EQ(members().state(), State::kStable);
}

TEST_F(KafkaGroup, ASilentMemberGoesWhenItsSessionEnds) {
  settle({&a, &b});
  pass(9900ms, {&a});
  EXPECT_EQ(heartbeat(a), Code::kNone);
  pass(200ms, {&a});
  EXPECT_EQ(heartbeat(a), Code::kRebalanceInProgress);
  EXPECT_EQ(heartbeat(b), Code::kUnknownMemberId);
  pass(11s);
  EXPECT_EQ(members().state(), State::kEmpty);
}

TEST_F(KafkaGroup, AMemberThatOnlySendsHeartbeatsGoesAtTheRebalanceTimeout) {
  settle({&a});
  join(b);
  pass(59s, {&a});
  EXPECT_FALSE(b.joined);
  pass(2s, {&a});
  EXPECT_EQ(b.peers, std::vector{b.id});
  // So does a leader that never assigns.
  pass(61s, {&b});
  EXPECT_EQ(members().state(), State::kEmpty);
}

TEST_F(KafkaGroup, AMemberThatLeavesOrNeverUsesItsIdHoldsNobodyUp) {
  settle({&a, &b});
  Consumer invited;
  ask_to_join(invited);
  EXPECT_EQ(members().leave(b.name()), Code::kNone);
  EXPECT_EQ(members().leave(b.name()), Code::kUnknownMemberId);
  join(a);
  EXPECT_FALSE(a.joined);
  pass(11s);
  EXPECT_EQ(a.peers, std::vector{a.id});
}

TEST_F(KafkaGroup, AStaticMemberRestartsWithoutARebalanceAndFencesItsFormerSelf) {
  a.instance = "a";
  settle({&a});
  settle({&b, &a});
  ASSERT_TRUE(a.leads);
  for (const Version version : {Version{9}, Version{5}}) {
    Consumer again{.instance = "a", .version = version};
    join(again);
    pass(0s);
    EXPECT_EQ(again.generation, a.generation);
    EXPECT_EQ(again.leads, version == 9);
    EXPECT_EQ(again.skips_assignment, version == 9);
    sync(again);
    EXPECT_EQ(again.assignment, a.assignment);
    fail_over();
    EXPECT_EQ(heartbeat(again), Code::kNone);
    EXPECT_EQ(heartbeat(b), Code::kNone);
    EXPECT_EQ(may_commit(a), Code::kFencedInstanceId);
  }
  EXPECT_EQ(members().leave({"", "a"}), Code::kNone);
  EXPECT_EQ(heartbeat(b), Code::kRebalanceInProgress);
}

TEST_F(KafkaGroup, AStaticMemberThatRestartsWithOtherTopicsStartsARebalance) {
  a = {.instance = "a", .metadata = {"\0\0\0\0\0\1\0\1t", 9}};
  settle({&a});
  Consumer again{.instance = "a", .metadata = {"\0\0\0\0\0\1\0\1u", 9}};
  join(again);
  EXPECT_EQ(again.generation, a.generation + 1);
}

TEST_F(KafkaGroup, MembersAndOffsetsSurviveAChangeOfCoordinator) {
  settle({&a});
  const Consumer stale = a;
  settle({&b, &a});
  commit("orders", 5);
  node.hold_commits(true);
  commit("orders", 6);
  Consumer late;
  join(late);
  node.change_leaders();
  node.hold_commits(false);
  pass(1s);

  EXPECT_EQ(late.joined, Code::kNotCoordinator);
  EXPECT_EQ(heartbeat(a), Code::kNone);
  EXPECT_EQ(may_commit(stale), Code::kIllegalGeneration);
  sync(b);
  EXPECT_EQ(b.assignment, b.id);
  EXPECT_EQ(coordinator.positions().at(0).offset, 5);
  EXPECT_EQ(coordinator.positions().at(0).members, 2U);
  pass(11s, {&a});
  EXPECT_EQ(heartbeat(b), Code::kUnknownMemberId);
}

TEST_F(KafkaGroup, AssignmentsThatCannotBeStoredAreGivenToNobody) {
  join(a);
  pass(1s);
  node.disk = rbmq::internal::refuse({Code::kStorageError});
  sync(a);
  pass(0s);
  EXPECT_EQ(a.synced, Code::kCoordinatorNotAvailable);
  node.disk = {};
  settle({&a});
  EXPECT_EQ(a.generation, 2);
}

TEST_F(KafkaGroup, MemoryIsBoundedAndAllComesBack) {
  a.metadata = b.metadata = std::string(60 * rocketnet::kKiB, 'x');
  settle({&a});
  join(b);
  EXPECT_EQ(b.joined, Code::kGroupMaxSizeReached);
  settle({&a});
  commit("orders", 1);
  ASSERT_EQ(members().leave(a.name()), Code::kNone);
  pass(0s);
  (void)coordinator.erase(group(), [](Code) {});
  pass(0s);
  EXPECT_EQ(coordinator.memory().used(), 0U);
  fail_over();
  EXPECT_EQ(coordinator.find("g").value(), nullptr);
}

TEST_F(KafkaGroup, OffsetsGoWithTheirTopicAndOtherwiseOnlyForLackOfRoom) {
  const auto after = [&](rbmq::Duration time) {
    now += time;
    pass(0s);
  };
  node.add_topic("brief");
  commit("orders", 1);
  commit("brief", 2);
  node.remove_topic("brief");
  node.add_topic("brief");
  EXPECT_EQ(coordinator.positions().size(), 1U);
  after(30 * 24h);
  EXPECT_EQ(group().offsets.size(), 1U);

  const Group& large = *coordinator.open(std::string(30'000, 'n')).value();
  ASSERT_GT(large.charge.bytes(), coordinator.memory().limit() / 2);
  after(1h);
  EXPECT_EQ(coordinator.memory().used(), 0U);
}

TEST_F(KafkaGroup, OpensTheStoredSampleAndWritesTheSameBytes) {
  const auto samples = read_samples("offsets.txt");
  ASSERT_EQ(samples.size(), 2U);
  for (const auto& sample : samples) store("billing", sample[0], sample[1]);
  fail_over();
  Group& billing = *coordinator.find("billing").value();
  const Committed& committed = *billing.committed("orders", 1, 1);
  EXPECT_EQ(std::tie(committed.offset, committed.epoch, committed.metadata),
            std::tuple(42, 3, "note"));
  EXPECT_EQ(billing.members.heartbeat({"a-1", "a"}, 7), Code::kNone);
  Arena arena;
  DescribeGroups::Found described;
  billing.members.describe(arena, described);
  EXPECT_EQ(described.protocol, "range");
  EXPECT_EQ(described.members[0].client_host, "/192.0.2.1");
  EXPECT_EQ(text_of(described.members[0].assignment), "owns");

  EXPECT_EQ(encode_key({GroupKey::kOfOffset, "billing", "orders", 1}), samples[0][0]);
  EXPECT_EQ(encode_value(OffsetValue{42, 3, "note", 1'700'000'000'000, to_uuid(1)}), samples[0][1]);
  EXPECT_EQ(encode_key({GroupKey::kOfMembers, "billing"}), samples[1][0]);
  MembersValue value;
  ASSERT_TRUE(decode_value(bytes_of(samples[1][1]), arena, value));
  EXPECT_EQ(encode_value(value), samples[1][1]);
}

TEST_F(KafkaGroup, RefusesToServeARecordOfALaterFormat) {
  const LogCapture log;
  auto sample = read_samples("offsets.txt").at(0);
  ++sample[1][1];
  store("billing", sample[0], sample[1]);
  fail_over();
  EXPECT_EQ(coordinator.find("billing").error().code, Code::kCoordinatorNotAvailable);
  EXPECT_CONTAINS(log.text(), "upgrade this broker");
}

}  // namespace
}  // namespace rocket::test
