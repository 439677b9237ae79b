#pragma once

#include <curl/curl.h>

#include <memory>
#include <string>
#include <vector>

#include "common/measure.h"

// Made-up live video: streams "/cN", each with a playlist "index.m3u8" and segments "sN.ts".

namespace rocket::bench {

struct Workload {
  std::string url;       ///< Of an ingest node or an edge; or tcp://HOST:PORT, of a Redis server.
  std::string edge_url;  ///< For `measure_lag`.
  std::string authority;
  std::string password;
  std::string metrics;
  std::size_t streams = 1;
  std::size_t viewers = 1;
  std::size_t threads = 1;
  std::size_t segment_bytes = 500'000;
  Duration interval = std::chrono::seconds(2);  ///< Between a stream's segments.
  bool as_published = false;                    ///< For `serve_redis_edge`.
  Timing timing;
};

/// How many segments a playlist names. Two more are kept.
inline constexpr std::uint64_t kListed = 3;

[[nodiscard]] std::string playlist_ending_at(std::uint64_t segment, Duration interval);

/// Random bytes, with a stamp in every page that tells the stream and the segment.
class Content {
 public:
  explicit Content(std::size_t bytes);

  /// Valid until the next call.
  [[nodiscard]] std::string_view make(std::uint64_t stream, std::uint64_t segment);
  [[nodiscard]] bool matches(std::uint64_t stream, std::uint64_t segment, std::size_t offset,
                             std::string_view piece) const;

 private:
  std::string bytes_;
};

using CurlHandle = std::unique_ptr<CURL, void (*)(CURL*)>;
/// One that keeps its connection, uses no proxy, and fails on a status of 400 or more.
[[nodiscard]] CurlHandle open_curl(const Workload& workload);

/// Runs `work(0)` to `work(count - 1)` side by side, and passes on what they throw.
void in_threads(std::size_t count, const std::function<void(std::size_t)>& work);

// The commands.
void produce(const Workload& workload);
void measure_lag(const Workload& workload);
void view(const Workload& workload);
void serve_redis_edge(const Workload& workload);

}  // namespace rocket::bench
