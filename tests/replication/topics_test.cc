// Requests about topics, and the broker that is alone.

#include <fmt/core.h>

#include "replication/calls.h"
#include "support/results.h"

namespace rbmq::internal::replication::test {
namespace {

TEST(Topics, BadRequestsAreRefusedWithKafkasCodesAndChangeNothing) {
  SimulatedCluster cluster;
  cluster.create({"t"});
  const std::uint64_t writes = cluster.etcd.writes();
  const std::vector<std::pair<TopicRequest, Code>> cases{
      {{""}, Code::kInvalidTopic},
      {{".."}, Code::kInvalidTopic},
      {{"a b"}, Code::kInvalidTopic},
      {{std::string(250, 'n')}, Code::kInvalidTopic},
      {{"__consumer_offsets"}, Code::kInvalidTopic},
      {{"t"}, Code::kTopicAlreadyExists},
      {{"u", 0}, Code::kInvalidPartitions},
      {{"u", 10'001}, Code::kPolicyViolation},
      {{"u", 1, 0}, Code::kInvalidReplicationFactor},
      {{"u", 1, 4}, Code::kInvalidReplicationFactor},
      {{"u", 1, -1, {{1}}}, Code::kInvalidRequest},
      {{"u", -1, -1, {{1, 1}}}, Code::kInvalidReplicaAssignment},
      {{"u", -1, -1, {{7}}}, Code::kInvalidReplicaAssignment},
      {{"u", -1, -1, {{1}, {1, 2}}}, Code::kInvalidReplicaAssignment},
      {{.name = "u", .config = {{"retention.ms", "soon"}}}, Code::kInvalidConfig},
      {{.name = std::string(249, 'n'), .validate_only = true}, Code::kNone}};
  for (const auto& [request, code] : cases)
    EXPECT_EQ(code_of(cluster.try_create(request)), code) << request.name;
  EXPECT_EQ(cluster.etcd.writes(), writes);
  EXPECT_EQ(cluster.metadata().topics.size(), 1);
}

TEST(Topics, EveryBrokerHasToldItsUsersOfAChangeBeforeItIsAnswered) {
  SimulatedCluster cluster;
  Node& node = cluster[2].node();
  std::size_t partitions = 0;
  const Observer observer(node.changed(), [&] {
    const auto found = node.metadata().topics.find("t");
    partitions = found == node.metadata().topics.end() ? 0 : found->second.partitions.size();
  });
  Node& other = cluster[0].node();
  const auto grow = [&](std::int32_t total) {
    return code_of(cluster.call(cluster[0], [&](auto done) {
      return other.add_partitions({"t", total}, done);
    }));
  };
  EXPECT_EQ(grow(2), Code::kUnknownTopicOrPartition);
  cluster.create({"t", 2});
  EXPECT_EQ(partitions, 2);
  EXPECT_EQ(grow(2), Code::kInvalidPartitions);
  EXPECT_EQ(grow(6), Code::kNone);
  EXPECT_EQ(partitions, 6);
  EXPECT_EQ(SimulatedCluster::metric(cluster[2], "rbmq_replicas_leading"), 2);

  const std::shared_ptr<Leader> term = term_of(cluster, "t");
  const auto delete_earlier = [&](auto done) { return other.delete_topic_if("t", 2, done); };
  EXPECT_EQ(code_of(cluster.call(cluster[0], delete_earlier)), Code::kUnknownTopicId);
  ASSERT_TRUE(cluster.call(cluster[0], [&](auto done) { return other.delete_topic("t", done); }));
  EXPECT_EQ(partitions, 0);
  EXPECT_EQ(code_of(term->status()), Code::kUnknownTopicOrPartition);
}

TEST(Topics, OfBrokersThatCreateOneAtOnceExactlyOneSucceeds) {
  for (std::uint64_t seed = 1; seed <= 5; ++seed) {
    SimulatedCluster cluster({.seed = seed});
    std::multiset<Code> codes;
    std::vector<Pending> calls;
    for (unsigned i = 0; i < 6; ++i) {
      calls.push_back(cluster[i % 3].node().create_topic(
          {"t"}, [&](const Outcome<void>& outcome) { codes.insert(code_of(outcome)); }));
      cluster[i % 3].wake();
    }
    cluster.await("the answers", [&] { return codes.size() == calls.size(); });
    EXPECT_EQ(codes.count(Code::kNone), 1);
    EXPECT_EQ(codes.count(Code::kTopicAlreadyExists), 5);
  }
}

TEST(Topics, ARequestTimesOutWhileEtcdIsDown) {
  SimulatedCluster cluster;
  cluster.etcd.go_down();
  EXPECT_EQ(code_of(cluster.try_create({"t"})), Code::kRequestTimedOut);
}

TEST(Alone, ThousandsOfRequestsShareAFewWritesAndSurviveAPowerFailure) {
  SimulatedCluster cluster({.brokers = 1});
  SimulatedBroker& broker = cluster[0];
  constexpr std::size_t kTopics = 2000;
  std::size_t made = 0;
  std::vector<Pending> calls;
  while (calls.size() < kTopics) {
    calls.push_back(
        broker.node().create_topic({fmt::format("t{}", calls.size())},
                                   [&](const Outcome<void>& outcome) { made += outcome ? 1 : 0; }));
  }
  broker.wake();
  cluster.await("the topics", [&] { return made == kTopics; });
  EXPECT_LE(SimulatedCluster::metric(broker, "rbmq_metadata_changes_total"), 3);
  cluster.cut_power(broker);
  ASSERT_OK(cluster.join(broker));
  EXPECT_EQ(cluster.metadata().topics.size(), kTopics);
  EXPECT_EQ(code_of(broker.node().leader("t1999", 0)), Code::kNone);
}

TEST(Alone, OldChangesAreReplacedByASnapshotWhereverThePowerFails) {
  SimulatedCluster cluster({.brokers = 1});
  SimulatedBroker& broker = cluster[0];
  cluster.create({"t"});
  constexpr const char* kSetting = "leader.replication.throttled.replicas";
  for (unsigned change = 0; change < 600; ++change) {
    const std::string value = fmt::format("{:04000}", change);
    const auto edit = [&](ConfigMap& config) {
      config[kSetting] = value;
      return Outcome<void>();
    };
    ASSERT_TRUE(cluster.call(
        broker, [&](auto done) { return broker.node().change_config("t", edit, false, done); }));
    if (change % 37 != 0) continue;
    cluster.cut_power(broker);
    ASSERT_OK(cluster.join(broker));
    ASSERT_EQ(cluster.metadata().topics.at("t").config.at(kSetting), value);
  }
  EXPECT_LT(broker.disk.used_bytes(), 1800 * kKiB);
}

TEST(Alone, OnAFullDiskItStartsServesReadersAndDeletesATopic) {
  SimulatedCluster cluster({.brokers = 1});
  SimulatedBroker& broker = cluster[0];
  cluster.create({"t"});
  cluster.create({"large"});
  commit(cluster, "t", batch_of("k", "v"));
  commit(cluster, "large", batch_of("k", std::string(900 * kKiB, 'v')));
  broker.disk.set_capacity(broker.disk.used_bytes());
  cluster.kill(broker);
  ASSERT_OK(cluster.join(broker));
  EXPECT_EQ(read_all(cluster, "t")->size(), 1);
  const Outcome<void> deleted =
      cluster.call(broker, [&](auto done) { return broker.node().delete_topic("large", done); });
  ASSERT_TRUE(deleted) << deleted.error().message;
  cluster.await("room", [&] { return broker.node().check_health().has_value(); });
  commit(cluster, "t", batch_of("k", "v"));
}

TEST(Alone, DamageIsRefusedAndNamedAndCanBeDeleted) {
  SimulatedCluster cluster({.brokers = 1});
  SimulatedBroker& broker = cluster[0];
  cluster.create({.name = "t", .config = {{"segment.bytes", "2000"}}});
  for (unsigned i = 0; i < 30; ++i) commit(cluster, "t", batch_of("k", std::string(200, 'v')));
  cluster.stop(broker);
  const std::string path = segments_of(broker).front();
  std::string bytes = broker.disk.contents(path);
  bytes.at(bytes.size() / 2) ^= 1;
  broker.disk.set_contents(path, bytes);
  ASSERT_OK(cluster.join(broker));
  const auto refused = read_all(cluster, "t");
  ASSERT_EQ(code_of(refused), Code::kCorruptMessage);
  EXPECT_CONTAINS(refused.error().message, path);
  EXPECT_ERROR(broker.node().check_health(), Errc::kLost, path);

  const std::shared_ptr<Leader> term = term_of(cluster, "t");
  ASSERT_TRUE(
      cluster.call<Offset>(broker, [&](auto done) { return term->delete_before(20, done); }));
  EXPECT_EQ(read_all(cluster, "t")->size(), 10);
  EXPECT_OK(broker.node().check_health());
}

TEST(Alone, OnlyAStartThatMayHaveLostRecordsBeginsANewEpoch) {
  SimulatedCluster cluster({.brokers = 1, .sync_interval = 1s});
  SimulatedBroker& broker = cluster[0];
  cluster.create({"t"});
  std::vector<Epoch> epochs;
  for (const bool power_fails : {false, true, false}) {
    commit(cluster, "t", batch_of("k", "v"));
    cluster.run_for(100ms);
    power_fails ? cluster.cut_power(broker) : cluster.kill(broker);
    ASSERT_OK(cluster.join(broker));
    epochs.push_back(term_of(cluster, "t")->epoch());
  }
  EXPECT_EQ(epochs, (std::vector<Epoch>{0, 1, 1}));
}

TEST(Alone, ItSleepsWhileItIsIdle) {
  SimulatedCluster cluster({.brokers = 1});
  cluster.create({"t", 100});
  commit(cluster, "t", batch_of("k", "v"));
  cluster.run_for(60s);
  unsigned turns = 0;
  SimulatedBroker::Running& host = *cluster[0].running;
  host.process.start(host.worker, [&] {
    ++turns;
    host.worker.poll(Duration::max());
  });
  cluster.timeline.run_for(60s);
  EXPECT_LE(turns, 5);
}

}  // namespace
}  // namespace rbmq::internal::replication::test
