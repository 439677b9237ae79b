// The rbmq command as a service: groups, restarts, real Redis clients, stats and metrics.

#include <set>
#include <sstream>

#include "resp/clients.h"
#include "rocketbufs/command_fixture.h"
#include "support/credentials.h"
#include "support/http.h"

namespace rocket::test {

class RbmqService : public BrokerProcess {
 protected:
  static std::string numbers(std::size_t count) {
    std::string text;
    for (std::size_t i = 0; i < count; ++i) text += std::to_string(i) + "\n";
    return text;
  }

  static std::multiset<std::string> lines_of(const std::string& text) {
    std::multiset<std::string> lines;
    std::istringstream stream(text);
    for (std::string one; std::getline(stream, one);) lines.insert(one);
    return lines;
  }

  std::string stats(const Arguments& flags = {}) {
    Arguments words{"stats", address};
    words.insert(words.end(), flags.begin(), flags.end());
    return run(rbmq_command(words)).output;
  }
};
ROCKET_TEST_ON(RbmqService, "shm", "tcp");

TEST_P(RbmqService, AGroupSharesMessagesAndTakesOverFromAKilledMember) {
  const Arguments group{"--group", "workers"};
  const auto brief = sub("jobs", {"--group", "workers", "--count", "7"});
  const auto victim = sub("jobs", group);
  const auto survivor = sub("jobs", group);
  const auto handled = [&] {
    return lines_of(brief->output() + victim->output() + survivor->output());
  };
  EXPECT_EQ(
      run(rbmq_command({"pub", address, "jobs", "--wait-subscribers", "3"}), numbers(3000)).status,
      0);
  EXPECT_EQ(brief->wait(), 0);
  ASSERT_TRUE(eventually(
      [&] { return stats({"--json"}).find("\"queued_bytes\": 0") != std::string::npos; }));
  EXPECT_TRUE(handled() == lines_of(numbers(3000)));
  EXPECT_NE(victim->output(), "");

  victim->stop();  // It is dealt its share, and dies with it.
  EXPECT_EQ(run(rbmq_command({"pub", address, "jobs"}), numbers(3000)).status, 0);
  EXPECT_TRUE(eventually(
      [&] { return stats({"--json"}).find("\"unacknowledged\": 64") != std::string::npos; }));
  victim->kill();
  EXPECT_TRUE(eventually([&] { return handled().size() >= 6000; }));
  EXPECT_TRUE(handled() == lines_of(numbers(3000) + numbers(3000)));
  EXPECT_CONTAINS(stats(), "\"jobs\", group \"workers\"");
}

TEST_P(RbmqService, ClientsResumeByThemselvesAfterTheBrokerIsKilled) {
  const auto plain = sub("news.today");
  const auto wild = sub("news.*", {"--with-topic", "--when-slow", " Drop_Oldest"});
  Process sender(rbmq_command({"pub", address, "news.today"}));
  sender.write_input("before\n");
  for (const auto& each : {plain.get(), wild.get()}) each->await_line("before");
  broker.kill();
  sender.await_line("reconnecting");
  const Process second(rbmq_command({"broker", "--listen", address}));
  for (Process* each : {plain.get(), wild.get(), &sender}) each->await_line("reconnected");
  sender.write_input("after\n");
  sender.close_input();
  // The first line is in doubt only if the broker died before it could confirm it.
  const int status = sender.wait();
  EXPECT_EQ(status,
            sender.errors().find("may not have been passed on: 1") == std::string::npos ? 0 : 3);
  for (const auto& each : {plain.get(), wild.get()}) each->await_line("after");
  EXPECT_EQ(plain->output(), "before\nafter\n");
  EXPECT_EQ(wild->output(), "news.today before\nnews.today after\n");
  EXPECT_CONTAINS(plain->errors(), "may have been missed");
  for (const auto& each : {plain.get(), wild.get()}) {
    EXPECT_EQ(each->terminate(), 3);
    EXPECT_CONTAINS(each->errors(),
                    "first after message 1; messages dropped: 0; gaps of unknown size: 1");
  }
}

/// Its parameter is how the Redis port's address starts.
class RbmqRedisClients : public testing::TestWithParam<std::string> {
 protected:
  const TempDir folder;
  const std::string secret = "a-long-shared-secret";
  const std::string password = password_of(secret);
  const std::string secret_file = folder.write("secret", secret + "\n");
  Process broker{rbmq_command({"broker", "--listen", "tcp://127.0.0.1:0", "--threads", "2",
                               "--resp", GetParam() + "127.0.0.1:0", "--metrics", "127.0.0.1:0",
                               "--secret-file", secret_file})};
  const std::string address = broker.await_line("listening on ");
  const std::string port = broker.await_line("Redis port listening on ");
};
INSTANTIATE_TEST_SUITE_P(, RbmqRedisClients, testing::Values("", "tls://"),
                         [](const auto& start) { return start.param.empty() ? "plain" : "tls"; });

TEST_P(RbmqRedisClients, RedisCliAndRedisBenchmark) {
  RESP_NEEDS("redis-cli");
  RESP_NEEDS("redis-benchmark");
  Process native(
      rbmq_command({"sub", address, "t", "--count", "503", "--secret-file", secret_file}));
  native.await_line("subscribed to ");
  Process listener(redis_cli(port, {"-a", password, "subscribe", "t"}));
  listener.await_line("1");
  EXPECT_CONTAINS(run(redis_cli(port, {"publish", "t", "refused"})).output, "NOAUTH");
  EXPECT_EQ(run(redis_cli(port, {"-a", password, "publish", "t", "one"})).output, "2\n");
  EXPECT_CONTAINS(run(redis_cli(port, {"-a", password, "--pipe"}), "PUBLISH t two\r\n").output,
                  "errors: 0, replies: 1");
  const Outcome load = run(
      redis_benchmark(port, {"-a", password, "-n", "500", "-c", "2", "-q", "publish", "t", "x"}));
  EXPECT_CONTAINS(load.output, "requests per second");
  EXPECT_EQ(load.errors, "");
  EXPECT_EQ(run(rbmq_command({"pub", address, "t", "--secret-file", secret_file}), "native").status,
            0);
  listener.await_line("native");
  EXPECT_EQ(native.wait(), 0);
  EXPECT_TRUE(native.output().starts_with("one\ntwo\nx\n") &&
              native.output().ends_with("x\nnative\n"));
}

TEST_P(RbmqRedisClients, RedisPy) {
  RESP_NEEDS("redis-py");
  const Outcome outcome = run(redis_py(port, "password = '" + password + R"('
r = connect(password=password)
p = r.pubsub()
p.subscribe('news')
p.psubscribe('n*')
take = lambda: p.get_message(timeout=60)
assert [take()['type'], take()['type']] == ['subscribe', 'psubscribe']
assert r.publish('news', b'\0\r\n') == 2
assert [take()['data'], take()['pattern']] == [b'\0\r\n', b'n*']
assert r.pubsub_channels() == [b'news'] and r.pubsub_numsub('news') == [(b'news', 1)]
assert r.info()['pubsub_patterns'] == 1
p.unsubscribe()
assert take()['type'] == 'unsubscribe' and r.publish('news', 'x') == 1
)"));
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
}

TEST_P(RbmqRedisClients, Ioredis) {
  RESP_NEEDS("ioredis");
  const Outcome outcome = run(ioredis(port, "const password = '" + password + R"(';
const [pub, sub] = [0, 1].map(() => connect({password}));
assert.equal(await sub.subscribe('news'), 1);
assert.equal(await sub.psubscribe('n*'), 2);
const heard = ['message', 'pmessage'].map(kind => new Promise(done => sub.once(kind, (...all) => done(all))));
assert.equal(await pub.publish('news', 'hello'), 2);
assert.deepEqual(await Promise.all(heard), [['news', 'hello'], ['n*', 'news', 'hello']]);
await sub.unsubscribe();
assert.equal(await pub.publish('news', 'x'), 1);
)"));
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
}

TEST_P(RbmqRedisClients, OddNamesStayTextInStatsAndMetrics) {
  RESP_NEEDS("redis-cli");
  Process listener(redis_cli(port, {"-a", password, "subscribe", "a\"b\r\nforged 1\xff"}));
  listener.await_line("subscribe");
  const std::string url = broker.await_line("metrics at ");
  const std::string base = url.substr(0, url.find('/', 8));
  EXPECT_EQ(fetch(base + "/health").status, 200);
  const std::string metrics = fetch(base + "/metrics", {"--oauth2-bearer", password}).body;
  const std::string text =
      run(rbmq_command({"stats", address, "--secret-file", secret_file})).output;
  const std::string json =
      run(rbmq_command({"stats", address, "--json", "--secret-file", secret_file})).output;
  for (const std::string& page : {metrics, text, json}) {
    EXPECT_CONTAINS(page, "a\\\"b");
    EXPECT_EQ(page.find("\nforged"), std::string::npos);
    EXPECT_EQ(page.find('\r'), std::string::npos);
  }
  EXPECT_CONTAINS(metrics, "\nrbmq_redis_clients 1\n");
  EXPECT_CONTAINS(metrics, "rbmq_resp_commands_total{command=\"subscribe\"} 1\n");
  EXPECT_EQ(broker.terminate(), 0) << broker.errors();
}

}  // namespace rocket::test
