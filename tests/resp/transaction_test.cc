// Transactions, and commands on several keys, on Nessie's Redis port.

#include <deque>
#include <set>
#include <sstream>

#include "resp/nessie_rig.h"
#include "support/addresses.h"

namespace rocket::test {
namespace {

constexpr std::string_view kNullArray = "*-1\r\n";

/// Sends MULTI, the commands and EXEC, and gives EXEC's reply.
std::string exec_all(RawClient& client, const std::vector<Arguments>& commands) {
  std::string encoded = "MULTI\r\n";
  for (const Arguments& words : commands) encoded += encode_command(words);
  client.write(encoded + "EXEC\r\n");
  for (std::size_t count = 0; count <= commands.size(); ++count) client.read();
  return client.read();
}

/// The bulk strings of a reply, none of which may have a space or be empty.
Arguments strings_in(const std::string& reply) {
  Arguments strings;
  std::istringstream lines(reply);
  for (std::string line; lines >> line;) {
    if (line.starts_with('$') && line != "$-1") lines >> strings.emplace_back();
  }
  return strings;
}

/// Two nodes, each with a Redis port.
class RedisTransaction : public testing::Test {
 protected:
  RedisTransaction() {
    EXPECT_TRUE(eventually([&] { return client_.call({"DBSIZE"}) == ":0\r\n"; }));
    EXPECT_TRUE(eventually([&] { return other_.call({"DBSIZE"}) == ":0\r\n"; }));
  }

  // The index is large, so that keys seldom share a slot with an absent one that is watched.
  [[nodiscard]] Arguments serve(const std::string& address) const {
    return {"serve",    "--listen", address,  "--peers", peers_[0] + "," + peers_[1],
            "--memory", "64M",      "--keys", "100000"};
  }

  const std::vector<std::string> peers_ = fixed_addresses("shm", 2);
  NessieServer first_{serve(peers_[0])};
  NessieServer second_{serve(peers_[1])};
  RawClient client_{first_.address};
  RawClient other_{second_.address};
};

TEST_F(RedisTransaction, NothingIsAppliedBeforeExecOrWithoutIt) {
  for (const char* const ending : {"DISCARD", "RESET", "QUIT"}) {
    EXPECT_EQ(client_.call({"MULTI"}), "+OK\r\n");
    EXPECT_EQ(client_.call({"SET", "k", "1"}), "+QUEUED\r\n");
    EXPECT_EQ(other_.call({"GET", "k"}), "$-1\r\n");
    EXPECT_TRUE(client_.call({ending}).starts_with('+'));
    EXPECT_EQ(other_.call({"GET", "k"}), "$-1\r\n");
  }
}

TEST_F(RedisTransaction, AnyChangeToAWatchedKeyFailsExec) {
  const auto exec_after = [&](const std::vector<Arguments>& theirs) {
    EXPECT_EQ(client_.call({"WATCH", "w"}), "+OK\r\n");
    for (const Arguments& words : theirs) other_.call(words);
    return exec_all(client_, {{"INCR", "n"}});
  };
  EXPECT_EQ(exec_after({{"GET", "w"}}), "*1\r\n:1\r\n");
  EXPECT_EQ(exec_after({{"SET", "w", "v"}, {"DEL", "w"}}), kNullArray);
  EXPECT_EQ(exec_after({{"SET", "w", "v"}}), kNullArray);
  EXPECT_EQ(exec_after({{"SET", "w", "v"}}), kNullArray);
  EXPECT_EQ(exec_after({{"SET", "elsewhere", "v"}, {"SETNX", "w", "v"}}), "*1\r\n:2\r\n");
  EXPECT_EQ(exec_after({{"EXPIRE", "w", "1000"}}), kNullArray);
  EXPECT_EQ(exec_after({{"FLUSHALL"}}), kNullArray);

  for (const char* const ending : {"UNWATCH", "RESET"}) {
    client_.call({"WATCH", "w"});
    other_.call({"SET", "w", "v"});
    client_.call({ending});
    EXPECT_EQ(exec_all(client_, {}), "*0\r\n");
  }
  EXPECT_CONTAINS(client_.call({"WATCH", std::string(20'000, 'k')}), "limit of 16 KiB");
  EXPECT_EQ(exec_all(client_, {{"INCR", "n"}}), kNullArray);
}

TEST_F(RedisTransaction, AWatchedKeyThatExpiresFailsExec) {
  // The key has to outlive the WATCH, however slow the host is.
  for (int lifetime_ms = 50;; lifetime_ms *= 2) {
    client_.call({"UNWATCH"});
    client_.call({"SET", "w", "v", "PX", std::to_string(lifetime_ms)});
    client_.call({"WATCH", "w"});
    if (client_.call({"EXISTS", "w"}) == ":1\r\n") break;
  }
  ASSERT_TRUE(eventually([&] { return other_.call({"EXISTS", "w"}) == ":0\r\n"; }));
  EXPECT_EQ(exec_all(client_, {{"PING"}}), kNullArray);
}

TEST_F(RedisTransaction, CommandsOnTheConnectionRunOnceAndOnlyIfItCommits) {
  client_.call({"WATCH", "w"});
  other_.call({"SET", "w", "v"});
  const std::vector<Arguments> commands{{"CLIENT", "SETNAME", "me"},
                                        {"INCR", "n"},
                                        {"PING"},
                                        {"SELECT", "0"},
                                        {"UNWATCH"},
                                        {"GET", "n"}};
  EXPECT_EQ(exec_all(client_, commands), kNullArray);
  EXPECT_EQ(client_.call({"CLIENT", "GETNAME"}), "$-1\r\n");
  EXPECT_EQ(exec_all(client_, commands), "*6\r\n+OK\r\n:1\r\n+PONG\r\n+OK\r\n+OK\r\n" + bulk("1"));
  EXPECT_EQ(client_.call({"CLIENT", "GETNAME"}), bulk("me"));
  const std::string reply = exec_all(client_, {{"INFO"}, {"CLIENT", "LIST"}, {"INCR", "n"}});
  EXPECT_CONTAINS(reply, "nodes_up:2");
  EXPECT_CONTAINS(reply, "name=me");
  EXPECT_TRUE(reply.ends_with(":2\r\n"));
}

TEST_F(RedisTransaction, ExecWithoutWatchNeverFailsForAConflict) {
  constexpr int kRounds = 40;
  std::deque<RawClient> clients;
  for (int at = 0; at < 8; ++at)
    clients.emplace_back(at % 2 == 0 ? first_.address : second_.address);
  for (RawClient& client : clients) {
    for (int round = 0; round < kRounds; ++round) {
      client.write("MULTI\r\nINCR a\r\nAPPEND s x\r\nINCR b\r\nEXEC\r\n");
    }
  }
  for (RawClient& client : clients) {
    for (int round = 0; round < kRounds; ++round) {
      for (int queued = 0; queued < 4; ++queued) client.read();
      const std::string reply = client.read();
      const std::string count = reply.substr(reply.rfind(':'));
      ASSERT_EQ(reply, "*3\r\n" + count + count + count);
    }
  }
  EXPECT_EQ(client_.call({"MGET", "a", "b"}), "*2\r\n" + bulk("320") + bulk("320"));
}

TEST_F(RedisTransaction, NoReaderSeesHalfOfAnMsetOrADel) {
  constexpr int kKeys = 1000;
  const auto on_all = [](const char* name, const char* value = nullptr) {
    Arguments words{name};
    for (int key = 0; key < kKeys; ++key) {
      words.push_back(std::to_string(key));
      if (value != nullptr) words.emplace_back(value);
    }
    return words;
  };
  for (const Arguments& change : {on_all("MSET", "a"), on_all("MSET", "b"), on_all("DEL"),
                                  on_all("MSETNX", "c"), on_all("UNLINK")}) {
    other_.write(encode_command(change));
    for (int look = 0; look < 2; ++look) {
      const Arguments values = strings_in(client_.call(on_all("MGET")));
      ASSERT_TRUE(values.empty() || std::ranges::count(values, values[0]) == kKeys);
      const std::string count = client_.call(on_all("EXISTS"));
      ASSERT_TRUE(count == ":0\r\n" || count == ":1000\r\n") << count;
    }
    EXPECT_EQ(other_.read(), change[0] == "MSET"     ? "+OK\r\n"
                             : change[0] == "MSETNX" ? ":1\r\n"
                                                     : ":1000\r\n");
  }
}

TEST(RedisTransactionLimits, WhatCannotBeStoredOrHeldLeavesNothing) {
  const auto server = NessieServer::serving({"--memory", "4M"});  // So the port holds 16 MiB.
  RawClient client(server.address);
  const std::string too_long(5 * rocketnet::kMiB, 'v');
  EXPECT_TRUE(client.call({"MSET", "first", "v", "second", too_long}).starts_with("-OOM "));
  EXPECT_CONTAINS(client.call({"MSET", "first", "v", std::string(20'000, 'k'), "v"}), "16 KiB");
  EXPECT_TRUE(exec_all(client, {{"SET", "first", "v"}, {"SET", "second", too_long}})
                  .starts_with("-EXECABORT Transaction discarded because of: OOM "));

  std::vector<Arguments> commands(4, {"ECHO", too_long});
  commands.push_back({"SET", "first", "v"});
  EXPECT_CONTAINS(exec_all(client, commands), "because of previous errors");
  commands.assign(40, {"GET", "second"});
  commands[0] = {"MSET", "first", "v", "second", std::string(rocketnet::kMiB / 2, 'v')};
  EXPECT_CONTAINS(exec_all(client, commands), "replies are over the limit of 16 MiB");
  EXPECT_EQ(client.call({"DBSIZE"}), ":0\r\n");
}

TEST(RedisTransactionLimits, AnMgetTooLongToHoldIsSentValueByValue) {
  const auto server = NessieServer::serving({"--resp-max-command", "1M"});
  RawClient client(server.address);
  Arguments mget{"MGET", "absent"};
  std::string expected = "*6\r\n$-1\r\n";
  for (int key = 0; key < 5; ++key) {
    const std::string value = random_bytes(400'000, key);
    ASSERT_EQ(client.call({"SET", mget.emplace_back(std::to_string(key)), value}), "+OK\r\n");
    expected += bulk(value);
  }
  EXPECT_TRUE(client.call(mget) == expected);
  EXPECT_CONTAINS(exec_all(client, {mget}), "reads more than the limit of 1 MiB");
}

TEST(RedisTransactionLimits, DelMakesRoomInAStoreTooFullForATransaction) {
  const TempDir folder;
  const auto server =
      NessieServer::serving({"--listen", fresh_address("shm"), "--memory", "4M", "--threads", "2",
                             "--data-dir", folder.path("data"), "--sync", "1s"});
  RawClient client(server.address);
  Arguments del{"DEL"};
  for (int key = 0, refusals = 0; refusals < 20; ++key) {
    const bool stored =
        client.call({"SET", std::to_string(key), std::string(16'000, 'v')}) == "+OK\r\n";
    stored ? del.push_back(std::to_string(key)) : void(++refusals);
  }
  EXPECT_EQ(client.call(del), fmt::format(":{}\r\n", del.size() - 1));
}

TEST(RedisContention, PlainWritersOfTheSameGatewayDoNotStarveExec) {
  const TempDir folder;
  const auto server = NessieServer::serving({"--data-dir", folder.path("data"), "--sync", "1s"});
  std::vector<std::jthread> writers;
  for (int count = 0; count < 3; ++count) {
    writers.emplace_back([&](const std::stop_token& stop) {
      RawClient writer(server.address);
      std::string burst;
      for (int at = 0; at < 200; ++at) burst += "INCR k\r\n";
      for (writer.write(burst); !stop.stop_requested(); writer.write("INCR k\r\n")) writer.read();
    });
  }
  RawClient client(server.address);
  ASSERT_TRUE(eventually([&] { return client.call({"EXISTS", "k"}) == ":1\r\n"; }));
  for (int round = 0; round < 5; ++round) {
    ASSERT_TRUE(exec_all(client, {{"INCR", "k"}, {"EXPIRE", "k", "60"}}).starts_with("*2"));
  }
}

TEST(RedisScan, ReturnsEveryUntouchedKeyWhileOthersComeAndGo) {
  constexpr int kUntouched = 22'000;
  const NessieServer server({"serve", "--listen", fresh_address("shm"), "--memory", "4M"});
  RawClient client(server.address);
  const auto on_range = [&](const char* command, int first, int end) {
    std::string lines;
    for (int key = first; key < end; ++key) lines += fmt::format(fmt::runtime(command), key);
    client.write(lines);
    for (int key = first; key < end; ++key) ASSERT_FALSE(client.read().starts_with('-'));
  };
  on_range("SET old{} v\r\n", 0, kUntouched);
  std::set<std::string> seen;
  std::string cursor = "0";
  int added = 0;
  do {
    const Arguments page =
        strings_in(client.call({"SCAN", cursor, "MATCH", "old*", "COUNT", "600"}));
    cursor = page.at(0);
    ASSERT_LT(std::stoull(cursor), 1ULL << 53) << "JavaScript could not hold the cursor";
    seen.insert(page.begin() + 1, page.end());
    // The index grows for the first half of the scan, and then its keys only change places.
    on_range("SET new{} v\r\n", added, added + 400);
    added += 400;
    if (added > 10'000) on_range("DEL new{}\r\n", added - 10'400, added - 10'000);
  } while (cursor != "0");
  EXPECT_EQ(seen.size(), kUntouched);
}

}  // namespace
}  // namespace rocket::test
