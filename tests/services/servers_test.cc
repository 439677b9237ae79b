// What every server does alike with its secret and its certificate, on each of its ports.

#include <gtest/gtest.h>

#include <csignal>
#include <list>

#include "rocketnet/crowd.h"
#include "support/certificates.h"
#include "support/credentials.h"
#include "support/http.h"
#include "support/results.h"
#include "support/transports.h"

namespace rocket::test {
namespace {

using namespace rocketnet;
using namespace std::chrono_literals;

constexpr const char* kOld = "the-older-secret";
constexpr const char* kNew = "the-newer-secret";

std::string port_of(const std::string& address) {
  return std::to_string(std::stoi(address.substr(address.rfind(':') + 1)));
}

class Servers : public testing::Test {
 protected:
  void SetUp() override {
    if (run({"openssl", "version"}).status != 0) GTEST_SKIP() << "openssl is not installed";
  }

  /// Starts a server with the test's secret and certificate.
  Process& start(Arguments words, const ProcessOptions& options = {}) {
    words.front() = command(words.front());
    words.insert(words.end(), {"--secret-file", secret_file, "--tls-cert", tls.certificate,
                               "--tls-key", tls.key});
    return servers.emplace_front(words, options);
  }

  /// Says `input` over TLS, trusting only `trusted`, and waits for the server to hang up.
  Outcome talk(const std::string& address, std::string_view input, const Arguments& flags = {}) {
    Arguments words{"openssl", "s_client", "-connect", "127.0.0.1:" + port_of(address),
                    "-CAfile", trusted,    "-quiet",   "-verify_return_error"};
    words.insert(words.end(), flags.begin(), flags.end());
    return run(words, input);
  }

  void hang_up_on_all(std::string_view report) {
    for (Process& server : servers) server.signal(SIGHUP);
    for (Process& server : servers) server.await_line(report);
  }

  TempDir folder;
  const std::string secret_file = folder.write("secret", kOld);
  const TlsOptions tls = make_certificate(folder, "IP:127.0.0.1");
  const std::string trusted = folder.write("trusted.pem", read_file(tls.certificate));
  std::list<Process> servers;
};

TEST_F(Servers, SighupRenewsEveryPortAndBadFilesChangeNothing) {
  const std::string any = "tls://127.0.0.1:0";
  const std::string store = fresh_address("shm");
  const Arguments node_words{"nessie", "serve", "--memory", "4M", "--listen", store};
  start(node_words).await_line("listening on ");
  Process& gateway = start({"nessie", "gateway", store, "--resp", any});
  Process& broker = start({"rbmq", "broker", "--listen", any, "--resp", any});
  Process& trial = start({"rocketnet", "serve", "--listen", any});
  Process& ingest = start({"rocketstreams", "ingest", "--listen", any, "--http", any});
  Process& edge = start({"rocketstreams", "edge", ingest.await_line("listening on "), "--http", any,
                         "--tls-ca", trusted});
  Process& reception =
      start({"reception", "--socket", folder.path("socket"), "--metrics", "tls://0.0.0.0:0"});
  const auto https = [](const std::string& address) {
    return "https://127.0.0.1:" + port_of(address);
  };
  const std::string uploads = https(ingest.await_line("listening on https")) + "/cam/s.ts";
  const std::string viewers = https(edge.await_line("listening on https")) + "/";
  const std::string metrics = https(reception.await_line("metrics at ")) + "/metrics";
  const Arguments redis{gateway.await_line("Redis port listening on "),
                        broker.await_line("Redis port listening on ")};
  const Arguments native{trial.await_line("listening on "), broker.await_line("listening on ")};

  const auto expect_served = [&](const std::string& secret) {
    const Arguments flags{"--cacert", trusted, "--oauth2-bearer", password_of(secret)};
    EXPECT_EQ(fetch(metrics, flags).status, 200);
    EXPECT_EQ(fetch(viewers, flags).status, 200);
    EXPECT_EQ(fetch(uploads, flags).status, 405);  // It is not 401.
    for (const std::string& address : redis) {
      EXPECT_EQ(talk(address, "AUTH " + password_of(secret) + "\r\nQUIT\r\n").output,
                "+OK\r\n+OK\r\n");
    }
    Worker worker;
    const NetworkOptions network{.secret = secret, .hello_timeout = kTimeout};
    EXPECT_OK(worker.connect(store, {network}));
    for (const std::string& address : native) {
      ConnectOptions options{network};
      options.network.tls.authority = trusted;
      EXPECT_OK(worker.connect(address, options));
    }
  };

  folder.write("secret", kNew);
  write_file(trusted, read_file(make_certificate(folder, "IP:127.0.0.1").certificate));
  hang_up_on_all("reloaded on SIGHUP");
  expect_served(kNew);

  // The gateway calls a node that has restarted with the secret that it reread.
  EXPECT_EQ(servers.back().terminate(), 0);
  servers.pop_back();
  start(node_words).await_line("listening on ");
  const std::string set = "AUTH " + password_of(kNew) + "\r\nSET k v\r\nQUIT\r\n";
  EXPECT_TRUE(eventually([&] { return talk(redis[0], set).output == "+OK\r\n+OK\r\n+OK\r\n"; }));

  folder.write("secret", "short");
  write_file(tls.key, "");
  hang_up_on_all("reloaded only in part");
  expect_served(kNew);
  for (Process& server : servers) EXPECT_EQ(server.terminate(), 0) << server.errors();
}

TEST_F(Servers, TheHostsLeastVersionOfTlsIsNeverLowered) {
  const std::string policy = folder.write("openssl.cnf",
                                          "openssl_conf = all\n[all]\nssl_conf = ssl\n[ssl]\n"
                                          "system_default = host\n[host]\nMinProtocol = TLSv1.3\n");
  const std::string any = "tls://127.0.0.1:0";
  for (const bool strict : {false, true}) {
    Process& broker = start({"rbmq", "broker", "--listen", any, "--resp", any, "--metrics", any},
                            {.environment = {"OPENSSL_CONF=" + (strict ? policy : "/dev/null")}});
    for (const char* port : {"listening on ", "Redis port listening on ", "metrics at "}) {
      const auto speaks = [&](const char* version) {
        return talk(broker.await_line(port), "", {version, "-no_ign_eof"}).status == 0;
      };
      EXPECT_TRUE(speaks("-tls1_3")) << port;
      EXPECT_EQ(speaks("-tls1_2"), !strict) << port;
    }
  }
}

TEST_F(Servers, AClientCommandStillEndsOnSighup) {
  Process& broker = start({"rbmq", "broker", "--listen", fresh_address("shm")});
  Process subscriber({command("rbmq"), "sub", broker.await_line("listening on "), "t",
                      "--secret-file", secret_file});
  subscriber.await_line("subscribed");
  subscriber.signal(SIGHUP);
  EXPECT_EQ(subscriber.wait(), 128 + SIGHUP);
}

TEST(SmallNode, HoldsLittleOfCommandsThatItCouldNeverStore) {
  Process node({command("nessie"), "serve", "--listen", fresh_address("shm"), "--memory", "8M",
                "--resp", "127.0.0.1:0"});
  const std::string address = node.await_line("Redis port listening on ");
  const std::size_t before = node.resident_bytes();
  const std::string piece(kMiB, 'v');
  for (const char* const length : {"33554432", "12582912"}) {
    const Crowd crowd =
        connect_crowd(address, 6, std::string("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$") + length + "\r\n");
    for (const internal::Fd& socket : crowd) {
      const timeval timeout{.tv_sec = 0, .tv_usec = 50'000};
      ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
      for (int i = 0; i < 11; ++i) {
        if (::send(socket.get(), piece.data(), piece.size(), MSG_NOSIGNAL) < std::ssize(piece))
          break;
      }
    }
    idle_for(50ms);
#if !defined(__SANITIZE_ADDRESS__)  // Its allocator keeps what is freed.
    EXPECT_LT(node.resident_bytes(), before + 40 * kMiB) << length;
#endif
  }
  EXPECT_EQ(node.terminate(), 0) << before;
}

}  // namespace
}  // namespace rocket::test
