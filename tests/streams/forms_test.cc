// The forms that RFC 8216 allows and that encoders send, with the test as the encoder.

#include <cstring>

#include "streams/hls_fixture.h"

namespace rocket::test {
namespace {

using HlsForms = Hls;

std::string entry_for(const std::string& uri, const std::string& tags = {}) {
  return "#EXTINF:1,\n" + tags + uri + "\n";
}

const std::string kHead = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n";

TEST_F(HlsForms, NoUriHasAPasswordOrNamesTheIngestNodeAndTheEdgeServesTheKey) {
  start();
  const std::string node = ingest->urls()[0].substr(std::strlen("http://"));
  const std::string base = "http://any:hush@" + node + "/cam/";
  const std::string key = ":METHOD=AES-128,URI=\"" + base + "keys/k\"\n";
  for (const char* file : {"keys/k", "v/init.mp4", "v/s0.ts", "v/s1.ts", "title.json"})
    put(file, file);
  put("v/index.m3u8",
      kHead + "# From " + base + "\n#EXT-X-MAP:URI=\"" + base + "v/init.mp4\"\n#EXT-X-KEY" + key +
          "#EXT-X-DATERANGE:ID=\"a\",X-ASSET-URI=\"" + base + "ad.m3u8\"\n" +
          entry_for(base + "v/s0.ts") +
          "#EXT-X-KEY:METHOD=AES-128,URI=\"https://me:hush@keys.example/k?id=1\"\n" +
          entry_for("http://" + node + "/cam/v/s1.ts?token=hush",
                    "#EXT-X-OTHER:AT=\"" + base + "x\"\n"));
  put("master.m3u8", master_of({base + "v/index.m3u8"}) + "#EXT-X-SESSION-KEY" + key +
                         "#EXT-X-SESSION-DATA:DATA-ID=\"t\",URI=\"" + base + "title.json\"\n");
  const std::string media = await("v/index.m3u8", "s1.ts");
  const std::string master = await("master.m3u8");
  EXPECT_FALSE(contains(media + master, "hush") || contains(media + master, node))
      << media << master;
  EXPECT_EQ(uris_in(media), (Lines{"s0.ts", "s1.ts"}));
  EXPECT_EQ(quoted_uris_in(media),
            (Lines{"../ad.m3u8", "init.mp4", "../keys/k", "https://keys.example/k?id=1"}));
  EXPECT_EQ(uris_in(master), Lines{"v/index.m3u8"});
  ASSERT_EQ(quoted_uris_in(master), (Lines{"keys/k", "title.json"}));
  for (const char* file : {"keys/k", "title.json"}) EXPECT_EQ(bytes_at(file), file);
}

TEST_F(HlsForms, WhatIsSentOnceIsThereForAnEncoderThatReturnsAfterItsStreamWasReleased) {
  options.keep_for = 200ms;
  segment_seconds = 0.01;
  start();
  const std::string tags =
      kBrief + "#EXT-X-MAP:URI=\"init.mp4\"\n#EXT-X-KEY:METHOD=AES-128,URI=\"key\"\n";
  Client holder = hold_stream();
  put("key", "key");
  put("init.mp4", "init");
  put("master.m3u8", master_of({"index.m3u8"}));
  for (int i = 0; i < 3; ++i) put_segment(i, 0, tags);
  holder.reset();
  ASSERT_TRUE(eventually(
      [&] { return metric_of(ingest, "streams") == 0 && metric_of(edge, "ring_bytes") == 0; }));
  EXPECT_EQ(listing(), "[]\n");

  edge = follow(ingest->addresses());
  holder = hold_stream();
  put_segment(3, 0, tags);
  EXPECT_EQ(await("master.m3u8"), master_of({"index.m3u8"}));
  EXPECT_EQ(quoted_uris_in(bytes_at("index.m3u8")), (Lines{"init.mp4", "key"}));
  EXPECT_EQ(bytes_at("init.mp4") + bytes_at("key"), "initkey");
  EXPECT_FALSE(contains(bytes_at("index.m3u8"), "DISCONTINUITY"));
}

TEST_F(HlsForms, AnInitSegmentThatIsUsedAgainAfterABreakIsStillThere) {
  options.segments = 3;
  segment_seconds = 0;
  start();
  put("show.mp4", "show");
  put("break.mp4", "break");
  for (int i = 0; i < 12; ++i) {
    put_segment(i, 0,
                fmt::format("#EXT-X-MAP:URI=\"{}.mp4\"\n", i == 0 || i == 11 ? "show" : "break"));
  }
  EXPECT_EQ(bytes_at(quoted_uris_in(await("index.m3u8", "s11.ts")).back()), "show");
}

TEST_F(HlsForms, SegmentsStayWhenTheirInitSegmentIsSentAgainWithAnotherDuration) {
  start();
  const std::string map = "#EXT-X-MAP:URI=\"init.mp4\"\n";
  const std::string init = random_bytes(100 * kKiB);
  put("init.mp4", init);
  for (int i = 0; i < 3; ++i) put_segment(i, 0, map);
  put("init.mp4", init + "duration");
  put("index.m3u8", playlist_of(0, 2, map) + kEnd);
  catch_up();
  EXPECT_EQ(bytes_at("index.m3u8"), playlist_of(0, 2, map) + kEnd);
  EXPECT_TRUE(bytes_at("init.mp4") == init);
}

TEST_F(HlsForms, ASegmentThatIsSentTwiceIsNoRestart) {
  start();
  for (int i = 0; i < 2; ++i) put_segment(i);
  put("s1.ts", content(1));
  put_segment(2);
  EXPECT_EQ(await("index.m3u8", "s2.ts"), playlist_of(0, 2));
}

TEST_F(HlsForms, AVodPlaylistIsServedWholeHoweverManySegmentsCameBeforeIt) {
  start();
  Client encoder(ingest->urls()[0]);
  for (int i = 0; i < 300; ++i) {
    encoder.send_head("PUT", fmt::format("/cam/s{}.ts", i), "Content-Length: 2000\r\n");
    encoder.send(content(i));
    ASSERT_EQ(encoder.read().status, 201);
  }
  const std::string playlist = playlist_of(0, 299, "#EXT-X-PLAYLIST-TYPE:VOD\n") + kEnd;
  put("index.m3u8", playlist);
  EXPECT_EQ(await("index.m3u8"), playlist);
  for (const int i : {0, 150, 299}) EXPECT_TRUE(bytes_at(fmt::format("s{}.ts", i)) == content(i));
}

TEST_F(HlsForms, AVodPlaylistThatDoesNotFitIsAnErrorAndNeverAShorterOne) {
  const LogCapture log;
  options.max_ring_bytes = 256 * kKiB;
  options.max_segment_bytes = segment_bytes = 40 * kKiB;
  start();
  for (int i = 0; i < 10; ++i) put(fmt::format("s{}.ts", i), content(i));
  put("index.m3u8", playlist_of(0, 9, "#EXT-X-PLAYLIST-TYPE:VOD\n") + kEnd);
  Response seen;
  ASSERT_TRUE(eventually([&] { return (seen = get("index.m3u8")).status != 404; }));
  EXPECT_EQ(seen.status, 503);
  EXPECT_CONTAINS(seen.body, "max-ring");
  EXPECT_TRUE(eventually([&] { return log.has("/cam/index.m3u8 is finished, but"); }));
}

TEST_F(HlsForms, ASegmentStaysForItsDurationAndItsPlaylistsEvenIfItIsDeleted) {
  options.segments = 3;
  segment_seconds = 600;
  start();
  for (int i = 0; i < 10; ++i) put_segment(i, 0, kPatient);
  EXPECT_EQ(request(ingest->urls()[0], "DELETE", "/cam/s6.ts").status, 204);
  catch_up();
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(bytes_at(fmt::format("s{}.ts", i)) == content(i)) << i;
}

TEST_F(HlsForms, ASegmentGoesOnceItsTimeIsUpAndNotBefore) {
  options.keep_for = 1ms;
  start();
  const auto began = std::chrono::steady_clock::now();
  Client holder = hold_stream();
  put("s0.ts", "zero");
  put("index.m3u8", playlist_of(0, 0, {}, 0.5) + kEnd);
  await("index.m3u8");
  holder.reset();
  ASSERT_TRUE(eventually([&] { return get("s0.ts").status == 404; }));
  EXPECT_GE(std::chrono::steady_clock::now() - began, 1s);
}

TEST_F(HlsForms, AnyNameThatAUrlCanHoldIsServedUnderEverySpelling) {
  start();
  // As it is uploaded, and as a playlist has it.
  const std::vector<std::pair<std::string, std::string>> names{
      {"my%20clip0.ts", "my%20clip0.ts"},
      {"my%20clip1.ts", "my clip1.ts"},
      {"caf%c3%a9.ts", "caf\xC3\xA9.ts"},
      {"at12:00(1);a&b!.ts", "at12:00(1);a&b!.ts"},
      {".hidden..ts", "./.hidden..ts"},
      {"100%25.ts", "100%.ts"},
      {"%22%3Cb%3E%0A%3F.ts", "%22%3cb%3e%0a%3f.ts"},
      {"a//b/../c.ts", "a/c.ts"}};
  const std::string stream = "/%3Cmy%20%22cam%22%3E/";
  std::string playlist = kHead;
  for (const auto& [uploaded, listed] : names) {
    ASSERT_EQ(upload(stream + uploaded, uploaded).status, 201) << uploaded;
    playlist += entry_for(listed);
  }
  ASSERT_EQ(upload(stream + "the%20list.m3u8", playlist).status, 201);
  edge =
      must(rs::start_edge({.node = {.upstream = ingest->addresses(), .inbound = {"<my \"cam\">"}},
                           .http = options.http}));
  const auto at = [&](const std::string& uri) {
    return request(edge->urls()[0], "GET", stream + uri).body;
  };
  Lines uris;
  ASSERT_TRUE(
      eventually([&] { return (uris = uris_in(at("the%20list.m3u8"))).size() == names.size(); }));
  for (std::size_t i = 0; i < names.size(); ++i) {
    EXPECT_EQ(at(uris[i]), names[i].first);
    EXPECT_EQ(at(names[i].first), names[i].first);
  }
  EXPECT_CONTAINS(listing(), R"("name":"%3Cmy%20%22cam%22%3E","playlist":"the%20list.m3u8")");
}

TEST_F(HlsForms, RangesOfAFileThatIsStillGrowingPlayAndMayPassTheLimitForOneUpload) {
  options.max_segment_bytes = 3 * segment_bytes;
  start();
  Client growing(ingest->urls()[0]);
  growing.send_head("POST", "/cam/all.m4s", kChunked);
  growing.send_chunk("init");
  put("all.m4s", "");
  for (int last = 0; last < 8; ++last) {
    // As ffmpeg writes it: the window moves, and the sequence number does not.
    std::string playlist = kHead + kPatient + "#EXT-X-MAP:URI=\"all.m4s\",BYTERANGE=\"4@0\"\n";
    const int first = std::max(0, last - 2);
    for (int i = first; i <= last; ++i) {
      playlist += entry_for("all.m4s", fmt::format("#EXT-X-BYTERANGE:2000@{}\n", 4 + 2000 * i));
    }
    if (last % 2 == 0) growing.send_chunk(content(last));
    put("index.m3u8", playlist);
    if (last % 2 == 1) growing.send_chunk(content(last));
    if (last == 7) growing.send_chunk({});
    ASSERT_TRUE(eventually([&] {
      playlist = get("index.m3u8").body;
      return !uris_in(playlist).empty() && bytes_at(uris_in(playlist).back()) == content(last);
    })) << playlist;
    EXPECT_EQ(sequence_of(playlist), static_cast<std::uint64_t>(first));
    EXPECT_FALSE(contains(playlist, "DISCONTINUITY")) << playlist;
    EXPECT_CONTAINS(playlist, "#EXT-X-BYTERANGE:2000@0\n" + uris_in(playlist).back());
    EXPECT_EQ(bytes_at(quoted_uris_in(playlist).at(0)), "init");
  }
  EXPECT_EQ(growing.read().status, 201);
}

TEST_F(HlsForms, AnIFramePlaylistNamesRangesOfAnotherPlaylistsSegments) {
  start();
  put_segment(0);
  const std::string frames =
      "#EXTM3U\n#EXT-X-I-FRAMES-ONLY\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n" +
      entry_for("s0.ts", "#EXT-X-BYTERANGE:100@376\n") +
      entry_for("s0.ts", "#EXT-X-BYTERANGE:100@1000\n");
  const std::string master =
      master_of({"index.m3u8"}) + "#EXT-X-I-FRAME-STREAM-INF:BANDWIDTH=1,URI=\"frames.m3u8\"\n";
  put("frames.m3u8", frames);
  put("master.m3u8", master);
  EXPECT_EQ(await("master.m3u8"), master);
  EXPECT_EQ(bytes_at("frames.m3u8"), frames);
}

TEST_F(HlsForms, PartsAreLeftOutAndGapsRepeatsAndOtherServersSegmentsAreKept) {
  start();
  put("s0.ts", "zero");
  const std::string kept = entry_for("s0.ts") + entry_for("none.ts", "#EXT-X-GAP\n") +
                           entry_for("https://ads.example/a.ts") + entry_for("s0.ts");
  put("list", kHead +
                  "#EXT-X-SERVER-CONTROL:CAN-BLOCK-RELOAD=YES\n#EXT-X-PART:DURATION=1,URI=\"p\"\n" +
                  kept + "#EXT-X-PRELOAD-HINT:TYPE=PART,URI=\"q\"\n" + kEnd);
  EXPECT_EQ(await("list", kEnd), kHead + "#EXT-X-MEDIA-SEQUENCE:0\n" + kept + kEnd);
  EXPECT_EQ(get("list").headers["content-type"], "application/vnd.apple.mpegurl");
}

TEST_F(HlsForms, ARenditionWhoseEncoderDiesLeavesTheMasterAndComesBackWithIt) {
  start();
  const std::string text =
      "#EXT-X-MEDIA:TYPE=SUBTITLES,GROUP-ID=\"t\",NAME=\"a,b\",URI=\"text/index.m3u8\"\n";
  const std::string low = "#EXT-X-STREAM-INF:BANDWIDTH=1,SUBTITLES=\"t\"\nlow/index.m3u8\n";
  const std::string master = master_of({"high/index.m3u8"}) + text + low;
  put("master.m3u8", master);
  std::map<std::string, int> numbers;
  const auto becomes = [&](const Lines& living, const std::string& expected) {
    return eventually([&] {
      for (const std::string& folder : living) {
        const int number = numbers[folder]++;
        put(fmt::format("{}/s{}.ts", folder, number), "x");
        put(folder + "/index.m3u8", playlist_of(std::max(0, number - 2), number, kBrief));
      }
      idle_for(50ms);
      return bytes_at("master.m3u8") == expected;
    });
  };
  ASSERT_TRUE(becomes({"high", "text", "low"}, master));
  ASSERT_TRUE(becomes({"low"}, master_of({"low/index.m3u8"})));
  EXPECT_TRUE(becomes({"high", "text", "low"}, master));
}

}  // namespace
}  // namespace rocket::test
