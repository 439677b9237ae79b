// Brokers that join, leave and lose their disks, and folders that meet the wrong etcd.

#include "replication/calls.h"
#include "replication/workload.h"
#include "support/results.h"

namespace rbmq::internal::replication::test {
namespace {

using Values = std::vector<std::string>;

Outcome<void> retire(SimulatedCluster& cluster, BrokerId id, std::size_t via = 0) {
  return cluster.call(cluster[via],
                      [&](auto done) { return cluster[via].node().retire(id, done); });
}

void await_gone(SimulatedCluster& cluster, BrokerId id) {
  cluster.await("a broker to leave", [&] { return !cluster.metadata().brokers.contains(id); });
}

void wipe(SimulatedCluster& cluster, SimulatedBroker& broker) {
  cluster.kill(broker);
  broker.disk.copy_from(rocket::sim::Disk(1));
}

TEST(Membership, ABrokerThatJoinsIsGivenItsShareAndOneThatRetiresHandsItsOver) {
  SimulatedCluster cluster;
  cluster.create({"t", 4});
  Workload workload(cluster, "t");
  workload.await_progress();
  EXPECT_EQ(code_of(retire(cluster, 1)), Code::kInvalidReplicationFactor);
  EXPECT_EQ(code_of(retire(cluster, 9)), Code::kBrokerIdNotRegistered);

  ASSERT_OK(cluster.join(cluster.add_host()));
  for (unsigned wait = 0;; ++wait) {
    const auto has_share = [](const SimulatedBroker& broker) {
      return SimulatedCluster::metric(broker, "rbmq_replicas") == 3 &&
             SimulatedCluster::metric(broker, "rbmq_replicas_leading") == 1;
    };
    if (std::ranges::all_of(cluster.brokers, has_share)) break;
    if (wait == 40) cluster.violate("the brokers have unequal shares");
    cluster.run_for(500ms);
  }

  SimulatedBroker& leaver = cluster[1];
  ASSERT_EQ(code_of(retire(cluster, leaver.id)), Code::kNone);
  await_gone(cluster, leaver.id);
  workload.verify();
  cluster.await("its logs to go", [&] { return segments_of(leaver).empty(); });
  EXPECT_ERROR(leaver.node().check_health(), Errc::kClosed, "retired");
  cluster.stop(leaver);
  EXPECT_ERROR(cluster.join(leaver), Errc::kNotFound, "empty folder");
}

TEST(Membership, AnEmptyFolderAtTheSameAddressReplacesItsOldSelf) {
  SimulatedCluster cluster;
  cluster.create({"t", 2});
  Workload workload(cluster, "t");
  workload.await_progress();
  wipe(cluster, cluster[0]);
  ASSERT_OK(cluster.join(cluster[0]));
  EXPECT_EQ(cluster[0].id, 4);
  await_gone(cluster, 1);
  cluster.await_in_sync();
  cluster.kill(cluster[1]);
  workload.await_progress();
  workload.verify();
}

TEST(Membership, ASoleReplicaWaitsForItsFolderUntilItsBrokerIsRetired) {
  SimulatedCluster cluster;
  SimulatedBroker& host = cluster[2];
  cluster.create({.name = "t", .assignment = {{host.id}}});
  commit(cluster, "t", batch_of("k", "v"));
  rocket::sim::Disk unmounted(1);
  unmounted.copy_from(host.disk);
  wipe(cluster, host);
  ASSERT_OK(cluster.join(host));
  cluster.run_for(8s);
  EXPECT_EQ(cluster.leader_of("t"), nullptr);

  cluster.kill(host);
  host.disk.copy_from(unmounted);
  ASSERT_OK(cluster.join(host));
  EXPECT_EQ(read_all(cluster, "t").value(), Values{"k=v"});
  await_gone(cluster, 4);

  wipe(cluster, host);
  ASSERT_OK(cluster.join(host));
  cluster.run_for(5s);
  ASSERT_EQ(code_of(retire(cluster, 3)), Code::kNone);
  commit(cluster, "t", batch_of("new", "start"));
  EXPECT_EQ(read_all(cluster, "t").value(), Values{"new=start"});
  await_gone(cluster, 3);
}

TEST(Membership, AMemberThatHasRestartedWaitsForAnotherUntilThatIsRetired) {
  SimulatedCluster cluster({.brokers = 4});
  cluster.create({.name = "t", .assignment = {{1, 2, 3}}});
  cluster.kill(cluster[2]);
  commit(cluster, "t", batch_of("k", "v"));
  cluster.kill(cluster[0]);
  cluster.kill(cluster[1]);
  cluster.start(cluster[0]);
  cluster.start(cluster[2]);
  cluster.run_for(8s);
  EXPECT_EQ(cluster.leader_of("t"), nullptr);
  ASSERT_EQ(code_of(retire(cluster, 2)), Code::kNone);
  EXPECT_EQ(read_all(cluster, "t").value(), Values{"k=v"});
  await_gone(cluster, 2);
}

TEST(Membership, TopicsOfTheFirstBrokerGrowToThreeReplicasUnlessTheyAskedForOne) {
  SimulatedCluster cluster({.brokers = 0});
  ASSERT_OK(cluster.join(cluster.add_host()));
  cluster.create({.name = "__queue_groups", .is_internal = true});
  cluster.create({"single", 1, 1});
  commit(cluster, "__queue_groups", batch_of("k", "v"));
  ASSERT_OK(cluster.join(cluster.add_host()));
  ASSERT_OK(cluster.join(cluster.add_host()));
  cluster.await("three replicas",
                [&] { return cluster.partition("__queue_groups").in_sync.size() == 3; });
  cluster.await_in_sync();
  EXPECT_EQ(cluster.partition("single").replicas.size(), 1);
  cluster.kill(cluster[0]);
  EXPECT_EQ(read_all(cluster, "__queue_groups").value(), Values{"k=v"});
}

TEST(Membership, ABrokerThatWasAwayDeletesWhatWasDeletedEvenAfterASnapshot) {
  SimulatedCluster cluster;
  SimulatedBroker& first = cluster[0];
  cluster.create({"doomed"});
  commit(cluster, "doomed", batch_of("k", "v"));
  cluster.stop(cluster[2]);
  ASSERT_EQ(segments_of(cluster[2]).size(), 1);
  ASSERT_TRUE(
      cluster.call(first, [&](auto done) { return first.node().delete_topic("doomed", done); }));
  cluster.create({"doomed"});
  SimulatedCluster::pause(cluster[1]);
  cluster.run_for(5s);
  for (unsigned change = 0; change < 80; ++change) {
    const auto edit = [change](ConfigMap& config) {
      config["leader.replication.throttled.replicas"] = std::string(4000, change % 2 ? '1' : '0');
      return Outcome<void>();
    };
    ASSERT_TRUE(cluster.call(
        first, [&](auto done) { return first.node().change_config("doomed", edit, false, done); }));
  }
  EXPECT_LT(cluster.etcd.entries().size(), 40);
  cluster.heal();
  cluster.await_in_sync();
  for (const SimulatedBroker& broker : cluster.brokers)
    EXPECT_EQ(broker.node().metadata().topics.at("doomed").config.begin()->second.back(), '1');
  cluster.await("the log to go", [&] { return segments_of(cluster[2]).empty(); });
  EXPECT_EQ(read_all(cluster, "doomed").value(), Values{});
}

TEST(Membership, ACopyOfAFolderTakesOverAndTheOriginalStops) {
  SimulatedCluster cluster;
  cluster.create({.name = "t", .assignment = {{1, 2, 3}}});
  SimulatedBroker& copy = cluster.add_host();
  copy.disk.copy_from(cluster[0].disk);
  commit(cluster, "t", batch_of("k", "v"));
  ASSERT_OK(cluster.join(copy));
  cluster.run_for(1s);
  EXPECT_ERROR(cluster[0].node().check_health(), Errc::kExists, "a copy of this data directory");
  EXPECT_EQ(read_all(cluster, "t").value(), Values{"k=v"});
  EXPECT_NE(cluster.leader_of("t"), &cluster[0]);
}

TEST(DataDirectory, ThatOfALoneBrokerIsRefusedWithEtcdAndAClustersWithout) {
  for (const unsigned brokers : {1U, 3U}) {
    SimulatedCluster cluster({.brokers = brokers});
    SimulatedBroker& broker = cluster[0];
    cluster.create({"t"});
    commit(cluster, "t", batch_of("k", "v"));
    EXPECT_ERROR(cluster.try_start(broker), Errc::kExists);
    cluster.stop(broker);
    broker.alone = !broker.alone;
    EXPECT_ERROR(cluster.join(broker), Errc::kInvalidArgument, "--etcd");
    broker.alone = !broker.alone;
    ASSERT_OK(cluster.join(broker));
    EXPECT_EQ(read_all(cluster, "t").value(), Values{"k=v"});
  }
}

TEST(DataDirectory, OneThatHasLostItsIdentityOrItsMetadataIsRefusedAndLeftAlone) {
  for (const std::string lost : {"/data/broker", "/data/metadata/"}) {
    SimulatedCluster cluster({.brokers = 1});
    SimulatedBroker& broker = cluster[0];
    cluster.create({"t"});
    commit(cluster, "t", batch_of("k", "v"));
    cluster.stop(broker);
    for (const std::string& path : broker.disk.files()) {
      if (path.starts_with(lost)) rocketnet::must(broker.disk.remove(path));
    }
    EXPECT_ERROR(cluster.join(broker), Errc::kLost, "restore it");
    EXPECT_EQ(segments_of(broker).size(), 1);
  }
}

TEST(DataDirectory, ANewOneGivesUpOnEtcdAndOneThatHasJoinedWaits) {
  SimulatedCluster cluster;
  cluster.etcd.go_down();
  cluster.kill(cluster[0]);
  cluster.start(cluster[0]);
  EXPECT_ERROR(cluster.join(cluster.add_host()), Errc::kRefused);
  cluster.run_for(5s);
  EXPECT_ERROR(cluster[0].node().joined(), Errc::kWouldBlock);
  cluster.heal();
  cluster.await("it to join", [&] { return cluster[0].serves(); });
}

TEST(EtcdLoss, BrokersGoOnAndRefuseToStartUntilItHasItsDataBack) {
  SimulatedCluster cluster;
  cluster.create({"t"});
  commit(cluster, "t", batch_of("before", "v"));
  cluster.stop(cluster[2]);
  cluster.run_for(1s);
  const auto saved = std::exchange(cluster.etcd.entries(), {});
  cluster.run_for(3s);
  EXPECT_ERROR(cluster[0].node().check_health(), Errc::kNotFound, "give etcd its data back");
  EXPECT_ERROR(cluster.join(cluster[2]), Errc::kNotFound, "has nothing");
  EXPECT_TRUE(cluster.etcd.entries().empty());

  // A new broker founds another cluster there, which the old ones do not take for theirs.
  SimulatedBroker& stranger = cluster.add_host();
  ASSERT_OK(cluster.join(stranger));
  EXPECT_ERROR(cluster.join(cluster[2]), Errc::kNotFound, stranger.node().metadata().cluster_id);
  commit(cluster, "t", batch_of("during", "v"));
  cluster.kill(stranger);

  cluster.etcd.entries() = saved;
  ASSERT_OK(cluster.join(cluster[2]));
  cluster.await_in_sync();
  EXPECT_EQ(read_all(cluster, "t").value(), (Values{"before=v", "during=v"}));
}

TEST(EtcdLoss, AnOldBackupIsTakenUpAfterARestartAndNoLogIsDeleted) {
  SimulatedCluster cluster;
  cluster.create({"t"});
  cluster.await_in_sync();
  const auto backup = cluster.etcd.entries();
  cluster.create({"later"});
  commit(cluster, "later", batch_of("k", "v"));
  for (SimulatedBroker& broker : cluster.brokers) {
    cluster.stop(broker);
    cluster.start(broker);
    cluster.await_in_sync();
  }
  commit(cluster, "t", batch_of("before", "v"));
  const Epoch epoch = cluster.partition("t").epoch;

  cluster.etcd.entries() = backup;
  cluster.run_for(1s);
  EXPECT_ERROR(cluster[0].node().check_health(), Errc::kNotFound, "gone back");
  for (SimulatedBroker& broker : cluster.brokers) cluster.stop(broker);
  cluster.heal();
  cluster.await_in_sync();
  EXPECT_GT(cluster.partition("t").epoch, epoch);
  commit(cluster, "t", batch_of("after", "v"));
  EXPECT_EQ(read_all(cluster, "t").value(), (Values{"before=v", "after=v"}));
  EXPECT_EQ(SimulatedCluster::metric(cluster[0], "rbmq_stray_logs"), 1);
  EXPECT_EQ(segments_of(cluster[0]).size(), 2);
}

}  // namespace
}  // namespace rbmq::internal::replication::test
