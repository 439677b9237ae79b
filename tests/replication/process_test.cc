// Real brokers, and a real etcd.

#include <fmt/core.h>

#include "cluster/etcd.h"
#include "rocketbufs/rbmq_consumer.h"
#include "rocketbufs/rbmq_producer.h"
#include "stored/brokers.h"
#include "support/results.h"

namespace rocket::test {
namespace {

using rocketnet::must;

class ReplicatedBrokers : public TransportTest {};

TEST_P(ReplicatedBrokers, LoseNothingWhenTheLeaderIsKilled) {
  ROCKET_NEEDS_ETCD();
  // In the emulated guest, a healthy broker may be silent for longer than the default lease.
  BrokerProcesses brokers(3, scheme(), {"--lease", scheme() == "rdma" ? "15s" : "2s"});
  brokers.create_topic("t");
  const unsigned leader = brokers.await_leader("t");
  const unsigned other = (leader + 1) % 3;
  // They are long enough to be written to the followers' rings.
  const auto value = [](unsigned number) { return fmt::format("{:020000}", number); };
  constexpr unsigned kRecords = 60;

  auto producer = must(rbmq::Producer::connect(brokers.address(other), "t", {}, stored_options()));
  for (unsigned number = 0; number < kRecords; ++number) {
    ASSERT_OK(producer.send(value(number)));
    if (number == kRecords / 2) brokers.process(leader).kill();
    if (number % 2 == 1) must(producer.flush(kTimeout));
  }
  brokers.start(leader);
  brokers.await_leader("t", 0, other);
  ASSERT_EQ(brokers.process(other).terminate(), 0);

  auto consumer = must(rbmq::Consumer::connect(
      brokers.address(leader), "t", {.from = rbmq::StartPosition::earliest()}, stored_options()));
  unsigned count = 0;
  const auto check = [&](const rbmq::StoredRecord& record) {
    EXPECT_TRUE(record.text() == value(count++)) << record.offset;
  };
  ASSERT_TRUE(eventually([&] {
    must(consumer.poll(check, std::chrono::milliseconds(100)));
    return count >= kRecords;
  }));
}

ROCKET_TEST_ON(ReplicatedBrokers, "tcp", "rdma");

TEST(ReplicatedMetadata, ABrokerStartsFromEtcdsSnapshotAndRefusesAnEmptyEtcd) {
  ROCKET_NEEDS_ETCD();
  BrokerProcesses brokers(2);
  brokers.process(1).kill();
  constexpr unsigned kTopics = 80;
  const rbmq::TopicOptions options{
      .replicas = 1,
      .settings = {{"leader.replication.throttled.replicas", std::string(4000, '1')}}};
  auto admin = must(rbmq::TopicAdmin::connect(brokers.address(0), stored_options()));
  for (unsigned number = 0; number < kTopics; ++number) {
    const auto made = admin.create(fmt::format("t{}", number), options);
    // On a busy host, etcd may take a change and answer too late.
    if (!made) {
      ASSERT_ERROR(made, rocketnet::Errc::kTimeout);
    }
  }
  auto etcd = must(rocketnet::cluster::Etcd::open({{brokers.etcd().url()}, kTimeout}));
  EXPECT_LT(must(etcd.list("/rbmq/rbmq/change/")).size(), kTopics);
  brokers.start(1);
  EXPECT_EQ(brokers.describe({}, 1).topics.size(), must(admin.list()).topics.size());

  brokers.process(1).kill();
  brokers.etcd().process().kill();
  brokers.etcd().restart_empty();
  const Outcome refused = run_rbmq({"broker", "--listen", brokers.address(1), "--data-dir",
                                    brokers.data_dir(1), "--etcd", brokers.etcd().url()});
  EXPECT_NE(refused.status, 0);
  EXPECT_CONTAINS(refused.errors, "give etcd its data back");
}

}  // namespace
}  // namespace rocket::test
