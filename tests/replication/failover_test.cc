// What each kind of failure costs, in simulated time.

#include <fmt/core.h>

#include "replication/calls.h"
#include "replication/workload.h"
#include "support/results.h"

namespace rbmq::internal::replication::test {
namespace {

class Failover : public testing::Test {
 protected:
  explicit Failover(const ClusterSetting& setting = {}) : cluster_(setting) {}

  void create(ConfigMap config = {}) {
    cluster_.create(
        {.name = "t", .assignment = {{a_.id, b_.id, c_.id}}, .config = std::move(config)});
    cluster_.await_in_sync();
  }
  Workload& load() {
    create();
    workload_.emplace(cluster_, "t").await_progress();
    return *workload_;
  }
  /// More than can have been on its way when the fault struck.
  void expect_producing_within(Duration time) {
    workload_->await_progress(30, time);
    cluster_.heal();
    cluster_.await_in_sync();
    workload_->verify();
  }
  void await_successor(Duration time) {
    const auto has_one = [&] {
      const SimulatedBroker* const leader = cluster_.leader_of("t");
      return leader != nullptr && leader != &a_;
    };
    cluster_.await("another leader", has_one, time);
  }
  void fill(unsigned records, unsigned keys = 1000) {
    for (unsigned i = 0; i < records; ++i)
      commit(cluster_, "t", batch_of(std::to_string(i % keys), fmt::format("{:0200}", i)));
  }
  /// Leaves `c_` with the lead.
  void make_c_lead() {
    cluster_.stop(b_);
    cluster_.run_for(1s);
    cluster_.stop(a_);
    cluster_.run_for(1s);
    cluster_.start(a_);
    cluster_.await("the last to lead", [&] { return cluster_.leader_of("t") == &c_; });
  }

  SimulatedCluster cluster_;
  SimulatedBroker& a_ = cluster_[0];
  SimulatedBroker& b_ = cluster_[1];
  SimulatedBroker& c_ = cluster_[2];
  std::optional<Workload> workload_;
};

TEST_F(Failover, AKilledLeaderIsReplacedWithoutWaitingForItsLease) {
  load();
  cluster_.kill(a_);
  expect_producing_within(1s);
  cluster_.await(
      "the lead to go back", [&] { return cluster_.leader_of("t") == &a_; }, 10s);
}

TEST_F(Failover, AStoppedLeaderIsReplacedAfterALease) {
  load();
  SimulatedCluster::pause(a_);
  expect_producing_within(3500ms);
}

TEST_F(Failover, SoIsOneThatIsCutOffFromTheOthersOnly) {
  load();
  cluster_.isolate(a_);
  expect_producing_within(6s);
}

TEST_F(Failover, SoIsOneThatIsCutOffFromEtcdOnly) {
  load();
  cluster_.run_for(3s);
  a_.path.open = false;
  await_successor(3s);
  cluster_.await(
      "it to give up", [&] { return a_.node().is_out_of_date(); }, 2s);
  EXPECT_EQ(code_of(a_.node().leader("t", 0)), Code::kNotLeaderOrFollower);
  expect_producing_within(5s);
}

TEST_F(Failover, OneThatIsCutOffFromBothSendsItsClientsAway) {
  load();
  const std::shared_ptr<Leader> term = term_of(cluster_, "t");
  a_.path.open = false;
  cluster_.isolate(a_);
  cluster_.await(
      "it to give up", [&] { return a_.node().is_out_of_date(); }, 4s);
  EXPECT_EQ(code_of(term->status()), Code::kNotLeaderOrFollower);
  expect_producing_within(2s);
  EXPECT_FALSE(a_.node().is_out_of_date());
}

TEST_F(Failover, AFollowerThatIsCutOffDoesNotTakeTheLead) {
  load();
  cluster_.isolate(b_);
  cluster_.run_for(6s);
  EXPECT_EQ(cluster_.partition("t").epoch, 0);
  EXPECT_EQ(cluster_.partition("t").in_sync, (std::vector{a_.id, c_.id}));
  expect_producing_within(1s);
}

TEST_F(Failover, ProducingGoesOnWhileEtcdIsDown) {
  load();
  cluster_.etcd.go_down();
  cluster_.run_for(5s);
  EXPECT_ERROR(a_.node().check_health(), Errc::kRefused);
  EXPECT_FALSE(a_.node().is_out_of_date());
  expect_producing_within(1s);
  cluster_.run_for(3s);
  EXPECT_EQ(cluster_.partition("t").epoch, 0);
  EXPECT_OK(a_.node().check_health());
}

TEST_F(Failover, WithoutAMajorityProducersAreRefusedAndReadersGoOn) {
  create();
  fill(3);
  const std::shared_ptr<Leader> term = term_of(cluster_, "t");
  unsigned signals = 0;
  const Observer observer(term->changed(), [&] { ++signals; });
  cluster_.kill(b_);
  cluster_.kill(c_);
  cluster_.run_for(3s);
  EXPECT_GT(signals, 0);
  EXPECT_EQ(code_of(term->can_commit()), Code::kNotEnoughReplicasAfterAppend);
  EXPECT_EQ(code_of(term->append(rocketnet::bytes_of(batch_of("k", "v")))),
            Code::kNotEnoughReplicas);
  EXPECT_EQ(read_all(cluster_, "t")->size(), 3);
  cluster_.start(c_);
  cluster_.await(
      "a majority", [&] { return term->can_commit().has_value(); }, 2s);
  fill(1);
}

TEST_F(Failover, ADrainingLeaderHandsOverBeforeItStops) {
  load();
  cluster_.stop(a_);
  await_successor(300ms);
  EXPECT_EQ(cluster_.partition("t").epoch, 1);
  expect_producing_within(1s);
}

TEST_F(Failover, SoDoesOneWhoseDiskIsFull) {
  load();
  a_.disk.set_capacity(a_.disk.used_bytes());
  await_successor(60s);
  cluster_.await("it to say so", [&] { return !a_.node().check_health(); });
  workload_->await_progress(30, 2s);
  a_.disk.set_capacity(UINT64_MAX);
  expect_producing_within(1s);
}

TEST_F(Failover, WhenAllDisksAreFullRecordsCanBeReadAndDeletedUnderANewLeader) {
  create({{"segment.bytes", "4000"}});
  workload_.emplace(cluster_, "t").await_progress(600);
  for (SimulatedBroker& broker : cluster_.brokers)
    broker.disk.set_capacity(broker.disk.used_bytes());
  cluster_.run_for(8s);
  const std::size_t acknowledged = workload_->acknowledged();
  workload_.reset();
  cluster_.break_links(cluster_.await_leader("t"));
  cluster_.run_for(8s);

  const std::shared_ptr<Leader> term = term_of(cluster_, "t");
  EXPECT_FALSE(term->append(rocketnet::bytes_of(batch_of("k", "v"))));
  EXPECT_GE(read_all(cluster_, "t").value().size(), acknowledged);
  ASSERT_EQ(code_of(cluster_.call<Offset>(
                *cluster_.leader_of("t"),
                [&](auto done) { return term->delete_before(term->committed(), done); })),
            Code::kNone);
  cluster_.await_in_sync();
  fill(1);
}

TEST_F(Failover, TheBestLogIsNotWaitedForOnceItsBrokerHasDiedAgain) {
  create();
  cluster_.isolate(a_);
  ASSERT_TRUE(term_of(cluster_, "t")->append(rocketnet::bytes_of(batch_of("only", "here"))));
  a_.wake();
  cluster_.run_for(200ms);
  for (SimulatedBroker& broker : cluster_.brokers) cluster_.kill(broker);
  // It shows its log to the others, and cannot stand.
  ASSERT_OK(cluster_.join(a_));
  SimulatedCluster::pause(a_);
  ASSERT_OK(cluster_.join(b_));
  ASSERT_OK(cluster_.join(c_));
  const auto knows_the_last = [&] {
    return a_.node().metadata().brokers.at(c_.id).incarnation ==
           c_.node().metadata().brokers.at(c_.id).incarnation;
  };
  SimulatedCluster::resume(a_);
  cluster_.await("it to read the metadata", knows_the_last);
  a_.path.open = false;
  cluster_.run_for(700ms);
  ASSERT_EQ(cluster_.leader_of("t"), nullptr);
  cluster_.kill(a_);
  cluster_.await(
      "another leader", [&] { return cluster_.leader_of("t") != nullptr; }, 1s);
}

TEST_F(Failover, ALeaderThatFindsDamageHandsOverAndIsMended) {
  create();
  fill(100);
  const auto before = read_all(cluster_, "t");
  cluster_.stop(a_);
  const std::string path = segments_of(a_).front();
  std::string bytes = a_.disk.contents(path);
  bytes.at(bytes.size() / 2) ^= 1;
  a_.disk.set_contents(path, bytes);
  cluster_.start(a_);
  const auto a_leads = [&] { return cluster_.leader_of("t") == &a_; };
  cluster_.await("the lead to go back", a_leads);

  EXPECT_FALSE(read_all(cluster_, "t"));
  await_successor(1s);
  cluster_.await("the lead to go back", a_leads);
  EXPECT_EQ(read_all(cluster_, "t").value(), before.value());
  EXPECT_EQ(SimulatedCluster::metric(a_, "rbmq_mends_total"), 1);
  EXPECT_OK(a_.node().check_health());
}

TEST_F(Failover, DeletedRecordsStayDeletedUnderEveryLeader) {
  create();
  cluster_.kill(c_);
  const std::vector<Record> three(3, {rocketnet::bytes_of("k"), rocketnet::bytes_of("v")});
  for (unsigned i = 0; i < 4; ++i) commit(cluster_, "t", make_batch(three, 1000));
  const auto delete_before = [&](Offset offset) {
    const std::shared_ptr<Leader> term = term_of(cluster_, "t");
    return cluster_.call<Offset>(a_, [&](auto done) { return term->delete_before(offset, done); });
  };
  EXPECT_EQ(code_of(delete_before(13)), Code::kOffsetOutOfRange);
  // It lies within a batch, and past the end of the replica that is down.
  EXPECT_EQ(delete_before(7).value(), 7);
  cluster_.cut_power(a_);
  cluster_.cut_power(b_);
  cluster_.heal();
  cluster_.await_in_sync();
  EXPECT_EQ(term_of(cluster_, "t")->start_offset(), 7);
  make_c_lead();
  EXPECT_EQ(term_of(cluster_, "t")->start_offset(), 7);
  EXPECT_EQ(read_all(cluster_, "t")->size(), 5);
}

TEST_F(Failover, AFollowerCatchesUpAcrossTheGapsOfCompaction) {
  create({{"cleanup.policy", "compact"},
          {"segment.bytes", "1000"},
          {"min.cleanable.dirty.ratio", "0"}});
  fill(10, 3);
  cluster_.kill(c_);
  for (unsigned epoch = 0; epoch < 2; ++epoch) {
    fill(30, 3);
    cluster_.break_links(a_);
    cluster_.run_for(8s);
  }
  fill(30, 3);
  cluster_.await_leader("t");
  for (unsigned wait = 0; read_all(cluster_, "t")->size() > 20; ++wait) {
    ASSERT_LT(wait, 30) << "the log was not compacted";
    cluster_.run_for(3s);
  }
  cluster_.heal();
  cluster_.await_in_sync();
  make_c_lead();
  EXPECT_EQ(term_of(cluster_, "t")->committed(), 100);
  EXPECT_EQ(read_all(cluster_, "t")->back(), fmt::format("2={:0200}", 29));
}

TEST_F(Failover, ThousandsOfPartitionsTakeFewWritesAndCostNothingWhileIdle) {
  cluster_.create({"t", 1500});
  cluster_.await_in_sync();
  cluster_.run_for(1s);
  const auto notes = [&] { return SimulatedCluster::metric(b_, "rbmq_replication_notes_total"); };
  const double notes_before = notes();
  const std::uint64_t writes_before = cluster_.etcd.writes();
  cluster_.run_for(12s);
  EXPECT_EQ(notes(), notes_before);
  EXPECT_EQ(cluster_.etcd.writes(), writes_before);

  cluster_.kill(a_);
  cluster_.run_for(1s);
  EXPECT_EQ(SimulatedCluster::metric(b_, "rbmq_replicas_leading"), 750);
  EXPECT_EQ(SimulatedCluster::metric(c_, "rbmq_replicas_leading"), 750);
  EXPECT_LE(cluster_.etcd.writes() - writes_before, 6);
}

class FailoverWithSyncInterval : public Failover {
 protected:
  FailoverWithSyncInterval() : Failover({.sync_interval = 1s}) {}
};

TEST_F(FailoverWithSyncInterval, OnePowerFailureLosesNothingEvenIfTheOthersRestart) {
  load().await_progress(40);
  cluster_.cut_power(a_);
  cluster_.kill(b_);
  cluster_.kill(c_);
  cluster_.start(a_);
  cluster_.run_for(4s);
  EXPECT_EQ(cluster_.leader_of("t"), nullptr);
  cluster_.heal();
  expect_producing_within(5s);
}

TEST_F(FailoverWithSyncInterval, AfterAllHaveLostPowerTheyAgreeOnWhatWasSynced) {
  create();
  fill(5);
  cluster_.run_for(2s);
  // A power failure may spare what was not synced. These make sure that it does not.
  rocket::sim::Disk synced_a(1);
  rocket::sim::Disk synced_b(2);
  synced_a.copy_from(a_.disk);
  synced_b.copy_from(b_.disk);
  fill(20);
  // This one keeps records that the others lose, and knows them to be committed.
  cluster_.run_for(150ms);
  SimulatedCluster::pause(c_);
  cluster_.break_links(c_);
  cluster_.await("the set to shrink", [&] { return cluster_.partition("t").in_sync.size() == 2; });
  cluster_.kill(a_);
  cluster_.kill(b_);
  a_.disk.copy_from(synced_a);
  b_.disk.copy_from(synced_b);
  cluster_.cut_power(a_);
  cluster_.cut_power(b_);
  cluster_.start(a_);
  cluster_.start(b_);
  ASSERT_EQ(term_of(cluster_, "t")->committed(), 5);
  commit(cluster_, "t", batch_of("after", "power"));
  const auto expected = read_all(cluster_, "t");
  EXPECT_GE(expected->size(), 6);
  cluster_.heal();
  cluster_.await_in_sync();
  make_c_lead();
  EXPECT_EQ(read_all(cluster_, "t").value(), expected.value());
}

}  // namespace
}  // namespace rbmq::internal::replication::test
