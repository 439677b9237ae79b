// What an edge serves of one encoder's uploads, and what an ingest node refuses.

#include <array>
#include <cstring>

#include "streams/hls_fixture.h"
#include "support/credentials.h"

namespace rocket::test {
namespace {

TEST_F(Hls, ServesWhatWasUploadedWithTheHeadersThatPlayersAndCachesNeed) {
  segment_bytes = 200 * kKiB;
  start();
  put_segment(0);
  EXPECT_EQ(await("index.m3u8"), playlist_of(0, 0));
  EXPECT_EQ(get("index.m3u8").headers["content-type"], "application/vnd.apple.mpegurl");
  EXPECT_EQ(get("index.m3u8").headers["cache-control"], "no-cache");

  const std::string bytes = content(0);
  for (int viewer = 0; viewer < 3; ++viewer) {  // From the ring, and then from a copy.
    EXPECT_EQ(metric_of(edge, "cache_bytes") > 0, viewer == 2);
    EXPECT_TRUE(get("s0.ts").body == bytes);
    Response part = get("s0.ts", "Range: bytes=1000-100999\r\n");
    EXPECT_EQ(part.status, 206);
    EXPECT_EQ(part.headers["content-range"], "bytes 1000-100999/204800");
    EXPECT_TRUE(part.body == bytes.substr(1000, 100000));
  }
  EXPECT_EQ(get("s0.ts", "Range: bytes=-5\r\n").body, bytes.substr(bytes.size() - 5));
  EXPECT_EQ(get("s0.ts", "Range: BYTES=204799-99999999999999999999\r\n").body,
            bytes.substr(204799));
  EXPECT_EQ(get("s0.ts", "Range: bytes=204800-\r\n").status, 416);
  for (const char* whole : {"bytes=0-1,4-5\r\n", "bytes=5-1\r\n", "bytes=-\r\n",
                            "bytes=0-1\r\nIf-Range: \"old\"\r\n"}) {
    EXPECT_EQ(get("s0.ts", std::string("Range: ") + whole).status, 200) << whole;
  }

  Client kept(edge->urls()[0]);
  kept.send_head("HEAD", "/cam/s0.ts");
  Response head = kept.read_head();
  EXPECT_EQ(head.headers["content-length"], "204800");
  EXPECT_EQ(head.headers["content-type"], "video/mp2t");
  EXPECT_EQ(head.headers["cache-control"], "public, max-age=10");
  kept.send_head("GET", "/cam/s0.ts", "If-None-Match: " + head.headers["etag"] + "\r\n");
  EXPECT_EQ(kept.read().status, 304);
  kept.send_head("OPTIONS", "/cam/s0.ts");
  EXPECT_CONTAINS(kept.read().headers["access-control-allow-headers"], "Range");
  for (const char* path : {"/cam/s0.ts", "/cam/s1.ts", "/none/s0.ts"}) {
    kept.send_head("GET", path);
    EXPECT_EQ(kept.read().headers["access-control-allow-origin"], "*") << path;
  }

  (void)get("index.m3u8", "User-Agent: another\r\n");
  EXPECT_CONTAINS(listing(), R"("name":"cam","playlist":"index.m3u8","bits_per_second":1638400,)");
  EXPECT_GE(metric_of(edge, R"(viewers{stream="cam"})"), 1);
  EXPECT_EQ(request(ingest->urls()[0], "DELETE", "/cam/s0.ts").status, 204);
  EXPECT_TRUE(eventually([&] { return get("s0.ts").status == 404; }));
  EXPECT_EQ(get("index.m3u8").status, 404);
}

TEST_F(Hls, APlaylistWaitsForItsSegmentsAndAMasterForItsPlaylists) {
  start();
  put("master.m3u8", master_of({"v0/index.m3u8"}));
  put("v0/index.m3u8", playlist_of(0, 2, kPatient) + "#EXT-X-ENDLIST\n");
  put("v0/s1.ts", "one");
  catch_up();
  EXPECT_EQ(get("v0/index.m3u8").status, 404);
  EXPECT_EQ(get("master.m3u8").status, 404);

  Client slow(ingest->urls()[0]);
  slow.send_head("PUT", "/cam/v0/s2.ts", kChunked);
  slow.send_chunk("half of ");
  put("v0/s0.ts", "zero");
  const std::string early = await("v0/index.m3u8");
  EXPECT_EQ(uris_in(early), (Lines{"s0.ts", "s1.ts"}));
  EXPECT_FALSE(contains(early, "ENDLIST"));
  EXPECT_EQ(get("master.m3u8").status, 200);
  EXPECT_EQ(get("v0/s2.ts").status, 404);

  slow.send_chunk("two");
  slow.send_chunk({});
  EXPECT_EQ(uris_in(await("v0/index.m3u8", "ENDLIST")).size(), 3U);
  EXPECT_EQ(get("v0/s2.ts").body, "half of two");
}

TEST_F(Hls, AnUploadThatIsCutOffIsNeverServedAndTheStreamGoesOn) {
  start();
  put_segment(0);
  for (const std::string_view framing : {kChunked, std::string_view("Content-Length: 2000\r\n")}) {
    Client cut(ingest->urls()[0]);
    cut.send_head("PUT", "/cam/s1.ts", framing);
    cut.send_chunk("some of it");
  }
  ASSERT_TRUE(eventually([&] { return metric_of(ingest, "uploads_cut_total") == 2; }));
  put_segment(2);
  const std::string playlist = await("index.m3u8", "s2.ts");
  EXPECT_CONTAINS(playlist, "s0.ts\n#EXT-X-DISCONTINUITY\n#EXTINF:1.000000,\ns2.ts\n");
  EXPECT_EQ(get("s1.ts").status, 404);
  EXPECT_EQ(get("s0.ts").body, content(0));
}

TEST_F(Hls, ARestartedEncoderCarriesOnTheNumbersUnderNewAddresses) {
  start();
  const std::string map = "#EXT-X-MAP:URI=\"init.mp4\"\n";
  put("init.mp4", "first");
  for (int i = 0; i < 5; ++i) put_segment(i, 0, map);
  put("init.mp4", "first");
  put("index.m3u8", playlist_of(0, 0, map));  // It overtakes its segment.
  put("s0.ts", content(0, 1));
  put_segment(1, 1, map);
  std::string playlist = await("index.m3u8", "s1.ts?upload=");
  EXPECT_CONTAINS(playlist,
                  "SEQUENCE:4\n" + map + "#EXTINF:1.000000,\ns4.ts\n#EXT-X-DISCONTINUITY\n");
  const std::string versioned = uris_in(playlist).at(1);
  Response fresh = get(versioned);
  EXPECT_EQ(fresh.body, content(0, 1));
  EXPECT_CONTAINS(fresh.headers["cache-control"], "immutable");

  put("init.mp4", "second");
  put_segment(0, 2, map);
  playlist = await("index.m3u8", "init.mp4?upload=");
  EXPECT_CONTAINS(playlist, "MEDIA-SEQUENCE:5\n");
  EXPECT_EQ(bytes_at(quoted_uris_in(playlist).at(0)), "first");
  EXPECT_EQ(bytes_at(quoted_uris_in(playlist).at(1)), "second");
  EXPECT_EQ(bytes_at(uris_in(playlist).back()), content(0, 2));
  EXPECT_EQ(bytes_at(versioned), content(0, 1));
  EXPECT_EQ(bytes_at("s0.ts?v=1"), content(0));

  put("index.m3u8", playlist_of(0, 0, map) + "#EXT-X-ENDLIST\n");
  await("index.m3u8", "ENDLIST");
  put_segment(0, 3, map);
  playlist = await("index.m3u8", "MEDIA-SEQUENCE:8\n");
  EXPECT_FALSE(contains(playlist, "ENDLIST"));
  EXPECT_EQ(get(uris_in(playlist).at(0)).body, content(0, 3));
}

// ffmpeg awaits no answer, so a node that was held up finds several uploads, and takes them in any
// order.
TEST_F(Hls, ARestartedEncoderLosesNothingInWhateverOrderItsUploadsAreTaken) {
  const std::array<std::pair<std::string, std::string>, 4> uploads{
      {{"s0.ts", content(0, 1)},
       {"index.m3u8", playlist_of(0, 0, kPatient)},
       {"s1.ts", content(1, 1)},
       {"index.m3u8", playlist_of(0, 1, kPatient) + "#EXT-X-ENDLIST\n"}}};
  std::array<std::size_t, 4> order{0, 1, 2, 3};
  do {
    SCOPED_TRACE(testing::PrintToString(order));
    options.node.listen = {fresh_address("shm")};
    edge.reset();
    start();
    for (int i = 0; i < 3; ++i) put_segment(i, 0, kPatient);
    for (const std::size_t i : order) put(uploads.at(i).first, uploads.at(i).second);
    const Lines uris = uris_in(await("index.m3u8", "ENDLIST"));
    ASSERT_EQ(uris.size(), 3U);
    ASSERT_EQ(get(uris[1]).body, content(0, 1));
    ASSERT_EQ(get(uris[2]).body, content(1, 1));
  } while (std::ranges::next_permutation(order).found);
}

TEST_F(Hls, AnOvertakenPlaylistWhoseSegmentsWereNeverListedIsNoRestart) {
  // The later playlist is the first to be taken, or it follows one that ends before a gap.
  for (const int first : {0, 1}) {
    SCOPED_TRACE(first);
    options.node.listen = {fresh_address("shm")};
    edge.reset();
    start();
    if (first > 0) put_segment(0, 0, kPatient);
    put("s3.ts", content(3));
    put("index.m3u8", playlist_of(3, 5, kPatient) + kEnd);
    put("s2.ts", content(2));
    put("index.m3u8", playlist_of(first, 2, kPatient));
    put("s4.ts", content(4));
    put("s5.ts", content(5));
    EXPECT_EQ(uris_in(await("index.m3u8", "ENDLIST")), (Lines{"s3.ts", "s4.ts", "s5.ts"}));
  }
}

TEST_F(Hls, ASegmentThatTheOldEncoderNeverNamedIsNotTakenForTheNewOnes) {
  start();
  put_segment(0, 0, kPatient);
  put("s1.ts", content(1));
  put("s0.ts", content(0, 1));
  put("index.m3u8", playlist_of(0, 1, kPatient));
  EXPECT_FALSE(contains(await("index.m3u8", "s0.ts?upload="), "s1.ts"));
  put("s1.ts", content(1, 1));
  EXPECT_EQ(get(uris_in(await("index.m3u8", "s1.ts")).back()).body, content(1, 1));
}

TEST_F(Hls, ALateEdgeBehindARelayPlaysAtOnceWithAnInitSegmentThatLeftTheRingLongAgo) {
  options.segments = 5;
  segment_bytes = 50 * kKiB;
  start();
  put("init.mp4", "init");
  segment_seconds = 0;  // None need stay on account of its duration.
  for (int i = 0; i < 30; ++i) put_segment(i, 0, "#EXT-X-MAP:URI=\"init.mp4\"\n");
  EXPECT_LT(metric_of(ingest, "ring_bytes"), 30 * 50 * kKiB);
  const Server relay = follow(ingest->addresses(), {fresh_address("tcp")});
  edge = follow(relay->addresses());
  await("index.m3u8", "s27.ts\n#EXTINF:0.000000,\ns28.ts\n#EXTINF:0.000000,\ns29.ts\n");
  EXPECT_EQ(get("init.mp4").body, "init");
  for (int i = 25; i < 30; ++i) EXPECT_TRUE(await(fmt::format("s{}.ts", i)) == content(i)) << i;
  EXPECT_EQ(get("s24.ts").status, 404);
}

TEST_F(Hls, AKeyOutlivesTheRingAndASegmentThatIsRenumberedKeepsItsIv) {
  options.segments = 3;
  start();
  const std::string key = "#EXT-X-KEY:METHOD=AES-128,URI=\"key\"";
  put("key", "0123456789abcdef");
  for (int i = 0; i < 8; ++i) put_segment(i, 0, key + "\n");
  put("s10.ts", "ten");
  put("index.m3u8", playlist_of(10, 10, key + "\n"));
  EXPECT_CONTAINS(await("index.m3u8", "s10.ts"),
                  "s7.ts\n#EXT-X-DISCONTINUITY\n" + key + ",IV=0x" + std::string(31, '0') + "a\n");
  EXPECT_EQ(get("key").body, "0123456789abcdef");

  put("key", "fedcba9876543210");
  put("s11.ts", "eleven");
  put("index.m3u8", playlist_of(10, 11, key + "\n"));
  const Lines keys = quoted_uris_in(await("index.m3u8", "key?upload="));
  EXPECT_EQ(bytes_at(keys.front()), "0123456789abcdef");
  EXPECT_EQ(request(ingest->urls()[0], "DELETE", "/cam/s11.ts").status, 204);
  catch_up();
  EXPECT_EQ(bytes_at(keys.back()), "fedcba9876543210") << "the next segment will need it";
}

TEST_F(Hls, AnEncoderThatComesBackWithoutAnInitSegmentIsNotPlayedWithTheOldOne) {
  start();
  put("init.mp4", "init");
  for (int i = 0; i < 5; ++i) put_segment(i, 0, "#EXT-X-MAP:URI=\"init.mp4\"\n");
  put_segment(0, 1);
  EXPECT_FALSE(contains(await("index.m3u8", "s0.ts?upload="), "EXT-X-MAP"));
}

TEST_F(Hls, TheLogNamesAFileThatAPlaylistWaitsForAndALateInitSegmentStartsIt) {
  const LogCapture log;
  start();
  ASSERT_EQ(upload("/other/index.m3u8", playlist_of(0, 0)).status, 201);
  put_segment(0, 0, "#EXT-X-MAP:URI=\"init.mp4\"\n");
  const std::string warning = "/cam/index.m3u8 names \"init.mp4\"";
  EXPECT_TRUE(eventually([&] {
    return log.has(warning) && log.has("/other/index.m3u8 names \"s0.ts\"");
  })) << log.text();
  EXPECT_EQ(get("index.m3u8").status, 404);
  idle_for(300ms);
  EXPECT_EQ(log.text().find(warning), log.text().rfind(warning));
  put("init.mp4", "init");
  await("index.m3u8", "s0.ts");
}

TEST_F(Hls, WhatAnEncoderLeavesBehindGoes) {
  options.keep_for = 100ms;
  start();
  const Client holder = hold_stream();
  put("abandoned/s0.ts", "beside");
  put("abandoned/index.m3u8", playlist_of(0, 0, kBrief, 0.01));
  put("stray.ts", "stray");
  await("stray.ts");
  int number = 0;
  EXPECT_TRUE(eventually([&] {
    put_segment(number++, 0, kBrief);
    idle_for(20ms);
    return std::ranges::all_of(Lines{"abandoned/index.m3u8", "abandoned/s0.ts", "stray.ts"},
                               [&](const std::string& gone) { return get(gone).status == 404; });
  }));
  put("abandoned/s1.ts", "beside");
  put("abandoned/index.m3u8", playlist_of(0, 1, kBrief));
  EXPECT_EQ(sequence_of(await("abandoned/index.m3u8", "s1.ts")), 1U);
}

TEST_F(Hls, AFileThatLingersDoesNotInflateTheRings) {
  options.segments = 3;
  segment_bytes = 40 * kKiB;
  start();
  put("poster.jpg", "poster");
  for (int i = 0; i < 110; ++i) {
    if (i >= 100 && i < 103) segment_bytes += segment_bytes / 2;
    put(fmt::format("s{}.ts", i), std::string(segment_bytes, 'x'));
    put("index.m3u8", playlist_of(std::max(0, i - 2), i, {}, 0));
  }
  EXPECT_LT(metric_of(ingest, "ring_bytes"), 4 * kMiB) << "less than has gone through them";
}

TEST_F(Hls, AnEdgeThatMissesASegmentNeverNamesIt) {
  ingest = must(rs::start_ingest(options));
  rs::RsManager lossy(rs::RsOptions{.listen = {fresh_address("shm")}});
  const rs::RsId copy = must(lossy.create_stream("cam"));
  edge = follow(lossy.addresses());
  const std::string lost = content(1);
  rs::RsManager tap(rs::RsOptions{.upstream = ingest->addresses(), .inbound = {"cam"}});
  tap.inbound_callback([&](const rs::RsChunk& chunk) {
    if (std::string_view(static_cast<const char*>(chunk.data), chunk.size).starts_with(lost))
      return;
    const rs::RsChunk room = must(lossy.allocate_chunk(copy, chunk.size));
    std::memcpy(room.data, chunk.data, chunk.size);
    must(lossy.disseminate_chunk(room, chunk.size));
  });
  put_segment(0);
  put_segment(1);
  put("index.m3u8", playlist_of(0, 1) + "#EXT-X-ENDLIST\n");
  catch_up();
  EXPECT_EQ(get("index.m3u8").body, playlist_of(0, 0));
}

TEST_F(Hls, TheRingGrowsWithTheBitRateAndAtItsLimitTheWindowShrinks) {
  options.max_segment_bytes = 512 * kKiB;
  options.max_ring_bytes = 2 * kMiB;
  start();
  std::vector<std::string> sent;
  for (int i = 0; i < 30; ++i) {
    segment_bytes = std::min<std::size_t>(400 * kKiB, 1000 << (i / 2));
    put(fmt::format("s{}.ts", i), sent.emplace_back(content(i)));
    put("index.m3u8", playlist_of(0, i));
    const Lines uris = uris_in(await("index.m3u8", fmt::format("s{}.ts", i)));
    if (i == 17) await("index.m3u8", "s0.ts");
    EXPECT_TRUE(get(uris.front()).body == sent.at(std::stoi(uris.front().substr(1)))) << i;
  }
  EXPECT_EQ(uris_in(get("index.m3u8").body), (Lines{"s27.ts", "s28.ts", "s29.ts"}));
  EXPECT_EQ(metric_of(ingest, "ring_bytes"), 2 * kMiB);
}

TEST_F(Hls, APlaylistAsPeopleSaveItMeansTheSameAndABadOneIsExplained) {
  start();
  put("a/s0.ts", "zero");
  put("b/INDEX.M3U8",
      "\xEF\xBB\xBF#EXTM3U\r\n\r\n# a note\r\n#EXT-X-TARGETDURATION: 1 \r\n"
      "#EXT-X-PLAYLIST-TYPE:EVENT\r\n#EXTINF:1,\r\n ../a/s0.ts ");
  EXPECT_EQ(
      await("b/INDEX.M3U8"),
      "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXT-X-PLAYLIST-TYPE:EVENT\n"
      "#EXTINF:1,\n../a/s0.ts\n");
  put("master.m3u8", "\xEF\xBB\xBF" + master_of({"b/INDEX.M3U8\r"}));
  EXPECT_EQ(await("master.m3u8"), master_of({"b/INDEX.M3U8"}));
  for (const auto& [text, cause] : std::map<std::string, std::string>{
           {"<html>", "#EXTM3U"},
           {"#EXTM3U\ns0.ts", "line 2"},
           {"#EXTM3U\r#EXTINF:1,\rs0.ts\r", "CR LF"},
           {"#EXTM3U\n#EXTINF:nan,\ns0.ts", "number"},
           {"#EXTM3U\n#EXT-X-MEDIA-SEQUENCE:18446744073709551615", "number"},
           {"#EXTM3U\n#EXT-X-BYTERANGE:-1@0", "number"},
           {"#EXTM3U\n#EXTINF:1,\n../other/s0.ts", "outside its stream"},
           {"#EXTM3U\n#EXT-X-DEFINE:NAME=\"a\",VALUE=\"b\"", "variables"},
           {"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1", "needs a URI"},
           {"#EXTM3U\n#EXT" + std::string(17000, 'x'), "16 KiB"}}) {
    const Response refusal = upload("/cam/bad.m3u8", text);
    EXPECT_EQ(refusal.status, 400);
    EXPECT_CONTAINS(refusal.body, cause);
  }
}

TEST_F(Hls, RefusesBadNamesOversizedSegmentsAndTooManyStreams) {
  options.max_streams = 2;
  options.max_segment_bytes = 100 * kKiB;
  start();
  for (const std::string& path :
       Lines{"/", "/cam", "/cam/", "/../x.ts", "/cam/../x.ts", "/cam/%2e%2e/x.ts",
             "/cam/..%2Fother/x.ts", "/cam/x%00.ts", "/" + std::string(201, 'x') + "/x.ts",
             "/cam/" + std::string(2044, 'x')}) {
    const Response refusal = upload(path, "x");
    EXPECT_EQ(refusal.status, 400) << path;
    EXPECT_FALSE(contains(refusal.body, "<"));
  }
  EXPECT_EQ(request(edge->urls()[0], "GET", "/cam/../<b>").status, 400);
  put(std::string(2043, 'x'), std::string(100 * kKiB, 'x'));

  EXPECT_CONTAINS(upload("/big/s.ts", std::string(100 * kKiB + 1, 'x')).body, "max-segment");
  Client boastful(ingest->urls()[0]);
  boastful.send_head("PUT", "/big/s.ts", "Content-Length: 1099511627776\r\n");
  EXPECT_EQ(boastful.read().status, 413);
  Client endless(ingest->urls()[0]);
  endless.send_head("PUT", "/big/s.ts", kChunked);
  int mebibytes = 0;
  while (mebibytes < 200 && endless.send_chunk(std::string(kMiB, 'x'))) ++mebibytes;
  EXPECT_LT(mebibytes, 200);

  EXPECT_EQ(upload("/second/s.ts", "x").status, 201) << "what was refused holds no place";
  const Response third = upload("/third/s.ts", "x");
  EXPECT_EQ(third.status, 503);
  EXPECT_CONTAINS(third.body, "max-streams");
  EXPECT_EQ(request(ingest->urls()[0], "DELETE", "/second").status, 204);
  EXPECT_EQ(upload("/third/s.ts", "x").status, 201);
  EXPECT_EQ(request(edge->urls()[0], "PUT", "/cam/s.ts", {}, "x").status, 405);
}

TEST_F(Hls, TakesAPostButNotFromAWebPageNorABodyOfUnknownLength) {
  start();
  const std::string url = ingest->urls()[0];
  EXPECT_EQ(request(url, "POST", "/cam/s.ts", "Origin: null\r\n", "page").status, 400);
  Client vague(url);
  vague.send_head("PUT", "/cam/s.ts");
  EXPECT_CONTAINS(vague.read().body, "Content-Length");
  EXPECT_EQ(metric_of(ingest, "streams"), 0);
  EXPECT_EQ(request(url, "POST", "/cam/s.ts", {}, "encoder").status, 201);
  EXPECT_EQ(await("s.ts"), "encoder");
}

TEST_F(Hls, AnUploadThatFallsSilentIsDroppedAndItsStreamReleased) {
  options.http.timeout = 1s;
  start();
  Client silent(ingest->urls()[0]);
  silent.send_head("PUT", "/cam/s0.ts", kChunked);
  silent.send_chunk("some of it");
  EXPECT_EQ(silent.read().status, 0);
  EXPECT_TRUE(eventually([&] {
    return metric_of(ingest, "uploads_cut_total") == 1 && metric_of(ingest, "streams") == 0;
  }));
}

TEST_F(Hls, AnEdgeTakesTheStreamsThatItNamesAsFarAsItsMemoryGoes) {
  const LogCapture log;
  ingest = must(rs::start_ingest(options));
  rs::EdgeOptions choosy{.node = {.upstream = ingest->addresses(), .inbound = {"first", "cam"}},
                         .http = options.http};
  ASSERT_EQ(upload("/unasked/s.ts", "x").status, 201);
  choosy.node.runtime.memory_budget = static_cast<std::size_t>(metric_of(ingest, "ring_bytes"));
  edge = must(rs::start_edge(choosy));
  ASSERT_EQ(upload("/first/s.ts", "x").status, 201);
  ASSERT_TRUE(
      eventually([&] { return request(edge->urls()[0], "GET", "/first/s.ts").status == 200; }));
  put_segment(0);
  ASSERT_TRUE(eventually([&] { return log.has("\"cam\" waits for"); })) << log.text();
  ASSERT_EQ(request(ingest->urls()[0], "DELETE", "/first").status, 204);
  EXPECT_EQ(await("index.m3u8"), playlist_of(0, 0));
  EXPECT_FALSE(log.has("unasked"));
}

TEST_F(Hls, TheMetricsCountWhatHappened) {
  start();
  put_segment(0);
  const auto uploaded = static_cast<double>(segment_bytes + playlist_of(0, 0).size());
  EXPECT_EQ(upload("/cam/../s.ts", "x").status, 400);
  ASSERT_TRUE(
      eventually([&] { return metric_of(edge, R"(bits_per_second{stream="cam"})") == 16000; }));
  for (const char* viewer : {"a", "b", "a"}) (void)get(std::string("index.m3u8?viewer=") + viewer);
  EXPECT_EQ(get("s1.ts").status, 404);
  ASSERT_TRUE(eventually([&] { return metric_of(ingest, "downstream_nodes") == 1; }));
  using Figures = std::map<std::string, double>;
  for (const auto& [name, value] : Figures{{"streams", 1},
                                           {"uploads_total", 2},
                                           {"uploaded_bytes_total", uploaded},
                                           {"uploads_refused_total", 1},
                                           {R"(bits_per_second{stream="cam"})", 16000}}) {
    EXPECT_EQ(metric_of(ingest, name), value) << name;
  }
  for (const auto& [name, value] : Figures{{R"(viewers{stream="cam"})", 2},
                                           {"streams", 1},
                                           {"upstream_nodes", 1},
                                           {"received_bytes_total", 2000},
                                           {"requests_total", 4},
                                           {"not_found_total", 1},
                                           {"served_bytes_total", 3 * playlist_of(0, 0).size()}}) {
    EXPECT_EQ(metric_of(edge, name), value) << name;
  }
  const double lag = metric_of(edge, R"(lag_seconds{stream="cam"})");
  EXPECT_TRUE(lag > 0 && lag < 60) << lag;
}

TEST_F(Hls, UploadsNeedAPasswordAndBeyondLoopbackThereMustBeASecret) {
  options.http.addresses = {"0.0.0.0:0"};
  EXPECT_ERROR(rs::start_ingest(options), Errc::kDenied, "secret");
  options.http.addresses = {"127.0.0.1:0"};
  options.node.runtime.network.secret = "open-sesame-0123";
  ingest = must(rs::start_ingest(options));
  EXPECT_EQ(upload("/cam/s.ts", "x").status, 401);
  EXPECT_EQ(upload("/cam/s.ts", "x", "Authorization: Bearer open-sesame-0123\r\n").status, 401);
  EXPECT_EQ(metric_of(ingest, "streams"), 0);
  const std::string password = password_of(options.node.runtime.network.secret);
  EXPECT_EQ(upload("/cam/s.ts", "x", "Authorization: Bearer " + password + "\r\n").status, 201);
  EXPECT_EQ(request(ingest->urls()[0], "DELETE", "/cam/s.ts").status, 401);
}

TEST_F(Hls, MarkupInAStreamsNameOrInThePlayersAddressStaysOutOfThePage) {
  rs::RsManager source(options.node);
  for (const char* name : {"<img src=x>", "plain"}) {
    const rs::RsId id = must(source.create_stream(name));
    must(source.disseminate_chunk(must(source.allocate_chunk(id, 100)), 100));
  }
  edge = must(rs::start_edge({.node = {.upstream = source.addresses()},
                              .http = options.http,
                              .player_script = "//a/\"><b>"}));
  ASSERT_TRUE(eventually([&] { return metric_of(edge, "ring_bytes") == 16 * kMiB; }));
  EXPECT_EQ(request(edge->urls()[0], "GET", "/streams.json").body, "[]\n");
  EXPECT_CONTAINS(request(edge->urls()[0], "GET", "/").body, "\"//a/&#34;&#62;&#60;b&#62;\"");
}

}  // namespace
}  // namespace rocket::test
