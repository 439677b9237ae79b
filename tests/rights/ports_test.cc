// Each right and pattern against each command of RBMQ's Redis port, and each request of Kafka's.

#include <map>
#include <set>

#include "kafka/raw_client.h"
#include "rbmq/kafka/requests.h"
#include "resp/clients.h"
#include "rights/table.h"

namespace rocket::test {
namespace {

class RedisRights : public testing::Test, protected SharedBroker {
 protected:
  RedisRights() : SharedBroker("shm") {}

  RawClient log_in(const Holder& holder) const {
    RawClient client(broker.resp_address());
    EXPECT_EQ(client.call({"AUTH", password_of(holder.secret)}), "+OK\r\n");
    return client;
  }

  Result<std::string> call(const Holder& holder, const Arguments& words) const {
    const std::string reply = log_in(holder).call(words);
    if (!reply.starts_with('-')) return reply;
    return fail(reply.starts_with("-NOPERM ") ? Errc::kDenied : Errc::kProtocol, reply);
  }

  auto calling(Arguments words) const {
    return [=, this](const Holder& holder) { return outcome_of(call(holder, words)); };
  }

  auto publishing(std::string channel) const {
    return [=, this](const Holder& holder) {
      return outcome_of(call(holder, {"PUBLISH", channel, holder.own("")}));
    };
  }

  const std::vector<Holder> everyone = holders();
};

TEST_F(RedisRights, OfEachCommand) {
  const Witness witness(address, root, "a.t");
  const Witness by_pattern(address, root, "a.*.heat");
  const auto channels = [&](const Holder& holder) {
    return shown(must(call(holder, {"PUBSUB", "CHANNELS"})).find("a.t") != std::string::npos);
  };
  const auto patterns = [&](const Holder& holder) {
    return shown(must(call(holder, {"PUBSUB", "NUMPAT"})) != ":0\r\n");
  };
  check_table(
      everyone,
      {{"PUBSUB CHANNELS", "FRWArwamtxgs", kListing, channels},
       {"PUBSUB NUMPAT", "FRWArwamts", kListing, patterns},
       {"PUBSUB NUMSUB", "FRWArwamtxgs", R"(read on "a.t")", calling({"PUBSUB", "NUMSUB", "a.t"})},
       {"PUBLISH", "FWwmtx", R"(write on "a.t")", publishing("a.t")},
       {"PUBLISH to a stored topic", "FWwmtx", R"(write on "a.s")", publishing("a.s")},
       {"SUBSCRIBE", "FRrmtxg", R"(read on "a.t")", calling({"SUBSCRIBE", "a.t"})},
       {"SUBSCRIBE to a stored topic", "FRrmtxg", R"(read on "a.s")",
        calling({"SUBSCRIBE", "a.s"})},
       {"SUBSCRIBE to two tenants", "FR", R"(read on "a.t")", calling({"SUBSCRIBE", "a.t", "b.t"})},
       {"PSUBSCRIBE", "FRrmt", R"(read on "a.*")", calling({"PSUBSCRIBE", "a.*"})},
       {"PSUBSCRIBE to one name", "FRrmtxg", R"(read on "a.t")", calling({"PSUBSCRIBE", "a\\.t"})},
       {"PSUBSCRIBE beyond a name", "FRrmt", R"(read on "a.t*")", calling({"PSUBSCRIBE", "a.t*"})},
       {"PSUBSCRIBE short of a prefix", "FR", R"(read on "a*")", calling({"PSUBSCRIBE", "a*"})},
       {"PSUBSCRIBE with ?", "FR", R"(read on "*")", calling({"PSUBSCRIBE", "?.t"})},
       {"PSUBSCRIBE with a class", "FR", R"(read on "*")", calling({"PSUBSCRIBE", "[ab].t"})}});
  const std::string writers = letters_of(everyone, "FWwmtx");
  EXPECT_EQ(witness.await(writers.size()), writers);
  EXPECT_EQ(contents_of("a.s"), writers);
}

TEST_F(RedisRights, APatternIsNotTakenForTheNameThatItSpells) {
  const Holder holder('q', {"read:?.t", "read:[ab]*"});
  EXPECT_OK(call(holder, {"SUBSCRIBE", "?.t", "[ab].t"}));
  EXPECT_OK(call(holder, {"PSUBSCRIBE", "\\?.t", "\\[ab]*"}));
  EXPECT_ERROR(call(holder, {"PSUBSCRIBE", "?.t"}), Errc::kDenied);
  EXPECT_ERROR(call(holder, {"PSUBSCRIBE", "[ab].t"}), Errc::kDenied);
}

TEST_F(RedisRights, ARefusalKeepsItsPlaceAmongRepliesThatAwaitACommit) {
  RawClient client = log_in(holders("w").front());
  for (const char* const channel : {"a.s", "b.s", "a.s"})
    client.write(encode_command({"PUBLISH", channel, "x"}));
  EXPECT_EQ(client.read(), ":0\r\n");
  EXPECT_CONTAINS(client.read(), "-NOPERM ");
  EXPECT_EQ(client.read(), ":0\r\n");
}

using namespace wire;
using rbmq::internal::Code;

class KafkaRights : public testing::Test, protected SharedBroker {
 protected:
  using Attempt = std::function<Code(KafkaClient&, const Holder&)>;

  static constexpr const char* kOnTopic = "TOPIC_AUTHORIZATION_FAILED";
  static constexpr const char* kOnGroup = "GROUP_AUTHORIZATION_FAILED";
  static constexpr const char* kOnCluster = "CLUSTER_AUTHORIZATION_FAILED";

  KafkaRights() : SharedBroker("shm") {
    for (const char* const group : {"a.g", "b.g"}) {
      client_of(root).await_groups(group);
      for (const char* const topic : {"a.s", "b.s"})
        EXPECT_EQ(client_of(root).commit(group, topic, 7), Code::kNone);
    }
  }

  KafkaClient& client_of(const Holder& holder) {
    const auto [place, is_new] = clients_.try_emplace(holder.letter, broker.kafka_address());
    KafkaClient& client = place->second;
    if (!is_new) return client;
    (void)client.call<SaslHandshake>({"PLAIN"});
    const std::string token = std::string("\0any\0", 5) + password_of(holder.secret);
    EXPECT_EQ(client.call<SaslAuthenticate>({client.keep(token)}).error, Code::kNone);
    return client;
  }

  /// The operation starts with the request's name. `served` is the answer to one that is allowed.
  Row row(const std::string& operation, const char* allowed, const char* lacking,
          const Attempt& attempt, Code served = Code::kNone) {
    tried.insert(operation.substr(0, operation.find(' ')));
    return {operation, allowed, lacking, [=, this](const Holder& holder) -> Result<void> {
              Code code{};
              EXPECT_TRUE(eventually(
                  [&] { return !is_retriable(code = attempt(client_of(holder), holder)); }));
              if (code == served) return {};
              if (code == Code::kTopicAuthorizationFailed)
                return fail(Errc::kDenied, std::string(kOnTopic));
              if (code == Code::kGroupAuthorizationFailed)
                return fail(Errc::kDenied, std::string(kOnGroup));
              if (code == Code::kClusterAuthorizationFailed)
                return fail(Errc::kDenied, std::string(kOnCluster));
              return fail(Errc::kProtocol, "the code " + std::to_string(static_cast<int>(code)));
            }};
  }

  static Code listed(bool is_shown) {
    return is_shown ? Code::kNone : Code::kTopicAuthorizationFailed;
  }

  static Metadata::Topic metadata_of(KafkaClient& client, const Metadata::Wanted& topic,
                                     bool may_create = false) {
    return client.call<Metadata>({client.list({topic}), may_create, false, true}).topics[0];
  }

  static Attempt listing(std::string name) {
    return [name](KafkaClient& client, const Holder&) {
      Metadata::Request all;
      all.topics.is_null = true;
      const auto topics = client.call<Metadata>(all).topics;
      return listed(std::ranges::any_of(topics, [&](const auto& one) { return one.name == name; }));
    };
  }

  static Attempt fetching_offset(std::string group, std::string topic) {
    return [=](KafkaClient& client, const Holder&) {
      const auto found =
          client.call<OffsetFetch>({.only = {group, client.in<std::int32_t>(topic, {0})}}, 1)
              .only.topics[0]
              .partitions[0];
      EXPECT_EQ(found.offset, found.error == Code::kNone ? 7 : -1);
      return found.error;
    };
  }

  std::vector<Row> rows_about_records();
  std::vector<Row> rows_about_metadata();
  std::vector<Row> rows_about_topics();
  std::vector<Row> rows_about_members();
  std::vector<Row> rows_about_groups();

  const std::vector<Holder> everyone = holders();
  /// These need no right.
  std::set<std::string> tried{"ApiVersions", "SaslHandshake", "SaslAuthenticate"};

 private:
  std::map<char, KafkaClient> clients_;
};

constexpr const char* kSeeTheTopic = "FRWArwamtxg";
constexpr const char* kSeeTheGroup = "FRWArwamtg";

std::vector<Row> KafkaRights::rows_about_records() {
  return {
      row("InitProducerId", "FWwmtxgb", kOnCluster,
          [](KafkaClient& client, auto&) { return client.call<InitProducerId>({}).error; }),
      row("Produce", "FWwmtx", kOnTopic,
          [](KafkaClient& client, auto& holder) {
            return client.produce("a.s", batch_of({holder.own("")})).error;
          }),
      row("Fetch", "FRrmtxg", kOnTopic,
          [](KafkaClient& client, auto&) {
            const auto fetched = client.fetch("a.s", 0);
            EXPECT_EQ(fetched.records.bytes.empty(), fetched.error != Code::kNone);
            return fetched.error;
          }),
      row("Fetch the state of groups", "FR", kOnTopic,
          [](KafkaClient& client, auto&) { return client.fetch("__consumer_offsets", 0).error; }),
      row("ListOffsets", kSeeTheTopic, kOnTopic,
          [](KafkaClient& client, auto&) {
            return client.call<ListOffsets>({.topics = client.in<ListOffsets::Wanted>("a.s", {{}})})
                .topics[0]
                .partitions[0]
                .error;
          }),
      row("OffsetForLeaderEpoch", kSeeTheTopic, kOnTopic,
          [](KafkaClient& client, auto&) {
            const auto wanted = client.in<OffsetForLeaderEpoch::Wanted>("a.s", {{}});
            return client.call<OffsetForLeaderEpoch>({.topics = wanted})
                .topics[0]
                .partitions[0]
                .error;
          }),
      row("DeleteRecords", "FAatx", kOnTopic, [](KafkaClient& client, auto&) {
        return client.call<DeleteRecords>({client.in<DeleteRecords::Wanted>("a.s", {{}})})
            .topics[0]
            .partitions[0]
            .error;
      })};
}

std::vector<Row> KafkaRights::rows_about_metadata() {
  const Uuid id = metadata_of(client_of(root), {.name = "a.s"}).id;
  const auto may = [](std::int32_t operation) {
    return [operation](KafkaClient& client, const Holder&) {
      const auto topic = metadata_of(client, {.name = "a.s"});
      return listed(topic.error == Code::kNone && (topic.rights & operation) != 0);
    };
  };
  return {
      row("Metadata", kSeeTheTopic, kOnTopic,
          [](KafkaClient& client, auto&) { return metadata_of(client, {.name = "a.s"}).error; }),
      row("Metadata by id", kSeeTheTopic, kOnTopic,
          [id](KafkaClient& client, auto&) {
            const auto topic = metadata_of(client, {id});
            EXPECT_EQ(topic.name == "a.s", topic.error == Code::kNone);
            return topic.error;
          }),
      row(
          "Metadata of an absent topic", "FRWArwamt", kOnTopic,
          [](KafkaClient& client, auto&) { return metadata_of(client, {.name = "a.no"}).error; },
          Code::kUnknownTopicOrPartition),
      row("Metadata that creates", "FAat", kOnTopic,
          [](KafkaClient& client, auto& holder) {
            const std::string name = holder.own("a.auto");
            const Code code = metadata_of(client, {.name = name}, true).error;
            return code == Code::kLeaderNotAvailable ? Code::kNone : code;
          }),
      row("Metadata of all", kSeeTheTopic, kListing, listing("a.s")),
      row("Metadata of all, internal", "FRWA", kListing, listing("__consumer_offsets")),
      row("Metadata says read", "FRrmtxg", kListing, may(operations::kRead)),
      row("Metadata says write", "FWwmtx", kListing, may(operations::kWrite)),
      row("Metadata says delete", "FAatx", kListing, may(operations::kDelete)),
      row("DescribeCluster", "FRWArwamtxgbsn", kListing,
          [](KafkaClient& client, auto&) { return client.call<DescribeCluster>({}).error; })};
}

std::vector<Row> KafkaRights::rows_about_topics() {
  const auto deleting = [this](bool by_id) {
    return [this, by_id](KafkaClient& client, const Holder& holder) {
      (void)admin.create("a.old");
      DeleteTopics::Wanted wanted{"a.old"};
      if (by_id) wanted = {{}, metadata_of(client_of(root), {.name = "a.old"}).id};
      const auto answer = client.call<DeleteTopics>({client.list({wanted})}).topics[0];
      EXPECT_FALSE(by_id && holder.letter == 'b' && (answer.name || answer.message));
      return answer.error;
    };
  };
  return {row("CreateTopics", "FAat", kOnTopic,
              [](KafkaClient& client, auto& holder) {
                const std::string name = holder.own("a.new");
                return client.call<CreateTopics>({client.list<CreateTopics::Wanted>({{name}})})
                    .topics[0]
                    .error;
              }),
          row("CreatePartitions", "FAatx", kOnTopic,
              [](KafkaClient& client, auto&) {
                const auto wanted = client.list<CreatePartitions::Wanted>({{"a.s", 2}});
                return client.call<CreatePartitions>({wanted, 0, true}).topics[0].error;
              }),
          row("DeleteTopics", "FAat", kOnTopic, deleting(false)),
          row("DeleteTopics by id", "FAat", kOnTopic, deleting(true)),
          row("DescribeConfigs", kSeeTheTopic, kOnTopic,
              [](KafkaClient& client, auto&) {
                const auto wanted = client.list<DescribeConfigs::Wanted>({{.name = "a.s"}});
                return client.call<DescribeConfigs>({wanted}).resources[0].result.error;
              }),
          row("AlterConfigs", "FAatx", kOnTopic,
              [](KafkaClient& client, auto&) {
                const auto wanted = client.list<AlterConfigs::Wanted>({{.name = "a.s"}});
                return client.call<AlterConfigs>({wanted}).resources[0].error;
              }),
          row("IncrementalAlterConfigs", "FAatx", kOnTopic, [](KafkaClient& client, auto&) {
            const auto wanted = client.list<IncrementalAlterConfigs::Wanted>({{.name = "a.s"}});
            return client.call<IncrementalAlterConfigs>({wanted}).resources[0].error;
          })};
}

std::vector<Row> KafkaRights::rows_about_members() {
  const auto joining = [](const char* group, const char* member) {
    return [=](KafkaClient& client, const Holder&) {
      return client.call<JoinGroup>(client.join_request(group, {member})).error;
    };
  };
  return {
      row("FindCoordinator", kSeeTheGroup, kOnGroup,
          [](KafkaClient& client, auto&) {
            return client.call<FindCoordinator>({.keys = client.list<Text>({"a.g"})}).all[0].error;
          }),
      row("JoinGroup", "FWwmtg", kOnGroup, joining("a.g", ""), Code::kMemberIdRequired),
      row("JoinGroup again", "FWwmtg", kOnGroup, joining("a.g", "m"), Code::kUnknownMemberId),
      row("JoinGroup of another", "FWb", kOnGroup, joining("b.g", ""), Code::kMemberIdRequired),
      row(
          "SyncGroup", "FWwmtg", kOnGroup,
          [](KafkaClient& client, auto&) {
            return client.call<SyncGroup>({"a.g", 1, {"m"}}).error;
          },
          Code::kUnknownMemberId),
      row(
          "Heartbeat", "FWwmtg", kOnGroup,
          [](KafkaClient& client, auto&) {
            return client.call<Heartbeat>({"a.g", 1, {"m"}}).error;
          },
          Code::kUnknownMemberId),
      row("LeaveGroup", "FWwmtg", kOnGroup,
          [](KafkaClient& client, auto&) { return client.call<LeaveGroup>({"a.g"}).error; })};
}

std::vector<Row> KafkaRights::rows_about_groups() {
  const auto renew = [this] {
    client_of(root).await_groups("a.g-old");
    EXPECT_EQ(client_of(root).commit("a.g-old", "a.s", 7), Code::kNone);
  };
  return {
      row("OffsetCommit", "Fmtg", kOnGroup,
          [](KafkaClient& client, auto&) { return client.commit("a.g", "a.s", 7); }),
      row("OffsetCommit for another's topic", "F", kOnGroup,
          [](KafkaClient& client, auto&) { return client.commit("a.g", "b.s", 7); }),
      row("OffsetCommit for another's group", "F", kOnGroup,
          [](KafkaClient& client, auto&) { return client.commit("b.g", "a.s", 7); }),
      row("OffsetFetch", kSeeTheGroup, kOnGroup, fetching_offset("a.g", "a.s")),
      row("OffsetFetch of another's topic", "FRWA", kOnGroup, fetching_offset("a.g", "b.s")),
      row("OffsetFetch of another's group", "FRWA", kOnGroup, fetching_offset("b.g", "a.s")),
      row("OffsetFetch of all", "FRWA", kListing,
          [](KafkaClient& client, auto&) {
            OffsetFetch::Wanted all{"a.g"};
            all.topics.is_null = true;
            return listed(
                client.call<OffsetFetch>({.all = client.list({all})}).all[0].topics.size() == 2);
          }),
      row("ListGroups", kSeeTheGroup, kListing,
          [](KafkaClient& client, auto&) {
            ListGroups::Response all;
            EXPECT_TRUE(eventually(
                [&] { return (all = client.call<ListGroups>({})).error == Code::kNone; }));
            return listed(std::ranges::count(all.groups, "a.g", &ListGroups::Found::group) == 1);
          }),
      row("DescribeGroups", kSeeTheGroup, kOnGroup,
          [](KafkaClient& client, auto&) {
            return client.call<DescribeGroups>({client.list<Text>({"a.g"})}).groups[0].error;
          }),
      row("OffsetDelete", "FAatg", kOnGroup,
          [renew](KafkaClient& client, auto&) {
            renew();
            const auto answer =
                client.call<OffsetDelete>({"a.g-old", client.in<std::int32_t>("a.s", {0})});
            return answer.topics.empty() ? answer.error : answer.topics[0].partitions[0].error;
          }),
      row("DeleteGroups", "FAatg", kOnGroup, [renew](KafkaClient& client, auto&) {
        renew();
        return client.call<DeleteGroups>({client.list<Text>({"a.g-old"})}).groups[0].error;
      })};
}

TEST_F(KafkaRights, OfEachRequest) {
  check_table(everyone, rows_about_records());
  EXPECT_EQ(contents_of("a.s"), letters_of(everyone, "FWwmtx"));
  check_table(everyone, rows_about_metadata());
  EXPECT_ERROR(admin.describe("a.autow"), Errc::kNotFound);
  check_table(everyone, rows_about_topics());
  check_table(everyone, rows_about_groups());
  check_table(everyone, rows_about_members());
  for (const Route& route : routes())
    EXPECT_TRUE(tried.contains(std::string(route.api.name))) << route.api.name << " has no row";
}

}  // namespace
}  // namespace rocket::test
