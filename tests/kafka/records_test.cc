// Producing and fetching, with the logs under the test's control.

#include "kafka/port_rig.h"
#include "support/files.h"
#include "support/logs.h"

namespace rocket::test {
namespace {

using namespace wire;
using rbmq::internal::Code;
using rbmq::internal::refuse;
using rocketnet::kKiB;
using rocketnet::kMiB;
using Values = std::vector<std::string>;

constexpr std::int32_t kLongWaitMs = 600'000;

class KafkaRecords : public testing::Test {
 protected:
  PortRig rig;
  MemoryNode& node = *rig.node;
  const std::unique_ptr<KafkaClient> client = rig.connect();
};

TEST_F(KafkaRecords, PipelinedBatchesAreAllAppendedAndThenAnsweredInOrderOnceCommitted) {
  node.hold_commits(true);
  for (int i = 0; i < 20; ++i) {
    client->send_batch("t", batch_of({"a", "b"}), i % 2 == 0 ? 1 : -1);
    ASSERT_TRUE(rig.reaches([&] { return node.log("t").end == 2 * (i + 1); }));
  }
  client->send_batch("missing", batch_of({"a"}));
  client->send<Metadata>({});
  client->send_batch("t", batch_of({"c"}));
  EXPECT_TRUE(client->stays_silent());
  EXPECT_EQ(node.log("t").end, 40);

  node.hold_commits(false);
  for (int i = 0; i < 20; ++i) EXPECT_EQ(client->produced().base_offset, 2 * i);
  EXPECT_EQ(client->produced().error, Code::kUnknownTopicOrPartition);
  EXPECT_EQ(client->receive<Metadata>().brokers.size(), 1U);
  EXPECT_EQ(client->produced().base_offset, 40);
}

TEST_F(KafkaRecords, WithoutAcksThereIsNoResponseAndAnErrorCloses) {
  node.hold_commits(true);
  client->send_batch("t", batch_of({"a"}), 0);
  EXPECT_EQ(client->call<ApiVersions>({}).error, Code::kNone);
  EXPECT_EQ(node.log("t").end, 1);
  client->send_batch("t", batch_of({"a"}), 2);
  EXPECT_EQ(client->produced().error, Code::kInvalidRequiredAcks);
  client->send_batch("missing", batch_of({"a"}), 0);
  EXPECT_FALSE(client->receive_frame());
}

TEST_F(KafkaRecords, AClientThatStopsSendingStillGetsItsAnswers) {
  node.hold_commits(true);
  client->send_batch("t", batch_of({"a"}));
  client->stop_sending();
  EXPECT_TRUE(client->stays_silent());
  node.hold_commits(false);
  EXPECT_EQ(client->produced().error, Code::kNone);
  EXPECT_FALSE(client->receive_frame());
}

TEST_F(KafkaRecords, ABatchThatIsNotCommittedIsNeverAcknowledged) {
  node.hold_commits(true);
  client->send_batch("t", batch_of({"late"}), -1, 1);
  EXPECT_EQ(client->produced().error, Code::kRequestTimedOut);

  client->send_batch("t", batch_of({"lost"}));
  ASSERT_TRUE(rig.reaches([&] { return node.log("t").end == 2; }));
  // The next leader commits other records at the same offsets.
  node.change_leaders();
  node.hold_commits(false);
  node.add_batch("t", 0, batch_of({"x", "y", "z"}));
  const Produce::Partition lost = client->produced();
  EXPECT_EQ(lost.error, Code::kNotLeaderOrFollower);
  EXPECT_EQ(lost.base_offset, -1);
}

TEST_F(KafkaRecords, BatchesBehindOneThatMustBeResentDoNotOvertakeIt) {
  const auto error = [&](std::int64_t producer, std::int32_t sequence) {
    return client->produce("new", batch_of({"a"}, 1, {producer, 0, sequence})).error;
  };
  EXPECT_EQ(error(7, 0), Code::kUnknownTopicOrPartition);
  EXPECT_EQ(error(8, 0), Code::kUnknownTopicOrPartition);
  node.add_topic("new");
  EXPECT_EQ(error(7, 1), Code::kNotLeaderOrFollower);
  EXPECT_EQ(error(7, 2), Code::kNotLeaderOrFollower);
  EXPECT_EQ(node.log("new").end, 0);
  EXPECT_EQ(error(9, 5), Code::kNone);
  for (int sequence = 0; sequence < 4; ++sequence) EXPECT_EQ(error(7, sequence), Code::kNone);
  // This one has resent its first batches by way of another leader.
  EXPECT_EQ(error(8, 50), Code::kNotLeaderOrFollower);
  EXPECT_EQ(error(8, 50), Code::kNone);
}

TEST_F(KafkaRecords, ProducersWaitForRoomWhileConsumersGoOn) {
  node.add_batch("t", 0, batch_of({"a"}));
  node.set_room(false);
  const auto impatient = rig.connect();
  impatient->send_batch("t", batch_of({"never"}), -1, 1);
  client->send_batch("t", batch_of({"b"}));
  client->send_batch("t", batch_of({"c"}));
  EXPECT_EQ(impatient->produced().error, Code::kRequestTimedOut);
  EXPECT_EQ(values_in(impatient->fetch("t", 0).records.bytes), Values{"a"});
  node.set_room(true);
  EXPECT_EQ(client->produced().base_offset, 1);
  EXPECT_EQ(client->produced().base_offset, 2);
  EXPECT_EQ(values_in(client->fetch("t", 0).records.bytes), (Values{"a", "b", "c"}));
}

TEST_F(KafkaRecords, AFullDiskRefusesProducersAndServesConsumers) {
  node.add_batch("t", 0, batch_of({"a"}));
  node.disk = refuse(Code::kStorageError, "the disk is full");
  const Produce::Partition refused = client->produce("t", batch_of({"b"}));
  EXPECT_EQ(refused.error, Code::kStorageError);
  EXPECT_EQ(refused.message, "the disk is full");
  EXPECT_EQ(values_in(client->fetch("t", 0).records.bytes), Values{"a"});
}

TEST_F(KafkaRecords, ABadBatchHarmsNoOtherOfItsRequest) {
  node.add_topic("t", 4);
  std::string damaged = batch_of({"a"});
  damaged.back() ^= 1;
  const std::string bomb =
      batch_of({std::string(33 * kMiB, '\0')}, 1, {}, rbmq::Compression::kZstd);
  const std::string good = batch_of({"good"});
  const auto answers =
      client
          ->call<Produce>({{},
                           -1,
                           kLongWaitMs,
                           client->in<Produce::Batch>("t", {{0, {bytes_of(damaged)}},
                                                            {1, {bytes_of(bomb)}},
                                                            {2, {}},
                                                            {3, {bytes_of(good)}}})})
          .topics[0]
          .partitions;
  EXPECT_EQ(answers[0].error, Code::kCorruptMessage);
  EXPECT_EQ(answers[1].error, Code::kMessageTooLarge);
  EXPECT_EQ(answers[2].error, Code::kCorruptMessage);
  EXPECT_EQ(answers[3].error, Code::kNone);
  EXPECT_EQ(node.log("t", 3).committed, 1);
}

TEST_F(KafkaRecords, BatchesThatAreSlowToCheckLetOtherClientsIn) {
  const std::string slow =
      batch_of({std::string(30 * kMiB, '\0')}, 1, {}, rbmq::Compression::kZstd);
  std::vector<Produce::Batch> batches(2000, {0, {bytes_of(slow)}});
  const auto other = rig.connect();
  (void)other->call<ApiVersions>({});
  client->send<Produce>(
      {{}, -1, kLongWaitMs, client->list<ByTopic<Produce::Batch>>({{"t", batches}})});
  ASSERT_TRUE(rig.reaches([&] { return node.log("t").end > 0; }));
  EXPECT_EQ(other->call<ApiVersions>({}).error, Code::kNone);
  EXPECT_LT(node.log("t").end, std::ssize(batches));
}

TEST_F(KafkaRecords, AFetchWaitsForItsBytesToBeCommitted) {
  node.hold_commits(true);
  client->send_fetch("t", 0, kLongWaitMs, 1000);
  node.add_batch("t", 0, batch_of({"short"}));
  node.hold_commits(false);
  EXPECT_TRUE(client->stays_silent());
  node.hold_commits(true);
  const std::string long_value(1000, 'x');
  node.add_batch("t", 0, batch_of({long_value}));
  EXPECT_TRUE(client->stays_silent());
  node.hold_commits(false);
  const Fetch::Partition got = client->fetched();
  EXPECT_EQ(values_in(got.records.bytes), (Values{"short", long_value}));
  EXPECT_EQ(got.high_watermark, 2);

  client->send_fetch("t", 2, 20);
  EXPECT_TRUE(client->fetched().records.bytes.empty());
}

TEST_F(KafkaRecords, AFetchChecksItsOffsetAndItsEpoch) {
  node.add_batch("t", 0, batch_of({"a", "b"}));
  node.change_leaders();
  node.log("t").start = 1;
  node.hold_commits(true);
  node.add_batch("t", 0, batch_of({"open"}));
  const auto error = [&](rbmq::Offset offset, std::int32_t epoch) {
    client->send_fetch("t", offset, 0, 1, epoch);
    return client->fetched().error;
  };
  EXPECT_EQ(error(0, 1), Code::kOffsetOutOfRange);
  EXPECT_EQ(error(1, 1), Code::kNone);
  EXPECT_EQ(error(3, 1), Code::kNone);
  EXPECT_EQ(error(4, 1), Code::kOffsetOutOfRange);
  EXPECT_EQ(error(1, 0), Code::kFencedLeaderEpoch);
  EXPECT_EQ(error(1, 2), Code::kUnknownLeaderEpoch);
  EXPECT_EQ(client->fetch("missing", 0).error, Code::kUnknownTopicOrPartition);

  const auto ends =
      client
          ->call<OffsetForLeaderEpoch>({-1, client->in<OffsetForLeaderEpoch::Wanted>(
                                                "t", {{0, 1, 0}, {0, 1, 1}, {0, 1, 2}})})
          .topics[0]
          .partitions;
  EXPECT_EQ(ends[0].end_offset, 2);
  EXPECT_EQ(ends[1].end_offset, 3);
  EXPECT_EQ(ends[2].end_offset, -1);

  client->send_fetch("t", 2, kLongWaitMs);
  EXPECT_TRUE(client->stays_silent());
  node.change_leaders();
  EXPECT_EQ(client->fetched().error, Code::kNotLeaderOrFollower);
}

TEST_F(KafkaRecords, EachPartitionGetsItsTurnEvenWithBatchesAboveTheLimits) {
  node.add_topic("t", 3);
  for (int i = 0; i < 3; ++i) node.add_batch("t", i, batch_of({std::string(2000, 'x')}));
  for (const bool is_cold : {false, true}) {
    node.is_cold = is_cold;
    for (std::size_t turn = 0; turn < 3; ++turn) {
      const auto wanted = client->in<Fetch::Wanted>("t", {{.index = 0, .max_bytes = 100},
                                                          {.index = 1, .max_bytes = 100},
                                                          {.index = 2, .max_bytes = 100}});
      const auto got =
          client->call<Fetch>({.max_bytes = 1000, .topics = wanted}).topics[0].partitions;
      for (std::size_t i = 0; i < 3; ++i) EXPECT_EQ(got[i].records.bytes.empty(), i != turn);
    }
  }
}

TEST_F(KafkaRecords, LongRunsOfManyPartitionsComeWholeFromFiles) {
  node.add_topic("t", 3);
  std::vector<Values> sent(3);
  for (int i = 0; i < 12; ++i) {
    Values& values = sent[static_cast<std::size_t>(i % 3)];
    values.push_back(
        random_bytes(i % 3 == 1 ? 500 : 600 * kKiB, static_cast<std::uint64_t>(i) + 1));
    node.add_batch("t", i % 3, batch_of({values.back()}));
  }
  node.is_cold = true;
  constexpr std::int32_t kLimit = 2500 * kKiB;
  const auto wanted = client->in<Fetch::Wanted>("t", {{.index = 0, .max_bytes = kLimit},
                                                      {.index = 1, .max_bytes = kLimit},
                                                      {.index = 2, .max_bytes = kLimit}});
  const auto got = client->call<Fetch>({.topics = wanted}).topics[0].partitions;
  for (std::size_t i = 0; i < 3; ++i) EXPECT_TRUE(values_in(got[i].records.bytes) == sent[i]) << i;

  // One that hangs up in the middle raises no SIGPIPE.
  rig.connect()->send<Fetch>({.topics = wanted});
  EXPECT_TRUE(rig.reaches_metric("rbmq_kafka_requests_total{request=\"Fetch\"} 2"));
  EXPECT_TRUE(rig.reaches_metric("rbmq_kafka_connections 1"));
  node.disk = refuse({Code::kCorruptMessage});
  EXPECT_EQ(client->fetch("t", 0).error, Code::kCorruptMessage);
}

TEST_F(KafkaRecords, AnEmptyBatchMovesAConsumerPastWhatCompactionRemoved) {
  node.add_batch("t", 0, batch_of({"a", "b", "c"}));
  node.log("t").batches.clear();
  const rbmq::Bytes batch = client->fetch("t", 1).records.bytes;
  EXPECT_EQ(values_in(batch), Values());
  EXPECT_EQ(rbmq::internal::read_batch_header(batch).value().end_offset(), 3);
}

TEST_F(KafkaRecords, ACoordinatorThatCannotFinishLoadingKeepsNoMemberAlive) {
  client->await_groups("g");
  const auto joined = client->join_alone("g");
  node.change_leaders();
  node.hold_commits(true);
  for (int i = 0; i < 8; ++i) node.add_batch("__consumer_offsets", i, batch_of({"open"}));
  ASSERT_TRUE(rig.reaches([&] { return rig.worker.poll() == 0; }));
  EXPECT_EQ(client->call<Heartbeat>({"g", joined.generation, {joined.member_id}}).error,
            Code::kCoordinatorNotAvailable);
}

TEST_F(KafkaRecords, ABrokerThatIsOutOfDateAnswersWhatIsOpenAndThenSeemsToBeDown) {
  node.hold_commits(true);
  client->send_batch("t", batch_of({"a"}));
  ASSERT_TRUE(rig.reaches([&] { return node.log("t").end == 1; }));
  node.is_cut_off = true;
  client->send<Metadata>({});
  EXPECT_TRUE(client->stays_silent());
  node.change_leaders();
  EXPECT_EQ(client->produced().error, Code::kNotLeaderOrFollower);
  EXPECT_FALSE(client->receive_frame());
  node.is_cut_off = false;
  EXPECT_EQ(rig.connect()->call<Metadata>({}).brokers.size(), 1U);
}

TEST_F(KafkaRecords, ADrainEndsLongPollsAndWaitsForCommits) {
  node.hold_commits(true);
  const auto consumer = rig.connect();
  consumer->send_fetch("t", 0, kLongWaitMs);
  client->send_batch("t", batch_of({"a"}));
  ASSERT_TRUE(rig.reaches_metric("rbmq_kafka_requests_total{request=\"Fetch\"} 1"));
  ASSERT_TRUE(rig.reaches([&] { return node.log("t").end == 1; }));

  EXPECT_ERROR(rig.port->drain(), rbmq::Errc::kWouldBlock);
  EXPECT_EQ(consumer->fetched().error, Code::kNone);
  EXPECT_FALSE(consumer->receive_frame());
  EXPECT_ERROR(rig.port->drain(), rbmq::Errc::kWouldBlock);
  node.hold_commits(false);
  EXPECT_EQ(client->produced().error, Code::kNone);
  EXPECT_TRUE(rig.reaches([&] { return rig.port->drain().has_value(); }));
}

TEST(KafkaMemory, ConsumersThatDoNotReadAreDroppedOnceOthersNeedTheirMemory) {
  const LogCapture log;
  PortRig rig({.network = {.max_buffered_bytes = 16 * kMiB}});
  const std::string value(900 * kKiB, 'x');
  rig.node->add_batch("t", 0, batch_of({value}));
  std::vector<std::unique_ptr<KafkaClient>> stuck;
  for (int i = 0; i < 12; ++i) {
    stuck.push_back(rig.connect());
    for (int fetches = 0; fetches < 40; ++fetches) stuck.back()->send_fetch("t", 0);
  }
  EXPECT_TRUE(rig.reaches([&] { return log.has("memory for buffers ran out"); }));
  const auto reader = rig.connect();
  EXPECT_TRUE(
      eventually([&] { return values_in(reader->fetch("t", 0).records.bytes) == Values{value}; }));
}

TEST(KafkaMemory, LongPollsAreCutShortOnceTheyFillTheirShare) {
  PortRig rig({.network = {.max_buffered_bytes = 16 * kMiB}});
  std::vector<Fetch::Wanted> partitions(5000);
  std::vector<std::unique_ptr<KafkaClient>> clients;
  for (int i = 1; i <= 3; ++i) {
    KafkaClient& client = *clients.emplace_back(rig.connect());
    client.send<Fetch>({.max_wait_ms = kLongWaitMs,
                        .min_bytes = 1,
                        .topics = client.list<ByTopic<Fetch::Wanted>>({{"t", partitions}})});
    ASSERT_TRUE(
        rig.reaches_metric("rbmq_kafka_requests_total{request=\"Fetch\"} " + std::to_string(i)));
  }
  EXPECT_EQ(clients.back()->receive<Fetch>().topics[0].partitions.size(), partitions.size());
  EXPECT_TRUE(clients.front()->stays_silent());
}

}  // namespace
}  // namespace rocket::test
