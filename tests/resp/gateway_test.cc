// Nessie's Redis port, as users run it.

#include <deque>
#include <iterator>
#include <set>

#include "resp/nessie_rig.h"
#include "support/addresses.h"
#include "support/certificates.h"
#include "support/credentials.h"
#include "support/http.h"

namespace rocket::test {
namespace {

using rocketnet::kMiB;

std::string repeated(const std::string& part, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += part;
  return all;
}

TEST(NessieRedis, NeitherShowsNorTouchesTables) {
  const std::string store = fresh_address("shm");
  const NessieServer server({"serve", "--listen", store});
  output_of({command("nessie"), "put", store, "key", "kept", "--table", "t"});
  RawClient client(server.address);
  const std::string record = "\xff\xc1\x9cnes\xe7\x01t";
  for (const Arguments& words : std::vector<Arguments>{{"GET", record},
                                                       {"SET", record, "x"},
                                                       {"DEL", "a", record},
                                                       {"MGET", "a", record},
                                                       {"MSET", "a", "x", record, "x"}}) {
    EXPECT_CONTAINS(client.call(words), "its tables") << words[0];
  }
  EXPECT_EQ(client.call({"KEYS", "*"}), "*0\r\n");
  EXPECT_EQ(client.call({"DBSIZE"}), ":0\r\n");
  EXPECT_EQ(client.call({"FLUSHALL"}), "+OK\r\n");
  EXPECT_EQ(output_of({command("nessie"), "get", store, "key", "--table", "t"}), "kept");
}

TEST(NessieRedis, RedisCliWorksWithPipeAndScan) {
  RESP_NEEDS("redis-cli");
  const std::string store = fresh_address("shm");
  NessieServer server({"serve", "--listen", store});
  const auto cli = [&](const Arguments& words, std::string_view input = {}) {
    return output_of(redis_cli(server.address, words), input);
  };
  std::string load;
  for (int i = 0; i < 5000; ++i) load += encode_command({"SET", fmt::format("key:{}", i), "v"});
  EXPECT_CONTAINS(cli({"--pipe"}, load + "SET inline \"a b\"\n"), "errors: 0, replies: 5001");
  EXPECT_EQ(output_of({command("nessie"), "get", store, "inline"}), "a b");
  output_of({command("nessie"), "put", store, "native", "41"});
  EXPECT_EQ(cli({}, "INCR native\nbogus\nDBSIZE\n").substr(0, 22), "42\nERR unknown command");
  EXPECT_EQ(cli({"-3", "DBSIZE"}), "5002\n");

  std::istringstream listed(cli({"--scan", "--pattern", "key:4*"}));
  const std::multiset<std::string> keys(std::istream_iterator<std::string>(listed), {});
  EXPECT_EQ(keys.size(), 1111);
  EXPECT_EQ(std::set(keys.begin(), keys.end()).size(), 1111);
  EXPECT_CONTAINS(cli({"INFO", "keyspace"}), "db0:keys=5002");
  EXPECT_EQ(cli({}, "FLUSHALL\nDBSIZE\n"), "OK\n0\n");
  EXPECT_EQ(server.process.terminate(), 0);
}

TEST(NessieRedis, RedisBenchmarkRunsWithoutAWarning) {
  RESP_NEEDS("redis-benchmark");
  const auto server = NessieServer::serving();
  const std::string report = output_of(redis_benchmark(
      server.address, {"-t", "ping,set,get,incr,mset", "-n", "500", "-c", "10", "--csv"}));
  for (const char* const row : {"PING_INLINE", "PING_MBULK", "\"SET", "GET", "INCR", "MSET"}) {
    EXPECT_CONTAINS(report, row);
  }
  EXPECT_EQ(report.find("WARN"), std::string::npos) << report;
  EXPECT_EQ(RawClient(server.address).call({"GET", "counter:__rand_int__"}), bulk("500"));
}

TEST(NessieRedis, RedisPyWorksWithItsDefaults) {
  RESP_NEEDS("redis-py");
  const auto server = NessieServer::serving();
  output_of(redis_py(server.address, R"(
r = connect()
assert r.ping() and r.client_info()['resp'] == '3' and r.client_info()['lib-name'] != ''
assert r.set('a', 'x', ex=100) and r.set('a', 'y', nx=True) is None and 0 < r.ttl('a') <= 100
assert r.mget('a', 'b') == [b'x', None] and r.incrbyfloat('f', 0.5) == 0.5
assert r.info()['db0']['keys'] == 2 and r.config_get('save') == {'save': ''}
assert r.command()['mset']['step_count'] == 2
pipe = r.pipeline(transaction=False)
for i in range(300): pipe.set(i, bytes([i % 256]) * 50000).get(i)
assert pipe.execute()[1::2] == [bytes([i % 256]) * 50000 for i in range(300)]
assert len(set(r.scan_iter('[0-9]*'))) == 300
assert r.pipeline().set('n', 1).incr('n').get('n').execute() == [True, 2, b'2']
assert r.pipeline().set('n', 3).incr('a').execute(raise_on_error=False)[0] and r.get('n') == b'3'
runs = []
def double(pipe):
    n = int(pipe.get('n'))
    runs.append(n)
    if len(runs) == 1: connect().set('n', 5)
    pipe.multi()
    pipe.set('n', 2 * n)
assert r.transaction(double, 'n') == [True] and runs == [3, 5] and r.get('n') == b'10'
)"));
}

TEST(NessieRedis, IoredisWorksWithItsDefaults) {
  RESP_NEEDS("ioredis");
  const auto server = NessieServer::serving();
  output_of(ioredis(server.address, R"(
const r = connect();
await new Promise((ready, failed) => r.on('ready', ready).on('error', failed));
assert.match(await r.client('INFO'), /resp=3 lib-name=ioredis/);
assert.equal(await r.set('a', 'x', 'PX', 100000), 'OK');
assert.deepEqual(await r.mget('a', 'b'), ['x', null]);
assert.deepEqual(await r.pipeline().incr('n').append('n', '0').get('n').exec(),
                 [[null, 1], [null, 2], [null, '10']]);
assert.deepEqual((await r.scanStream().toArray()).flat().sort(), ['a', 'n']);
assert.deepEqual(await r.multi().del('a').incr('n').exec(), [[null, 1], [null, 11]]);
await assert.rejects(r.multi().del('n').call('bogus').exec(), /EXECABORT/);
await r.watch('n');
await connect().incr('n');
assert.equal(await r.multi().del('n').exec(), null);
assert.equal(await r.get('n'), '12');
assert.equal(await r.quit(), 'OK');
)"));
}

TEST(NessieRedis, TakesTheSecretsPasswordAlsoOverTls) {
  RESP_NEEDS("redis-py");
  RESP_NEEDS("ioredis");
  const TempDir folder;
  const auto server =
      NessieServer::serving({"--resp", "tls://127.0.0.1:0", "--secret-file",
                             folder.write("secret", "open-sesame-0123\r\n"), "--tls-cert",
                             test_certificate().certificate, "--tls-key", test_certificate().key});
  const std::string password = password_of("open-sesame-0123");
  output_of(redis_py(server.address, "right = '" + password + "'" + R"(
assert connect(password=right).set('k', 'v' * 300000)
for password in (None, 'wrong', 'open-sesame-0123'):
    try:
        connect(password=password, retry=None).get('k')
        assert False
    except redis.AuthenticationError: pass
)"));
  output_of(ioredis(server.address, "assert.equal(await connect({password: '" + password +
                                        "'}).get('k'), 'v'.repeat(300000));"));
  EXPECT_CONTAINS(run(redis_cli(server.address, {"GET", "k"})).output, "NOAUTH");
}

TEST(NessieRedis, ThreeGatewaysCountExactlyAndSurviveTheDeathOfAFourth) {
  constexpr int kRounds = 20;
  constexpr int kDepth = 25;
  const std::string store = fresh_address("shm");
  const NessieServer node({"serve", "--listen", store, "--keys", "1000"});
  std::deque<NessieServer> gateways;
  std::deque<RawClient> clients;
  for (const char* const mode : {"client", "hybrid", "server"}) {
    gateways.emplace_back(Arguments{"gateway", store, "--mode", mode});
    for (int i = 0; i < 3; ++i) clients.emplace_back(gateways.back().address);
  }
  NessieServer doomed({"gateway", store, "--mode", "client"});
  RawClient last_words(doomed.address);

  std::set<std::string> sums;
  for (int round = 0; round < kRounds; ++round) {
    // It rewrites the very keys that the others count in, and leaves their values as they are.
    if (round <= kRounds / 2) last_words.try_write(repeated("INCRBY n 0\r\nAPPEND s ''\r\n", 500));
    for (RawClient& client : clients) {
      client.write(repeated("INCR n\r\nAPPEND s x\r\nINCRBYFLOAT f 0.5\r\n", kDepth));
    }
    if (round == kRounds / 2) doomed.process.kill();
    for (RawClient& client : clients) {
      for (int i = 0; i < kDepth; ++i) {
        sums.insert(client.read());
        ASSERT_TRUE(client.read().starts_with(':'));
        ASSERT_TRUE(client.read().starts_with('$'));
      }
    }
  }
  EXPECT_EQ(sums.size(), 4500);
  EXPECT_EQ(clients[0].call({"MGET", "n", "f"}), "*2\r\n" + bulk("4500") + bulk("2250"));
  EXPECT_EQ(clients[8].call({"STRLEN", "s"}), ":4500\r\n");
}

TEST(NessieRedis, ThreadsCountExactlyAndActAsOnePort) {
  constexpr int kClients = 6;
  constexpr int kDepth = 100;
  const std::string store = fresh_address("shm");
  auto node = NessieServer::serving({"--listen", store, "--threads", "2"});
  NessieServer gateway({"gateway", store, "--threads", "3", "--resp-max-connections",
                        std::to_string(kClients), "--metrics", "127.0.0.1:0"});
  std::deque<RawClient> clients;
  for (const NessieServer* const port : {&gateway, &node}) {
    for (int i = 0; i < kClients; ++i) clients.emplace_back(port->address);
  }
  for (RawClient& client : clients) client.write(repeated("INCR n\r\nAPPEND s x\r\n", kDepth));
  std::set<std::string> sums;
  for (RawClient& client : clients) {
    for (int i = 0; i < kDepth; ++i) {
      sums.insert(client.read());
      ASSERT_TRUE(client.read().starts_with(':'));
    }
  }
  EXPECT_EQ(sums.size(), 1200);
  EXPECT_EQ(clients.back().call({"STRLEN", "s"}), ":1200\r\n");
  EXPECT_EQ(clients.back().call({"DBSIZE"}), ":2\r\n");

  EXPECT_EQ(RawClient(gateway.address).read(), "-ERR max number of clients reached\r\n");
  for (RawClient& client : clients) client.write("CLIENT LIST\r\n");
  for (RawClient& client : clients) {
    const std::string list = client.read();
    EXPECT_EQ(std::ranges::count(list, '\n'), kClients + 2) << list;
  }
  const std::string url = gateway.process.await_line("metrics at ");
  EXPECT_CONTAINS(fetch(url).body, "nessie_resp_commands_total{command=\"incr\"} 600");
  EXPECT_EQ(clients[0].call({"CLIENT", "KILL", "ID", "2"}), ":1\r\n");
  EXPECT_EQ(clients[1].read(), "");
  EXPECT_EQ(gateway.process.terminate(), 0) << gateway.process.errors();
  EXPECT_EQ(node.process.terminate(), 0) << node.process.errors();
}

TEST(NessieRedis, ThreadsTakeTurnsAtCommandsThatExceedTheirBuffers) {
  const std::string store = fresh_address("shm");
  const auto node = NessieServer::serving({"--listen", store, "--memory", "64M"});
  NessieServer gateway(
      {"gateway", store, "--threads", "4", "--max-buffered", "16M", "--stall-after", "60s"});
  const std::string value(3 * kMiB, 'v');
  std::vector<std::jthread> writers;
  for (int i = 0; i < 4; ++i) {
    writers.emplace_back([&, key = std::to_string(i)] {
      RawClient client(gateway.address);
      for (int round = 0; round < 3; ++round)
        EXPECT_EQ(client.call({"SET", key, value}), "+OK\r\n");
      EXPECT_TRUE(client.call({"GET", key}) == bulk(value));
    });
  }
  writers.clear();
  EXPECT_EQ(gateway.process.terminate(), 0) << gateway.process.errors();
}

TEST(NessieRedis, APipelineTakesEffectInOrderAcrossKeys) {
  const std::string store = fresh_address("shm");
  const NessieServer node({"serve", "--listen", store, "--keys", "1000"});
  // A large value needs a new span, and a small one does not, so it would pass if it could.
  const NessieServer gateway({"gateway", store, "--mode", "client"});
  RawClient writer(gateway.address);
  RawClient reader(node.address);
  for (int round = 1; round <= 30; ++round) {
    const std::string mark = std::to_string(round);
    writer.write(encode_command({"SET", "data", std::string(round * 20'000, 'd')}) +
                 encode_command({"SET", "ready", mark}));
    for (const auto end = rocketnet::deadline_after(kTimeout);
         reader.call({"GET", "ready"}) != bulk(mark);) {
      ASSERT_LT(rocketnet::Clock::now(), end);
    }
    ASSERT_EQ(reader.call({"STRLEN", "data"}), fmt::format(":{}\r\n", round * 20'000));
  }
}

TEST(NessieRedis, KeysExpireAndLimitsAreRefusedByName) {
  const auto server = NessieServer::serving({"--memory", "4M"});
  RawClient client(server.address);
  EXPECT_EQ(client.call({"SET", "brief", "v", "PX", "20"}), "+OK\r\n");
  EXPECT_TRUE(eventually([&] { return client.call({"GET", "brief"}) == "$-1\r\n"; }));
  EXPECT_EQ(client.call({"SET", "brief", "v", "NX"}), "+OK\r\n");
  EXPECT_TRUE(client.call({"SET", "brief", std::string(5 * kMiB, 'v')}).starts_with("-OOM "));
  EXPECT_CONTAINS(client.call({"SET", std::string(20'000, 'k'), "v"}), "limit of 16 KiB");
  EXPECT_TRUE(client.call({"MGET", "brief", std::string(20'000, 'k')}).starts_with("-ERR "));
  EXPECT_CONTAINS(client.call({"KEYS", std::string(5000, '*')}), "limit of 4 KiB");
  EXPECT_CONTAINS(client.call({"SCAN", "18446744073709551615"}), "start from 0");
  EXPECT_EQ(client.call({"GET", "brief"}), bulk("v"));
}

TEST(NessieRedis, MoreOperationsThanASessionTakesAllGetTheirTurn) {
  auto server = NessieServer::serving();
  Arguments mset{"MSET"};
  Arguments mget{"MGET"};
  std::string values = "*200\r\n";
  for (int i = 0; i < 200; ++i) {
    mset.insert(mset.end(), {std::to_string(i), random_bytes(i * 20, i)});
    mget.push_back(std::to_string(i));
    values += bulk(mset.back());
  }
  std::deque<RawClient> clients;
  for (int i = 0; i < 40; ++i) clients.emplace_back(server.address).call({"PING"});
  ASSERT_EQ(clients[0].call(mset), "+OK\r\n");
  server.process.stop();
  for (RawClient& client : clients) client.write(encode_command(mget));
  server.process.resume();
  for (RawClient& client : clients) ASSERT_TRUE(client.read() == values);
}

TEST(NessieRedis, AskingForGigabytesWithoutReadingTakesLittleMemory) {
#if defined(__SANITIZE_THREAD__)
  constexpr std::size_t kAllowedBytes = 1024 * kMiB;  // Shadow memory is up to four times the rest.
#elif defined(__SANITIZE_ADDRESS__)
  constexpr std::size_t kAllowedBytes = 400 * kMiB;
#else
  constexpr std::size_t kAllowedBytes = 256 * kMiB;
#endif
  const auto server = NessieServer::serving();
  RawClient bystander(server.address);
  ASSERT_EQ(bystander.call({"SET", "v", std::string(kMiB, 'v')}), "+OK\r\n");
  const std::size_t before = server.process.resident_bytes();
  RawClient pipeliner(server.address);
  RawClient lister(server.address);
  pipeliner.write(repeated("GET v\r\n", 10'000));
  lister.write("MGET" + repeated(" v", 10'000) + "\r\n");
  for (int i = 0; i < 300; ++i) ASSERT_EQ(bystander.call({"STRLEN", "v"}), ":1048576\r\n");
  idle_for(std::chrono::milliseconds(300));
  EXPECT_LT(server.process.resident_bytes(), before + kAllowedBytes);
  EXPECT_EQ(pipeliner.read().size(), kMiB + 12);
}

TEST(NessieRedis, AGatewayReportsALostStoreAndFindsItAgain) {
  const Arguments serve{command("nessie"),    "serve",  "--listen",
                        fresh_address("shm"), "--keys", "99"};
  std::optional<Process> node(std::in_place, serve);
  NessieServer gateway({"gateway", node->await_line("listening on "), "--metrics", "127.0.0.1:0",
                        "--timeout", "1s"});
  const std::string url = gateway.process.await_line("metrics at ");
  const std::string base = url.substr(0, url.find('/', 8));
  RawClient client(gateway.address);
  EXPECT_EQ(client.call({"SET", "k\"\r\n", "v"}), "+OK\r\n");
  client.call({"evil\"} 1\r\n"});
  EXPECT_EQ(fetch(base + "/health").status, 200);

  node->kill();
  EXPECT_TRUE(client.call({"GET", "k"}).starts_with("-ERR unavailable"));
  EXPECT_CONTAINS(client.call({"INFO"}), "nodes_up:0");
  EXPECT_TRUE(eventually([&] { return fetch(base + "/health").status == 503; }));
  const std::string metrics = fetch(base + "/metrics").body;
  EXPECT_CONTAINS(metrics, "\nnessie_resp_commands_total{command=\"set\"} 1\n");
  EXPECT_CONTAINS(metrics, "\nnessie_resp_store_failures_total 1\n");
  EXPECT_EQ(metrics.find("evil"), std::string::npos);

  node.emplace(serve);
  EXPECT_TRUE(eventually([&] { return client.call({"SET", "k", "again"}) == "+OK\r\n"; }));
  EXPECT_EQ(gateway.process.terminate(), 0);
}

TEST(NessieRedis, DbsizeLeavesOutExpiredKeysAtOnce) {
  constexpr int kKeys = 2000;
  const NessieServer server = NessieServer::serving({"--listen", fresh_address("shm")});
  RawClient client(server.address);
  for (int key = 0; key < kKeys; ++key) client.write(fmt::format("SET {} v PXAT 1\r\n", key));
  for (int key = 0; key < kKeys; ++key) ASSERT_EQ(client.read(), "+OK\r\n");
  client.call({"SET", "lasting", "v", "EX", "3600"});
  EXPECT_EQ(client.call({"DBSIZE"}), ":1\r\n");
}

TEST(NessieRedis, AScanFailsWhileANodeIsDownAndItsKeysAreLostUntilAFlush) {
  const auto peers = fixed_addresses("shm", 2);
  const auto serve = [&](const std::string& address) {
    return Arguments{
        "serve", "--listen", address, "--memory", "8M", "--peers", peers[0] + "," + peers[1]};
  };
  const NessieServer survivor(serve(peers[0]));
  std::optional<NessieServer> other(std::in_place, serve(peers[1]));
  RawClient client(survivor.address);
  Arguments mget{"MGET"};
  for (int key = 0; key < 40; ++key) {
    mget.push_back(std::to_string(key));
    ASSERT_TRUE(eventually([&] { return client.call({"SET", mget.back(), "v"}) == "+OK\r\n"; }));
  }
  other->process.kill();
  EXPECT_TRUE(eventually([&] {
    return client.call({"KEYS", "*"}).starts_with("-ERR unavailable");
  }));
  EXPECT_TRUE(client.call({"DBSIZE"}).starts_with("-ERR"));

  other.emplace(serve(peers[1]));
  EXPECT_TRUE(
      eventually([&] { return client.call(mget).starts_with("-ERR the key may be lost"); }));
  EXPECT_TRUE(eventually([&] { return client.call({"FLUSHALL"}) == "+OK\r\n"; }));
  EXPECT_EQ(client.call(mget), "*40\r\n" + repeated("$-1\r\n", 40));
}

TEST(NessieRedis, ANodeHasMetricsAndHealthAndAnOddKeyStaysText) {
  const std::string store = fresh_address("shm");
  auto server = NessieServer::serving(
      {"--listen", store, "--metrics", "127.0.0.1:0", "--log-level", "debug"});
  const std::string url = server.process.await_line("metrics at ");
  const std::string key = "a\"b\r\n+forged\n";
  RawClient client(server.address);
  EXPECT_EQ(client.call({"SET", key, "v"}), "+OK\r\n");
  EXPECT_EQ(client.call({"KEYS", "*"}), "*1\r\n" + bulk(key));
  EXPECT_EQ(client.call({"EXPIRE", key, "1", key}), "-ERR Unsupported option a\"b  +forged \r\n");
  EXPECT_EQ(output_of({command("nessie"), "get", store, key}), "v");
  const Outcome absent = run({command("nessie"), "get", store, key + key});
  EXPECT_EQ(absent.status, 1);

  const std::string base = url.substr(0, url.find('/', 8));
  EXPECT_EQ(fetch(base + "/health").status, 200);
  const std::string metrics = fetch(base + "/metrics").body;
  EXPECT_CONTAINS(metrics, "\nnessie_keys 1\n");
  EXPECT_CONTAINS(metrics, "\nnessie_resp_commands_total{command=\"keys\"} 1\n");
  EXPECT_EQ(server.process.terminate(), 0);
  for (const std::string& text : {metrics, server.process.errors(), absent.errors}) {
    EXPECT_EQ(text.find("\n+forged"), std::string::npos) << text;
  }
}

TEST(NessieRedis, BadUsageNamesItsCause) {
  const TempDir folder;
  const std::string config = folder.write("nessie.toml", "\nresp-max-connections = 0");
  const std::pair<Arguments, std::string> cases[] = {
      {{"gateway", fresh_address("shm")}, "--resp"},
      {{"gateway", fresh_address("shm"), "--config", config},
       "nessie.toml:2: \"resp-max-connections\""},
      {{"gateway", fresh_address("shm"), "--threads", "17"}, "--threads"},
      {{"serve", "--resp", "6379"}, "HOST:PORT"},
      {{"serve", "--resp", "tls://127.0.0.1:0"}, "--tls-cert"}};
  for (auto [words, cause] : cases) {
    words.insert(words.begin(), command("nessie"));
    const Outcome outcome = run(words);
    EXPECT_EQ(outcome.status, 2) << cause;
    EXPECT_CONTAINS(outcome.errors, cause);
  }
}

}  // namespace
}  // namespace rocket::test
