// The broker's Redis port, byte for byte.

#include <future>

#include "resp/clients.h"
#include "rocketbufs/rbmq_fixture.h"
#include "support/credentials.h"
#include "support/logs.h"

namespace rocket::test {

class RbmqRedis : public testing::Test, protected WithBroker {
 protected:
  void start(const Options& options = test_options(2), Duration stall_timeout = {}) {
    start_with({.addresses = {fresh_address("tcp")},
                .resp_address = "127.0.0.1:0",
                .queue_bytes = 256 * kKiB,
                .group_grace = {},
                .stall_timeout = kTimeout,
                .resp_stall_timeout = stall_timeout},
               options);
  }
  RawClient redis() { return RawClient(broker->resp_address()); }

  RawClient redis_on(const Arguments& subscription) {
    RawClient made = redis();
    EXPECT_CONTAINS(made.call(subscription), "subscribe");
    return made;
  }

  static std::string message(const std::string& channel, const std::string& text) {
    return encode_command({"message", channel, text});
  }

  /// Pipelines numbered messages until the port stays deaf, and returns the rest of the last.
  static std::string write_until_held(RawClient& sender, const std::string& channel,
                                      std::size_t& count) {
    sender.write("CLIENT REPLY OFF\r\n");
    std::string rest;
    for (int refusals = 0; refusals < 40 && count < 20000;) {
      if (rest.empty())
        rest =
            encode_command({"PUBLISH", channel, std::to_string(count++) + std::string(4096, ' ')});
      const std::size_t taken = sender.try_write(rest);
      rest.erase(0, taken);
      refusals = taken == 0 ? refusals + 1 : 0;
      if (taken == 0) idle_for(5ms);
    }
    EXPECT_LT(count, 20000U);
    return rest;
  }
};

TEST_F(RbmqRedis, AnswersAsARealRedisDoes) {
  RESP_NEEDS("redis-server");
  start();
  // Port 0 would turn its TCP off, so it gets one that was free a moment ago.
  const std::string real = must(Broker::start({.resp_address = "127.0.0.1:0"})).resp_address();
  Process server({"redis-server", "--bind", "127.0.0.1", "--port", real.substr(real.find(':') + 1),
                  "--save", ""});
  server.await_line("Ready to accept");
  const std::string odd("a \"b\"\r\n*\0\xff", 10);
  const std::vector<std::pair<int, Arguments>> script{
      {0, {"UNSUBSCRIBE"}},
      {0, {"PUNSUBSCRIBE", "x"}},
      {0, {"SUBSCRIBE", "n.a", odd, "", "n.*", "n.a"}},
      {0, {"psubscribe", "n.[ab]"}},
      {1, {"PUBLISH", "n.a", std::string(5000, '1')}},
      {1, {"PUBLISH", "n.b", odd}},
      {1, {"PUBLISH", "n.c", "3"}},
      {1, {"PUBLISH", odd, ""}},
      {1, {"PUBLISH", "", std::string(70000, 'x')}},
      {1, {"PUBLISH", "n.*", std::string(5000, 'y')}},
      {1, {"PUBSUB", "NUMSUB", "n.a", "none", odd}},
      {1, {"PUBSUB", "numpat"}},
      {1, {"PUBSUB", "CHANNELS", "a*"}},
      {1, {"PUBSUB", "NUMSUB"}},
      {1, {"PUBLISH", "n.a"}},
      {0, {"UNSUBSCRIBE", odd, "", "never", "n.*"}},
      {0, {"UNSUBSCRIBE"}},
      {0, {"UNSUBSCRIBE"}},
      {1, {"PUBLISH", "n.a", "4"}},
      {0, {"PUNSUBSCRIBE"}},
      {0, {"SUBSCRIBE", "r"}},
      {0, {"RESET"}},
      {1, {"PUBLISH", "r", "5"}}};
  const auto transcript = [&](const std::string& port, const char* protocol) {
    std::array clients{RawClient(port), RawClient(port)};
    Strings heard;
    for (RawClient& each : clients) each.call({"HELLO", protocol});
    for (const auto& [who, words] : script) {
      clients.at(who).write(encode_command(words));
      for (RawClient* each : {&clients.at(who), &clients.at(1 - who)}) {
        for (heard.push_back(each->call({"PING", "end"}));
             heard.back().find("end") == std::string::npos;) {
          heard.push_back(each->read());
        }
      }
    }
    return heard;
  };
  for (const char* protocol : {"2", "3"})
    EXPECT_EQ(transcript(broker->resp_address(), protocol), transcript(real, protocol));
}

TEST_F(RbmqRedis, SharesTopicsWithNativeClientsBothWays) {
  start();
  const auto plain = reader({"n.a"});
  const auto wild = reader({">"});
  const auto member = reader({"n.a"}, {.group = "g"});
  const auto idle_member = reader({"n.a"}, {.group = "g"});
  RawClient exact = redis_on({"SUBSCRIBE", "n.a"});
  RawClient glob = redis_on({"PSUBSCRIBE", "n*"});
  RawClient literal = redis_on({"SUBSCRIBE", "n.*"});
  RawClient sender = redis();
  EXPECT_EQ(sender.call({"PUBLISH", "n.a", "redis"}), ":5\r\n");
  EXPECT_EQ(sender.call({"PUBSUB", "NUMSUB", "n.a"}), "*2\r\n$3\r\nn.a\r\n:4\r\n");
  EXPECT_EQ(sender.call({"PUBSUB", "NUMPAT"}), ":2\r\n");
  EXPECT_EQ(sender.call({"PUBLISH", "a b\r\n", "no native can name this"}), ":0\r\n");
  EXPECT_CONTAINS(sender.call({"PUBLISH", std::string(4097, 'c'), "x"}), "4096 bytes");
  EXPECT_CONTAINS(sender.call({"PUBSUB", "CHANNELS", std::string(4097, '*')}), "4096 bytes");
  EXPECT_EQ(plain->messages.await(1), Strings{"n.a:redis"});

  Publisher native = publisher();
  EXPECT_OK(native.wait_for_subscribers("n.a", 6, kTimeout));
  const Strings messages = assorted(200, 40000);
  auto sending = std::async([&] { publish_all(native, "n.a", messages); });
  Strings expected{"n.a:redis"};
  for (const std::string& text : messages) expected.push_back("n.a:" + text);
  for (const std::string& line : expected) {
    ASSERT_TRUE(exact.read() == message("n.a", line.substr(4)));
    ASSERT_TRUE(glob.read() == encode_command({"pmessage", "n*", "n.a", line.substr(4)}));
  }
  sending.get();
  EXPECT_TRUE(plain->messages.await(201) == expected);
  EXPECT_TRUE(wild->messages.await(201) == expected);
  EXPECT_TRUE(
      eventually([&] { return member->messages.size() + idle_member->messages.size() == 201; }));
  EXPECT_EQ(literal.call({"PING"}), encode_command({"pong", ""}));
}

TEST_F(RbmqRedis, AClientThatDoesNotReadHoldsBackBothKindsOfPublisherAndLosesNothing) {
  start();
  RawClient slow = redis_on({"PSUBSCRIBE", "t.*"});
  RawClient sender = redis();
  std::size_t count = 0;
  const std::string rest = write_until_held(sender, "t.redis", count);
  Publisher native = publisher();
  const std::size_t native_count = publish_until_held(native, "t.native");
  EXPECT_LE(broker->statistics().queued_bytes, 300 * kKiB);
  RawClient other = redis_on({"SUBSCRIBE", "free"});
  EXPECT_EQ(redis().call({"PUBLISH", "free", "through"}), ":1\r\n");
  EXPECT_EQ(other.read(), message("free", "through"));

  const auto finishing = std::async([&] { sender.write(rest); });
  std::map<std::string, std::size_t> next;
  for (std::size_t i = 0; i < count + native_count; ++i) {
    const std::string got = slow.read();
    const std::string channel = got.find("t.redis") < 64 ? "t.redis" : "t.native";
    ASSERT_TRUE(got == encode_command({"pmessage", "t.*", channel,
                                       std::to_string(next[channel]++) + std::string(4096, ' ')}));
  }
  EXPECT_EQ(next["t.redis"], count);
}

TEST_F(RbmqRedis, ASlowNativeSubscriberHoldsBackARedisPublisher) {
  start();
  const auto slow = reader({"t"});
  slow->paused = true;
  RawClient sender = redis();
  std::size_t count = 0;
  const std::string rest = write_until_held(sender, "t", count);
  slow->paused = false;
  sender.write(rest);
  EXPECT_TRUE(slow->messages.await(count) == numbered("t:", count, 4096));
}

TEST_F(RbmqRedis, ASubscriberThatHangsUpReleasesThoseItHeld) {
  start();
  std::optional<RawClient> slow = redis_on({"SUBSCRIBE", "t"});
  RawClient sender = redis();
  std::size_t count = 0;
  const std::string rest = write_until_held(sender, "t", count);
  Publisher native = publisher();
  publish_until_held(native, "t");
  slow.reset();
  sender.write(rest);
  EXPECT_EQ(sender.call({"CLIENT", "REPLY", "ON"}), "+OK\r\n");
  EXPECT_OK(native.flush(kTimeout));
  EXPECT_EQ(broker->statistics().queued_bytes, 0U);
}

TEST_F(RbmqRedis, ASubscriberThatStopsReadingIsCutOffAndTheOthersGoOn) {
  constexpr std::size_t kCount = 400;
  const LogCapture log;
  start(test_options(2), rbmq::BrokerOptions().resp_stall_timeout);
  const std::array stopped{redis_on({"SUBSCRIBE", "t"}), redis_on({"PSUBSCRIBE", "t*"})};
  RawClient deaf_to_native = redis_on({"PSUBSCRIBE", "n*"});
  const auto other = reader({"t"});
  const std::string text(64 * kKiB, 'x');
  auto native = std::async([&] {
    Publisher sender = publisher();
    publish_all(sender, "n", Strings(kCount, text));
  });
  RawClient sender = redis();
  std::string reply;
  for (std::size_t i = 0; i < kCount; ++i) reply = sender.call({"PUBLISH", "t", text});
  native.get();
  EXPECT_EQ(reply, ":1\r\n");
  EXPECT_EQ(other->heads.await(kCount).size(), kCount);
  EXPECT_EQ(broker->statistics().slow_disconnects, 3U);
  EXPECT_EQ(broker->statistics().redis_clients, 1U);
  EXPECT_TRUE(log.has("has stopped reading"));
}

TEST_F(RbmqRedis, AFullGroupWithNoMemberAnswersPublishWithAnError) {
  start();
  ASSERT_OK(Broker::create_group(address(), "jobs", "g", Runtime(test_options())));
  RawClient sender = redis();
  std::size_t accepted = 0;
  std::string reply;
  while (accepted < 1000 &&
         (reply = sender.call({"PUBLISH", "jobs", std::string(4096, 'x')})) == ":1\r\n") {
    ++accepted;
  }
  EXPECT_CONTAINS(reply, "-ERR the group \"g\" on \"jobs\" is full");
  EXPECT_EQ(must(Broker::delete_group(address(), "jobs", "g", true, Runtime(test_options()))),
            accepted);
  EXPECT_EQ(sender.call({"PUBLISH", "jobs", "x"}), ":0\r\n");
}

TEST_F(RbmqRedis, WithoutTheSecretNothingIsReadOrPublished) {
  Options options = test_options();
  options.network.secret = "a shared secret!";
  start(options);
  RawClient member = redis();
  RawClient stranger = redis();
  EXPECT_EQ(member.call({"AUTH", password_of(options.network.secret)}), "+OK\r\n");
  member.call({"SUBSCRIBE", "t"});
  EXPECT_CONTAINS(stranger.call({"AUTH", "a wrong guess"}), "WRONGPASS");
  for (const Arguments& words : std::vector<Arguments>{{"PUBLISH", "t", "x"},
                                                       {"SUBSCRIBE", "t"},
                                                       {"PSUBSCRIBE", "*"},
                                                       {"PUBSUB", "CHANNELS"}}) {
    EXPECT_CONTAINS(stranger.call(words), "NOAUTH");
  }
  EXPECT_EQ(member.call({"PING"}), encode_command({"pong", ""}));
  EXPECT_FALSE(Broker::query(address(), Runtime(test_options())));
  EXPECT_EQ(must(Broker::query(address(), Runtime(options))).totals.redis_clients, 2U);
}

TEST_F(RbmqRedis, OversizedInputIsRefusedAtOnce) {
  start();
  for (const std::string& input : Strings{"*3\r\n$7\r\nPUBLISH\r\n$1\r\nt\r\n$1099511627776\r\n",
                                          "*3\r\n$7\r\nPUBLISH\r\n$1\r\nt\r\n$67108865\r\n",
                                          "*1\r\n*1\r\n*1\r\n", std::string(100 * kKiB, 'x')}) {
    RawClient sender = redis();
    sender.write(input);
    EXPECT_CONTAINS(sender.read(), "-ERR Protocol error");
    EXPECT_EQ(sender.read(), "");
  }
}

TEST_F(RbmqRedis, DrainingHandsOverWhatItHoldsAndEndsHealth) {
  start();
  RawClient listener = redis_on({"SUBSCRIBE", "t"});
  Publisher native = publisher();
  publish_all(native, "t", numbered("", 100));
  EXPECT_OK(broker->check_health(kTimeout));
  ASSERT_OK(broker->drain(kTimeout));
  EXPECT_ERROR(broker->check_health(kTimeout), Errc::kClosed);
  for (const std::string& text : numbered("", 100)) ASSERT_EQ(listener.read(), message("t", text));
  EXPECT_EQ(listener.read(), "");
}

TEST_F(RbmqRedis, AStuckWorkerFailsTheHealthCheck) {
  const Runtime runtime(test_options(2));
  const Broker own = must(Broker::start({{fresh_address("shm")}}, runtime));
  std::promise<void> release;
  Seen<int> stuck;
  Timer timer(runtime, [&] {
    stuck.add(1);
    release.get_future().wait();
  });
  timer.start({});
  stuck.await(1);
  EXPECT_ERROR(own.check_health(20ms), Errc::kTimeout, "does not answer");
  release.set_value();
  EXPECT_OK(own.check_health(kTimeout));
}

}  // namespace rocket::test
