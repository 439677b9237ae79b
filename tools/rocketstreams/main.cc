#include <algorithm>

#include "cli/cli.h"
#include "cli/stop_signal.h"
#include "rocketbufs/hls.h"
#include "rocketnet/log.h"

namespace {

using rocket::cli::append_to;
using rocket::cli::Command;
using rocketnet::count_into;
using rocketnet::into;
using rocketnet::must;
using rocketnet::parse_duration;
using rocketnet::parse_size;
using rocketnet::Result;

template <class Options>
struct Arguments {
  Options options;
  std::string metrics;
};

template <class Options, class Start>
Result<void> serve(const Arguments<Options>& args, Start start) {
  const rocket::cli::StopSignal stop;
  const std::unique_ptr<rs::HlsServer> server = must(start(args.options));
  const auto collect = [&](rocketnet::Metrics& metrics) {
    server->collect(metrics);
    return Result<void>();
  };
  const auto metrics =
      must(rocketnet::MetricsServer::start(args.metrics, args.options.node.runtime.network,
                                           {collect, [&] { return server->check_health(); }}));
  for (const auto& addresses : {server->addresses(), server->urls()}) {
    for (const std::string& address : addresses) {
      rocketnet::log(rocketnet::LogLevel::kInfo, "listening on " + address);
    }
  }
  while (!stop.wait(std::chrono::hours(1))) {
  }
  return {};
}

/// Adds what both commands have, less the node's settings that are `unused`.
template <class Options>
Command with_server_settings(Command command, Arguments<Options>& args,
                             const std::vector<std::string>& unused) {
  rs::HttpOptions& http = args.options.http;
  command.settings.insert(
      command.settings.begin(),
      {"http", "HOST:PORT", "Where to serve HTTP, or https://HOST:PORT; may be repeated",
       append_to(http.addresses), true});
  command.settings.insert(
      command.settings.end(),
      {{"http-threads", "N", "Threads for each HTTP port (default: one for each core)",
        count_into(http.threads, 1, 1024)},
       {"http-connections", "N",
        "Connections for each HTTP port (default " + std::to_string(http.max_connections) + ")",
        count_into(http.max_connections, 1, 1U << 24)},
       {"http-timeout", "TIME",
        "Close an HTTP connection that is still for this long (default 60s)",
        into(http.timeout, parse_duration)},
       rocketnet::metrics_setting(args.metrics)});
  rs::add_settings(command.settings, args.options.node);
  std::erase_if(command.settings, [&](const rocketnet::Setting& setting) {
    return std::ranges::find(unused, setting.name) != unused.end();
  });
  return command;
}

Command ingest_command(Arguments<rs::IngestOptions>& args) {
  rs::IngestOptions& options = args.options;
  return with_server_settings(
      {.name = "ingest",
       .summary = "Take HLS uploads from encoders, and send them to edges",
       .examples =
           {"rocketstreams ingest --http 127.0.0.1:8081 --listen tcp://127.0.0.1:7600",
            "ffmpeg -re -i clip.mp4 -f hls -method PUT http://127.0.0.1:8081/cam/index.m3u8"},
       .settings = {{"max-streams", "N", "Streams at once (default 1024)",
                     count_into(options.max_streams, 1, rs::kMaxStreams / 2)},
                    {"max-segment", "SIZE", "The largest upload (default 32M)",
                     into(options.max_segment_bytes, parse_size)},
                    {"segments", "N", "Segments kept of each playlist, at least (default 12)",
                     count_into(options.segments, 3, 256)},
                    {"max-ring", "SIZE", "How large a stream's ring may grow (default 128M)",
                     into(options.max_ring_bytes, parse_size)},
                    {"keep-for", "TIME",
                     "Withdraw a stream this long after its last upload (default 30s)",
                     into(options.keep_for, parse_duration)}},
       .run = [&args] { return serve(args, rs::start_ingest); }},
      args, {"node", "upstream", "inbound", "ring-size"});
}

Command edge_command(Arguments<rs::EdgeOptions>& args) {
  rs::EdgeOptions& options = args.options;
  return with_server_settings(
      {.name = "edge",
       .summary = "Serve the streams of ingest nodes, or of other edges, to players",
       .examples =
           {"rocketstreams edge tcp://127.0.0.1:7600 --http 127.0.0.1:8080",
            "rocketstreams edge rdma://10.0.0.1:7600 rdma://10.0.0.2:7600 --listen shm://relay "
            "--http https://0.0.0.0:443 --tls-cert site.pem --secret-file secret"},
       .arguments = {{"ADDR", "A node to follow", append_to(options.node.upstream),
                      rocket::cli::Argument::Count::kOneOrMore}},
       .settings = {{"cache", "SIZE", "Memory for copies of popular segments (default 256M)",
                     into(options.cache_bytes, parse_size)},
                    {"hls-js", "FILE|URL",
                     "The page's hls.js: a file to serve, or a URL (default: jsDelivr)",
                     into(options.player_script, rocketnet::parse_text)}},
       .run = [&args] { return serve(args, rs::start_edge); }},
      args, {"upstream", "ring-size"});
}

}  // namespace

int main(int argc, char** argv) {
  Arguments<rs::IngestOptions> ingest;
  Arguments<rs::EdgeOptions> edge;
  return rocket::cli::run({"rocketstreams",
                           "Carry live video from encoders to players",
                           {ingest_command(ingest), edge_command(edge)}},
                          argc, argv);
}
