#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "rocketbufs/streams.h"
#include "rocketnet/export.h"
#include "rocketnet/metrics.h"

// HTTP Live Streaming over RocketStreams: the two servers of the `rocketstreams` command.

namespace rs {

struct HttpOptions {
  /// The addresses, each "HOST:PORT", or "https://HOST:PORT" to use the node's certificate.
  std::vector<std::string> addresses{};
  /// The threads for each address. 0 means one for each core.
  unsigned threads = 0;
  unsigned max_connections = 16384;
  /// A connection on which nothing moves for this long is closed.
  Duration timeout = std::chrono::seconds(60);
};

struct IngestOptions {
  /// The node's options. It must listen. If it has a secret, an upload needs a password that may
  /// write its stream.
  RsOptions node{};
  HttpOptions http{.max_connections = 4096};
  std::size_t max_streams = 1024;
  std::size_t max_segment_bytes = 32 * kMiB;
  /// A stream's ring grows to hold this many segments of each playlist, or those that RFC 8216 asks
  /// a server to keep if that is more, as far as `max_ring_bytes`.
  std::size_t segments = 12;
  std::size_t max_ring_bytes = 128 * kMiB;
  /// A stream's playlists are withdrawn this long after its last upload, and its rings are released
  /// once their last viewers have had time to finish. A file that is left behind goes likewise.
  Duration keep_for = std::chrono::seconds(30);
};

struct EdgeOptions {
  /// The node's options. It must have an upstream node. With no `inbound`, it takes every stream
  /// that it may read.
  RsOptions node{};
  HttpOptions http{};
  /// The memory for copies of popular segments, which the kernel sends without copying them again,
  /// and of the segments of an ingest node that is lost.
  std::size_t cache_bytes = 256 * kMiB;
  /// Where the page gets hls.js: an http(s) URL, or a file, which the edge reads once and serves.
  std::string player_script = "https://cdn.jsdelivr.net/npm/hls.js@1.7.5/dist/hls.min.js";
};

/// An ingest or edge server, which runs on its own threads until destroyed. Any thread may call it.
class ROCKET_EXPORT HlsServer {
 public:
  virtual ~HlsServer() = default;

  /// Returns its URLs, such as "http://127.0.0.1:8080", with real ports in place of 0.
  [[nodiscard]] virtual std::vector<std::string> urls() const = 0;
  /// Returns the addresses at which edges can follow it.
  [[nodiscard]] virtual const std::vector<std::string>& addresses() const = 0;
  virtual void collect(rocketnet::Metrics& metrics) const = 0;
  [[nodiscard]] virtual Result<void> check_health() const = 0;
};

// Errors: kInvalidArgument; kExists (an address is taken); kDenied (it would need a secret, or a
// right); kLimit (a thread cannot be started).

/// Starts an ingest node, which takes `PUT`, `POST` and `DELETE` of `/STREAM/FILE`.
[[nodiscard]] ROCKET_EXPORT Result<std::unique_ptr<HlsServer>> start_ingest(
    const IngestOptions& options);
/// Starts an edge, which answers `GET` of `/STREAM/FILE`, and of `/`, a page listing the streams.
[[nodiscard]] ROCKET_EXPORT Result<std::unique_ptr<HlsServer>> start_edge(
    const EdgeOptions& options);

}  // namespace rs
