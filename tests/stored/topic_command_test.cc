// `rbmq topic`, `rbmq retire`, and the broker's flags for stored topics.

#include <nlohmann/json.hpp>

#include "stored/brokers.h"
#include "support/addresses.h"
#include "support/http.h"
#include "support/results.h"

namespace rocket::test {
namespace {

using nlohmann::json;

json described(const std::string& address, const std::string& topic) {
  const Outcome outcome = run_rbmq({"topic", "describe", address, topic, "--json"});
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
  return json::parse(outcome.output).at("topics").at(0);
}

void expect_failure(const Arguments& words, int status, std::string_view reason) {
  const Outcome outcome = run_rbmq(words);
  EXPECT_EQ(outcome.status, status) << outcome.errors;
  EXPECT_CONTAINS(outcome.errors, reason);
}

TEST(TopicCommand, CreatesListsDescribesAndDeletesTopicsThatOutliveTheBroker) {
  // With several workers, most callers are first dealt to one that has no stored topics.
  BrokerProcesses brokers(1, "tcp", {"--threads", "3", "--sync", " ALWAYS "});
  const std::string& at = brokers.address();
  ASSERT_EQ(run_rbmq({"topic", "Create", at, "orders", "--partitions", "3", "--retain-for", "2d",
                      "--retain-size", "4MiB", "--compact", "--set", "Max.Message.Bytes = 2000"})
                .status,
            0);
  ASSERT_EQ(run_rbmq({"topic", "create", at, "audit"}).status, 0);
  ASSERT_EQ(run_rbmq({"pub", at, "audit"}, "a\nb\nc\n").status, 0);
  brokers.start();

  EXPECT_EQ(run_rbmq({"topic", "list", at}).output, "audit\norders\n");
  const json orders = described(at, "orders");
  EXPECT_EQ(orders.at("partitions").size(), 3U);
  EXPECT_EQ(orders.at("settings"), (json{{"cleanup.policy", "compact,delete"},
                                         {"max.message.bytes", "2000"},
                                         {"retention.bytes", "4194304"},
                                         {"retention.ms", "172800000"}}));
  brokers.await_leader("audit");
  const json audit = described(at, "audit").at("partitions").at(0);
  EXPECT_EQ(audit.at("end_offset"), 3);
  EXPECT_GT(audit.at("bytes"), 0);
  EXPECT_EQ(audit.at("in_sync"), json::array({audit.at("leader")}));
  EXPECT_CONTAINS(run_rbmq({"topic", "describe", at}).output, "topic orders  cleanup.policy=");

  ASSERT_EQ(run_rbmq({"topic", "delete", at, "audit"}).status, 0);
  expect_failure({"topic", "describe", at, "audit"}, 1, "there is no stored topic");
  ASSERT_EQ(run_rbmq({"topic", "create", at, "audit"}).status, 0);
  brokers.await_leader("audit");
  EXPECT_EQ(described(at, "audit").at("partitions").at(0).at("end_offset"), 0);
  EXPECT_EQ(brokers.process().terminate(), 0);
}

TEST(TopicCommand, NamesTheCauseOfEachRefusal) {
  const LocalBroker broker;
  const std::string& at = broker.address();
  broker.create_topic("there");
  expect_failure({"topic", "create", at, "there"}, 3, "exists");
  expect_failure({"topic", "create", at}, 2, "give the topic's name");
  expect_failure({"topic", "create", at, "a/b"}, 2, "a/b");
  expect_failure({"topic", "create", at, "t", "--replicas", "2"}, 2, "broker");
  expect_failure({"topic", "create", at, "t", "--retain-size", "0"}, 2, "would keep nothing");
  expect_failure({"topic", "create", at, "t", "--set", "colour=red"}, 2, "colour");
  expect_failure({"topic", "delete", at, "there", "--compact"}, 2, "--compact goes only with");
  expect_failure({"topic", "delete", at, "absent"}, 1, "absent");
  expect_failure({"retire", at, "99"}, 1, "99");
  EXPECT_EQ(run_rbmq({"topic", "list", at}).output, "there\n");

  const std::string elsewhere = fresh_address("shm");
  expect_failure({"broker", "--listen", elsewhere, "--data-dir", broker.data_dir()}, 3, "in use");
  expect_failure({"broker", "--kafka", "127.0.0.1:0"}, 2, "give --data-dir");
  expect_failure({"broker", "--listen", elsewhere, "--sync", "1s"}, 2, "give --data-dir");
  expect_failure({"broker", "--listen", elsewhere, "--data-dir", " "}, 2, "name is empty");
  const auto plain = rocketnet::must(
      rbmq::Broker::start({.addresses = {elsewhere}}, rbmq::Runtime(stored_options())));
  expect_failure({"topic", "list", elsewhere}, 3, "start it with --data-dir");
}

TEST(TopicCommand, ShowsAGroupsLagOnEveryBrokerAndInItsCoordinatorsMetrics) {
  ROCKET_NEEDS_ETCD();
  BrokerProcesses brokers(3, "tcp", {"--metrics", "127.0.0.1:0", "--lease", "10s"});
  brokers.create_topic("jobs");
  ASSERT_EQ(run_rbmq({"pub", brokers.address(), "jobs"}, "1\n2\n3\n4\n5\n").status, 0);
  const Outcome worked =
      run_rbmq({"sub", brokers.address(1), "jobs", "--group", "w\"x", "--count", "2"});
  ASSERT_EQ(worked.output, "1\n2\n") << worked.errors;

  for (unsigned index = 0; index < brokers.size(); ++index) {
    json groups;
    EXPECT_TRUE(eventually([&] {
      groups = described(brokers.address(index), "jobs").at("groups");
      return groups.size() == 1 && groups[0].at("lag") == 3;
    })) << groups;
  }
  std::string all;
  const auto has_all = [&] {
    all.clear();
    for (unsigned index = 0; index < brokers.size(); ++index)
      all += fetch(brokers.process(index).await_line("metrics at ")).body;
    return contains(all, R"(partition="0",group="w\"x",kind="queue"} 3)") &&
           contains(all, R"(rbmq_partition_end_offset{topic="jobs",partition="0"} 5)") &&
           contains(all, R"(rbmq_partition_in_sync_replicas{topic="jobs",partition="0"} 3)");
  };
  EXPECT_TRUE(eventually(has_all)) << all;
}

TEST(TopicCommand, ShowsThatAPartitionWhoseOnlyReplicaIsDeadHasNoLeader) {
  ROCKET_NEEDS_ETCD();
  BrokerProcesses brokers(2, "tcp", {"--metrics", "127.0.0.1:0"});
  brokers.create_topic("single", {.replicas = 1});
  const unsigned leader = brokers.await_leader("single");
  brokers.process(leader).kill();
  const std::string url = brokers.process(1 - leader).await_line("metrics at ");
  std::string metrics;
  EXPECT_TRUE(eventually([&] {
    metrics = fetch(url).body;
    return contains(metrics, "\nrbmq_leaderless_partitions 1") &&
           contains(metrics, "\nrbmq_under_replicated_partitions 1");
  })) << metrics;
  const json partition = described(brokers.address(1 - leader), "single").at("partitions").at(0);
  EXPECT_TRUE(partition.at("leader").is_null() && partition.at("end_offset").is_null());

  // With etcd away it cannot join again, and must still heed a signal.
  brokers.etcd().process().kill();
  Arguments line{command("rbmq"), "broker",
                 "--listen",      brokers.address(leader),
                 "--data-dir",    brokers.data_dir(leader),
                 "--etcd",        brokers.etcd().url()};
  Process waiting(line);
  waiting.await_line("etcd");
  EXPECT_EQ(waiting.terminate(), 0) << waiting.errors();
}

TEST(RetireCommand, ReturnsOnceTheBrokerHoldsNothing) {
  ROCKET_NEEDS_ETCD();
  BrokerProcesses brokers(3, "tcp", {"--lease", "10s"});
  brokers.create_topic("kept", {.partitions = 3, .replicas = 1});
  for (const char* key : {"a", "b", "c", "d", "e", "f"})
    ASSERT_EQ(run_rbmq({"pub", brokers.address(), "kept", "--key", key}, "x\n").status, 0);
  const auto cluster = brokers.describe();
  const auto leaving =
      std::ranges::find(cluster.brokers, brokers.address(2), &rbmq::BrokerDescription::address);
  ASSERT_GT(leaving->replicas, 0U);
  const Outcome retired = run_rbmq({"retire", brokers.address(), std::to_string(leaving->id)});
  ASSERT_EQ(retired.status, 0) << retired.errors;
  brokers.process(2).kill();
  EXPECT_EQ(
      run_rbmq({"sub", brokers.address(), "kept", "--from", "earliest", "--count", "6"}).output,
      "x\nx\nx\nx\nx\nx\n");
}

}  // namespace
}  // namespace rocket::test
