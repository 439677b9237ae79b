#include "common/secret.h"
#include "rocketnet/metrics.h"
#include "streams/workload.h"

int main(int argc, char** argv) {
  using namespace rocket::bench;
  using rocketnet::count_into;
  using rocketnet::into;
  using rocketnet::parse_text;

  Workload workload;
  rocketnet::Settings settings{
      {"streams", "N", "How many streams (default 1)", count_into(workload.streams, 1)},
      {"viewers", "N", "How many viewers, dealt among them (default 1)",
       count_into(workload.viewers, 1)},
      {"threads", "N", "Threads of producers or viewers (default 1)",
       count_into(workload.threads, 1, 1024)},
      {"size", "SIZE", "Of a segment (default 500000)",
       into(workload.segment_bytes, rocketnet::parse_size)},
      {"interval", "TIME", "Between a stream's segments (default 2s)",
       into(workload.interval, rocketnet::parse_duration)},
      {"edge", "URL", "The edge that lag watches", into(workload.edge_url, parse_text)},
      {"tls-ca", "FILE", "The certificate to trust for https://",
       into(workload.authority, parse_text)},
      {"as-published", "", "redis-edge reads as hiredis does, and copies each segment to a ring",
       into(workload.as_published, rocketnet::parse_switch)},
      rocketnet::metrics_setting(workload.metrics)};
  add_settings(settings, workload.timing);
  const auto entry = [&](const char* name, const char* summary, const char* example,
                         void (*body)(const Workload&)) {
    return command("bench_streams", name, summary, example, workload.url, settings,
                   [&workload, body] {
                     workload.password = run_password();
                     curl_global_init(CURL_GLOBAL_DEFAULT);
                     body(workload);
                   });
  };
  return rocket::cli::run(
      {"bench_streams",
       "Producers and viewers for RocketStreams, and the same pipeline over Redis",
       {entry("produce", "Upload streams to an ingest node, or with tcp:// publish them to Redis",
              "http://127.0.0.1:8081", produce),
        entry("view", "Watch them at an edge, checking bytes and timeliness",
              "http://127.0.0.1:8080", view),
        entry("lag", "Time uploads until they are available at --edge", "http://127.0.0.1:8081",
              measure_lag),
        entry("redis-edge", "Receive the streams from Redis, and keep five segments of each",
              "tcp://127.0.0.1:6379", serve_redis_edge)}},
      argc, argv);
}
