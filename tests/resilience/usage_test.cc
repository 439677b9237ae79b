// A healthy resilient store: its commands, its figures and its memory.

#include <nlohmann/json.hpp>

#include <csignal>

#include "resilience/store.h"
#include "resp/clients.h"
#include "support/certificates.h"

namespace nessie::test {
namespace {

TEST(ResilientCommand, CreatesUsesDescribesAndDropsSchemes) {
  ROCKET_NEEDS_ETCD();
  Store store("tcp", {.spares = 1, .schemes = {kSrs32}, .flags = {"--memory", "16M"}});
  const std::string at = store.config().roles[4].address;
  const std::string key = store.key_at(0);
  const auto expect = [](const Arguments& words, int status, std::string_view text = {}) {
    EXPECT_TRUE(ends_with(nessie_command(words), status, text)) << testing::PrintToString(words);
  };
  expect({"put", at, key, "value", "--scheme", "rep:3"}, 3, "scheme create");
  expect({"scheme", "create", at, "rep:9"}, 2, "this store has 5");
  expect({"scheme", "create", at}, 2, "name the scheme");
  expect({"scheme", at, "create"}, 2, "is not create, drop");
  expect({"scheme", "Create", at, "REP:3"}, 0);
  expect({"put", at, key, "value", "--scheme", "rep:3"}, 0);
  expect({"scheme", "drop", at, "rep:3"}, 3, "still has 1 key");
  expect({"scheme", "drop", at, "srs:3,2"}, 2, "default");
  expect({"scheme", "describe", at, "rep:3"}, 0, "rep:3   3.00x     2 of 2     1     5 B");
  expect({"move", at, key, "srs:3,2"}, 0);
  expect({"move", at, "absent", "srs:3,2"}, 1);
  expect({"get", at, key}, 0, "value");
  expect({"scheme", "drop", at, "rep:3"}, 0);
  expect({"scheme", "describe", at, "rep:3"}, 1, "no scheme rep:3");
  expect({"scheme", "default", at}, 0, "srs:3,2\n");
  expect({"scheme", "default", at, "none"}, 0);
  expect({"put", at, "plain", "value"}, 0);
  expect({"status", at}, 0, "redundant 1  ready");

  const auto report = nlohmann::json::parse(nessie_command({"status", at, "--json"}).output);
  EXPECT_EQ(report["store"], "nessie");
  EXPECT_EQ(report["nodes"][5]["role"], "spare");
  EXPECT_EQ(report["schemes"][0]["default"], true);
  EXPECT_EQ(report["schemes"][0]["keys"], 1);
  EXPECT_EQ(report["schemes"][1]["keys"], 1);
  EXPECT_EQ(report["schemes"][1]["tolerance"], 2);

  Process& home = store.holder(0);
  const std::string metrics = page(home, "/metrics").body;
  EXPECT_CONTAINS(metrics, "nessie_store{name=\"nessie\"} 1\n");
  EXPECT_CONTAINS(metrics, "nessie_role{role=\"data\"} 1\n");
  EXPECT_CONTAINS(metrics, "nessie_scheme_value_bytes{scheme=\"srs:3,2\"} 5\n");
  EXPECT_CONTAINS(metrics, "nessie_scheme_tolerance{scheme=\"srs:3,2\"} 2\n");
  EXPECT_EQ(page(home, "/health").status, 200);

  store.kill({3});
  expect({"status", at}, 3, "1 of 2");
  store.etcd().process().kill();
  EXPECT_TRUE(eventually([&] { return page(home, "/health").status == 503; }));
}

TEST(ResilientCommand, RedisClientsWriteUnderTheDefaultSchemeAndAreToldOfALoss) {
  ROCKET_NEEDS_ETCD();
  Store store("tcp", {.data = 1, .redundant = 1, .spares = 1, .schemes = {Scheme::replicated(2)}});
  const std::string at = store.addresses();
  Process gateway({command("nessie"), "gateway", at, "--resp", "127.0.0.1:0", "--timeout", "60s"});
  RawClient redis(gateway.await_line("listening on "));
  EXPECT_EQ(redis.call({"SET", "kept", "v"}), "+OK\r\n");
  must(store.client().set_default_scheme({}));
  EXPECT_EQ(redis.call({"INCR", "n"}), ":1\r\n");

  const internal::ClusterConfig before = store.config();
  store.kill({0});
  store.await_successor(0, before);
  EXPECT_EQ(redis.call({"GET", "kept"}), bulk("v"));
  for (const Arguments& words :
       {Arguments{"GET", "n"}, {"INCR", "n"}, {"SETNX", "n", "0"}, {"MGET", "kept", "n"}}) {
    EXPECT_CONTAINS(redis.call(words), "the key may be lost");
  }
  EXPECT_TRUE(ends_with(nessie_command({"get", at, "n"}), 3, "accept-loss"));
  EXPECT_TRUE(ends_with(nessie_command({"status", at}), 3, "none: any keys at 1 of"));
  EXPECT_TRUE(ends_with(nessie_command({"accept-loss", at}), 0));
  EXPECT_TRUE(ends_with(nessie_command({"get", at, "n"}), 1));
  EXPECT_EQ(redis.call({"INCR", "n"}), ":1\r\n");
}

TEST(ResilientCommand, RedundantNodesProtectEveryKeyUnlessTheUserSaysOtherwise) {
  ROCKET_NEEDS_ETCD();
  Store store("tcp", {.data = 2, .redundant = 1, .spares = 1, .schemes = {}});
  const std::string at = store.addresses();
  const std::string key = store.key_at(0);
  must(store.client().put(key, "value"));
  EXPECT_TRUE(ends_with(nessie_command({"scheme", "default", at}), 0, "srs:2,1"));
  Process gateway(
      {command("nessie"), "gateway", at, "--resp", "127.0.0.1:0", "--metrics", "127.0.0.1:0"});
  EXPECT_TRUE(eventually([&] { return page(gateway, "/health").status == 200; }));

  store.kill({0});
  EXPECT_TRUE(eventually([&] { return page(gateway, "/health").status == 503; }));
  EXPECT_TRUE(ends_with(nessie_command({"status", at, "--wait-ready", "60s"}), 0, "1 of 1"));
  EXPECT_EQ(store.client().get(key), "value");
  EXPECT_TRUE(eventually([&] { return page(gateway, "/health").status == 200; }));
}

TEST(ResilientCommand, TrustsOnlyTheAuthorityThatItIsGivenForEtcdAndOnlyOverHttps) {
  ROCKET_NEEDS_ETCD();
  const TempDir own_folder;
  const TempDir system_folder;
  const std::string host = own_loopback_address();
  const rocketnet::TlsOptions own = make_certificate(own_folder, "IP:" + host);
  const rocketnet::TlsOptions other = make_certificate(system_folder, "IP:" + host);
  const Arguments serve{command("nessie"), "serve", "--listen", fresh_address("shm"),
                        "--data-nodes",    "1",     "--memory", "8M"};
  const auto with = [](Arguments words, const Arguments& more) {
    words.insert(words.end(), more.begin(), more.end());
    return words;
  };
  EXPECT_TRUE(ends_with(
      run(with(serve, {"--etcd", "http://" + host + ":23790", "--etcd-ca", own.certificate})), 2,
      "write https://"));

  // In a mount namespace of its own, the node finds etcd's certificate among the system's.
  const Arguments trusting{"unshare",
                           "--map-root-user",
                           "--mount",
                           "sh",
                           "-ec",
                           R"(cp "$0" "${0%/*}/$(openssl x509 -hash -noout -in "$0").0"
                              cp "$0" "${0%/*}/ca-certificates.crt"
                              mount --bind "${0%/*}" /etc/ssl/certs; exec "$@")",
                           other.certificate};
  if (run(with(trusting, {"true"})).status != 0) GTEST_SKIP() << "this host lets us mount nothing";
  const EtcdServer etcd(host, {"--cert-file=" + other.certificate, "--key-file=" + other.key});
  const Arguments words = with(with(trusting, serve), {"--etcd", etcd.url()});
  Process(words).await_line("listening on ");
  Process narrow(with(words, {"--etcd-ca", own.certificate}));
  ASSERT_TRUE(
      eventually([&] { return !narrow.running() || contains(narrow.errors(), "listening"); }));
  EXPECT_CONTAINS(narrow.errors(), "check --etcd-ca");
}

TEST(ResilientCommand, AClientThatWasGivenTlsDoesNotFollowANodeIntoTheClear) {
  ROCKET_NEEDS_ETCD();
  Store store({.data = 1, .redundant = 0, .spares = 0, .schemes = {}}, own_loopback_address());
  const std::string encrypted = fixed_addresses("tls", 1)[0];
  store.add(fixed_addresses("tcp", 1)[0], {}, {"--listen", encrypted});
  store.open();
  ClientOptions options = client_options(Mode::kAuto);
  options.network.tls.name = "localhost";
  EXPECT_ERROR(Client::connect(encrypted, options).and_then([](Client client) {
    return client.put("key", "value");
  }),
               Errc::kDenied);
}

TEST(ResilientCommand, ReachesAnEtcdThatWantsCertificates) {
  ROCKET_NEEDS_ETCD();
  const TempDir folder;
  const std::string host = own_loopback_address();
  const rocketnet::TlsOptions tls = make_certificate(folder, "IP:" + host);
  const EtcdServer etcd(host, {"--cert-file=" + tls.certificate, "--key-file=" + tls.key,
                               "--trusted-ca-file=" + tls.certificate, "--client-cert-auth"});
  Arguments words{command("nessie"), "serve",        "--listen", fresh_address("shm"), "--etcd",
                  etcd.url(),        "--data-nodes", "1",        "--memory",           "8M"};
  EXPECT_TRUE(ends_with(run(words), 3, "check --etcd-ca"));
  words.insert(words.end(), {"--etcd-ca", tls.certificate, "--etcd-cert", tls.certificate,
                             "--etcd-key", tls.key});
  Process node(words);
  const std::string address = node.await_line("listening on ");
  EXPECT_TRUE(ends_with(nessie_command({"put", address, "key", "value"}), 0));
  EXPECT_EQ(node.terminate(), 0);
}

TEST(ResilientCommand, TakesNewCertificatesForEtcdOnSighupUnlessTheyAreBad) {
  ROCKET_NEEDS_ETCD();
  const TempDir folder;
  const std::string host = own_loopback_address();
  const rocketnet::TlsOptions tls = make_certificate(folder, "IP:" + host);
  EtcdServer etcd(host, {"--cert-file=" + tls.certificate, "--key-file=" + tls.key,
                         "--trusted-ca-file=" + tls.certificate, "--client-cert-auth"});
  const std::string address = fresh_address("shm");
  const auto node = serve(address, {},
                          {"--etcd", etcd.url(), "--data-nodes", "1", "--etcd-ca", tls.certificate,
                           "--etcd-cert", tls.certificate, "--etcd-key", tls.key});
  etcd.process().kill();
  node->await_line("cannot serve for long");
  write_file(tls.key, "half written");
  node->signal(SIGHUP);
  node->await_line("--etcd-key");
  ASSERT_EQ(make_certificate(folder, "IP:" + host).key, tls.key);
  etcd.restart();
  node->await_line("check --etcd-ca");
  node->signal(SIGHUP);
  node->await_line("etcd answers again");
  EXPECT_OK(connect(address).put("key", "value"));
}

#ifndef __SANITIZE_ADDRESS__  // Its allocator has memory of its own.
TEST(ResilientMemory, IsWithinATenthOfEachSchemesFactor) {
  ROCKET_NEEDS_ETCD();
  Store store("tcp", {.spares = 0, .flags = {"--memory", "160M", "--keys", "30000"}});
  // A home commits pages ahead of need, so its share is counted by the cells in use. All the rest
  // is as the kernel sees it, once a first load has filled the buffers.
  const auto used = [&] {
    return static_cast<double>(totals(store.client()).used_bytes + store.heap_bytes());
  };
  const auto growth = [&](Scheme scheme, unsigned keys) {
    const double before = used();
    for (unsigned done = 0; done < keys; done += 60) {
      Cargo(fmt::format("{} {} {}", to_string(scheme), keys, done), 60, 16 * kKiB)
          .write(store.client(), scheme);
    }
    return used() - before;
  };
  for (const Scheme scheme : {Scheme{}, kRep3, kSrs32}) growth(scheme, 600);
  const double plain = growth({}, 6000);
  ASSERT_GT(plain, 6000 * 16 * kKiB * 0.9);
  for (const Scheme scheme : {kRep3, kSrs32}) {
    const double factor = growth(scheme, 6000) / plain;
    fmt::print("{} takes {:.3f} times the memory of none\n", to_string(scheme), factor);
    EXPECT_NEAR(factor, scheme.storage_factor(), scheme.storage_factor() / 10);
  }
}

TEST(ResilientMemory, OfARedundantNodeIsLittleMoreThanTheHomesEvenForSmallValues) {
  ROCKET_NEEDS_ETCD();
  constexpr unsigned kKeys = 60'000;
  Store store("tcp", {.data = 1,
                      .redundant = 1,
                      .spares = 0,
                      .schemes = {Scheme::replicated(2)},
                      .flags = {"--memory", "16M"}});
  const auto fill = [&](unsigned first, unsigned end) {
    for (unsigned done = first; done < end; done += 1000) {
      Cargo(std::to_string(done), 1000, 16).write(store.client(), Scheme::replicated(2));
    }
    return std::pair(totals(store.client()).used_bytes, store.holder(1).resident_bytes());
  };
  const auto [used_before, held_before] = fill(0, 10'000);
  const auto [used, held] = fill(10'000, 10'000 + kKeys);
  EXPECT_LE(held - held_before, used - used_before + 32 * kKeys);
}
#endif

}  // namespace
}  // namespace nessie::test
