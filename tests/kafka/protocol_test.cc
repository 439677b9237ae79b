// The encoding of messages, and what a connection accepts.

#include "kafka/port_rig.h"
#include "kafka/samples.h"
#include "rbmq/kafka/requests.h"
#include "rocketnet/reload.h"
#include "support/credentials.h"
#include "support/logs.h"

namespace rocket::test {
namespace {

using namespace wire;
using namespace std::string_literals;
using rbmq::internal::Code;

template <class Message>
Message decoded(const Api& api, Version version, const std::string& bytes, Arena& arena) {
  Codec codec(bytes_of(bytes), arena);
  codec.set_version(version, version >= api.first_flexible);
  Message message;
  EXPECT_FALSE(codec(message).failed());
  EXPECT_TRUE(codec.unread().empty());
  return message;
}

/// Returns how many versions it has checked.
template <class Kind>
std::size_t check_samples(const std::vector<std::vector<std::string>>& samples) {
  const Api& api = Kind::kApi;
  std::size_t count = 0;
  Version last = -1;
  for (const auto& sample : samples) {
    if (std::stoi(sample[0]) != api.key) continue;
    last = static_cast<Version>(std::stoi(sample[1]));
    SCOPED_TRACE(std::string(api.name) + " " + sample[1]);
    Arena arena;
    EXPECT_TRUE(api.versions.has(last));
    EXPECT_EQ(encode_body(api, last, decoded<typename Kind::Request>(api, last, sample[2], arena)),
              sample[2]);
    EXPECT_EQ(encode_body(api, last, decoded<typename Kind::Response>(api, last, sample[3], arena)),
              sample[3]);
    ++count;
  }
  EXPECT_EQ(last, api.versions.last) << api.name;
  return count;
}

template <class... Kinds>
void check_all_samples() {
  const auto samples = read_samples("messages.txt");
  EXPECT_EQ(sizeof...(Kinds), routes().size());
  EXPECT_EQ((check_samples<Kinds>(samples) + ...), samples.size());
}

TEST(KafkaMessages, ReadAndWriteWhatKafkasOwnEncoderWritesInEveryVersion) {
  check_all_samples<Produce, Fetch, ListOffsets, Metadata, OffsetCommit, OffsetFetch,
                    FindCoordinator, JoinGroup, Heartbeat, LeaveGroup, SyncGroup, DescribeGroups,
                    ListGroups, SaslHandshake, ApiVersions, CreateTopics, DeleteTopics,
                    DeleteRecords, InitProducerId, OffsetForLeaderEpoch, DescribeConfigs,
                    AlterConfigs, SaslAuthenticate, CreatePartitions, DeleteGroups,
                    IncrementalAlterConfigs, OffsetDelete, DescribeCluster>();
}

TEST(KafkaMessages, SkipTaggedFieldsThatTheyDoNotKnow) {
  Arena arena;
  const std::string bytes = "\x02g\0\0\0\x05\x02m\0\x02\x07\x03xyz\x09\0"s;
  const auto request = decoded<Heartbeat::Request>(Heartbeat::kApi, 4, bytes, arena);
  EXPECT_EQ(request.group, "g");
  EXPECT_EQ(request.generation, 5);
  EXPECT_EQ(request.member.id, "m");
  EXPECT_FALSE(request.member.instance_id);
}

TEST(KafkaMessages, TakeNoMemoryForACountThatLies) {
  const auto read = [](std::uint32_t count, std::size_t names) {
    std::string bytes(4 + 2 * names, '\0');
    rbmq::internal::store_big_endian(reinterpret_cast<std::byte*>(bytes.data()), count);
    Arena arena;
    Codec codec(bytes_of(bytes), arena);
    DeleteGroups::Request request;
    const bool failed = codec(request).failed();
    return std::pair(failed, arena.bytes());
  };
  EXPECT_EQ(read(INT32_MAX, 10), std::pair(true, std::size_t{0}));
  EXPECT_EQ(read(0xfffffffe, 10), std::pair(true, std::size_t{0}));
  EXPECT_FALSE(read(Codec::kMaxItems, Codec::kMaxItems).first);
  EXPECT_EQ(read(Codec::kMaxItems + 1, Codec::kMaxItems + 1), std::pair(true, std::size_t{0}));
}

TEST(KafkaPort, AnswersEveryVersionThatItAdvertises) {
  PortRig rig;
  const auto client = rig.connect();
  for (const auto& sample : read_samples("messages.txt")) {
    const Route& route = *find_route(static_cast<std::int16_t>(std::stoi(sample[0])));
    client->send_body(route.api, static_cast<Version>(std::stoi(sample[1])), sample[2]);
    ASSERT_TRUE(client->receive_frame()) << route.api.name << " " << sample[1];
  }
  EXPECT_CONTAINS(rig.metrics(), "rbmq_kafka_protocol_errors_total 0\n");
}

TEST(KafkaPort, AnswersAnApiVersionsThatIsTooNewInVersionZero) {
  PortRig rig;
  const auto client = rig.connect();
  client->send_bytes(frame_request(ApiVersions::kApi, 99, 7, "anything"));
  // The correlation id, the error, 28 requests, and then Produce from version 0.
  EXPECT_EQ(client->receive_frame().value().substr(0, 16),
            "\0\0\0\7\0\x23\0\0\0\x1c\0\0\0\0\0\x0c"s);
  EXPECT_EQ(client->call<ApiVersions>({}, 3).apis.size(), routes().size());
}

TEST(KafkaPort, RefusesWhatItCannotReadAndServesOthers) {
  const LogCapture log;
  PortRig rig;
  const auto bystander = rig.connect();
  const auto refusal = [&](const std::string& bytes) {
    const auto client = rig.connect();
    client->send_bytes(bytes);
    std::string answer = client->receive_frame().value_or("nothing");
    EXPECT_FALSE(client->receive_frame());
    return answer;
  };
  EXPECT_EQ(refusal(frame_request({.key = 24}, 0, 1, "")), "\0\0\0\1\0\x23"s);
  EXPECT_EQ(refusal(frame_request(Fetch::kApi, 3, 1, "")), "\0\0\0\1\0\x23"s);
  EXPECT_EQ(refusal(frame_request(Metadata::kApi, 1, 2, "\x7f\xff\xff\xff")), "\0\0\0\2\0\x2a"s);
  EXPECT_EQ(refusal("\x7f\0\0\0\0\0\0\x09\0\0\0\3"s), "\0\0\0\3\0\x0a"s);
  EXPECT_EQ(refusal("\0\0\0\1x"s), "nothing");
  EXPECT_CONTAINS(log.text(), "request Fetch is not served in version 3");
  EXPECT_CONTAINS(log.text(), "above the limit of 100 MiB");
  EXPECT_EQ(bystander->produce("t", batch_of({"a"})).error, Code::kNone);
  EXPECT_CONTAINS(rig.metrics(), "rbmq_kafka_protocol_errors_total 5\n");
}

TEST(KafkaPort, TakesARequestThatArrivesAByteAtATime) {
  PortRig rig;
  const auto client = rig.connect();
  for (const char byte : frame_request(ApiVersions::kApi, 0, 9, "")) {
    client->send_bytes({&byte, 1});
    rig.worker.poll();
  }
  EXPECT_EQ(client->receive_frame().value().substr(0, 6), "\0\0\0\x09\0\0"s);
}

TEST(KafkaPort, RefusesTransactions) {
  PortRig rig;
  const auto client = rig.connect();
  const auto found = client->call<FindCoordinator>({"id", FindCoordinator::kOfTransaction}, 2).only;
  EXPECT_EQ(found.error, Code::kTransactionalIdAuthorizationFailed);
  EXPECT_CONTAINS(found.message.value(), "no transactions");
  EXPECT_EQ(client->call<InitProducerId>({"id"}).error, found.error);
  const auto first = client->call<InitProducerId>({});
  EXPECT_GE(first.producer_id, 0);
  EXPECT_NE(client->call<InitProducerId>({}).producer_id, first.producer_id);
}

// Addresses

BrokerAddress advertised_to(KafkaClient& client) {
  return client.call<Metadata>({}).brokers[0].address;
}

TEST(KafkaPort, AdvertisesTheAddressThatItIsGiven) {
  PortRig named({.advertised = " PLAINTEXT://broker.example:19092 "});
  const auto client = named.connect();
  EXPECT_EQ(advertised_to(*client).host, "broker.example");
  EXPECT_EQ(advertised_to(*client).port, 19092);

  const PortRig host_only({.advertised = "broker.example"});
  EXPECT_EQ("127.0.0.1:" + std::to_string(host_only.endpoints.kafka_port),
            host_only.port->address());
  for (const char* bad : {"0.0.0.0:9092", "broker:0", "broker:port"}) {
    EXPECT_ERROR(Port::bind(named.worker, {"127.0.0.1:0", bad}), rbmq::Errc::kInvalidArgument,
                 "advertise");
  }
}

TEST(KafkaPort, OnEveryInterfaceAdvertisesWhereItWasReached) {
  const std::string secret(32, 's');
  PortRig rig({.address = "0.0.0.0:0", .network = {.secret = secret}});
  const auto client = rig.connect();
  (void)client->call<SaslHandshake>({"PLAIN"});
  (void)client->call<SaslAuthenticate>({client->keep("\0u\0"s + password_of(secret))});
  EXPECT_EQ(advertised_to(*client).host, "127.0.0.1");

  rbmq::internal::replication::Endpoints in_cluster{"tcp://192.0.2.7:7400"};
  rig.port->advertise(in_cluster);
  EXPECT_EQ(in_cluster.kafka_host, "192.0.2.7");
  EXPECT_ERROR(Port::bind(rig.worker, {"0.0.0.0:0"}), rbmq::Errc::kDenied, "needs a secret");
}

// Passwords

class KafkaPassword : public testing::Test {
 protected:
  Code log_in(KafkaClient& client, const std::string& given) {
    EXPECT_EQ(client.call<SaslHandshake>({"PLAIN"}).error, Code::kNone);
    return client.call<SaslAuthenticate>({client.keep("\0anyone\0"s + given)}).error;
  }

  const LogCapture log;
  const TempDir folder;
  const std::string secret = "the first secret of the test";
  const std::string password = password_of(secret);
  PortRig rig{{.network = {.secret_file = folder.write("secret", secret)}}};
};

TEST_F(KafkaPassword, IsNeededForAllButTheHandshake) {
  auto client = rig.connect();
  EXPECT_EQ(client->call<ApiVersions>({}).error, Code::kNone);
  const auto offered = client->call<SaslHandshake>({"GSSAPI"});
  EXPECT_EQ(offered.error, Code::kUnsupportedSaslMechanism);
  EXPECT_EQ(offered.mechanisms.size(), 3U);
  client->send_batch("t", batch_of({"a"}));
  EXPECT_EQ(client->receive_frame().value().substr(4), "\0\x22"s);
  EXPECT_FALSE(client->receive_frame());
  EXPECT_EQ(rig.node->log("t").end, 0);

  client = rig.connect();
  EXPECT_EQ(client->call<SaslAuthenticate>({client->keep("\0u\0"s + password)}).error,
            Code::kIllegalSaslState);
  EXPECT_FALSE(client->receive_frame());

  client = rig.connect();
  client->send_bytes("\0\0\x40\1\0\x12\0\0\0\0\0\1"s);
  EXPECT_EQ(client->receive_frame().value().substr(4), "\0\x0a"s);

  client = rig.connect();
  EXPECT_EQ(log_in(*client, password), Code::kNone);
  EXPECT_EQ(client->produce("t", batch_of({std::string(100'000, 'a')})).error, Code::kNone);
}

TEST_F(KafkaPassword, ThatIsWrongIsAnsweredLateAndEndsTheConnection) {
  const auto client = rig.connect();
  const auto start = rocketnet::Clock::now();
  EXPECT_EQ(log_in(*client, secret), Code::kSaslAuthenticationFailed);
  EXPECT_GE(rocketnet::Clock::now() - start, std::chrono::milliseconds(200));
  EXPECT_FALSE(client->receive_frame());
  EXPECT_CONTAINS(rig.metrics(), "rbmq_kafka_wrong_passwords_total 1\n");
}

TEST_F(KafkaPassword, MayComeBareAfterTheFirstVersionOfTheHandshake) {
  const auto try_bare = [&](const std::string& given) {
    auto client = rig.connect();
    EXPECT_EQ(client->call<SaslHandshake>({"PLAIN"}, 0).error, Code::kNone);
    client->send_bytes("\0\0\0"s + static_cast<char>(given.size() + 3) + "\0u\0"s + given);
    return client;
  };
  const auto right = try_bare(password);
  EXPECT_EQ(right->receive_frame(), "");
  EXPECT_EQ(right->produce("t", batch_of({"a"})).error, Code::kNone);
  const auto start = rocketnet::Clock::now();
  EXPECT_FALSE(try_bare("wrong")->receive_frame());
  EXPECT_GE(rocketnet::Clock::now() - start, std::chrono::milliseconds(200));
}

TEST_F(KafkaPassword, IsNotProvenByMadeUpScramProofsWhichAreCheckedAtABoundedRate) {
  std::vector<std::unique_ptr<KafkaClient>> clients(60);
  const auto start = rocketnet::Clock::now();
  for (auto& client : clients) {
    client = rig.connect();
    (void)client->call<SaslHandshake>({"SCRAM-SHA-256"});
    client->send<SaslAuthenticate>({client->keep("n,,n=u,r=abc")});
  }
  std::vector<std::string> proofs;
  for (const auto& client : clients) {
    const std::string challenge(text_of(client->receive<SaslAuthenticate>().token));
    ASSERT_TRUE(challenge.starts_with("r=abc"));
    proofs.push_back("c=biws," + challenge.substr(0, challenge.find(',')) + ",p=");
  }
  for (std::size_t i = 0; i < clients.size(); ++i)
    clients[i]->send<SaslAuthenticate>({clients[i]->keep(proofs[i])});
  for (const auto& client : clients)
    EXPECT_EQ(client->receive<SaslAuthenticate>().error, Code::kSaslAuthenticationFailed);
  // 41 are checked at once, and the rest 25 ms apart. The last answer is then held for 250 ms.
  EXPECT_GE(rocketnet::Clock::now() - start, std::chrono::milliseconds(650));
}

TEST_F(KafkaPassword, ChangesWithAReloadAndOpenConnectionsStay) {
  const auto old_client = rig.connect();
  ASSERT_EQ(log_in(*old_client, password), Code::kNone);
  folder.write("secret", "the second secret of the test");
  ASSERT_OK(rocketnet::reload());
  EXPECT_EQ(log_in(*rig.connect(), password), Code::kSaslAuthenticationFailed);
  EXPECT_EQ(log_in(*rig.connect(), password_of("the second secret of the test")), Code::kNone);
  EXPECT_EQ(old_client->produce("t", batch_of({"a"})).error, Code::kNone);
}

}  // namespace
}  // namespace rocket::test
