// What the servers hold for connections that stall, and what they report of themselves.

#include <sys/resource.h>

#include <list>

#include "streams/command_fixture.h"
#include "streams/hls_fixture.h"
#include "support/no_new_threads.h"

namespace rocket::test {
namespace {

using HlsReports = Hls;

TEST_F(HlsReports, AThreadThatCannotStartIsAnError) {
  if (!NoNewThreads::kWorks) GTEST_SKIP() << "not under a sanitizer";
  const NoNewThreads shortage;
  EXPECT_ERROR(rs::start_ingest(options), Errc::kLimit, "cannot start a thread");
  EXPECT_ERROR(rs::start_edge({.node = {.upstream = options.node.listen}, .http = options.http}),
               Errc::kLimit, "cannot start a thread");
  EXPECT_THROW(rs::RsManager{options.node}, rocketnet::Exception);
  EXPECT_THROW(rocketbufs::Runtime{}, rocketnet::Exception);
}

TEST_F(HlsReports, AStreamWhoseEncoderDiesHasNoRateAndAGrowingLagOnEveryNode) {
  start();
  put_segment(0, 0, kBrief);
  const auto figure = [](const Server& server, const std::string& name) {
    return metric_of(server, name + R"({stream="cam"})");
  };
  await("index.m3u8");
  ASSERT_TRUE(eventually([&] { return figure(ingest, "bits_per_second") == 0; }, {}, 20s));
  const Server late = follow(ingest->addresses());
  for (const Server* server : std::initializer_list<const Server*>{&ingest, &edge, &late}) {
    ASSERT_TRUE(eventually([&] { return figure(*server, "stalled") == 1; }));
    EXPECT_EQ(figure(*server, "bits_per_second"), 0);
  }
  EXPECT_GE(figure(edge, "lag_seconds"), 1);
  EXPECT_CONTAINS(listing(), R"("stalled":true)");

  put_segment(1, 0, kPatient);
  await("index.m3u8", "s1.ts");
  for (const Server* server : {&ingest, &edge}) {
    EXPECT_EQ(figure(*server, "stalled"), 0);
    EXPECT_EQ(figure(*server, "bits_per_second"), 16000);
  }
}

TEST_F(HlsReports, ANodeThatRefusesAStreamForLackOfMemoryIsNotHealthyUntilThereIsRoom) {
  options.node.runtime.memory_budget = 3 * kMiB;
  ingest = must(rs::start_ingest(options));
  const std::string segment(100 * kKiB, 'x');
  int taken = 0;
  for (; taken < 10 && upload(fmt::format("/c{}/s.ts", taken), segment).status == 201; ++taken) {
  }
  ASSERT_EQ(taken, 2);
  EXPECT_ERROR(ingest->check_health(), Errc::kNoMemory, "memory-budget");

  rs::EdgeOptions small{.node = {.upstream = ingest->addresses()}, .http = options.http};
  small.node.runtime.memory_budget = 2 * kMiB;
  edge = must(rs::start_edge(small));
  ASSERT_TRUE(eventually([&] { return metric_of(edge, "waiting_streams") == 1; }));
  EXPECT_ERROR(edge->check_health(), Errc::kNoMemory, "memory-budget");

  ASSERT_EQ(request(ingest->urls()[0], "DELETE", "/c0").status, 204);
  EXPECT_TRUE(ingest->check_health());
  EXPECT_TRUE(eventually([&] { return edge->check_health().has_value(); }));
}

TEST_F(HlsReports, AStreamThatOnlyWaitsForItsLastViewersMakesWayForALiveOne) {
  options.max_streams = 1;
  options.keep_for = 500ms;
  start();
  put("index.m3u8", playlist_of(0, 0, kPatient, 600) + kEnd);
  put("s0.ts", "zero");
  ASSERT_TRUE(eventually([&] { return ingest->check_health().has_value(); }));
  EXPECT_EQ(await("s0.ts"), "zero");
  EXPECT_EQ(upload("/other/s.ts", "x").status, 201);
}

class ThousandConnections : public testing::Test {
 protected:
  static constexpr std::size_t kCount = 1000;

  void SetUp() override {
    rlimit limit{};
    ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &limit), 0);
    if (limit.rlim_max < 4 * kCount) GTEST_SKIP() << "it needs a hard ulimit -n of 4,000";
    limit.rlim_cur = limit.rlim_max;
    ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &limit), 0);
  }

  /// The sanitizers keep what is freed, and shadow what is not.
  static void expect_growth_within([[maybe_unused]] const Node& node,
                                   [[maybe_unused]] std::size_t before,
                                   [[maybe_unused]] std::size_t bound) {
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    EXPECT_LT(node.process.resident_bytes(), before + bound);
#endif
  }

  std::list<Client> clients;
};

TEST_F(ThousandConnections, ThatStallInAnUploadStayWithinTheBoundAndKeepNobodyOut) {
  constexpr std::size_t kBudget = 32 * kMiB;
  const Node ingest = ingest_at(
      fresh_address("shm"), {"--memory-budget", std::to_string(kBudget), "--max-segment", "512k"});
  const std::size_t before = ingest.process.resident_bytes();
  const std::string body(512 * kKiB, 'x');
  for (std::size_t i = 0; i < kCount; ++i) {
    Client& client = clients.emplace_back(ingest.url);
    client.send_head("PUT", fmt::format("/stalled/s{}.ts", i),
                     fmt::format("Content-Length: {}\r\n", body.size()));
    ASSERT_TRUE(client.send(std::string_view(body).substr(1)));
  }
  ASSERT_TRUE(eventually([&] { return ingest.metric("uploads_refused_total") >= kCount - 16; }));
  EXPECT_LE(ingest.metric("unfinished_bytes"), kBudget / 4 + 2 * kMiB);
  expect_growth_within(ingest, before, kBudget / 4 + kCount * 300 * kKiB);
  ingest.put("s0.ts", body);
}

TEST_F(ThousandConnections, ThatStallInALongPlaylistStayWithinTheBoundAndKeepNobodyOut) {
  const Node ingest = ingest_at(fresh_address("shm"));
  const Node edge = edge_of(ingest);
  std::string playlist = "#EXTM3U\n" + kPatient;
  for (int i = 0; i < 100; ++i) {
    ingest.put(fmt::format("s{}.ts", i), "x");
    playlist += fmt::format("#EXTINF:1,{}\ns{}.ts\n", std::string(4000, 't'), i);
  }
  ingest.put("index.m3u8", playlist);
  ASSERT_TRUE(eventually([&] { return uris_in(edge.get("index.m3u8").body).size() == 100; }));
  const std::size_t before = edge.process.resident_bytes();
  for (std::size_t i = 0; i < kCount; ++i) {
    Client& client = clients.emplace_back(edge.url, true);
    client.send_head("GET", "/cam/index.m3u8");
    ASSERT_EQ(client.read_head().status, 200);
  }
  expect_growth_within(edge, before, 32 * kMiB + kCount * 100 * kKiB);
  EXPECT_EQ(uris_in(edge.get("index.m3u8").body).size(), 100U);
}

}  // namespace
}  // namespace rocket::test
