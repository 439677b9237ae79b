// The receiving half of an edge, over Redis's publish and subscribe.

#include <fmt/core.h>

#include <array>
#include <atomic>
#include <map>

#include "messaging/redis_connection.h"
#include "rocketnet/metrics.h"
#include "streams/workload.h"

namespace rocket::bench {

/// It reads in large pieces and keeps hiredis's own reply objects. The paper's edge left the
/// reading to hiredis, and copied each message out of its reply.
void serve_redis_edge(const Workload& workload) {
  std::atomic<std::uint64_t> received = 0;
  const auto collect = [&](rocketnet::Metrics& metrics) {
    metrics.counter("rocketstreams_received_bytes_total", "Bytes of segments received",
                    static_cast<double>(received));
    return rocketnet::Result<void>();
  };
  const auto metrics = must(rocketnet::MetricsServer::start(
      workload.metrics, {}, {collect, [] { return rocketnet::Result<void>(); }}));
  RedisConnection redis(workload.url);
  for (std::size_t stream = 0; stream < workload.streams; ++stream) {
    for (const char* kind : {"", ".m3u8"})
      redis.call(fmt::format("SUBSCRIBE c{}{}\r\n", stream, kind));
  }
  announce_ready(workload.url);

  // It ends by a signal, or once Redis has been silent for `kTimeout`.
  struct Ring {
    std::array<RedisReply, kListed + 2> replies{};
    std::array<std::string, kListed + 2> copies{};
    std::size_t count = 0;
  };
  for (std::map<std::string, Ring> rings;;) {
    RedisReply message = workload.as_published ? redis.stock_reply() : redis.reply();
    if (message->elements != 3) give_up("Redis sent something that is not a message");
    const std::string channel = message->element[1]->str;
    const std::string_view body(message->element[2]->str, message->element[2]->len);
    if (!channel.ends_with(".m3u8")) received += body.size();
    Ring& ring = rings[channel];
    const std::size_t slot = ring.count++ % ring.copies.size();
    if (workload.as_published) {
      ring.copies[slot] = body;
    } else {
      ring.replies[slot] = std::move(message);
    }
  }
}

}  // namespace rocket::bench
