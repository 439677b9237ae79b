// `Producer` and `Consumer` with real brokers.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <map>

#include "native/figures.h"
#include "rocketbufs/rbmq_consumer.h"
#include "rocketbufs/rbmq_producer.h"
#include "stored/brokers.h"
#include "support/logs.h"
#include "support/results.h"

namespace rbmq {
namespace {

using namespace rocket::test;  // NOLINT(google-build-using-namespace)
using namespace std::chrono_literals;
using rocketnet::bytes_of;
using rocketnet::kKiB;
using rocketnet::kMiB;
using rocketnet::must;
using rocketnet::text_of;
using Values = std::vector<std::string>;

/// The test certificate does not name the addresses that brokers keep across restarts.
Options client_options() {
  Options options = stored_options();
  options.network.tls.name = "localhost";
  return options;
}

void create_topic(const LocalBroker& broker, const TopicOptions& options = {}) {
  must(must(TopicAdmin::connect(broker.address(), client_options())).create("t", options));
}

Producer producer_of(const std::string& address, const ProducerOptions& options = {}) {
  return must(Producer::connect(address, "t", options, client_options()));
}

Consumer consumer_of(const std::string& address, StartPosition from = StartPosition::earliest()) {
  return must(Consumer::connect(address, "t", {from}, client_options()));
}

void read_each(Consumer& consumer, std::size_t count,
               const std::function<void(const StoredRecord&)>& callback) {
  while (count > 0) {
    const std::size_t taken = must(consumer.poll(callback, kTimeout, count));
    if (taken == 0) throw std::runtime_error(std::to_string(count) + " records did not come");
    count -= taken;
  }
}

Values read_values(Consumer& consumer, std::size_t count) {
  Values values;
  read_each(consumer, count, [&](const StoredRecord& one) { values.emplace_back(one.text()); });
  return values;
}

void send_numbered(Producer& producer, std::size_t first, std::size_t count, std::size_t bytes) {
  for (std::size_t i = first; i < first + count; ++i) must(producer.send(numbered_value(i, bytes)));
}

/// For one partition, whose offsets are the records' numbers.
void expect_numbered(Consumer& consumer, std::size_t first, std::size_t count, std::size_t bytes) {
  read_each(consumer, count, [&](const StoredRecord& record) {
    if (record.offset != static_cast<Offset>(first) ||
        record.text() != numbered_value(first, bytes))
      throw std::runtime_error("record " + std::to_string(first) + " is wrong");
    ++first;
  });
}

class NativeClients : public TransportTest {};
ROCKET_TEST_ON(NativeClients, "shm", "tcp", "tls", "rdma");
class NativeVolume : public TransportTest {};
ROCKET_TEST_ON(NativeVolume, "shm", "tcp");
class NativeTails : public TransportTest {};
ROCKET_TEST_ON(NativeTails, "shm", "rdma");

TEST_P(NativeClients, CarryEveryPartOfARecord) {
  LocalBroker broker(scheme());
  create_topic(broker, {.partitions = 3});
  Consumer consumer = consumer_of(broker.address(), StartPosition::latest());
  std::vector<CommittedRecords> reports;
  Producer producer = producer_of(
      broker.address(), {.on_committed = [&](const auto& records) { reports.push_back(records); }});
  const std::array headers{Header{"a", bytes_of("1")}, Header{"b"}};
  const Timestamp time(1234ms);
  EXPECT_EQ(must(producer.send({bytes_of("key"), std::nullopt, headers, time})), 1U);
  must(producer.borrow(3, {.key = bytes_of("key")}));
  producer.abandon();
  const std::string large = numbered_value(1, 100 * kKiB);
  std::ranges::copy(bytes_of(large),
                    must(producer.borrow(large.size(), {bytes_of("key")})).begin());
  EXPECT_ERROR(producer.flush(kTimeout), Errc::kDeadlock);
  EXPECT_EQ(must(producer.commit()), 2U);
  EXPECT_ERROR(producer.commit(), Errc::kInvalidArgument);
  ASSERT_OK(producer.flush(kTimeout));
  EXPECT_EQ(producer.committed(), 2U);

  const std::uint32_t partition = partition_of(bytes_of("key"), 3);
  EXPECT_EQ(reports.back().partition, partition);
  EXPECT_EQ(reports.back().first_number + reports.back().count, 3U);
  EXPECT_EQ(reports.back().first_offset + 1, reports.back().first_number);
  read_each(consumer, 1, [&](const StoredRecord& record) {
    EXPECT_EQ(record.topic, "t");
    EXPECT_EQ(record.partition, partition);
    EXPECT_EQ(text_of(record.key.value()), "key");
    EXPECT_FALSE(record.value);
    EXPECT_EQ(record.time, time);
    ASSERT_EQ(record.headers.size(), 2U);
    EXPECT_EQ(text_of(record.headers[0].value.value()), "1");
    EXPECT_EQ(record.headers[1].name, "b");
  });
  EXPECT_TRUE(read_values(consumer, 1) == Values{large});
  EXPECT_EQ(consumer.positions().at(partition), 2);
}

TEST_P(NativeClients, GoOnAcrossARestart) {
  LocalBroker broker(scheme());
  create_topic(broker);
  Producer producer = producer_of(broker.address());
  Consumer consumer = consumer_of(broker.address());
  send_numbered(producer, 0, 500, 1000);
  broker.stop();
  send_numbered(producer, 500, 500, 1000);
  EXPECT_ERROR(producer.flush(10ms), Errc::kTimeout);
  broker.restart();
  ASSERT_OK(producer.flush(kTimeout));
  expect_numbered(consumer, 0, 1000, 1000);
  EXPECT_EQ(consumer_of(broker.address(), StartPosition::latest()).positions().at(0), 1000);
}

TEST_P(NativeTails, AreReadWhileTheBrokerIsStopped) {
  BrokerProcesses brokers(1, scheme());
  brokers.create_topic("t");
  Producer producer = producer_of(brokers.address());
  send_numbered(producer, 0, 100, 1000);
  ASSERT_OK(producer.flush(kTimeout));
  Consumer from_the_start = consumer_of(brokers.address());
  Consumer from_the_end = consumer_of(brokers.address(), StartPosition::latest());
  EXPECT_EQ(must(from_the_end.poll([](auto&) {}, 1ms)), 0U);
  send_numbered(producer, 100, 1000, 1000);
  ASSERT_OK(producer.flush(kTimeout));

  brokers.process().stop();
  expect_numbered(from_the_start, 0, 1100, 1000);
  expect_numbered(from_the_end, 100, 1000, 1000);
  EXPECT_EQ(must(from_the_end.poll([](auto&) {}, 1ms)), 0U);
  brokers.process().resume();
  send_numbered(producer, 1100, 1, 1000);
  expect_numbered(from_the_end, 1100, 1, 1000);
}

TEST_P(NativeVolume, KeepsItsOrderWhileAConsumerFollowsAndAnotherLags) {
  constexpr std::size_t kRecords = 30'000;
  LocalBroker broker(scheme());
  create_topic(broker);
  Consumer following = consumer_of(broker.address());
  Consumer lagging = consumer_of(broker.address());
  auto followed = std::async([&] { expect_numbered(following, 0, kRecords, 700); });
  Producer producer = producer_of(broker.address());
  send_numbered(producer, 0, kRecords, 700);
  followed.get();
  expect_numbered(lagging, 0, kRecords, 700);
}

TEST_P(NativeVolume, CarriesRecordsUpToTheTopicsLimit) {
  constexpr std::size_t kLimit = 12 * kMiB;
  LocalBroker broker(scheme());
  create_topic(broker, {.settings = {{"max.message.bytes", std::to_string(kLimit)}}});
  Consumer consumer = consumer_of(broker.address());
  Producer producer = producer_of(broker.address());
  // The batch's header takes 61 bytes, and such a record's own fields 13.
  EXPECT_ERROR(producer.send(std::string(kLimit - 73, 'x')), Errc::kTooLarge, "max.message.bytes");
  send_numbered(producer, 0, 2, kLimit - 74);
  send_numbered(producer, 2, 1, 10);
  ASSERT_OK(producer.flush(kTimeout));
  expect_numbered(consumer, 0, 2, kLimit - 74);
  expect_numbered(consumer, 2, 1, 10);
}

TEST_P(NativeVolume, KeepsEachKeysOrderOverManyPartitionsAndThreads) {
  constexpr std::size_t kThreads = 3;
  constexpr std::size_t kRecords = 3000;
  LocalBroker broker(scheme(), {.sync_interval = 1s});
  create_topic(broker, {.partitions = 100});
  Consumer consumer = consumer_of(broker.address());
  Producer producer = producer_of(broker.address(), {.buffer_bytes = 256 * kKiB});
  std::vector<std::future<void>> threads;
  for (std::size_t thread = 0; thread < kThreads; ++thread) {
    threads.push_back(std::async([&producer, thread] {
      for (std::size_t i = 0; i < kRecords; ++i) {
        const std::uint64_t number = must(
            producer.send(std::to_string(thread * 100 + i % 100), numbered_value(i / 100, 200)));
        if (i % 500 != 0) continue;
        must(producer.flush(kTimeout));
        EXPECT_GE(producer.committed(), number);
      }
    }));
  }
  std::map<std::string, std::size_t> counts;
  read_each(consumer, kThreads * kRecords, [&](const StoredRecord& record) {
    ASSERT_EQ(record.partition, partition_of(*record.key, 100));
    ASSERT_EQ(record.text(), numbered_value(counts[std::string(text_of(*record.key))]++, 200));
  });
  for (auto& thread : threads) thread.get();
}

TEST(NativeProducer, SendsTheEndOfABurstWithNoFurtherCall) {
  LocalBroker broker;
  create_topic(broker);
  Producer producer = producer_of(broker.address());
  for (std::size_t round = 0; round < 5; ++round) {
    send_numbered(producer, 100 * round, 100, 10);
    ASSERT_TRUE(eventually([&] { return producer.committed() == 100 * (round + 1); }));
  }
}

TEST(NativeProducer, WorksWithNoThreadAndWithEachCompression) {
  LocalBroker broker;
  create_topic(broker);
  Options options = stored_options();
  options.threads = 0;
  std::size_t sent = 0;
  for (const Compression codec :
       {Compression::kGzip, Compression::kSnappy, Compression::kLz4, Compression::kZstd}) {
    // Only its destructor waits.
    options.linger = kTimeout;
    Producer producer =
        must(Producer::connect(broker.address(), "t", {.compression = codec}, options));
    send_numbered(producer, std::exchange(sent, sent + 50), 50, 10'000);
    EXPECT_OK(producer.poll());
  }
  Consumer consumer = consumer_of(broker.address());
  expect_numbered(consumer, 0, sent, 10'000);
  rocketnet::Metrics metrics;
  must(broker.broker().add_stored_metrics(metrics));
  EXPECT_LT(native_figure(metrics, "produced_bytes_total"), sent * 2000);
}

TEST(NativeProducer, SpreadsRecordsWithNoKeyUnlessToldNotTo) {
  LocalBroker broker;
  create_topic(broker, {.partitions = 4});
  for (const bool keeps_order : {false, true}) {
    std::map<std::uint32_t, std::uint64_t> counts;
    Producer producer = producer_of(
        broker.address(), {.keeps_order = keeps_order, .on_committed = [&](const auto& records) {
                             counts[records.partition] += records.count;
                           }});
    for (int i = 0; i < 8; ++i) {
      must(producer.send("value"));
      must(producer.flush(kTimeout));
    }
    EXPECT_EQ(counts.size(), keeps_order ? 1U : 4U);
  }
}

TEST(NativeProducer, RefusesWhenFullAndReportsWhatItLeavesBehind) {
  LocalBroker broker;
  create_topic(broker, {.compact = true});
  const LogCapture log(rocketnet::LogLevel::kError);
  Options options = stored_options();
  options.linger = 1ms;
  std::optional producer =
      must(Producer::connect(broker.address(), "t", {.buffer_bytes = 16 * kKiB}, options));
  EXPECT_ERROR(producer->send("value"), Errc::kInvalidArgument, "needs a key");
  broker.stop();
  const std::string value(7 * kKiB, 'x');
  const Record record{bytes_of("key"), bytes_of(value)};
  EXPECT_OK(producer->try_send(record));
  EXPECT_OK(producer->try_send(record));
  EXPECT_ERROR(producer->try_send(record), Errc::kWouldBlock);
  producer.reset();
  EXPECT_CONTAINS(log.text(), "2 records that may not be stored");
}

TEST(NativeConsumer, StartsAndSeeksWhereItIsTold) {
  LocalBroker broker;
  create_topic(broker);
  Producer producer = producer_of(broker.address());
  for (int i = 0; i < 10; ++i)
    must(producer.send({.value = bytes_of(std::to_string(i)), .time = Timestamp(i * 1s)}));
  must(producer.flush(kTimeout));
  const auto start_of = [&](const ConsumerOptions& options) {
    return Consumer::connect(broker.address(), "t", options, stored_options())
        .map([](const Consumer& consumer) { return consumer.positions().at(0); });
  };
  EXPECT_EQ(must(start_of({})), 10);
  EXPECT_EQ(must(start_of({StartPosition::at(Timestamp(4500ms))})), 5);
  EXPECT_EQ(must(start_of({StartPosition::at(Timestamp(1h))})), 10);
  EXPECT_EQ(must(start_of({.offsets = {3}})), 3);
  EXPECT_ERROR(start_of({StartPosition::at(Offset{11})}), Errc::kNotFound, "past the end");
  EXPECT_ERROR(start_of({StartPosition::at(Offset{-1})}), Errc::kInvalidArgument);
  EXPECT_ERROR(start_of({.partitions = {1}}), Errc::kNotFound, "no partition 1");

  Consumer consumer = consumer_of(broker.address(), StartPosition::at(Offset{6}));
  EXPECT_EQ(read_values(consumer, 2), Values({"6", "7"}));
  must(consumer.seek(0, 2));
  const auto throwing = [&](const StoredRecord&) { must(consumer.seek(0, 0)); };
  EXPECT_THROW((void)consumer.poll(throwing, kTimeout), rocketnet::Exception);
  EXPECT_EQ(read_values(consumer, 1), Values({"2"}));
  EXPECT_ERROR(consumer.seek(1, 0), Errc::kInvalidArgument);
  must(consumer.seek(0, 10));
  auto waker = std::async([&] { consumer.wake(); });
  EXPECT_EQ(must(consumer.poll([](auto&) {}, Duration::max())), 0U);
  waker.get();
  must(consumer.seek(0, 99));
  EXPECT_ERROR(consumer.poll([](auto&) {}, kTimeout), Errc::kNotFound, "past the end");
}

TEST(NativeErrors, NameAMissingBrokerOrTopicAndADeletedOne) {
  LocalBroker broker;
  EXPECT_ERROR(Producer::connect("shm://rbmq-nobody", "t", {}, {.retry_for = {}}), Errc::kRefused);
  EXPECT_ERROR(Consumer::connect("nonsense", "t"), Errc::kInvalidArgument);
  EXPECT_ERROR(Producer::connect(broker.address(), "t", {}, stored_options()), Errc::kNotFound,
               "rbmq topic create");
  create_topic(broker);
  Producer producer = producer_of(broker.address());
  Consumer consumer = consumer_of(broker.address());
  must(must(TopicAdmin::connect(broker.address(), stored_options())).remove("t"));
  create_topic(broker);
  EXPECT_ERROR(consumer.poll([](auto&) {}, kTimeout), Errc::kNotFound, "was deleted");
  ASSERT_TRUE(eventually([&] { return producer.error().has_value(); }));
  EXPECT_ERROR(producer.send("value"), Errc::kNotFound, "was deleted");
}

TEST(NativeErrors, KeepAChildOfForkFromTheParentsClients) {
  BrokerProcesses brokers(1, "shm");
  brokers.create_topic("t");
  std::optional producer = producer_of(brokers.address());
  std::optional consumer = consumer_of(brokers.address());
  const pid_t child = ::fork();
  if (child == 0) {
    const bool refused = failed_with(producer->send("child"), Errc::kInvalidArgument) &&
                         failed_with(consumer->poll([](auto&) {}, 0s), Errc::kInvalidArgument);
    producer.reset();
    consumer.reset();
    ::_exit(refused ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  must(producer->send("parent"));
  EXPECT_EQ(read_values(*consumer, 1), Values({"parent"}));
}

TEST(NativeFailover, LosesAndRepeatsNothingWhenLeadersAreKilledAndStopped) {
  ROCKET_NEEDS_ETCD();
  constexpr std::size_t kRound = 2000;
  const char* const seeds = std::getenv("ROCKET_TEST_SEEDS");
  const std::size_t rounds = 2 * (seeds == nullptr ? 1 : std::stoull(seeds));
  BrokerProcesses brokers(3);
  brokers.create_topic("t");
  // The clients know only the address of the first broker to die.
  const std::string address = brokers.address(brokers.await_leader("t"));
  Producer producer = producer_of(address);
  Consumer consumer = consumer_of(address);
  for (std::size_t round = 0; round < rounds; ++round) {
    const unsigned leader = brokers.await_leader("t");
    const bool kills = round % 2 == 0;
    send_numbered(producer, round * kRound, kRound / 2, 500);
    brokers.process(leader).signal(kills ? SIGKILL : SIGSTOP);
    send_numbered(producer, round * kRound + kRound / 2, kRound / 2, 500);
    ASSERT_OK(producer.flush(kTimeout));
    expect_numbered(consumer, round * kRound, kRound, 500);
    kills ? brokers.start(leader) : brokers.process(leader).resume();
  }
  send_numbered(producer, rounds * kRound, 1, 500);
  expect_numbered(consumer, rounds * kRound, 1, 500);
}

TEST(NativeExample, ShowsTheRecordsOfEarlierRuns) {
  const TempDir folder;
  const Arguments command_line{built("examples/rbmq_stored"), folder.path()};
  EXPECT_EQ(run(command_line).output, "0 alice: one teapot\n1 bob: two cups\n");
  EXPECT_CONTAINS(run(command_line).output, "1 bob: two cups\n2 alice: one teapot\n3 bob");
}

}  // namespace
}  // namespace rbmq
