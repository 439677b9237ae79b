// The edge's door: which streams it has, and what it says about their files.

#include <fmt/core.h>

#include <cstring>

#include "streams/agenda.h"
#include "streams/hls/figures.h"
#include "streams/hls/hot_cache.h"
#include "streams/hls/names.h"
#include "streams/hls/page.h"
#include "streams/hls/range.h"

namespace rs {
namespace internal {
namespace {

/// A playlist changes with each segment. A plain name may come back with other bytes, but not while
/// the ingest node remembers it, which is longer than this. A versioned one never does.
const char* cache_rule(FileKind kind, bool is_versioned) {
  if (kind == FileKind::kMedia || kind == FileKind::kMaster) return "no-cache";
  return is_versioned ? "public, max-age=86400, immutable" : "public, max-age=10";
}

/// Takes its `inbound` streams only once its callbacks are set.
RsOptions without_inbound(RsOptions options) {
  options.inbound.clear();
  return options;
}

class EdgeServer final : public HlsServer {
 public:
  explicit EdgeServer(const EdgeOptions& options);
  ~EdgeServer() override {
    manager_.inbound_callback(nullptr);
    manager_.stream_callback(nullptr);
  }

  [[nodiscard]] std::vector<std::string> urls() const override { return web_.urls(); }
  [[nodiscard]] const std::vector<std::string>& addresses() const override {
    return manager_.addresses();
  }
  void collect(rocketnet::Metrics& metrics) const override;
  [[nodiscard]] Result<void> check_health() const override;

 private:
  using Channels = std::map<std::string, std::shared_ptr<Channel>, std::less<>>;
  struct Ring {
    std::string name{};
    std::optional<std::uint64_t> next_sequence{};
    bool is_foreign = false;
  };

  void on_stream(RsId ring, const std::string& name, bool began);
  void on_chunk(const RsChunk& chunk);

  Reply answer(const Request& request);
  Reply get(const Request& request);
  Reply serve(const Request& request, std::string_view name, Channel::File file);
  Reply::Pulled from_ring(const RsChunk& chunk, ByteRange range);
  [[nodiscard]] Reply listing() const;
  [[nodiscard]] Channels all_channels() const { return (std::lock_guard(mutex_), channels_); }

  const Page page_;
  const std::size_t configured_upstream_nodes_;
  RsManager manager_;
  HotCache cache_;
  std::map<RsId, Ring> rings_;  ///< The callbacks' own.
  mutable std::mutex mutex_;
  Channels channels_;

  std::atomic<std::uint64_t> received_bytes_ = 0;
  std::atomic<std::uint64_t> missed_ = 0;
  std::atomic<std::uint64_t> requests_ = 0;
  std::atomic<std::uint64_t> not_found_ = 0;
  std::atomic<std::uint64_t> served_bytes_ = 0;
  std::atomic<std::uint64_t> cut_off_ = 0;

  WebServer web_;
  Agenda sweeper_;
};

EdgeServer::EdgeServer(const EdgeOptions& options)
    : page_(options.player_script),
      configured_upstream_nodes_(options.node.upstream.size()),
      manager_(without_inbound(options.node)),
      cache_(manager_, options.cache_bytes),
      web_(options.http, options.node.runtime.network, WebServer::Role::kViewers,
           [this](const Request& request) { return answer(request); }) {
  sweeper_.start([this] { cut_off_ += cache_.cut_stragglers(); });
  manager_.stream_callback(
      [this](RsId ring, const std::string& name, bool began) { on_stream(ring, name, began); });
  manager_.inbound_callback([this](const RsChunk& chunk) { on_chunk(chunk); });
  if (options.node.inbound.empty()) rocketnet::must(manager_.set_inbound("*"));
  for (const std::string& name : options.node.inbound) rocketnet::must(manager_.set_inbound(name));
}

// Receiving

void EdgeServer::on_stream(RsId ring, const std::string& name, bool began) {
  if (began) {
    rings_[ring] = {.name = name, .is_foreign = !is_plain_name(name)};
    return;
  }
  rings_.erase(ring);
  const std::lock_guard lock(mutex_);
  const auto channel = channels_.find(name);
  if (channel != channels_.end() && !channel->second->end_ring(ring)) channels_.erase(channel);
}

void EdgeServer::on_chunk(const RsChunk& chunk) {
  const auto found = rings_.find(chunk.stream);
  if (found == rings_.end() || found->second.is_foreign) return;
  Ring& ring = found->second;
  missed_ += chunk.sequence -
             std::exchange(ring.next_sequence, chunk.sequence + 1).value_or(chunk.sequence);
  auto arrival = Arrival::read(manager_, chunk);
  if (!arrival) {
    ring.is_foreign = arrival.error().code() == Errc::kProtocol;
    if (!ring.is_foreign) return void(++missed_);
    return log(LogLevel::kWarning,
               arrival.error().within("not serving " + quote(ring.name)).message());
  }
  received_bytes_ += arrival->segment.size;
  std::shared_ptr<Channel> channel;
  if (const std::lock_guard lock(mutex_); !(channel = channels_[ring.name])) {
    channel = channels_[ring.name] = std::make_shared<Channel>(manager_);
  }
  channel->add(std::move(*arrival));
}

// Serving

Reply EdgeServer::answer(const Request& request) {
  constexpr const char* kMethods = "GET, HEAD, OPTIONS";
  ++requests_;
  Reply reply;
  if (request.method == "GET" || request.method == "HEAD") {
    reply = get(request);
  } else if (request.method == "OPTIONS") {
    reply = {MHD_HTTP_NO_CONTENT,
             {{"Access-Control-Allow-Methods", kMethods},
              {"Access-Control-Allow-Headers", "Range, If-Range, If-None-Match"},
              {"Access-Control-Max-Age", "86400"}}};
  } else {
    reply =
        text_reply(MHD_HTTP_METHOD_NOT_ALLOWED, "an edge only serves; upload to an ingest node");
    reply.headers.emplace_back("Allow", kMethods);
  }
  if (reply.status == MHD_HTTP_NOT_FOUND) ++not_found_;
  reply.headers.emplace_back("Access-Control-Allow-Origin", "*");
  return reply;
}

Reply EdgeServer::get(const Request& request) {
  if (auto reply = page_.serve(request)) return std::move(*reply);
  if (request.path == "/streams.json") return listing();
  const auto path = split_path(request.path);
  if (!path) return text_reply(MHD_HTTP_BAD_REQUEST, path.error().message());

  std::shared_ptr<Channel> channel;
  if (const std::lock_guard lock(mutex_); channels_.contains(path->stream)) {
    channel = channels_.find(path->stream)->second;
  }
  if (!channel) return text_reply(MHD_HTTP_NOT_FOUND, "there is no such stream here; / lists them");
  auto file = channel->find(path->file);
  if (!file) return text_reply(MHD_HTTP_NOT_FOUND, "the file has not arrived yet, or has aged out");
  if (file->kind == FileKind::kMedia) {
    channel->note_viewer(std::hash<std::string>()(fmt::format(
        "{}{}{}", request.client(), request.header("User-Agent"), request.argument("viewer"))));
  }
  return serve(request, path->file, std::move(*file));
}

Reply EdgeServer::serve(const Request& request, std::string_view name, Channel::File file) {
  const bool changes = file.kind == FileKind::kMedia;
  const std::string version =
      fmt::format("{:x}", changes ? std::hash<std::string>()(file.text) : file.serial);
  const std::string_view wanted = changes ? "" : request.argument(kVersionArgument);
  if (!wanted.empty() && wanted != version) {
    return text_reply(MHD_HTTP_NOT_FOUND, "another upload has taken the name; reload the playlist");
  }
  const std::string tag = '"' + version + '"';
  Reply reply{MHD_HTTP_OK,
              {{"Content-Type", content_type_of(name)},
               {"Cache-Control", cache_rule(file.kind, !wanted.empty())},
               {"ETag", tag},
               {"Accept-Ranges", "bytes"},
               {"Access-Control-Expose-Headers", "Content-Length, Content-Range, Date, ETag"}}};

  const std::size_t size = file.segment ? file.segment->chunk.size : file.text.size();
  const std::string_view held = request.header("If-None-Match");
  const std::string_view condition = request.header("If-Range");
  const bool is_held = held == "*" || held.find(tag) != std::string_view::npos;
  const bool takes_range = !is_held && (condition.empty() || condition == tag);
  const ByteRange range = parse_range(takes_range ? request.header("Range") : "", size);
  if (is_held) {
    reply.status = MHD_HTTP_NOT_MODIFIED;
  } else if (range.is_part && range.bytes == 0) {
    reply = text_reply(MHD_HTTP_RANGE_NOT_SATISFIABLE, "the range lies outside the file");
    reply.headers.emplace_back("Content-Range", fmt::format("bytes */{}", size));
    return reply;
  } else if (range.is_part) {
    reply.status = MHD_HTTP_PARTIAL_CONTENT;
    reply.headers.emplace_back("Content-Range", fmt::format("bytes {}-{}/{}", range.offset,
                                                            range.offset + range.bytes - 1, size));
  }

  const bool has_body = request.method == "GET" && reply.status != MHD_HTTP_NOT_MODIFIED;
  if (has_body) served_bytes_ += range.bytes;
  if (!file.segment) {
    reply.body = file.text.substr(range.offset, range.bytes);
  } else if (!has_body || request.port.uses_tls() ||
             !cache_.serve(*file.segment, range.offset, range.bytes, request.socket(), reply)) {
    reply.body = from_ring(file.segment->chunk, range);
  }
  return reply;
}

/// Each piece is copied out, then checked, and only then sent.
Reply::Pulled EdgeServer::from_ring(const RsChunk& chunk, ByteRange range) {
  return {range.bytes, [this, chunk, range](std::size_t offset, rocketnet::MutableBytes piece) {
            const auto copy = [&](Bytes whole) {
              std::memcpy(piece.data(), whole.data() + range.offset + offset, piece.size());
            };
            const bool is_whole = manager_.use_chunk(chunk, std::ref(copy));
            if (!is_whole) ++cut_off_;
            return is_whole;
          }};
}

// Reporting

/// Names are as they stand in a URL, and so need no escaping.
Reply EdgeServer::listing() const {
  std::string json;
  for (const auto& [name, channel] : all_channels()) {
    const Channel::Summary stream = channel->summary();
    json += fmt::format(
        R"({}{{"name":"{}","playlist":"{}","bits_per_second":{},"lag_seconds":{},"viewers":{},"ended":{},"stalled":{}}})",
        json.empty() ? "" : ",\n ", name, stream.playlist, stream.bits_per_second,
        stream.lag_seconds, stream.viewers, stream.has_ended, stream.is_stalled);
  }
  return {MHD_HTTP_OK,
          {{"Content-Type", "application/json"},
           {"Cache-Control", "no-cache"},
           {"Upstream-Nodes",
            fmt::format("{}/{}", manager_.status().upstream_nodes, configured_upstream_nodes_)},
           {"Access-Control-Expose-Headers", "Upstream-Nodes"}},
          "[" + json + "]\n"};
}

void EdgeServer::collect(rocketnet::Metrics& metrics) const {
  const auto real = [](std::uint64_t count) { return static_cast<double>(count); };
  const Channels channels = all_channels();
  describe_node(metrics, manager_.status(), channels.size());
  metrics.counter("rocketstreams_received_bytes_total", "Bytes of segments received",
                  real(received_bytes_));
  metrics.counter("rocketstreams_chunks_missed_total", "Chunks overwritten before they got here",
                  real(missed_));
  metrics.counter("rocketstreams_requests_total", "HTTP requests", real(requests_));
  metrics.counter("rocketstreams_not_found_total", "Those answered with 404", real(not_found_));
  metrics.counter("rocketstreams_served_bytes_total", "Bytes of the files and ranges asked for",
                  real(served_bytes_));
  metrics.counter("rocketstreams_viewers_cut_total",
                  "Responses cut off for being too slow for the ring", real(cut_off_));
  metrics.gauge("rocketstreams_cache_bytes", "Copies of popular segments",
                real(cache_.used_bytes()));
  for (const auto& [name, channel] : channels) {
    const Channel::Summary stream = channel->summary();
    describe_rate(metrics, name, real(stream.bits_per_second));
    metrics.gauge("rocketstreams_lag_seconds",
                  "From the end of the last upload to its arrival here", stream.lag_seconds,
                  {{"stream", name}});
    metrics.gauge("rocketstreams_viewers", "Clients that have lately asked for a playlist",
                  real(stream.viewers), {{"stream", name}});
  }
}

Result<void> EdgeServer::check_health() const {
  if (manager_.status().upstream_nodes > 0) return {};
  return fail(Errc::kPeerLost, "no node upstream is connected");
}

}  // namespace
}  // namespace internal

Result<std::unique_ptr<HlsServer>> start_edge(const EdgeOptions& options) try {
  if (options.node.upstream.empty()) {
    return rocketnet::fail(Errc::kInvalidArgument,
                           "give the address of an ingest node, or of another edge");
  }
  for (const std::string& name : options.node.inbound) {
    if (name == "*" || (internal::is_plain_name(name) && internal::check_name(name))) continue;
    return rocketnet::fail(Errc::kInvalidArgument,
                           rocketnet::quote(name) + " cannot name a stream; give one such as cam");
  }
  return std::make_unique<internal::EdgeServer>(options);
} catch (const rocketnet::Exception& thrown) {
  return rocketnet::fail(thrown.error());
}

}  // namespace rs
