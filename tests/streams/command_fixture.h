#pragma once

// The rocketstreams command and ffmpeg, as processes.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "streams/client.h"
#include "support/certificates.h"
#include "support/process.h"
#include "support/results.h"
#include "support/transports.h"

namespace rocket::test {

inline Arguments operator+(Arguments words, const Arguments& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

struct Node {
  Node(const Arguments& words, const std::string& scheme)
      : process(Arguments{command("rocketstreams")} + words + network_flags() +
                Arguments{"--http", scheme + "://127.0.0.1:0", "--metrics", "127.0.0.1:0"}),
        url(scheme + process.await_line("listening on " + scheme)),
        address(process.await_line("listening on ")),
        metrics(process.await_line("metrics at http://127.0.0.1")) {}

  [[nodiscard]] double metric(const std::string& name) const {
    return metric_in(request(metrics, "GET", "/metrics").body, name);
  }
  [[nodiscard]] Response get(const std::string& file) const {
    return request(url, "GET", "/cam/" + file);
  }
  void put(const std::string& file, std::string_view body) const {
    ASSERT_EQ(request(url, "PUT", "/cam/" + file, {}, body).status, 201);
  }
  /// Resident shared memory, which is nearly all rings.
  [[nodiscard]] std::size_t shared_bytes() const {
    const std::string status = read_file(fmt::format("/proc/{}/status", process.id()));
    return rocketnet::kKiB * std::stoul(status.substr(status.find("RssShmem:") + 9));
  }

  Process process;
  const std::string url;
  const std::string address;
  const std::string metrics;
};

inline Node ingest_at(const std::string& address, const Arguments& flags = {},
                      const std::string& scheme = "http") {
  return {Arguments{"ingest", "--listen", address} + flags, scheme};
}

inline Node edge_of(const Node& upstream, const Arguments& flags = {},
                    const std::string& scheme = "http") {
  return {Arguments{"edge", upstream.address} + flags, scheme};
}

inline const Arguments kFfmpeg{"ffmpeg", "-nostdin", "-v", "error"};

/// Tiny frames, five to a segment of a second, and the same on every run.
inline Arguments encoder(const std::string& url, int seconds, const Arguments& flags) {
  return kFfmpeg +
         Arguments{"-f",        "lavfi",
                   "-i",        fmt::format("testsrc=size=64x48:rate=5:duration={}", seconds),
                   "-c:v",      "libx264",
                   "-preset",   "ultrafast",
                   "-threads",  "1",
                   "-g",        "5",
                   "-pix_fmt",  "yuv420p",
                   "-f",        "hls",
                   "-hls_time", "1"} +
         flags + Arguments{url};
}

/// A digest of each frame of each playlist, all from one ffmpeg, since it is slow to start.
inline std::vector<Arguments> frames_of(const Arguments& playlists) {
  const TempDir folder;
  Arguments words = kFfmpeg;
  for (const std::string& playlist : playlists) {
    if (playlist.starts_with("https"))
      words = words + Arguments{"-ca_file", test_certificate().authority};
    words = words + Arguments{"-threads", "1", "-i", playlist};
  }
  for (std::size_t i = 0; i < playlists.size(); ++i) {
    words = words + Arguments{"-map", fmt::format("{}:v", i), "-f", "framemd5",
                              folder.path(std::to_string(i))};
  }
  const Outcome decoded = run(words);
  EXPECT_EQ(decoded.status, 0) << decoded.errors;
  std::vector<Arguments> frames;
  for (std::size_t i = 0; i < playlists.size(); ++i) {
    frames.push_back(uris_in("#EXTM3U\n" + read_file(folder.path(std::to_string(i)))));
    for (std::string& line : frames.back()) line.erase(0, line.rfind(' '));
  }
  return frames;
}

}  // namespace rocket::test
