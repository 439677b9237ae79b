#include "rocketnet/metrics.h"

#include <atomic>

#include "crowd.h"
#include "support/certificates.h"
#include "support/credentials.h"
#include "support/http.h"
#include "support/no_new_threads.h"
#include "support/results.h"

namespace rocket::test {
namespace {

using namespace rocketnet;

TEST(MetricsText, SamplesOfOneNameStandTogether) {
  Metrics metrics;
  metrics.counter("a_total", "As", 9007199254740991, {{"x", "1"}, {"y", "2"}});
  metrics.gauge("b", "Bs", 0.25);
  metrics.counter("a_total", "As", 0, {{"x", "3"}, {"y", ""}});
  EXPECT_EQ(metrics.text(),
            "# HELP a_total As\n# TYPE a_total counter\n"
            "a_total{x=\"1\",y=\"2\"} 9007199254740991\na_total{x=\"3\",y=\"\"} 0\n"
            "# HELP b Bs\n# TYPE b gauge\nb 0.25\n");
}

TEST(MetricsText, AnyBytesInALabelStayValidAndDistinct) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"a\"} 1\nb", R"(a\"} 1\nb)"},
      {"\r\n", R"(\\r\n)"},
      {R"(\r)", R"(\\\\r)"},
      {"\xff", R"(\\xff)"},
      {"a\xc3", R"(a\\xc3)"},
      {"\xc3(", R"(\\xc3()"},
      {"café", "café"},
      {"\xc0\xaf\xf4\x90\x80\x80", R"(\\xc0\\xaf\\xf4\\x90\\x80\\x80)"},
      {{"\0", 1}, R"(\\x00)"},
      {"\xed\xa0\x80", R"(\\xed\\xa0\\x80)"}};
  for (const auto& [bytes, shown] : cases) {
    Metrics metrics;
    metrics.gauge("m", "M", 1, {{"topic", bytes}});
    EXPECT_EQ(metrics.text(), "# HELP m M\n# TYPE m gauge\nm{topic=\"" + shown + "\"} 1\n");
  }
}

MetricsSource source_of(const std::atomic<bool>& well) {
  return {[](Metrics& metrics) -> Result<void> {
            metrics.gauge("answer", "The answer", 42);
            return {};
          },
          [&well]() -> Result<void> {
            if (well) return {};
            return fail(Errc::kTimeout, "the worker is stuck");
          }};
}

class MetricsPort : public testing::Test {
 protected:
  Result<MetricsServer> start(std::string_view address, const NetworkOptions& network = {}) {
    return MetricsServer::start(address, network, source_of(well));
  }
  std::atomic<bool> well{true};
};

TEST_F(MetricsPort, ServesFiguresAndHealth) {
  const MetricsServer server = must(start(" 127.0.0.1:0\r\n"));
  const HttpReply scrape = fetch(server.url() + "/metrics?x=1");
  EXPECT_EQ(scrape.status, 200);
  EXPECT_CONTAINS(scrape.body, "\nanswer 42\n");
  EXPECT_CONTAINS(scrape.body, "\nprocess_resident_memory_bytes ");
  EXPECT_EQ(fetch(server.url() + "/health").status, 200);
  EXPECT_EQ(fetch(server.url() + "/ready").status, 200);
  EXPECT_EQ(fetch(server.url() + "/other").status, 404);
  const HttpReply posted = fetch(server.url() + "/metrics", {"--include", "--data", "x"});
  EXPECT_EQ(posted.status, 405);
  EXPECT_CONTAINS(posted.body, "Allow: GET, HEAD");
  well = false;
  const HttpReply health = fetch(server.url() + "/health");
  EXPECT_EQ(health.status, 503);
  EXPECT_EQ(health.body, "the worker is stuck\n");
  EXPECT_EQ(fetch(server.url() + "/ready").status, 503);
}

TEST_F(MetricsPort, AHealthyServiceMayNotBeReady) {
  const auto rebuilding = []() -> Result<void> { return fail(Errc::kWouldBlock, "rebuilding"); };
  const MetricsServer server =
      must(MetricsServer::start("127.0.0.1:0", {}, {.check_ready = rebuilding}));
  EXPECT_EQ(fetch(server.url() + "/health").status, 200);
  EXPECT_EQ(fetch(server.url() + "/ready").body, "rebuilding\n");
}

TEST_F(MetricsPort, AThousandThatNeverFinishAskingKeepNobodyOut) {
  CROWD_NEEDS_DESCRIPTORS();
  const MetricsServer server = must(start("127.0.0.1:0"));
  const auto crowd = connect_crowd(server.url(), 1000, "GET /metrics HTTP/1.1\r\nX: ");
  EXPECT_EQ(fetch(server.url() + "/health").status, 200);
  EXPECT_GT(count_closed(crowd), 0);
}

TEST_F(MetricsPort, PagesThatNobodyReadsAreBoundedInSum) {
  std::atomic<int> scrapes{0};
  const std::string large(8 * kMiB, 'h');
  const auto collect = [&](Metrics& metrics) -> Result<void> {
    metrics.gauge("m", large, 1);
    ++scrapes;
    return {};
  };
  const MetricsServer server = must(MetricsServer::start("127.0.0.1:0", {}, {collect}));
  const std::size_t before = heap_bytes();
  const auto crowd = connect_crowd(server.url(), 16, "GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n");
  ASSERT_TRUE(eventually([&] { return scrapes == 16; }));
  EXPECT_EQ(fetch(server.url() + "/health").status, 200);
  EXPECT_LT(heap_bytes(), before + 72 * kMiB);
  EXPECT_GT(fetch(server.url() + "/metrics").body.size(), large.size());
}

TEST_F(MetricsPort, ASourceMayLeaveOutAFunctionOrThrowAnything) {
  const MetricsServer bare = must(MetricsServer::start("127.0.0.1:0", {}, {}));
  EXPECT_CONTAINS(fetch(bare.url() + "/metrics").body, "\nprocess_open_fds ");
  EXPECT_EQ(fetch(bare.url() + "/health").status, 200);

  struct Unusual {};
  const MetricsServer throwing = must(MetricsServer::start(
      "127.0.0.1:0", {}, {.collect = [](Metrics&) -> Result<void> { throw Unusual(); }}));
  EXPECT_EQ(fetch(throwing.url() + "/metrics").status, 503);
}

TEST_F(MetricsPort, AThreadThatCannotStartIsAnError) {
  if (!NoNewThreads::kWorks) GTEST_SKIP() << "not under a sanitizer";
  const NoNewThreads shortage;
  EXPECT_ERROR(start("127.0.0.1:0"), Errc::kLimit, "cannot start a thread");
}

TEST_F(MetricsPort, ServesHttps) {
  const MetricsServer server = must(start("HTTPS://127.0.0.1:0", {.tls = test_certificate()}));
  ASSERT_TRUE(server.url().starts_with("https://"));
  EXPECT_CONTAINS(fetch(server.url() + "/metrics").body, "\nanswer 42\n");
}

TEST_F(MetricsPort, BadAddressesAreExplained) {
  for (const char* address : {"9400", ":9400", "localhost", "shm://a:1", "127.0.0.1:99999"}) {
    EXPECT_ERROR(start(address), Errc::kInvalidArgument, "write HOST:PORT");
  }
  EXPECT_ERROR(start("tls://127.0.0.1:0"), Errc::kInvalidArgument, "--tls-cert");
  EXPECT_ERROR(start("0.0.0.0:0"), Errc::kDenied, "needs a secret");
  const MetricsServer first = must(start("127.0.0.1:0"));
  EXPECT_ERROR(start(first.url()), Errc::kExists, "--metrics");
}

TEST_F(MetricsPort, BeyondLoopbackTheFiguresNeedAPassword) {
  const auto on_loopback = [](const MetricsServer& server) {
    return "http://127.0.0.1" + server.url().substr(server.url().rfind(':'));
  };
  const MetricsServer guarded = must(start("0.0.0.0:0", {.secret = "open-sesame-0123"}));
  const std::string url = on_loopback(guarded);
  const std::string password = password_of("open-sesame-0123");
  EXPECT_EQ(fetch(url + "/metrics").status, 401);
  EXPECT_EQ(fetch(url + "/metrics", {"--oauth2-bearer", "sesamE"}).status, 401);
  EXPECT_EQ(fetch(url + "/metrics", {"--user", password + ":"}).status, 401);
  EXPECT_EQ(fetch(url + "/metrics", {"--header", "authorization: BEARER  " + password}).status,
            200);
  EXPECT_EQ(fetch(url + "/metrics", {"--user", "anyone:" + password}).status, 200);
  EXPECT_EQ(fetch(url + "/health").status, 200);
  const MetricsServer open =
      must(start("0.0.0.0:0", {.secret = "open-sesame-0123", .insecure = true}));
  EXPECT_EQ(fetch(on_loopback(open) + "/metrics").status, 200);
}

}  // namespace
}  // namespace rocket::test
