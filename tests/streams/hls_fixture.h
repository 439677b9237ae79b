#pragma once

// An ingest node and its edges in this process, with the test as encoder and as player.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "rocketbufs/hls.h"
#include "streams/client.h"
#include "support/files.h"
#include "support/logs.h"
#include "support/results.h"
#include "support/transports.h"
#include "support/waiting.h"

namespace rocket::test {

using namespace std::chrono_literals;
using rocketnet::Errc;
using rocketnet::kKiB;
using rocketnet::kMiB;
using rocketnet::must;
using Lines = std::vector<std::string>;
using Server = std::unique_ptr<rs::HlsServer>;

inline double metric_of(const Server& server, const std::string& name) {
  rocketnet::Metrics metrics;
  server->collect(metrics);
  return metric_in(metrics.text(), name);
}

inline std::string master_of(const Lines& renditions) {
  std::string text = "#EXTM3U\n";
  for (const std::string& uri : renditions) text += "#EXT-X-STREAM-INF:BANDWIDTH=1\n" + uri + "\n";
  return text;
}

inline std::uint64_t sequence_of(const std::string& playlist) {
  constexpr std::string_view kTag = "#EXT-X-MEDIA-SEQUENCE:";
  return std::stoull(playlist.substr(playlist.find(kTag) + kTag.size()));
}

/// For `playlist_of`. With these, a playlist counts as stalled after a second, or never.
inline const std::string kBrief = "#EXT-X-TARGETDURATION:0\n";
inline const std::string kPatient = "#EXT-X-TARGETDURATION:600\n";
inline const std::string kEnd = "#EXT-X-ENDLIST\n";

class Hls : public testing::Test {
 protected:
  Hls() {
    options.node.listen = {fresh_address("shm")};
    options.http = {.addresses = {"127.0.0.1:0"}, .threads = 2};
  }

  void start() {
    ingest = must(rs::start_ingest(options));
    edge = follow(ingest->addresses());
  }

  [[nodiscard]] Server follow(const Lines& upstream, const Lines& listen = {}) const {
    return must(
        rs::start_edge({.node = {.listen = listen, .upstream = upstream}, .http = options.http}));
  }

  Response upload(const std::string& path, std::string_view body, std::string_view headers = {}) {
    return request(ingest->urls()[0], "PUT", path, headers, body);
  }
  void put(const std::string& file, std::string_view body) {
    const Response response = upload("/cam/" + file, body);
    ASSERT_EQ(response.status, 201) << response.body;
  }
  /// As an encoder with a window of three. `run` changes the bytes.
  void put_segment(int number, int run = 0, std::string_view header = {}) {
    put(fmt::format("s{}.ts", number), content(number, run));
    put("index.m3u8", playlist_of(std::max(0, number - 2), number, header, segment_seconds));
  }
  [[nodiscard]] std::string content(int number, int run = 0) const {
    return random_bytes(segment_bytes, 1000 * run + number + 1);
  }

  Response get(const std::string& file, std::string_view headers = {}) {
    return request(edge->urls()[0], "GET", "/cam/" + file, headers);
  }
  /// Returns the file once it contains `part`.
  std::string await(const std::string& file, std::string_view part = {}) {
    Response seen;
    EXPECT_TRUE(eventually([&] {
      seen = get(file);
      return seen.status == 200 && seen.body.find(part) != std::string::npos;
    })) << file
        << " lacks " << part.substr(0, 40) << ":\n"
        << seen.body.substr(0, 600);
    return seen.body;
  }
  /// Returns once the edge has all that was uploaded before.
  void catch_up() {
    const std::string name = fmt::format("marker{}", ++markers_);
    put(name, "x");
    await(name);
  }

  /// The stream cannot be withdrawn while the connection that this returns is open.
  [[nodiscard]] Client hold_stream() const {
    Client holder(ingest->urls()[0]);
    holder.send_head("PUT", "/cam/held", std::string(kChunked) + "Expect: 100-continue\r\n");
    EXPECT_EQ(holder.read_head().status, 100);
    return holder;
  }
  /// The bytes of a URI of one of the stream's playlists, or else the status.
  std::string bytes_at(const std::string& uri) {
    const Response response = get(uri);
    return response.status == 200 ? response.body : std::to_string(response.status);
  }
  [[nodiscard]] std::string listing() const {
    return request(edge->urls()[0], "GET", "/streams.json").body;
  }

  rs::IngestOptions options;
  std::size_t segment_bytes = 2000;
  double segment_seconds = 1;
  Server ingest;
  Server edge;

 private:
  int markers_ = 0;
};

}  // namespace rocket::test
