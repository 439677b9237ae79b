// The rocketstreams command, with ffmpeg at both ends, and with processes that stop and die.

#include <list>
#include <set>

#include "streams/command_fixture.h"
#include "support/credentials.h"
#include "support/http.h"

namespace rocket::test {
namespace {

using rocketnet::kKiB;
using rocketnet::kMiB;

/// ffmpeg writes the same four segments to `ingest` and to a folder, and then reads them from each.
void expect_same_frames(const Node& ingest, const std::vector<const Node*>& edges,
                        const Arguments& format, const Arguments& upload_flags = {},
                        const std::string& start = "index.m3u8") {
  const TempDir folder;
  Arguments both = encoder(ingest.url + "/cam/index.m3u8", 4,
                           format + upload_flags + Arguments{"-method", "PUT"});
  const Arguments local = encoder(folder.path("index.m3u8"), 4, format);
  both.insert(both.end(), std::ranges::find(local, "-c:v"), local.end());
  const Outcome published = run(both);
  ASSERT_EQ(published.status, 0) << published.errors;

  Arguments playlists{folder.path(start)};
  for (const Node* edge : edges) {
    const auto text = [&] {
      return edge->url.starts_with("https") ? fetch(edge->url + "/cam/index.m3u8").body
                                            : edge->get("index.m3u8").body;
    };
    ASSERT_TRUE(eventually([&] { return text() == read_file(folder.path("index.m3u8")); }))
        << text() << ingest.process.errors() << edge->process.errors();
    playlists.push_back(edge->url + "/cam/" + start);
  }
  const auto frames = frames_of(playlists);
  EXPECT_EQ(std::set(frames[0].begin(), frames[0].end()).size(), 20U);
  for (const Arguments& from_edge : frames) EXPECT_EQ(from_edge, frames[0]);
}

// Programs are slow to start in the emulated guest, so only the plain build runs these there.
#ifdef __SANITIZE_ADDRESS__
#define STREAMS_TEST_ON_REAL(Suite) ROCKET_TEST_ON(Suite, "shm", "tcp")
#else
#define STREAMS_TEST_ON_REAL ROCKET_TEST_ON_REAL
#endif

class LiveVideo : public TransportTest {};
STREAMS_TEST_ON_REAL(LiveVideo);

TEST_P(LiveVideo, FfmpegDecodesTheSameFramesFromEachOfTwoEdges) {
  Node ingest = ingest_at(fresh_address(), {"--keep-for", "1h"});  // The guest may be very slow.
  Node first = edge_of(ingest);
  Node second = edge_of(ingest);
  expect_same_frames(ingest, {&first, &second}, {});
  for (Node* node : {&first, &ingest, &second})
    EXPECT_EQ(node->process.terminate(), 0) << node->process.errors();
}

TEST(Ffmpeg, SendsFragmentedMp4WithAMasterOverHttpsWithTheSecretAndReadsItBehindARelay) {
  const TempDir folder;
  const Arguments secret{"--secret-file", folder.write("secret", "open-sesame-0123\n")};
  const Node ingest = ingest_at(fresh_address("tcp"), secret, "https");
  const Node relay = edge_of(ingest, secret + Arguments{"--listen", fresh_address("shm")}, "https");
  const Node edge = edge_of(relay, secret);
  expect_same_frames(
      ingest, {&relay, &edge},
      {"-hls_segment_type", "fmp4", "-master_pl_name", "master.m3u8", "-b:v", "50k"},
      {"-headers", "Authorization: Bearer " + password_of("open-sesame-0123") + "\r\n"},
      "master.m3u8");
}

TEST(Ffmpeg, SendsSubtitlesThatAMasterNames) {
  const TempDir folder;
  const Node ingest = ingest_at(fresh_address("shm"));
  const Node edge = edge_of(ingest);
  Arguments words = encoder(ingest.url + "/cam/index.m3u8", 2,
                            {"-c:s", "webvtt", "-var_stream_map", "v:0,s:0,sgroup:text",
                             "-master_pl_name", "master.m3u8", "-b:v", "50k", "-method", "PUT"});
  words.insert(std::ranges::find(words, "-c:v"),
               {"-i", folder.write("text.srt", "1\n00:00:00,100 --> 00:00:00,900\nhello\n")});
  const Outcome published = run(words);
  ASSERT_EQ(published.status, 0) << published.errors;
  ASSERT_TRUE(eventually([&] { return contains(edge.get("master.m3u8").body, "index_vtt.m3u8"); }))
      << ingest.process.errors();
  EXPECT_CONTAINS(edge.get(uris_in(edge.get("index_vtt.m3u8").body).at(0)).body, "hello");
}

TEST(Ffmpeg, ThatIsPlayingCarriesOnAcrossARestartOfTheEncoder) {
  const Node ingest = ingest_at(fresh_address("shm"));
  const Node edge = edge_of(ingest);
  const auto publish = [&](int seconds, const Arguments& flags) {
    return run(encoder(ingest.url + "/cam/index.m3u8", seconds,
                       flags + Arguments{"-method", "PUT"}))
        .status;
  };
  ASSERT_EQ(publish(3, {"-hls_flags", "omit_endlist"}), 0);
  ASSERT_TRUE(eventually([&] { return uris_in(edge.get("index.m3u8").body).size() == 3; }));
  const double served = edge.metric("requests_total");
  Process player(kFfmpeg + Arguments{"-i", edge.url + "/cam/index.m3u8", "-fps_mode", "passthrough",
                                     "-f", "framemd5", "-"});
  ASSERT_TRUE(eventually([&] { return edge.metric("requests_total") >= served + 5; }));
  ASSERT_EQ(publish(2, {}), 0);
  ASSERT_EQ(player.wait(), 0) << player.errors();
  EXPECT_EQ(uris_in("#EXTM3U\n" + player.output()).size(), 25U) << player.errors();
}

/// Any piece of it shows which segment it belongs to.
std::string numbered(int number, std::size_t bytes) {
  return std::string(bytes, static_cast<char>(number));
}

void publish_numbered(const Node& ingest, int number, std::size_t bytes) {
  ingest.put(fmt::format("s{}.ts", number), numbered(number, bytes));
  // With no duration, none need stay on account of that.
  ingest.put("index.m3u8", playlist_of(std::max(0, number - 2), number, {}, 0));
}

void await_segment(const Node& edge, int number) {
  ASSERT_TRUE(eventually([&] {
    return contains(edge.get("index.m3u8").body, fmt::format("s{}.ts", number));
  })) << edge.process.errors();
}

TEST(Overload, AViewerThatStallsIsCutOffWhetherItReadsTheRingOrACopy) {
  // More than the sockets between hold.
  const std::string buffers = read_file("/proc/sys/net/ipv4/tcp_wmem");
  const std::size_t bytes = std::stoul(buffers.substr(buffers.rfind('\t'))) + 2 * kMiB;
  const std::string ring = std::to_string(3 * bytes);
  const Node ingest =
      ingest_at(fresh_address("shm"), {"--max-ring", ring, "--max-segment", std::to_string(bytes)});
  const Node edge = edge_of(ingest);
  publish_numbered(ingest, 0, bytes);
  await_segment(edge, 0);
  std::list<std::pair<Client, Response>> viewers;
  for (int i = 0; i < 4; ++i) {
    auto& [client, head] = viewers.emplace_back(Client(edge.url, true), Response());
    client.send_head("GET", "/cam/s0.ts");
    head = client.read_head();
    ASSERT_EQ(head.status, 200);
  }
  EXPECT_GE(edge.metric("cache_bytes"), bytes);
  for (int i = 1; i < 6; ++i) publish_numbered(ingest, i, bytes);
  ASSERT_TRUE(eventually([&] { return edge.metric("viewers_cut_total") >= 2; }));
  for (auto& [client, head] : viewers) {
    const Response got = client.read_body(head);
    EXPECT_FALSE(got.is_complete);
    EXPECT_TRUE(got.body == numbered(0, got.body.size()));
  }
  EXPECT_EQ(edge.metric("viewers_cut_total"), 4);
  EXPECT_TRUE(eventually([&] { return edge.metric("cache_bytes") == 0; }));
}

class Flood : public TransportTest {};
ROCKET_TEST_ON(Flood, "shm", "tcp");

TEST_P(Flood, NoViewerGetsAByteOfAnotherSegment) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "readers race with the ring's writer by design";
#endif
  constexpr std::size_t kBytes = 400 * kKiB;
  const Node ingest = ingest_at(fresh_address(), {"--max-ring", "1M", "--max-segment", "400k"});
  Node edge = edge_of(ingest);
  std::atomic<int> whole = 0;
  std::atomic<int> failed = 0;
  std::atomic<int> mixed = 0;
  const auto watch = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (const std::string& uri : uris_in(edge.get("index.m3u8").body)) {
        const Response got = edge.get(uri);
        ++(got.status == 200 && got.is_complete ? whole : failed);
        if (got.status == 200 && got.body != numbered(std::stoi(uri.substr(1)), got.body.size()))
          ++mixed;
      }
    }
  };
  std::vector<std::jthread> viewers;
  for (int i = 0; i < 6; ++i) viewers.emplace_back(watch);
  int number = 0;
  EXPECT_TRUE(eventually([&] {
    for (int i = 0; i < 20; ++i) publish_numbered(ingest, number++, kBytes);
    return whole >= 300 && failed >= 100;
  })) << whole
      << " whole, " << failed << " failed";
  viewers.clear();
  EXPECT_EQ(mixed, 0);
  EXPECT_EQ(edge.process.terminate(), 0);
}

class Outage : public TransportTest {};
STREAMS_TEST_ON_REAL(Outage);

TEST_P(Outage, AStoppedOrKilledEdgeHoldsNobodyUpAndEveryNodeResumes) {
  const std::size_t bytes = scheme() == "rdma" ? 30 * kKiB : 500 * kKiB;
  std::optional<Node> ingest(
      std::in_place, Arguments{"ingest", "--listen", lasting_address(), "--segments", "5"}, "http");
  const Node lively = edge_of(*ingest);
  Node victim = edge_of(*ingest);
  int number = 0;
  const auto publish = [&](int count) {
    for (int i = 0; i < count; ++i, ++number) {
      publish_numbered(*ingest, number, bytes);
      await_segment(lively, number);
    }
  };
  publish(1);
  await_segment(victim, 0);
  victim.process.stop();
  publish(30);
  victim.process.resume();
  await_segment(victim, number - 1);
  victim.process.kill();
  publish(3);
  EXPECT_EQ(lively.metric("chunks_missed_total"), 0);

  const Node restarted = edge_of(*ingest);
  EXPECT_TRUE(eventually([&] {
    return restarted.get("index.m3u8").body == playlist_of(number - 3, number - 1, {}, 0);
  }));

  const std::string address = ingest->address;
  ingest.reset();
  EXPECT_TRUE(eventually([&] { return request(lively.metrics, "GET", "/health").status == 503; }));
  ingest.emplace(Arguments{"ingest", "--listen", address}, "http");
  publish(1);
  EXPECT_CONTAINS(lively.get("index.m3u8").body, fmt::format("MEDIA-SEQUENCE:{}\n", number - 3));
}

TEST(EndedStream, GivesItsMemoryBackOnEveryNode) {
  const Node ingest = ingest_at(fresh_address("tcp"), {"--keep-for", "1s"});
  const Node relay = edge_of(ingest, {"--listen", fresh_address("shm")});
  const Node edge = edge_of(relay);
  {
    Client holder(ingest.url);  // The stream cannot end while this upload is under way.
    holder.send_head("PUT", "/cam/held", kChunked);
    for (int i = 0; i < 8; ++i) publish_numbered(ingest, i, kMiB);
    ingest.put("index.m3u8", playlist_of(5, 7, {}, 0) + "#EXT-X-ENDLIST\n");
    await_segment(edge, 7);
    for (int i = 0; i < 3; ++i) EXPECT_EQ(edge.get("s7.ts").status, 200);
    EXPECT_GT(edge.metric("cache_bytes"), 0);
    for (const Node* node : {&ingest, &relay, &edge}) EXPECT_GT(node->shared_bytes(), 3 * kMiB);
  }
  for (const Node* node : {&ingest, &relay, &edge}) {
    EXPECT_TRUE(eventually([&] {
      return node->shared_bytes() < 3 * kMiB && node->metric("streams") == 0;
    })) << node->shared_bytes();
  }
  EXPECT_EQ(edge.metric("cache_bytes"), 0);
}

TEST(ResetConnection, LosesNoUploadThatArrivedWhole) {
  Node ingest = ingest_at(fresh_address("shm"));
  const Node edge = edge_of(ingest);
  ingest.process.stop();  // So that the reset is there before any request is read.
  Client client(ingest.url);
  const std::string playlist = playlist_of(0, 1) + "#EXT-X-ENDLIST\n";
  for (const auto& [file, body] : std::vector<std::pair<std::string, std::string>>{
           {"s0.ts", numbered(0, 5000)}, {"s1.ts", numbered(1, 5000)}, {"index.m3u8", playlist}}) {
    client.send_head("PUT", "/cam/" + file, kChunked);
    client.send_chunk(body);
    client.send_chunk({});
  }
  client.send_head("PUT", "/cam/cut.ts", kChunked);
  client.send_chunk("some of it");
  client.reset();
  ingest.process.resume();
  ASSERT_TRUE(eventually([&] { return edge.get("index.m3u8").body == playlist; }));
  EXPECT_EQ(edge.get("s1.ts").body, numbered(1, 5000));
  EXPECT_TRUE(eventually([&] { return ingest.metric("uploads_cut_total") == 1; }));
  EXPECT_EQ(edge.get("cut.ts").status, 404);
}

TEST(StreamsCommand, SaysWhatIsMissingOrCannotWork) {
  const Arguments ingest{"ingest", "--http", "127.0.0.1:0", "--listen", fresh_address("shm")};
  const Arguments edge{"edge", fresh_address("shm"), "--http", "127.0.0.1:0"};
  for (const auto& [words, remedy] : std::vector<std::pair<Arguments, std::string>>{
           {{"ingest", "--http", "127.0.0.1:0"}, "--listen"},
           {{"edge", fresh_address("shm")}, "--http"},
           {ingest + Arguments{"--memory-budget", "512"}, "memory-budget"},
           {ingest + Arguments{"--max-ring", "128", "--max-segment", "32"}, "max-ring"},
           {ingest + Arguments{"--max-segment", "32"}, "max-segment"},
           {ingest + Arguments{"--keep-for", "0s"}, "keep-for"},
           {ingest + Arguments{"--http-timeout", "0s"}, "http-timeout"},
           {edge + Arguments{"--memory-budget", "512"}, "memory-budget"},
           {edge + Arguments{"--inbound", "cam/index.m3u8"}, "cannot name a stream"},
           {{"edge", "localhost", "--http", "127.0.0.1:0"}, "tcp://"},
           {{"edge", fresh_address("shm"), "--http", "https://127.0.0.1:0"}, "--tls-cert"}}) {
    Process server(Arguments{command("rocketstreams")} + words);
    ASSERT_TRUE(eventually(
        [&] { return !server.running() || contains(server.errors(), "listening on http"); }));
    EXPECT_EQ(server.running() ? 0 : server.wait(), 2) << remedy;
    EXPECT_CONTAINS(server.errors(), remedy);
  }
}

}  // namespace
}  // namespace rocket::test
