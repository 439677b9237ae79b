// The port of whole brokers, with their logs on disk.

#include <gtest/gtest.h>

#include "kafka/raw_client.h"
#include "stored/brokers.h"
#include "support/addresses.h"
#include "support/certificates.h"
#include "support/credentials.h"
#include "support/results.h"

namespace rocket::test {
namespace {

using namespace wire;
using rbmq::Compression;
using rbmq::internal::Code;
using rbmq::internal::PartitionIndex;
using Values = std::vector<std::string>;

Metadata::Topic describe(KafkaClient& client, Text topic, bool may_create = false) {
  return client.call<Metadata>({client.list<Metadata::Wanted>({{{}, topic}}), may_create})
      .topics[0];
}

/// Fetches from `from` to the end. A leader may not be ready at once after a start.
Values read_all(KafkaClient& client, Text topic, rbmq::Offset from = 0) {
  Values all;
  EXPECT_TRUE(eventually([&] {
    const Fetch::Partition got = client.fetch(topic, from + std::ssize(all));
    for (std::string& value : values_in(got.records.bytes)) all.push_back(std::move(value));
    return got.error == Code::kNone && from + std::ssize(all) >= got.high_watermark;
  }));
  return all;
}

/// Tries again after the errors on which a client would.
Produce::Partition produce(KafkaClient& client, Text topic, const std::string& batch) {
  Produce::Partition answer;
  EXPECT_TRUE(eventually([&] {
    answer = client.produce(topic, batch);
    return !is_retriable(answer.error);
  }));
  return answer;
}

class KafkaBroker : public testing::Test {
 protected:
  KafkaBroker() { broker.create_topic("t"); }

  void restart() {
    broker.restart();
    client.emplace(address);
  }
  std::string setting(Text name) {
    const auto found = client
                           ->call<DescribeConfigs>({client->list<DescribeConfigs::Wanted>(
                               {{kTopicResource, "t", client->list({name})}})})
                           .resources[0]
                           .settings[0];
    return std::string(found.value.value()) + (found.source == kSetOnTopic ? "" : " by default");
  }

  const std::string address = fixed_host_and_port();
  LocalBroker broker{"shm", {.kafka_address = address}};
  std::optional<KafkaClient> client{address};
};

TEST_F(KafkaBroker, KeepsRecordsOfEveryCompressionAndDropsDuplicatesAcrossARestart) {
  const std::int64_t producer = client->call<InitProducerId>({}).producer_id;
  Values sent;
  std::string last;
  for (const Compression codec : {Compression::kNone, Compression::kGzip, Compression::kSnappy,
                                  Compression::kLz4, Compression::kZstd}) {
    const auto sequence = static_cast<std::int32_t>(sent.size());
    sent.push_back(std::string(1000, 'x') + random_bytes(100'000, sent.size() + 1) +
                   std::string(50'000, 'y'));
    last = batch_of({sent.back()}, 1000, {producer, 0, sequence}, codec);
    EXPECT_EQ(produce(*client, "t", last).base_offset, sequence);
  }
  EXPECT_TRUE(read_all(*client, "t") == sent);
  restart();
  EXPECT_EQ(produce(*client, "t", last).base_offset, 4);
  EXPECT_EQ(produce(*client, "t", batch_of({"gap"}, 1000, {producer, 0, 9})).error,
            Code::kOutOfOrderSequenceNumber);
  EXPECT_TRUE(read_all(*client, "t") == sent);
}

TEST_F(KafkaBroker, FindsOffsetsByTimeAndDeletesRecords) {
  for (const std::int64_t time : {100, 300, 200})
    ASSERT_EQ(produce(*client, "t", batch_of({"a"}, time)).error, Code::kNone);
  const auto offset_at = [&](std::int64_t time) {
    const auto found =
        client->call<ListOffsets>({.topics = client->in<ListOffsets::Wanted>("t", {{0, -1, time}})})
            .topics[0]
            .partitions[0];
    EXPECT_EQ(found.error, Code::kNone);
    return found.offset;
  };
  EXPECT_EQ(offset_at(ListOffsets::kLatest), 3);
  EXPECT_EQ(offset_at(ListOffsets::kMaxTime), 1);
  EXPECT_EQ(offset_at(100), 0);
  EXPECT_EQ(offset_at(101), 1);
  EXPECT_EQ(offset_at(301), -1);

  const auto delete_before = [&](rbmq::Offset offset) {
    return client->call<DeleteRecords>({client->in<DeleteRecords::Wanted>("t", {{0, offset}})})
        .topics[0]
        .partitions[0];
  };
  EXPECT_EQ(delete_before(4).error, Code::kOffsetOutOfRange);
  EXPECT_EQ(delete_before(2).start_offset, 2);
  EXPECT_EQ(offset_at(ListOffsets::kEarliest), 2);
  EXPECT_EQ(client->fetch("t", 1).error, Code::kOffsetOutOfRange);
  EXPECT_EQ(delete_before(-1).start_offset, 3);
}

TEST_F(KafkaBroker, CreatesATopicThatAClientNamesIfBothAllowIt) {
  EXPECT_EQ(describe(*client, "new").error, Code::kUnknownTopicOrPartition);
  EXPECT_EQ(describe(*client, "bad name", true).error, Code::kInvalidTopic);
  EXPECT_EQ(describe(*client, "__consumer_offsets", true).error, Code::kUnknownTopicOrPartition);
  EXPECT_TRUE(eventually([&] { return describe(*client, "new", true).partitions.size() == 1; }));
  const Uuid id = describe(*client, "new").id;
  EXPECT_EQ(client->call<Metadata>({client->list<Metadata::Wanted>({{id}})}).topics[0].name, "new");
  EXPECT_EQ(client->call<Metadata>({}, 0).topics.size(), 2U);
  EXPECT_EQ(client->call<Metadata>({}, 1).topics.size(), 0U);

  LocalBroker strict("shm", {.kafka_address = "127.0.0.1:0", .kafka_creates_topics = false});
  KafkaClient other(strict.broker().kafka_address());
  EXPECT_EQ(describe(other, "new", true).error, Code::kUnknownTopicOrPartition);
}

TEST_F(KafkaBroker, CreatesExtendsAndDeletesTopics) {
  const auto made =
      client
          ->call<CreateTopics>({client->list<CreateTopics::Wanted>(
              {{"two", 2},
               {"t"},
               {"none", 0},
               {"wide", 1, 2},
               {"twice"},
               {"twice"},
               {"odd", 1, 1, {}, client->list<NamedValue>({{"no.such.setting", "1"}})}})})
          .topics;
  std::vector<Code> errors;
  for (const CreateTopics::Topic& topic : made) errors.push_back(topic.error);
  EXPECT_EQ(errors, (std::vector{Code::kNone, Code::kTopicAlreadyExists, Code::kInvalidPartitions,
                                 Code::kInvalidReplicationFactor, Code::kInvalidRequest,
                                 Code::kInvalidConfig}));
  EXPECT_EQ(made[0].partitions, 2);
  EXPECT_EQ(client->call<CreateTopics>({client->list<CreateTopics::Wanted>({{"dry"}}), 0, true})
                .topics[0]
                .error,
            Code::kNone);
  EXPECT_EQ(describe(*client, "dry").error, Code::kUnknownTopicOrPartition);

  const auto extend = [&](std::int32_t count) {
    return client
        ->call<CreatePartitions>({client->list<CreatePartitions::Wanted>({{"two", count}})})
        .topics[0]
        .error;
  };
  EXPECT_EQ(extend(3), Code::kNone);
  EXPECT_EQ(extend(3), Code::kInvalidPartitions);
  EXPECT_EQ(describe(*client, "two").partitions.size(), 3U);

  const auto by_id = client->list<DeleteTopics::Wanted>({{{}, made[0].id}});
  EXPECT_EQ(client->call<DeleteTopics>({by_id}).topics[0].error, Code::kNone);
  EXPECT_EQ(client->call<DeleteTopics>({by_id}).topics[0].error, Code::kUnknownTopicId);
  EXPECT_EQ(client->call<DeleteTopics>({.names = client->list<Text>({"two"})}, 5).topics[0].error,
            Code::kUnknownTopicOrPartition);
}

TEST_F(KafkaBroker, ChangesATopicsSettings) {
  using Alter = IncrementalAlterConfigs;
  const auto change = [&](Alter::Change one) {
    return client
        ->call<Alter>({client->list<Alter::Wanted>({{kTopicResource, "t", client->list({one})}})})
        .resources[0]
        .error;
  };
  EXPECT_EQ(change({"max.message.bytes", Alter::kSet, "1000"}), Code::kNone);
  EXPECT_EQ(produce(*client, "t", batch_of({std::string(1000, 'x')})).error,
            Code::kMessageTooLarge);
  EXPECT_EQ(change({"cleanup.policy", Alter::kAppend, "compact"}), Code::kNone);
  EXPECT_CONTAINS(setting("cleanup.policy"), ",");
  EXPECT_EQ(change({"cleanup.policy", Alter::kSubtract, "delete"}), Code::kNone);
  EXPECT_EQ(setting("cleanup.policy"), "compact");
  EXPECT_EQ(change({"cleanup.policy", Alter::kDelete}), Code::kNone);
  EXPECT_EQ(setting("cleanup.policy"), "delete by default");
  EXPECT_EQ(change({"retention.ms", Alter::kSet, "soon"}), Code::kInvalidConfig);
  EXPECT_EQ(change({"retention.ms", Alter::kAppend, "1"}), Code::kInvalidConfig);

  const auto replaced =
      client
          ->call<AlterConfigs>({client->list<AlterConfigs::Wanted>(
              {{kTopicResource, "t", client->list<NamedValue>({{"retention.ms", "5000"}})},
               {kBrokerResource, "1"}})})
          .resources;
  EXPECT_EQ(replaced[1].error, Code::kInvalidRequest);
  EXPECT_EQ(setting("retention.ms"), "5000");
  EXPECT_CONTAINS(setting("max.message.bytes"), "by default");
}

TEST_F(KafkaBroker, AGroupKeepsItsMembersAndOffsetsAcrossARestart) {
  ASSERT_EQ(produce(*client, "t", batch_of({"a", "b", "c"})).error, Code::kNone);
  client->await_groups("g");
  const auto joined = client->join_alone("g");
  const std::string member(joined.member_id);
  EXPECT_EQ(client->committed("g", "t"), -1);
  EXPECT_EQ(client->commit("g", "t", 1, joined.generation, member), Code::kNone);
  EXPECT_EQ(client->commit("g", "missing", 1, joined.generation, member),
            Code::kUnknownTopicOrPartition);

  restart();
  client->await_groups("g");
  EXPECT_EQ(client->call<Heartbeat>({"g", joined.generation, {member}}).error, Code::kNone);
  EXPECT_EQ(client->commit("g", "t", 2, joined.generation - 1, member), Code::kIllegalGeneration);
  EXPECT_EQ(client->commit("g", "t", 2), Code::kUnknownMemberId);
  EXPECT_EQ(client->committed("g", "t"), 1);
  auto admin = rocketnet::must(rbmq::TopicAdmin::connect(broker.address(), stored_options()));
  EXPECT_EQ(rocketnet::must(admin.describe("t")).topics.at(0).groups.at(0).lag, 2U);
}

TEST_F(KafkaBroker, ListsDescribesAndDeletesGroupsAndTheirOffsets) {
  client->await_groups("g");
  const auto joined = client->join_alone("g");
  ASSERT_EQ(client->commit("g", "t", 1, joined.generation, joined.member_id), Code::kNone);
  const auto count_in = [&](Text state) {
    ListGroups::Response listed;
    EXPECT_TRUE(eventually([&] {
      listed = client->call<ListGroups>({client->list({state})});
      return listed.error == Code::kNone;
    }));
    return listed.groups.size();
  };
  const auto described = [&] {
    return client->call<DescribeGroups>({client->list<Text>({"g"})}).groups[0];
  };
  const auto remove = [&] {
    return client->call<DeleteGroups>({client->list<Text>({"g"})}).groups[0].error;
  };
  const auto remove_offset = [&] {
    return client->call<OffsetDelete>({"g", client->in<PartitionIndex>("t", {0})})
        .topics[0]
        .partitions[0]
        .error;
  };
  EXPECT_EQ(count_in("STABLE"), 1U);
  EXPECT_EQ(count_in("Empty"), 0U);
  EXPECT_EQ(described().members[0].client_id, "raw");
  EXPECT_EQ(remove(), Code::kNonEmptyGroup);
  EXPECT_EQ(remove_offset(), Code::kGroupSubscribedToTopic);

  EXPECT_EQ(client->call<LeaveGroup>({"g", joined.member_id}, 1).error, Code::kNone);
  EXPECT_EQ(described().state, "Empty");
  EXPECT_EQ(remove_offset(), Code::kNone);
  EXPECT_EQ(client->committed("g", "t"), -1);
  EXPECT_EQ(client->commit("g", "t", 7), Code::kNone);
  OffsetFetch::Request all{{"g"}};
  all.only.topics.is_null = true;
  EXPECT_EQ(client->call<OffsetFetch>(all, 7).only.topics[0].partitions[0].offset, 7);
  EXPECT_EQ(remove(), Code::kNone);
  EXPECT_EQ(remove(), Code::kGroupIdNotFound);
  EXPECT_EQ(described().error, Code::kGroupIdNotFound);
}

TEST_F(KafkaBroker, OffsetsOfADeletedTopicDoNotApplyToANewOneOfItsName) {
  client->await_groups("g");
  ASSERT_EQ(client->commit("g", "t", 5), Code::kNone);
  ASSERT_EQ(
      client->call<DeleteTopics>({client->list<DeleteTopics::Wanted>({{"t"}})}).topics[0].error,
      Code::kNone);
  broker.create_topic("t");
  EXPECT_EQ(client->committed("g", "t"), -1);
}

TEST_F(KafkaBroker, NoClientChangesAnInternalTopic) {
  constexpr Text kName = "__consumer_offsets";
  client->await_groups("g");
  EXPECT_TRUE(describe(*client, kName).is_internal);
  EXPECT_EQ(client->produce(kName, batch_of({"a"})).error, Code::kInvalidTopic);
  EXPECT_EQ(client->call<DeleteRecords>({client->in<DeleteRecords::Wanted>(kName, {{0, -1}})})
                .topics[0]
                .partitions[0]
                .error,
            Code::kInvalidTopic);
  EXPECT_EQ(
      client->call<DeleteTopics>({client->list<DeleteTopics::Wanted>({{kName}})}).topics[0].error,
      Code::kInvalidTopic);
}

TEST(KafkaSecurity, KcatLogsInWithEachMechanismOverTls) {
  if (run({"kcat", "-V"}).status != 0) GTEST_SKIP() << "kcat is not installed";
  rbmq::Options runtime = stored_options();
  const std::string root = "the-first-root-of-the-test";
  const std::string next_root = "the-second-root-of-the-test";
  runtime.network.secret = root + "\n" + next_root;
  LocalBroker broker("shm", {.kafka_address = "tls://127.0.0.1:0"}, runtime);
  const auto kcat = [&](const std::string& mechanism, const std::string& user,
                        const std::string& secret, Arguments words) {
    words.insert(words.begin(), {"kcat", "-b", broker.broker().kafka_address().substr(6), "-X",
                                 "security.protocol=SASL_SSL", "-X",
                                 "ssl.ca.location=" + test_certificate().certificate, "-X",
                                 "sasl.mechanism=" + mechanism, "-X", "sasl.username=" + user, "-X",
                                 "sasl.password=" + password_of(secret)});
    return words;
  };
  const std::string writer = make_credential(next_root, "writer", {"write:t"});
  const std::string reader = make_credential(root, "reader", {"read:t"});
  std::string sent;
  const auto produce = [&](const std::string& mechanism, const std::string& user,
                           const std::string& secret) {
    const std::string line = mechanism + std::string(100'000, '.') + "\n";
    const Outcome produced = run(kcat(mechanism, user, secret, {"-P", "-t", "t"}), line);
    EXPECT_EQ(produced.status, 0) << produced.errors;
    sent += line;
  };
  produce("SCRAM-SHA-256", "anyone", root);
  produce("SCRAM-SHA-512", scram_user_of(writer), writer);
  produce("PLAIN", "anyone", writer);
  const auto as_reader = [&](const Arguments& words) {
    return kcat("SCRAM-SHA-256", scram_user_of(reader), reader, words);
  };
  EXPECT_CONTAINS(run(as_reader({"-P", "-t", "t"}), "refused\n").errors, "authorization failed");
  EXPECT_TRUE(run(as_reader({"-C", "-t", "t", "-e", "-m", "50"})).output == sent);
  Process impostor(
      kcat("SCRAM-SHA-512", scram_user_of(writer), reader, {"-C", "-t", "t", "-m", "50"}));
  EXPECT_CONTAINS(impostor.await_line("Authentication failed: "), "rocketnet password");
}

/// Runs `step` with a client of the address that `find` gives, until it succeeds. A lease may lapse
/// at any time, and then any request may fail.
bool until_served(const std::function<std::string()>& find,
                  const std::function<bool(KafkaClient&)>& step) {
  return eventually([&] {
    try {
      KafkaClient client(find());
      if (step(client)) return true;
    } catch (const std::exception&) {
    }
    idle_for(std::chrono::milliseconds(50));
    return false;
  });
}

TEST(KafkaCluster, RecordsAndOffsetsOutliveTheirBrokers) {
  ROCKET_NEEDS_ETCD();
  BrokerProcesses brokers(3, "tcp", {}, true);
  brokers.create_topic("t", {.replicas = 3});
  unsigned via = 0;
  const auto leader = [&] {
    KafkaClient client(brokers.kafka_address(via));
    const auto cluster = client.call<Metadata>({client.list<Metadata::Wanted>({{{}, "t"}}), false});
    for (const Metadata::Broker& broker : cluster.brokers) {
      for (const Metadata::Partition& partition : cluster.topics[0].partitions) {
        if (partition.leader == broker.address.id)
          return std::string(broker.address.host) + ":" + std::to_string(broker.address.port);
      }
    }
    throw std::runtime_error("no leader");
  };
  const auto coordinator = [&] {
    return KafkaClient(brokers.kafka_address(via)).find_coordinator("g");
  };
  const std::string batch = batch_of({"a", "b"}, 1000, {77, 0, 0});
  const auto produces = [&](KafkaClient& client) {
    return client.produce("t", batch).base_offset == 0;
  };
  ASSERT_TRUE(until_served(leader, produces));
  ASSERT_TRUE(until_served(
      coordinator, [](KafkaClient& client) { return client.commit("g", "t", 2) == Code::kNone; }));

  for (const auto& find : {std::function<std::string()>(leader), {coordinator}}) {
    std::string address;
    ASSERT_TRUE(until_served([&] { return address = find(); }, [](KafkaClient&) { return true; }));
    unsigned victim = 0;
    while (brokers.kafka_address(victim) != address) ++victim;
    brokers.process(victim).kill();
    via = (victim + 1) % 3;
    EXPECT_TRUE(until_served(leader, [&](KafkaClient& client) {
      return produces(client) && values_in(client.fetch("t", 0).records.bytes) == Values{"a", "b"};
    }));
    EXPECT_TRUE(until_served(coordinator,
                             [](KafkaClient& client) { return client.committed("g", "t") == 2; }));
    brokers.start(victim);
    (void)brokers.await_leader("t", 0, via);
  }
}

}  // namespace
}  // namespace rocket::test
