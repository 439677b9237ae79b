#include <atomic>
#include <thread>

#include "queues/helpers.h"
#include "rbmq/groups/queue_client.h"
#include "rocketnet/metrics.h"

namespace rocket::test::queues {
namespace {

using rbmq::internal::groups::MemberEngine;
using rocketnet::bytes_of;
using rocketnet::Clock;

class QueueGroup : public testing::Test {
 protected:
  QueueGroup() { broker_.create_topic("jobs", {.settings = {{"max.message.bytes", "68157440"}}}); }

  [[nodiscard]] const std::string& address() const { return broker_.address(); }

  double metric(const std::string& name) {
    rocketnet::Metrics metrics;
    if (!broker_.broker().add_stored_metrics(metrics)) return -1;
    const std::string text = metrics.text();
    const std::string start = "\nrbmq_queue_" + name + " ";
    return std::stod(text.substr(text.find(start) + start.size()));
  }

  bool metric_becomes(const std::string& name, double value) {
    return eventually([&] { return metric(name) == value; });
  }

  rbmq::Result<std::uint64_t> remove(bool discard) {
    return rbmq::delete_queue_group(address(), "jobs", "workers", discard, stored_options());
  }

  /// A member that is dealt `count` records, and crashes before it looks at any.
  void crash_with_prefetched(std::size_t count) {
    rocketnet::Worker worker;
    auto engine = MemberEngine::open(worker, {address(), network_options()}, "jobs",
                                     {.group = "workers", .prefetch = count});
    ASSERT_TRUE(eventually([&] { return metric("held_records") >= 1; }, {&worker}));
    engine.reset();
    ASSERT_TRUE(eventually([&] { return metric("active_groups") == 0; }, {&worker}));
  }

  LocalBroker broker_;
};

class QueueTransport : public TransportTest {};
ROCKET_TEST_ON_REAL(QueueTransport);

TEST_P(QueueTransport, DeliversWholeRecordsAndTakesThemBack) {
  const LocalBroker broker(scheme());
  broker.create_topic("jobs");
  auto producer = must(rbmq::Producer::connect(broker.address(), "jobs", {}, stored_options()));
  const std::string value = random_bytes(300'000);
  const rbmq::Header headers[] = {{"trace", bytes_of("abc")}, {"empty", std::nullopt}};
  const rbmq::Timestamp time(1234ms);
  must(producer.send({bytes_of("key"), bytes_of(value), headers, time}));
  must(producer.flush(kTimeout));

  QueueMember member = join(broker.address(), {.ack_timeout = 0s});
  for (const unsigned earlier : {0U, 1U}) {
    const QueueDelivery delivery = must(member.receive(kTimeout));
    EXPECT_EQ(delivery.topic, "jobs");
    EXPECT_EQ(delivery.offset, 0);
    EXPECT_EQ(delivery.earlier_deliveries, earlier);
    EXPECT_EQ(rocketnet::text_of(delivery.key.value()), "key");
    EXPECT_TRUE(delivery.text() == value);
    EXPECT_EQ(delivery.time, time);
    ASSERT_EQ(delivery.headers.size(), 2U);
    EXPECT_EQ(rocketnet::text_of(delivery.headers[0].value.value()), "abc");
    EXPECT_FALSE(delivery.headers[1].value);
    earlier == 0 ? member.hand_back(delivery.ticket) : member.acknowledge(delivery.ticket);
  }
  ASSERT_OK(member.flush(kTimeout));
  EXPECT_TRUE(lag_becomes(broker.address(), 0));
}

TEST_F(QueueGroup, SharesOnePartitionAmongMembersWithinTheirPrefetch) {
  std::vector<QueueMember> members;
  for (int i = 0; i < 4; ++i) members.push_back(join(address(), {.prefetch = 3}));
  produce(address(), 0, 20);
  std::vector<int> numbers;
  for (QueueMember& member : members) {
    for (int i = 0; i < 3; ++i) numbers.push_back(number_of(must(member.receive(kTimeout))));
    EXPECT_ERROR(member.receive(20ms), Errc::kTimeout);
  }
  EXPECT_EQ(sorted(numbers), numbers_from(0, 12));
  EXPECT_EQ(lag(address()), 20);
}

TEST_F(QueueGroup, HandlesEachRecordOfABacklogOnce) {
  constexpr int kRecords = 20'000;
  must(admin(address()).remove("jobs"));
  broker_.create_topic("jobs", {.partitions = 5});
  produce(address(), 0, kRecords);
  std::vector<std::atomic<int>> handled(kRecords);
  std::atomic<int> total = 0;
  const auto work = [&] {
    QueueMember member = join(address());
    for (const auto deadline = Clock::now() + kTimeout;
         total < kRecords && Clock::now() < deadline;) {
      const auto delivery = member.receive(20ms);
      if (!delivery) continue;
      ++handled.at(number_of(*delivery));
      member.acknowledge(delivery->ticket);
      ++total;
    }
    EXPECT_OK(member.leave(kTimeout));
  };
  std::thread other(work);
  work();
  other.join();
  EXPECT_EQ(std::count(handled.begin(), handled.end(), 1), kRecords);
  EXPECT_EQ(lag(address()), 0);
  EXPECT_TRUE(metric_becomes("active_groups", 0));
  EXPECT_EQ(metric("buffered_bytes"), 0);
  EXPECT_EQ(metric("acknowledged_total"), kRecords);
}

TEST_F(QueueGroup, TakesAcknowledgementsAndInterruptsFromOtherThreads) {
  produce(address(), 0, 2);
  QueueMember member = join(address(), {.prefetch = 1, .ack_timeout = 0s});
  const std::uint64_t first = must(member.receive(kTimeout)).ticket;
  std::thread acknowledger([&] { member.acknowledge(first); });
  EXPECT_EQ(number_of(must(member.receive(kTimeout))), 1);
  acknowledger.join();
  std::thread interrupter([&] { member.interrupt(); });
  EXPECT_ERROR(member.receive(kTimeout), Errc::kWouldBlock);
  interrupter.join();
}

TEST_F(QueueGroup, SendsAnAcknowledgementThatNoCallFollows) {
  produce(address(), 0, 3);
  QueueMember member = join(address());
  member.acknowledge(must(member.receive(kTimeout)).ticket);
  EXPECT_TRUE(lag_becomes(address(), 2));
}

TEST_F(QueueGroup, KeepsOutOfOrderAcknowledgementsAcrossARestart) {
  produce(address(), 0, 10);
  {
    QueueMember member = join(address());
    for (int i = 0; i < 10; ++i) {
      const QueueDelivery delivery = must(member.receive(kTimeout));
      if (number_of(delivery) % 3 != 0) member.acknowledge(delivery.ticket);
    }
    ASSERT_OK(member.leave(kTimeout));
    EXPECT_ERROR(member.receive(0s), Errc::kClosed);
  }
  broker_.restart();
  EXPECT_TRUE(lag_becomes(address(), 4));
  EXPECT_EQ(metric("active_groups"), 0);
  produce(address(), 10, 11);
  QueueMember member = join(address());
  std::map<int, unsigned> deliveries;
  for (int i = 0; i < 5; ++i) {
    const QueueDelivery delivery = must(member.receive(kTimeout));
    deliveries[number_of(delivery)] = delivery.earlier_deliveries;
  }
  EXPECT_EQ(deliveries, (std::map<int, unsigned>{{0, 1}, {3, 1}, {6, 1}, {9, 1}, {10, 0}}));
}

TEST_F(QueueGroup, AMemberGoesOnThroughARestart) {
  produce(address(), 0, 1);
  QueueMember member = join(address());
  const std::uint64_t ticket = must(member.receive(kTimeout)).ticket;
  broker_.stop();
  member.acknowledge(ticket);
  EXPECT_ERROR(member.flush(20ms), Errc::kTimeout);
  broker_.restart();
  ASSERT_OK(member.flush(kTimeout));
  produce(address(), 1, 2);
  EXPECT_EQ(finish(member, 1), numbers_from(1, 2));
}

TEST_F(QueueGroup, AMemberClaimsWhatItHasInHandAfterARestart) {
  produce(address(), 0, 1);
  QueueMember member = join(address(), {.ack_timeout = 0s});
  must(member.receive(kTimeout));
  broker_.stop();
  const auto stopped = Clock::now();
  broker_.restart();
  ASSERT_TRUE(metric_becomes("held_records", 1));
  if (Clock::now() - stopped >= 1s) return;  // It was held up, and may have been too late.
  produce(address(), 1, 2);
  EXPECT_EQ(finish(member, 1), numbers_from(1, 2));
}

TEST_F(QueueGroup, AMemberGivesUpOnABrokerThatStaysAway) {
  QueueMember member = join(address(), {.reconnect_for = 100ms});
  broker_.stop();
  EXPECT_ERROR(member.receive(kTimeout), Errc::kPeerLost);
}

TEST_F(QueueGroup, ADelayHoldsBackOnlyItsRecordAndSurvivesARestart) {
  produce(address(), 0, 2000);
  QueueMember member = join(address(), {.prefetch = 8});
  member.hand_back(must(member.receive(kTimeout)).ticket, rbmq::Duration::max());
  EXPECT_EQ(finish(member, 1999), numbers_from(1, 2000));
  EXPECT_EQ(metric("unfinished_records"), 1);

  produce(address(), 2000, 2001);
  const std::uint64_t ticket = must(member.receive(kTimeout)).ticket;
  const auto handed_back = std::chrono::system_clock::now();
  member.hand_back(ticket, 1500ms);
  ASSERT_OK(member.flush(kTimeout));
  broker_.restart();
  EXPECT_EQ(finish(member, 1), numbers_from(2000, 2001));
  EXPECT_GE(std::chrono::system_clock::now() - handed_back, 1500ms);
  EXPECT_EQ(lag(address()), 1);
}

TEST_F(QueueGroup, RereadsScatteredRecordsOfSeveralPartitions) {
  must(admin(address()).remove("jobs"));
  broker_.create_topic("jobs", {.partitions = 3});
  constexpr int kRecords = 3000;
  auto producer = must(rbmq::Producer::connect(address(), "jobs", {}, stored_options()));
  for (int i = 0; i < kRecords; ++i)
    must(producer.send(std::to_string(i), std::to_string(i) + std::string(2000, ' ')));
  must(producer.flush(kTimeout));
  QueueMember member = join(address());
  std::vector<int> finished;
  while (finished.size() < kRecords) {
    const QueueDelivery delivery = must(member.receive(kTimeout));
    const int number = number_of(delivery);
    if ((number % 701 == 0 || number / 20 == 50) && delivery.earlier_deliveries < 3) {
      member.hand_back(delivery.ticket, delivery.earlier_deliveries * 100ms);
    } else {
      member.acknowledge(delivery.ticket);
      finished.push_back(number);
    }
  }
  EXPECT_EQ(sorted(finished), numbers_from(0, kRecords));
}

TEST_F(QueueGroup, DeadLettersARecordThatFailsTooOftenAcrossARestart) {
  auto producer = must(rbmq::Producer::connect(address(), "jobs", {}, stored_options()));
  const rbmq::Header header{"trace", bytes_of("abc")};
  must(producer.send({bytes_of("key"), bytes_of("bad"), {&header, 1}, rbmq::Timestamp(77ms)}));
  must(producer.flush(kTimeout));
  QueueMember member = join(address(), {.group = {.max_deliveries = 3}});
  for (int failures = 1; failures <= 3; ++failures) {
    member.hand_back(must(member.receive(kTimeout)).ticket);
    if (failures != 2) continue;
    ASSERT_OK(member.leave(kTimeout));
    broker_.restart();
    member = join(address());
  }
  ASSERT_OK(member.leave(kTimeout));
  EXPECT_TRUE(lag_becomes(address(), 0));
  std::vector<DeadLetter> letters = dead_letters(address());
  ASSERT_EQ(letters.size(), 1U);
  EXPECT_EQ(letters[0].key, "key");
  EXPECT_EQ(letters[0].value, "bad");
  // A delivery that was on its way when the member left counts too.
  EXPECT_GE(std::stoi(letters[0].headers.extract("rbmq-deliveries").mapped()), 3);
  const std::map<std::string, std::string> headers{
      {"trace", "abc"},     {"rbmq-topic", "jobs"}, {"rbmq-partition", "0"},
      {"rbmq-offset", "0"}, {"rbmq-time", "77"},    {"rbmq-group", "workers"}};
  EXPECT_EQ(letters[0].headers, headers);
}

TEST_F(QueueGroup, KeepsARecordThatItsDeadLetterTopicRefuses) {
  broker_.create_topic("keyed", {.compact = true});
  auto producer = must(rbmq::Producer::connect(address(), "jobs", {}, stored_options()));
  must(producer.send("0"));
  must(producer.flush(kTimeout));
  produce(address(), 1, 2);
  QueueMember member =
      join(address(), {.group = {.max_deliveries = 1, .dead_letter_topic = "keyed"}});
  for (int i = 0; i < 2; ++i) member.hand_back(must(member.receive(kTimeout)).ticket);
  EXPECT_EQ(dead_letters(address(), "keyed").at(0).value, "1");
  EXPECT_TRUE(lag_becomes(address(), 1));
  EXPECT_GE(metric("dead_letter_failures_total"), 1);
}

TEST_F(QueueGroup, LeavingInOrderCountsNoFailure) {
  produce(address(), 0, 10);
  must(rbmq::create_queue_group(address(), "jobs", "workers", {.max_deliveries = 1},
                                stored_options()));
  for (int i = 0; i < 3; ++i) must(join(address()).receive(kTimeout));
  std::vector<int> numbers;
  for (int i = 0; i < 10; ++i) {
    QueueMember member = join(address());
    numbers.push_back(finish(member, 1).at(0));
  }
  EXPECT_EQ(sorted(numbers), numbers_from(0, 10));
  EXPECT_EQ(metric("dead_lettered_total"), 0);
}

TEST_F(QueueGroup, CrashesBeforeARecordIsInHandCountNoFailure) {
  produce(address(), 0, 3);
  must(rbmq::create_queue_group(address(), "jobs", "workers", {.max_deliveries = 2},
                                stored_options()));
  for (const std::size_t prefetch : {3, 3, 1, 1, 3, 1}) crash_with_prefetched(prefetch);
  QueueMember member = join(address());
  EXPECT_EQ(sorted(finish(member, 3)), numbers_from(0, 3));
  EXPECT_EQ(metric("dead_lettered_total"), 0);
}

TEST_F(QueueGroup, AnExceptionCountsAgainstTheRecordInHand) {
  produce(address(), 0, 1);
  const auto work = [&] {
    QueueMember member = join(address(), {.group = {.max_deliveries = 2}});
    must(member.receive(kTimeout));
    throw std::domain_error("cannot handle it");
  };
  EXPECT_THROW(work(), std::domain_error);
  EXPECT_THROW(work(), std::domain_error);
  EXPECT_EQ(dead_letters(address()).size(), 1U);
}

TEST_F(QueueGroup, AnAcknowledgementCountsAfterATimeout) {
  produce(address(), 0, 5);
  QueueMember hung = join(address(), {.ack_timeout = 100ms});
  const std::uint64_t ticket = must(hung.receive(kTimeout)).ticket;
  ASSERT_TRUE(eventually([&] { return metric("timed_out_total") > 0; }));
  hung.acknowledge(ticket);
  ASSERT_OK(hung.leave(kTimeout));
  QueueMember other = join(address());
  EXPECT_EQ(sorted(finish(other, 4)), numbers_from(1, 5));
  EXPECT_EQ(lag(address()), 0);
}

TEST_F(QueueGroup, TheRecordsOfAMemberThatHangsGoToAnotherAsRedelivered) {
  produce(address(), 0, 1);
  QueueMember hung = join(address(), {.ack_timeout = 100ms});
  ASSERT_TRUE(eventually([&] { return metric("timed_out_total") > 0; }));
  QueueMember other = join(address());
  EXPECT_EQ(must(other.receive(kTimeout)).earlier_deliveries, 1U);
  produce(address(), 1, 20);
  EXPECT_EQ(finish(other, 19), numbers_from(1, 20));
}

TEST_F(QueueGroup, ARecordThatHasComeBackToItsMemberIsDroppedOnceItIsSettled) {
  produce(address(), 0, 1);
  QueueMember member = join(address(), {.ack_timeout = 200ms, .group = {.max_deliveries = 0}});
  const std::uint64_t ticket = must(member.receive(kTimeout)).ticket;
  const double delivered = metric("delivered_total");
  ASSERT_TRUE(metric_becomes("held_records", 0));
  ASSERT_TRUE(eventually([&] {
    member.extend();
    return metric("delivered_total") > delivered;
  }));
  member.acknowledge(ticket);
  ASSERT_OK(member.flush(kTimeout));
  EXPECT_ERROR(member.receive(20ms), Errc::kTimeout);
}

TEST_F(QueueGroup, ExtendingKeepsARecord) {
  produce(address(), 0, 1);
  constexpr auto kAckTimeout = 600ms;
  must(rbmq::create_queue_group(address(), "jobs", "workers", {}, stored_options()));
  auto last = Clock::now();
  QueueMember member = join(address(), {.ack_timeout = kAckTimeout});
  must(member.receive(kTimeout));
  for (const auto end = last + 2 * kAckTimeout; last < end;) {
    const auto started = Clock::now();
    member.extend();
    const double timed_out = metric("timed_out_total");
    // If this process was held up, a timeout is right.
    if (Clock::now() - std::exchange(last, started) > kAckTimeout / 2) return;
    ASSERT_EQ(timed_out, 0);
    idle_for(20ms);
  }
}

TEST_F(QueueGroup, ARecordThatIsLeftOpenComesBackWhileOthersFlow) {
  produce(address(), 0, 1);
  auto producer = must(rbmq::Producer::connect(address(), "jobs", {}, stored_options()));
  QueueMember member = join(address(), {.ack_timeout = 200ms});
  must(member.receive(kTimeout));
  EXPECT_TRUE(eventually([&] {
    must(producer.send("1"));
    const QueueDelivery delivery = must(member.receive(kTimeout));
    member.acknowledge(delivery.ticket);
    idle_for(10ms);
    return number_of(delivery) == 0;
  }));
}

TEST_F(QueueGroup, DeliversAndDeadLettersARecordOfTheLargestSize) {
  std::string value(rbmq::kMaxMessageBytes, 'x');
  for (std::size_t i = 0; i < value.size(); i += 4096) value[i] = static_cast<char>(i / 4096);
  {
    auto producer = must(rbmq::Producer::connect(address(), "jobs", {}, stored_options()));
    must(producer.send(value));
    must(producer.send("1"));
    must(producer.flush(kTimeout));
  }
  QueueMember member = join(address(), {.ack_timeout = 0s, .group = {.max_deliveries = 1}});
  const QueueDelivery delivery = must(member.receive(kTimeout));
  EXPECT_TRUE(delivery.text() == value);
  member.hand_back(delivery.ticket);
  EXPECT_EQ(finish(member, 1), numbers_from(1, 2));
  EXPECT_TRUE(dead_letters(address()).at(0).value == value);
}

TEST_F(QueueGroup, StartsWhereItWasToldToWhenItWasCreated) {
  produce(address(), 0, 5);
  using rbmq::StartPosition;
  const auto create = [&](const std::string& group, StartPosition from) {
    return rbmq::create_queue_group(address(), "jobs", group, {from}, stored_options());
  };
  ASSERT_OK(create("latest", StartPosition::latest()));
  ASSERT_OK(create("third", StartPosition::at(3)));
  ASSERT_OK(create("third", StartPosition::earliest()));
  EXPECT_ERROR(create("beyond", StartPosition::at(6)), Errc::kNotFound);
  produce(address(), 5, 6);
  broker_.restart();
  for (const auto& [group, first] : {std::pair("latest", 5), std::pair("third", 3)}) {
    QueueMember member = must(QueueMember::join(address(), "jobs", group, {}, stored_options()));
    EXPECT_EQ(finish(member, 6 - first), numbers_from(first, 6));
  }
}

TEST_F(QueueGroup, IsDeletedOnlyWithNoMemberAndNothingToLose) {
  EXPECT_ERROR(remove(true), Errc::kNotFound);
  produce(address(), 0, 100);
  QueueMember member = join(address(), {.prefetch = 4});
  finish(member, 10);
  EXPECT_ERROR(remove(true), Errc::kExists, "member");
  ASSERT_OK(member.leave(kTimeout));
  EXPECT_ERROR(remove(false), Errc::kExists, "90 records");
  EXPECT_EQ(must(remove(true)), 90U);
  broker_.restart();
  EXPECT_ERROR(remove(true), Errc::kNotFound);
  member = join(address());
  EXPECT_EQ(finish(member, 100), numbers_from(0, 100));
  ASSERT_OK(member.leave(kTimeout));
  EXPECT_EQ(must(remove(false)), 0U);
}

TEST_F(QueueGroup, GoesWithItsTopic) {
  produce(address(), 0, 5);
  QueueMember member = join(address());
  finish(member, 5);
  must(admin(address()).remove("jobs"));
  broker_.create_topic("jobs");
  produce(address(), 10, 12);
  EXPECT_ERROR(member.receive(kTimeout), Errc::kNotFound, "deleted");
  EXPECT_TRUE(metric_becomes("groups", 0));
  member = join(address());
  EXPECT_EQ(finish(member, 2), numbers_from(10, 12));
}

TEST_F(QueueGroup, RefusesBadRequests) {
  const auto attempt = [&](const std::string& topic, const std::string& group,
                           const rbmq::QueueMemberOptions& options = {}) {
    return QueueMember::join(address(), topic, group, options, stored_options());
  };
  EXPECT_ERROR(attempt("missing", "workers"), Errc::kNotFound, "topic create");
  EXPECT_ERROR(attempt("jobs", "two words"), Errc::kInvalidArgument);
  EXPECT_ERROR(attempt("jobs", std::string(256, 'g')), Errc::kInvalidArgument);
  EXPECT_OK(attempt("jobs", std::string(255, 'g'), {.prefetch = 4096}));
  EXPECT_ERROR(attempt("__queue_groups", "workers"), Errc::kNotFound);
  EXPECT_ERROR(attempt("jobs", "workers", {.prefetch = 0}), Errc::kInvalidArgument);
  EXPECT_ERROR(attempt("jobs", "workers", {.prefetch = 4097}), Errc::kInvalidArgument);
  EXPECT_ERROR(attempt("jobs", "workers", {.ack_timeout = -1s}), Errc::kInvalidArgument);
  for (const char* const dead : {"jobs", "__queue_groups", "a/b"}) {
    EXPECT_ERROR(attempt("jobs", "workers", {.group = {.dead_letter_topic = dead}}),
                 Errc::kInvalidArgument, "dead-letter");
  }
  broker_.stop();
  rbmq::Options impatient = stored_options();
  impatient.retry_for = 0s;
  EXPECT_ERROR(QueueMember::join(address(), "jobs", "workers", {}, impatient), Errc::kRefused);
}

}  // namespace
}  // namespace rocket::test::queues
