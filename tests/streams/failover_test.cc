// Two ingest nodes that have a stream of one name, and an edge that follows both.

#include <array>

#include "streams/hls_fixture.h"

namespace rocket::test {
namespace {

class Failover : public Hls {
 protected:
  void start_both(std::size_t cache_bytes = 16 * kMiB) {
    for (std::size_t node = 0; node < 2; ++node) restart(node);
    edge = must(rs::start_edge({.node = {.upstream = {addresses_[0], addresses_[1]}},
                                .http = options.http,
                                .cache_bytes = cache_bytes}));
    await_upstream(2);
  }
  void restart(std::size_t node) {
    options.node.listen = {addresses_.at(node)};
    nodes.at(node).reset();
    nodes.at(node) = must(rs::start_ingest(options));
  }
  void await_upstream(double count) {
    ASSERT_TRUE(eventually([&] { return metric_of(edge, "upstream_nodes") == count; }));
  }
  void stop(std::size_t node) {
    const double before = metric_of(edge, "upstream_nodes");
    nodes.at(node).reset();
    await_upstream(before - 1);
  }
  void send(std::size_t node, const std::string& file, std::string_view body) {
    ASSERT_EQ(request(nodes.at(node)->urls()[0], "PUT", "/cam/" + file, {}, body).status, 201);
  }
  /// Returns once the edge has the segment.
  void send_segment(std::size_t node, int number, int run, const std::string& header) {
    const double received = metric_of(edge, "received_bytes_total");
    send(node, fmt::format("s{}.ts", number), content(number, run));
    send(node, "index.m3u8", playlist_of(std::max(0, number - 2), number, header));
    ASSERT_TRUE(eventually([&] {
      return metric_of(edge, "received_bytes_total") >=
             received + static_cast<double>(segment_bytes);
    }));
  }

  /// As a viewer, checks that the playlist is there, that its numbers have not fallen, and that no
  /// number or URL has changed its bytes. Returns those of its last segment.
  std::string watch() {
    const Response response = get("index.m3u8");
    EXPECT_EQ(response.status, 200);
    if (response.status != 200) return {};
    playlist = response.body;
    std::uint64_t number = sequence_of(playlist);
    EXPECT_GE(number, std::exchange(sequence_, number)) << playlist;
    std::string bytes;
    for (const std::string& uri : uris_in(playlist)) {
      bytes = bytes_at(uri);
      EXPECT_EQ(bytes.size(), segment_bytes) << uri;
      EXPECT_TRUE(by_uri_.try_emplace(uri, bytes).first->second == bytes) << uri;
      EXPECT_TRUE(by_number.try_emplace(number++, bytes).first->second == bytes) << playlist;
    }
    for (const auto& [uri, seen] : by_uri_) {
      const std::string now = bytes_at(uri);
      EXPECT_TRUE(now == seen || now == "404") << uri;
    }
    return bytes;
  }
  bool comes_to_show(const std::string& bytes) {
    return eventually([&] { return watch() == bytes || HasFailure(); }) && !HasFailure();
  }

  std::array<Server, 2> nodes;
  std::string playlist;
  std::map<std::uint64_t, std::string> by_number;

 private:
  const std::array<std::string, 2> addresses_{fresh_address("shm"), fresh_address("shm")};
  std::uint64_t sequence_ = 0;
  std::map<std::string, std::string> by_uri_;
};

class OneEncoder : public Failover, public testing::WithParamInterface<std::size_t> {};
INSTANTIATE_TEST_SUITE_P(CacheOf, OneEncoder, testing::Values(0, kMiB));

TEST_P(OneEncoder, EitherNodeMayRestartUnnoticed) {
  start_both(GetParam());
  int number = 0;
  const auto encode = [&](const std::vector<std::size_t>& to) {
    for (const std::size_t node : to) send_segment(node, number, 0, kPatient);
    ASSERT_TRUE(comes_to_show(content(number++)));
  };
  for (const std::size_t node : {0, 1}) send_segment(node, number, 0, kPatient);
  await("index.m3u8");
  ++number;
  for (int i = 0; i < 2; ++i) encode({0, 1});
  for (const std::size_t node : {1, 0}) {
    stop(node);
    watch();
    encode({1 - node});
    restart(node);
    await_upstream(2);
    // The playlists name segments that it never had, so it lists none for a target duration.
    if (node == 1) {
      for (int i = number - 2; i < number; ++i) send(node, fmt::format("s{}.ts", i), content(i));
    }
    for (int i = 0; i < 3; ++i) encode({node, 1 - node});
  }
  EXPECT_FALSE(contains(playlist, "DISCONTINUITY") || contains(playlist, "?")) << playlist;
  for (const auto& [sequence, bytes] : by_number)
    EXPECT_TRUE(bytes == content(static_cast<int>(sequence)));
}

// Once ffmpeg has failed to reach a node, its segments there have other numbers, and so do their
// packets.
TEST_P(OneEncoder, RepeatsNoSegmentThoughItNumbersThemDifferentlyAtEachNode) {
  segment_bytes = std::size_t{10} * 188;
  start_both(GetParam());
  const auto packets = [&](int number, std::size_t node) {
    std::string bytes = content(number);
    for (std::size_t at = 0; at < bytes.size(); at += 188)
      bytes.replace(at, 4, "GAA" + std::to_string(node));
    return bytes;
  };
  const auto encode = [&](int number, std::size_t node) {
    const int own = number + (node == 0 ? 2 : 0);
    send(node, fmt::format("s{}.ts", own), packets(number, node));
    send(node, "index.m3u8", playlist_of(own - std::min(number, 2), own, kPatient));
  };
  for (int i = 0; i < 3; ++i) {
    encode(i, 0);
    await("index.m3u8");
    ASSERT_TRUE(comes_to_show(packets(i, 0)));
    encode(i, 1);
  }
  ASSERT_TRUE(eventually([&] { return metric_of(edge, "received_bytes_total") == 6 * 1880; }));
  stop(0);
  watch();
  encode(3, 1);
  ASSERT_TRUE(comes_to_show(packets(3, 1)));
  EXPECT_CONTAINS(playlist, "#EXT-X-DISCONTINUITY\n");
  const bool could_save_segments = GetParam() > 0;
  if (could_save_segments) {
    EXPECT_EQ(by_number.size(), 4U);
  }
}

TEST_F(Failover, ABackupEncoderWaitsUntilTheHealthyOneIsLostAndThenFollowsOn) {
  start_both();
  for (int i = 0; i < 5; ++i) send_segment(0, i, 0, kPatient);
  await("index.m3u8", "s4.ts");
  for (int i = 0; i < 3; ++i) {
    send_segment(1, i, 1, kPatient);
    send_segment(0, 5 + i, 0, kPatient);
    ASSERT_TRUE(comes_to_show(content(5 + i)));
  }
  stop(0);
  for (int i = 3; i < 9; ++i) {
    send_segment(1, i, 1, kPatient);
    ASSERT_TRUE(comes_to_show(content(i, 1)));
    EXPECT_CONTAINS(playlist, i < 5 ? "#EXT-X-DISCONTINUITY\n" : "#EXT-X-DISCONTINUITY");
  }
  EXPECT_CONTAINS(playlist, "#EXT-X-DISCONTINUITY-SEQUENCE:1\n");
  EXPECT_TRUE(bytes_at("s7.ts") == content(7)) << "it has only just left the playlist";

  restart(0);
  await_upstream(2);
  send_segment(0, 0, 2, kPatient);
  send_segment(1, 9, 1, kPatient);
  EXPECT_TRUE(comes_to_show(content(9, 1)));
}

TEST_F(Failover, TheBackupTakesOverFromAnEncoderThatFallsSilentOrEnds) {
  start_both();
  send_segment(0, 0, 0, kBrief);
  await("index.m3u8");
  watch();
  send_segment(1, 0, 1, kPatient);
  ASSERT_TRUE(comes_to_show(content(0, 1)));
  send_segment(0, 1, 0, kPatient);
  await_upstream(2);
  EXPECT_TRUE(watch() == content(0, 1)) << "the backup works, and so it stays";
  send(1, "index.m3u8", playlist_of(0, 0, kPatient) + kEnd);
  EXPECT_TRUE(comes_to_show(content(1)));
  EXPECT_FALSE(contains(playlist, kEnd));
}

TEST_F(Failover, AnEncoderCarriesOnAcrossARestartOfItsOnlyNodeWithWhatItSentOnce) {
  start_both();
  const std::string tags = "#EXT-X-MAP:URI=\"init.mp4\"\n#EXT-X-KEY:METHOD=AES-128,URI=\"key\"\n";
  for (const char* file : {"init.mp4", "key"}) send(0, file, file);
  send(0, "master.m3u8", master_of({"index.m3u8"}));
  for (int i = 0; i < 3; ++i) send_segment(0, i, 0, tags);
  await("index.m3u8", "s2.ts");
  stop(0);
  EXPECT_TRUE(watch() == content(2)) << "players wait for a playlist, but give up on a 404";
  EXPECT_CONTAINS(listing(), R"("stalled":true)");
  restart(0);
  await_upstream(2);
  for (int i = 4; i < 7; ++i) send_segment(0, i, 0, tags);
  ASSERT_TRUE(comes_to_show(content(6)));
  EXPECT_EQ(bytes_at("master.m3u8"), master_of({"index.m3u8"}));
  for (const std::string& uri : quoted_uris_in(playlist)) EXPECT_EQ(bytes_at(uri), uri);
  EXPECT_CONTAINS(playlist, "IV=0x" + std::string(31, '0') + "6\n");
}

TEST_F(Failover, AStreamThatIsDeletedAndBegunAgainGivesNoUrlOtherBytes) {
  start_both();
  send_segment(0, 0, 0, kPatient);
  await("index.m3u8");
  watch();
  ASSERT_EQ(request(nodes[0]->urls()[0], "DELETE", "/cam").status, 204);
  ASSERT_TRUE(eventually([&] { return get("s0.ts").status == 404; }));
  send_segment(0, 0, 1, kPatient);
  await("index.m3u8");
  EXPECT_TRUE(watch() == content(0, 1));
}

}  // namespace
}  // namespace rocket::test
