// `rbmq pub`, `sub` and `group` on stored topics.

#include "bridge/commands.h"

namespace rocket::test {

class BridgeCommands : public testing::Test {
 protected:
  Outcome call(const std::string& verb, Arguments words, std::string_view input = {}) {
    words.insert(words.begin(), {verb, brokers.address()});
    return run_rbmq(std::move(words), input);
  }
  std::string output_of(const std::string& verb, Arguments words, std::string_view input = {}) {
    const Outcome outcome = call(verb, std::move(words), input);
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    return outcome.output;
  }
  Outcome group(const std::string& action, Arguments words) {
    words.insert(words.begin(), {"group", action, brokers.address()});
    return run_rbmq(std::move(words));
  }

  BrokerProcesses brokers;
};

TEST_F(BridgeCommands, KeysHeadersAndPlacesComeBack) {
  brokers.create_topic("t", {.partitions = 4});
  output_of("pub", {"t", "--key", "k", "--header", "a=1 2", "--header", "b="}, "one\n");
  output_of("pub", {"t", "--key-separator", "\\t", "--compression", "ZSTD"},
            "k\ttwo\tparts\nk\t\n");
  const std::string partition = std::to_string(rbmq::partition_of(rocketnet::bytes_of("k"), 4));
  EXPECT_EQ(output_of("sub", {"t", "--to-end", "--with-topic", "--with-partition", "--with-offset",
                              "--with-headers", "--with-key"}),
            "t " + partition + " 0 a=1\\ 2,b= k\tone\nt " + partition + " 1 - k\ttwo\tparts\nt " +
                partition + " 2 - k\t\n");
  EXPECT_EQ(output_of("sub", {"t", "--partition", partition, "--from", "1", "--count", "1",
                              "--key-separator", "="}),
            "k=two\tparts\n");
}

TEST_F(BridgeCommands, FromTakesEachFormOfStart) {
  using namespace std::chrono;
  brokers.create_topic("t");
  auto producer = must(rbmq::Producer::connect(brokers.address(), "t", {}, stored_options()));
  const rbmq::Timestamp then = sys_days(2020y / 3 / 1) + 8h;
  const auto now = floor<milliseconds>(system_clock::now());
  for (const auto& [text, time] : {std::pair("a", then), {"b", then + 250ms}, {"c", now - 2h}})
    must(producer.send({.value = rocketnet::bytes_of(text), .time = time}));
  must(producer.flush(kTimeout));
  const std::vector<std::pair<std::string, std::string>> cases{{"Earliest", "abc"},
                                                               {"latest", ""},
                                                               {"2", "c"},
                                                               {"2020-02-27", "abc"},
                                                               {"2020-03-01T08:00:00.1Z", "bc"},
                                                               {"2020-03-01 09:30+01:30", "abc"},
                                                               {"2020-03-01T03:00:01-0500", "c"},
                                                               {"3h ago", "c"},
                                                               {"10m", ""}};
  for (const auto& [from, expected] : cases)
    EXPECT_EQ(output_of("sub", {"t", "--raw", "--to-end", "--from", from}), expected) << from;
  EXPECT_EQ(output_of("sub", {"t", "--from", "1", "--count", "1", "--with-time"}),
            "2020-03-01T08:00:00.250Z b\n");
  for (const char* from : {"2020-02-30", "2020-03-01T25:00", "yesterday", "", "1.5"})
    EXPECT_EQ(call("sub", {"t", "--from", from}).status, 2) << from;
}

TEST_F(BridgeCommands, MisuseIsNamedWithItsRemedy) {
  brokers.create_topic("keyed", {.compact = true});
  const auto expect = [](const Outcome& outcome, int status, std::string_view part) {
    EXPECT_EQ(outcome.status, status) << outcome.errors;
    EXPECT_CONTAINS(outcome.errors, part);
  };
  expect(call("pub", {"live", "--key", "k"}, "x\n"), 2, "rbmq topic create");
  expect(call("sub", {"live", "--from", "earliest"}), 2, "rbmq topic create");
  expect(group("create", {"live", "g", "--max-deliveries", "2"}), 2, "rbmq topic create");
  expect(call("sub", {"*", "--from", "earliest"}), 2, "wildcard");
  expect(call("sub", {"keyed", "--group", "g", "--to-end"}), 2, "--to-end");
  expect(call("pub", {"keyed"}, "x\n"), 2, "--key");
  expect(call("pub", {"keyed", "--key-separator", ":"}, "a:1\nb\nc:3\n"), 2, "line 2 has no");
  expect(call("pub", {"keyed", "--key", "b"}, "2\n" + std::string(2 * kMiB, 'x')), 3,
         "from the start of the input: 1");
  EXPECT_EQ(output_of("sub", {"keyed", "--to-end"}), "1\n2\n");
}

TEST_F(BridgeCommands, PubWaitsForSubAndASignalLosesNothing) {
  brokers.create_topic("t");
  const auto pub = start_rbmq({"pub", brokers.address(), "t", "--wait-subscribers", "2"});
  pub->write_input("a\nb\n");
  pub->close_input();
  pub->await_line("waiting for subscribers");
  const auto plain = start_sub(brokers.address(), "t", {"--linger", "30s"});
  const auto wild = start_sub(brokers.address(), ">", {"--linger", "30s", "--with-offset"});
  EXPECT_EQ(pub->wait(), 0) << pub->errors();
  EXPECT_EQ(plain->terminate(), 0) << plain->errors();
  EXPECT_EQ(wild->terminate(), 0) << wild->errors();
  EXPECT_EQ(plain->output(), "a\nb\n");
  EXPECT_EQ(wild->output(), "0 a\n1 b\n");
}

TEST_F(BridgeCommands, PubAndSubGoOnWhenTheBrokerIsKilled) {
  brokers.create_topic("t");
  expect_a_stream_to_survive(brokers.address(), [&] { brokers.start(); });
}

TEST_F(BridgeCommands, AGroupsAcknowledgementsOutliveAKillAndFollowTheWrite) {
  brokers.create_topic("jobs");
  output_of("pub", {"jobs"}, "old\n");
  EXPECT_EQ(group("create", {"jobs", "late", "--from", "latest", "--max-deliveries", "1"}).status,
            0);
  output_of("pub", {"jobs"}, "1\n2\n3\n");
  EXPECT_EQ(output_of("sub", {"jobs", "--group", "all", "--count", "2"}), "old\n1\n");
  brokers.start();
  EXPECT_EQ(output_of("sub", {"jobs", "--group", "all", "--count", "2"}), "2\n3\n");

  const auto full = start_rbmq({"sub", brokers.address(), "jobs", "--group", "late"},
                               {.output_file = "/dev/full"});
  EXPECT_EQ(full->wait(), 3);
  EXPECT_EQ(output_of("sub", {"jobs", "--group", "late", "--count", "1"}), "1\n");
  EXPECT_EQ(group("delete", {"jobs", "late"}).status, 3);
  EXPECT_EQ(group("delete", {"jobs", "late", "--discard"}).output, "messages discarded: 2\n");
  EXPECT_EQ(group("delete", {"jobs", "late"}).status, 1);
}

TEST_F(BridgeCommands, AMemberGetsWhatItsGroupHeldBeforeTheTopicWasStored) {
  EXPECT_EQ(group("create", {"jobs", "g"}).status, 0);
  output_of("pub", {"jobs"}, "in memory\n");
  brokers.create_topic("jobs");
  output_of("pub", {"jobs"}, "stored\n");
  EXPECT_EQ(output_of("sub", {"jobs", "--group", "g", "--count", "2"}), "in memory\nstored\n");
  EXPECT_EQ(group("delete", {"jobs", "g"}).status, 0);
}

}  // namespace rocket::test
