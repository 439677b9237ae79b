#include <csignal>
#include <sstream>

#include "queues/helpers.h"

namespace rocket::test::queues {
namespace {

/// Handles records until none is left, but dies of the one with the given number.
ROCKET_ROLE(queue_worker) {
  QueueMember member = join(arguments.at(0));
  while (lag(arguments.at(0)) != 0) {
    while (const auto delivery = member.receive(50ms)) {
      std::printf("%d\n", number_of(*delivery));
      if (delivery->text() == arguments.at(1)) (void)std::raise(SIGKILL);
      member.acknowledge(delivery->ticket);
    }
  }
  return 0;
}

TEST(QueueFaults, OnlyTheRecordThatKillsItsMembersIsDeadLettered) {
  BrokerProcesses brokers;
  brokers.create_topic("jobs");
  produce(brokers.address(), 0, 40);
  std::multiset<int> seen;
  int deaths = 0;
  for (; deaths < 20; ++deaths) {
    const Outcome outcome = run(role("queue_worker", {brokers.address(), "7"}));
    std::istringstream lines(outcome.output);
    for (int number = 0; lines >> number;) seen.insert(number);
    if (outcome.status == 0) break;
    ASSERT_EQ(outcome.status, 128 + SIGKILL) << outcome.errors;
    if (deaths == 2) brokers.start();
  }
  // The broker may have been killed before it had counted the last death.
  EXPECT_GE(deaths, 5);
  EXPECT_LE(deaths, 8);
  for (int number = 0; number < 40; ++number) EXPECT_TRUE(seen.contains(number)) << number;
  for (const DeadLetter& letter : dead_letters(brokers.address())) EXPECT_EQ(letter.value, "7");
}

TEST(QueueFaults, WhatWasDealtBeforeABrokerWasKilledIsMarked) {
  BrokerProcesses brokers;
  brokers.create_topic("jobs");
  produce(brokers.address(), 0, 5);
  {
    QueueMember member =
        join(brokers.address(), {.reconnect_for = 0s, .group = {.max_deliveries = 1}});
    EXPECT_EQ(finish(member, 2), numbers_from(0, 2));
    for (int i = 2; i < 5; ++i) must(member.receive(kTimeout));
    brokers.process().kill();
    EXPECT_ERROR(member.receive(kTimeout), Errc::kPeerLost);
  }
  brokers.start();
  produce(brokers.address(), 5, 6);
  QueueMember member = join(brokers.address());
  std::map<int, bool> marked;
  for (int i = 2; i < 6; ++i) {
    const QueueDelivery delivery = must(member.receive(kTimeout));
    marked[number_of(delivery)] = delivery.redelivered();
  }
  EXPECT_EQ(marked, (std::map<int, bool>{{2, true}, {3, true}, {4, true}, {5, false}}));
}

QueueMember join_impatiently(const std::string& address) {
  rbmq::Options options = stored_options();
  options.network.stall_after = 1s;
  options.network.hello_timeout = 5s;
  return must(QueueMember::join(address, "jobs", "workers", {.prefetch = 16}, options));
}

/// One member that checks the promises as it works. It hands a few records back, once each.
class CheckingMember {
 public:
  explicit CheckingMember(const std::string& address) : member_(join_impatiently(address)) {}

  /// Leaves the last acknowledgements unconfirmed, for a fault to catch.
  void work_until(std::size_t finished) {
    while (acknowledged_.size() < finished) {
      const QueueDelivery delivery = must(member_.receive(kTimeout));
      const int number = number_of(delivery);
      ASSERT_FALSE(settled_.contains(number)) << number << " came after it was settled";
      const bool is_new = seen_.insert(number).second;
      ASSERT_TRUE(is_new || delivery.redelivered()) << number << " came again unmarked";
      if (is_new && number % 37 == 0) {
        member_.hand_back(delivery.ticket, 20ms);
        continue;
      }
      member_.acknowledge(delivery.ticket);
      acknowledged_.insert(number);
      if (acknowledged_.size() % 97 == 0) settle();
    }
  }

  void settle() {
    must(member_.flush(kTimeout));
    settled_ = acknowledged_;
  }

 private:
  QueueMember member_;
  std::set<int> seen_;
  std::set<int> acknowledged_;
  std::set<int> settled_;
};

void expect_no_dead_letters(const BrokerProcesses& brokers) {
  for (const rbmq::TopicDescription& topic : brokers.describe().topics)
    EXPECT_NE(topic.name, "jobs-dead-letters");
}

constexpr int kRecordsPerRound = 300;

TEST(QueueFaults, NothingSettledComesBackWhenALoneBrokerIsKilled) {
  const int rounds = static_cast<int>(seeds_or(1));
  BrokerProcesses brokers;
  brokers.create_topic("jobs", {.partitions = 3});
  produce(brokers.address(), 0, (rounds + 1) * kRecordsPerRound);
  CheckingMember member(brokers.address());
  for (int round = 1; round <= rounds + 1; ++round) {
    ASSERT_NO_FATAL_FAILURE(member.work_until(static_cast<std::size_t>(round) * kRecordsPerRound));
    if (round <= rounds) brokers.start();
  }
  member.settle();
  EXPECT_TRUE(lag_becomes(brokers.address(), 0));
  expect_no_dead_letters(brokers);
}

TEST(QueueFaults, NothingSettledComesBackThroughFailovers) {
  ROCKET_NEEDS_ETCD();
  const int rounds = static_cast<int>(seeds_or(2));
  BrokerProcesses brokers(3);
  brokers.create_topic("jobs", {.partitions = 3});
  produce(brokers.address(), 0, (rounds + 1) * kRecordsPerRound);
  CheckingMember member(brokers.address());
  const std::uint32_t home = rbmq::partition_of(rocketnet::bytes_of("jobs/workers"), 8);
  std::size_t finished = 0;
  ASSERT_NO_FATAL_FAILURE(member.work_until(finished += kRecordsPerRound));
  for (int round = 0; round < rounds; ++round) {
    for (unsigned partition = 0; partition < 3; ++partition)
      brokers.await_leader("jobs", partition);
    const unsigned coordinator = brokers.await_leader("__queue_groups", home);
    ASSERT_NO_FATAL_FAILURE(member.work_until(finished += kRecordsPerRound / 2));
    if (round % 3 == 0) brokers.process(coordinator).kill();
    if (round % 3 == 2) brokers.process(coordinator).stop();
    if (round % 3 == 1) {
      for (unsigned i = 0; i < 3; ++i) brokers.process(i).kill();
      for (unsigned i = 0; i < 3; ++i) brokers.start(i);
    }
    ASSERT_NO_FATAL_FAILURE(member.work_until(finished += kRecordsPerRound / 2));
    if (round % 3 == 0) brokers.start(coordinator);
    if (round % 3 == 2) brokers.process(coordinator).resume();
  }
  member.settle();
  EXPECT_TRUE(lag_becomes(brokers.address(), 0));
  expect_no_dead_letters(brokers);
}

}  // namespace
}  // namespace rocket::test::queues
