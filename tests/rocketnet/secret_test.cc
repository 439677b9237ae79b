// Secrets and certificates on RocketNet's listeners and the metrics port: what is accepted, what a
// wrong guess costs, and how they are renewed.

#include <sys/stat.h>

#include <filesystem>

#include "pair.h"
#include "rocketnet/metrics.h"
#include "rocketnet/reload.h"
#include "support/certificates.h"
#include "support/credentials.h"
#include "support/http.h"
#include "support/logs.h"

namespace rocket::test {
namespace {

constexpr const char* kRight = "the-right-secret";
constexpr const char* kWrong = "the-wrong-secret";
constexpr Duration kGuessTime = 250ms;

class Secrets : public testing::Test, public Pair {
 protected:
  Result<Connection> call_with(const char* secret, const TlsOptions& tls = {}) {
    return dial(listener.address(), {{.secret = secret, .hello_timeout = kTimeout, .tls = tls}});
  }

  /// Only beyond loopback does it ask for a password.
  void serve_metrics(const std::string& scheme, const NetworkOptions& network) {
    metrics = must(MetricsServer::start(scheme + "://0.0.0.0:0", network, {}));
    url = scheme + "://127.0.0.1" + metrics.url().substr(metrics.url().rfind(':')) + "/metrics";
  }
  int scrape_with(const char* secret, Arguments flags = {}) {
    flags.insert(flags.end(), {"--oauth2-bearer", password_of(secret)});
    return fetch(url, flags).status;
  }

  [[nodiscard]] std::ptrdiff_t log_lines() const { return std::ranges::count(log.text(), '\n'); }

  TempDir folder;
  LogCapture log{LogLevel::kWarning};
  MetricsServer metrics;
  std::string url;
};

template <class Action>
Duration time_of(Action action) {
  const auto start = Clock::now();
  action();
  return Clock::now() - start;
}

TEST_F(Secrets, AShortOneIsRefusedHoweverItComes) {
  constexpr Errc kBad = Errc::kInvalidArgument;
  const std::string file = folder.write("short", "fifteen-bytes-x\r\n");
  EXPECT_ERROR(load_secret(file), kBad, "openssl rand -hex 32");
  for (const NetworkOptions& network :
       {NetworkOptions{.secret = "fifteen-bytes-x"}, NetworkOptions{.secret_file = file}}) {
    EXPECT_ERROR(server_worker.listen("tcp://127.0.0.1:0", {}, {network}), kBad, "openssl rand");
    EXPECT_ERROR(dial(fresh_address("shm"), {network, "", 0s}), kBad, "openssl rand");
    EXPECT_ERROR(MetricsServer::start("127.0.0.1:0", network, {}), kBad, "openssl rand");
  }
  Process doctor({command("rocketnet"), "doctor", fresh_address("shm")},
                 {.environment = {"ROCKET_SECRET_FILE=" + file}});
  EXPECT_NE(doctor.wait(), 0);
  EXPECT_CONTAINS(doctor.errors(), "openssl rand -hex 32");
}

TEST_F(Secrets, AReadableFileBehindALinkWorksAndFollowsTheLink) {
  const auto publish = [&](const std::string& version, const char* secret) {
    ::chmod(folder.write(version, secret).c_str(), 0644);
    std::filesystem::create_symlink(version, folder.path("next"));
    std::filesystem::rename(folder.path("next"), folder.path("secret"));
  };
  publish("first", kWrong);
  listen(fresh_address("shm"), {{.secret_file = folder.path("secret")}});
  EXPECT_OK(call_with(kWrong));
  publish("second", kRight);
  EXPECT_OK(reload());
  EXPECT_OK(call_with(kRight));
}

TEST_F(Secrets, GuessesAreSlowedAndLoggedSparinglyWhileOthersAreServed) {
  constexpr int kGuesses = 100;
  listen("tcp://127.0.0.1:0", {{.secret = kRight, .hello_timeout = kTimeout}});
  join(client, server, {{.secret = kRight}});
  int refused = 0;
  const auto start = Clock::now();
  for (int i = 0; i < kGuesses; ++i) {
    client_worker.connect(listener.address(), {{.secret = kWrong, .hello_timeout = kTimeout}},
                          [&](const Result<Connection>& made) {
                            EXPECT_ERROR(made, Errc::kDenied, "different secrets");
                            EXPECT_GE(Clock::now() - start, kGuessTime);
                            ++refused;
                          });
  }
  await([&] { return log.has("different secrets"); });
  EXPECT_OK(perform(Op::fence()));
  await([&] { return refused == kGuesses; });
  EXPECT_LT(log_lines(), 15 + (Clock::now() - start) / 1s);
  // Were the right one quick, a guesser would take a moment's silence for a refusal.
  EXPECT_GE(time_of([&] { EXPECT_OK(call_with(kRight)); }), kGuessTime);
}

TEST_F(Secrets, AWrongPasswordOverHttpIsSlowedAndLogged) {
  serve_metrics("http", {.secret = kRight});
  EXPECT_EQ(fetch(url).status, 401);
  EXPECT_EQ(log.text(), "");
  EXPECT_GE(time_of([&] { EXPECT_EQ(scrape_with(kWrong), 401); }), kGuessTime);
  EXPECT_CONTAINS(log.text(), "refused 127.0.0.1:");
  EXPECT_FALSE(log.has(password_of(kWrong)));
  EXPECT_EQ(scrape_with(kRight), 200);

  Process waiting({"curl", "--silent", "--noproxy", "*", "--user", "any:guess", url});
  ASSERT_TRUE(eventually([&] { return log_lines() == 2; }));
  metrics = {};  // libmicrohttpd aborts if it is stopped with an answer held back.
}

TEST_F(Secrets, ReloadRenewsBothDirectionsAndKeepsWhatWorksOverWhatDoesNot) {
  const TlsOptions tls = make_certificate(folder, "IP:127.0.0.1");
  const NetworkOptions network{
      .hello_timeout = kTimeout, .tls = tls, .secret_file = folder.write("secret", kWrong)};
  listen("tls://127.0.0.1:0", {network});
  serve_metrics("https", network);
  join(client, server, {network});
  const auto expect_renewed = [&] {
    EXPECT_OK(call_with(kRight, {.authority = folder.path("renewed.pem")}));
    EXPECT_OK(dial(listener.address(), {network}));
    EXPECT_EQ(scrape_with(kRight, {"--cacert", folder.path("renewed.pem")}), 200);
    EXPECT_OK(perform(Op::fence()));
  };

  folder.write("secret", kRight);
  EXPECT_OK(dial(listener.address(), {network}));  // Nothing changes before the reload.
  folder.write("renewed.pem", read_file(make_certificate(folder, "IP:127.0.0.1").certificate));
  EXPECT_OK(reload());
  expect_renewed();
  EXPECT_ERROR(call_with(kWrong, tls), Errc::kDenied, "different secrets");

  folder.write("secret", "short");
  write_file(tls.certificate, "half a certif");
  EXPECT_ERROR(reload(), Errc::kInvalidArgument, "");
  EXPECT_CONTAINS(log.text(), "openssl rand");
  EXPECT_CONTAINS(log.text(), "--tls-cert");
  expect_renewed();
}

}  // namespace
}  // namespace rocket::test
