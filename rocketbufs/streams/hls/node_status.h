#pragma once

#include "rocketbufs/hls.h"
#include "streams/hls/stream_index.h"

// The metrics and checks that ingest nodes and edges have in common.

namespace rs::internal {

inline Result<void> check_memory_budget(const RsOptions& node) {
  if (node.runtime.memory_budget >= kSmallestRingBytes) return {};
  return rocketnet::fail(Errc::kInvalidArgument,
                         "memory-budget must be at least 256K, the smallest ring of a stream; give "
                         "a size such as 512M");
}

inline std::size_t ring_bytes_of(const RsStatus& status) {
  std::size_t bytes = 0;
  for (const auto* rings : {&status.created, &status.received}) {
    for (const RsStreamInfo& ring : *rings) bytes += ring.ring_bytes;
  }
  return bytes;
}

inline void describe_node(rocketnet::Metrics& metrics, const RsStatus& status,
                          std::size_t streams) {
  metrics.gauge("rocketstreams_streams", "Streams held", static_cast<double>(streams));
  metrics.gauge("rocketstreams_ring_bytes", "Their rings, as counted against memory-budget",
                static_cast<double>(ring_bytes_of(status)));
  metrics.gauge("rocketstreams_upstream_nodes", "Nodes that this one is following now",
                static_cast<double>(status.upstream_nodes));
  metrics.gauge("rocketstreams_downstream_nodes", "Nodes that are following this one",
                static_cast<double>(status.downstream_nodes));
}

inline void describe_stream(rocketnet::Metrics& metrics, std::string_view stream, double rate,
                            bool is_stalled) {
  metrics.gauge("rocketstreams_bits_per_second",
                "A stream's bit rate over all its renditions, or 0 if no segments are coming", rate,
                {{"stream", stream}});
  metrics.gauge("rocketstreams_stalled",
                "1 if a stream has not ended, and its next segment is overdue", is_stalled ? 1 : 0,
                {{"stream", stream}});
}

}  // namespace rs::internal
