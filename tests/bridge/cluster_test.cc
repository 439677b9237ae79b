// Publishers, subscribers and the commands, on three brokers.

#include "bridge/commands.h"

namespace rocket::test {
namespace {

/// A broker that was held up may hear of the topic "t" only after its creation has returned.
Publisher publisher_at(const std::string& address) {
  Publisher sender = must(Publisher::connect(address, Runtime(test_options())));
  EXPECT_TRUE(eventually([&] { return must(sender.is_stored("t")); }));
  return sender;
}

/// Records each message's text, and each gap.
struct Listening {
  Listening(const std::string& address, std::string_view pattern)
      : subscriber(must(Subscriber::connect(address, Runtime(test_options())))) {
    subscriber.set_gap_cb([this](const rbmq::Gap&) { seen.add("a gap"); });
    must(subscriber.subscribe(pattern,
                              [this](const Message& got) { seen.add(std::string(got.text())); }));
  }

  Seen<std::string> seen;
  Subscriber subscriber;
};

}  // namespace

TEST(BridgeCluster, SubscribersAtEveryBrokerGetEachRecordOnceThroughAFailover) {
  ROCKET_NEEDS_ETCD();
  BrokerProcesses brokers(3, "tcp", {"--block-timeout", "3m"});
  Listening early(brokers.address(2), ">");
  brokers.create_topic("t");
  const unsigned leader = brokers.await_leader("t");
  Listening plain(brokers.address((leader + 1) % 3), "t");
  Listening wild(brokers.address((leader + 2) % 3), "*");
  Publisher sender = publisher_at(brokers.address((leader + 1) % 3));
  const Strings sent = numbered("", 6000);
  for (std::size_t i = 0; i < sent.size(); ++i) {
    must(sender.publish("t", sent[i]));
    if (i == 2000) {
      must(sender.flush(kTimeout));
      EXPECT_TRUE(early.seen.await(2001) == numbered("", 2001));
    }
    if (i == 4000) brokers.process(leader).kill();
  }
  EXPECT_OK(sender.flush(kTimeout));
  for (Listening* const one : {&plain, &wild}) {
    EXPECT_OK(one->subscriber.drain(kTimeout));
    EXPECT_TRUE(one->seen.all() == sent);
  }
}

TEST(BridgeCluster, NothingIsConfirmedOrSeenBeforeItsCommit) {
  ROCKET_NEEDS_ETCD();
  BrokerProcesses brokers(3, "tcp", {"--block-timeout", "3m"});
  brokers.create_topic("t");
  const unsigned leader = brokers.await_leader("t");
  Listening plain(brokers.address(leader), "t");
  Publisher sender = publisher_at(brokers.address(leader));
  must(sender.publish("t", "first"));
  must(sender.flush(kTimeout));
  plain.seen.await(1);
  for (const unsigned other : {leader + 1, leader + 2}) brokers.process(other % 3).stop();
  must(sender.publish("t", ""));  // It takes no room in a ring, and must still wait.
  EXPECT_ERROR(sender.flush(300ms), Errc::kTimeout);
  EXPECT_EQ(sender.unconfirmed(must(sender.topic("t"))), 1U);
  EXPECT_EQ(plain.seen.size(), 1U);
  for (const unsigned other : {leader + 1, leader + 2}) brokers.process(other % 3).resume();
  EXPECT_OK(sender.flush(kTimeout));
  EXPECT_EQ(plain.seen.await(2), (Strings{"first", ""}));
}

TEST(BridgeCluster, ATopicWithNoLeaderRefusesItsClientsInTime) {
  ROCKET_NEEDS_ETCD();
  BrokerProcesses brokers(2, "tcp", {"--block-timeout", "1s"});
  brokers.create_topic("t", {.replicas = 1});
  const unsigned leader = brokers.await_leader("t");
  const std::string& address = brokers.address(1 - leader);
  Publisher sender = publisher_at(address);
  brokers.process(leader).kill();
  must(sender.publish("t", "x"));
  EXPECT_ERROR(sender.flush(kTimeout), Errc::kPeerLost, "cannot store a message in \"t\"");
  Subscriber subscriber = must(Subscriber::connect(address, Runtime(test_options())));
  EXPECT_ERROR(subscriber.subscribe("*", [](const Message&) {}), Errc::kTimeout, "\"t\"");

  // Both go on with other topics.
  Seen<std::string> seen;
  must(
      subscriber.subscribe("live", [&](const Message& got) { seen.add(std::string(got.text())); }));
  must(sender.publish("live", "y"));
  EXPECT_EQ(seen.await(1), Strings{"y"});
  must(subscriber.unsubscribe("live"));
}

TEST(BridgeCluster, PubAndSubOutliveTheBrokerThatTheyWereGiven) {
  ROCKET_NEEDS_ETCD();
  BrokerProcesses brokers(3);
  brokers.create_topic("t");
  const unsigned leader = brokers.await_leader("t");
  expect_a_stream_to_survive(brokers.address(leader), [&] { brokers.process(leader).kill(); });
}

}  // namespace rocket::test
