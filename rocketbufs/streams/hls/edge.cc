// The edge server: its table of streams, and its HTTP responses about their files.

#include <fmt/core.h>

#include <cstring>

#include "base/thread.h"
#include "server/background_thread.h"
#include "streams/hls/edge_stream.h"
#include "streams/hls/node_status.h"
#include "streams/hls/paths.h"
#include "streams/hls/player_page.h"
#include "streams/hls/range.h"

namespace rs {
namespace internal {
namespace {

using rocketnet::internal::BackgroundThread;

/// Returns the Cache-Control header. Playlists and unlisted files may change at any time. A plain
/// name may be reused for other bytes, but only much later, and a versioned one never is.
const char* cache_rule(const EdgeStream::File& file, bool has_version) {
  if (!file.is_bound) return "no-cache";
  return has_version ? "public, max-age=86400, immutable" : "public, max-age=10";
}

/// Returns the stream that `--inbound` names, either plainly or percent-encoded.
std::optional<std::string> inbound_stream(const std::string& name) {
  std::string stream = percent_decode(name);
  const bool is_valid = check_name(stream) && normalize_path(name, 1) == percent_encode(stream);
  return is_valid ? std::optional(std::move(stream)) : std::nullopt;
}

/// Returns the options without `inbound`, which must be applied only after the callbacks are set.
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
  using Streams = std::map<std::string, std::shared_ptr<EdgeStream>, std::less<>>;
  struct Ring {
    std::string name{};
    std::optional<std::uint64_t> next_sequence{};
    bool is_foreign = false;
  };

  void on_stream(RsId ring, const std::string& name, bool began);
  void on_chunk(const RsChunk& chunk);

  Reply handle(const Request& request);
  Reply get(const Request& request);
  Reply serve(const Request& request, std::string_view name, const EdgeStream::File& file);
  Reply::StreamedBody stream_segment(const std::shared_ptr<Segment>& segment, ByteRange range);
  [[nodiscard]] Reply list_streams();
  void tick();
  [[nodiscard]] std::shared_ptr<EdgeStream> find(std::string_view name) const;
  [[nodiscard]] Streams all_streams() const { return (std::lock_guard(mutex_), streams_); }

  const PlayerPage page_;
  const std::size_t configured_upstream_nodes_;
  RsManager manager_;
  SegmentCache cache_;
  std::map<RsId, Ring> rings_;  ///< Only the manager's callbacks use it.
  mutable std::mutex mutex_;
  Streams streams_;
  UnsentTexts texts_;

  std::atomic<std::uint64_t> received_bytes_ = 0;
  std::atomic<std::uint64_t> missed_ = 0;
  std::atomic<std::uint64_t> requests_ = 0;
  std::atomic<std::uint64_t> not_found_ = 0;
  std::atomic<std::uint64_t> served_bytes_ = 0;
  std::atomic<std::uint64_t> cut_off_ = 0;

  WebServer web_;
  BackgroundThread ticker_;
};

EdgeServer::EdgeServer(const EdgeOptions& options)
    : page_(options.player_script),
      configured_upstream_nodes_(options.node.upstream.size()),
      manager_(without_inbound(options.node)),
      cache_(manager_, options.cache_bytes),
      web_(options.http, options.node.runtime.network, WebServer::Role::kViewers,
           [this](const Request& request) { return handle(request); }) {
  ticker_.start([this] { tick(); });
  manager_.stream_callback(
      [this](RsId ring, const std::string& name, bool began) { on_stream(ring, name, began); });
  manager_.inbound_callback([this](const RsChunk& chunk) { on_chunk(chunk); });
  if (options.node.inbound.empty()) rocketnet::must(manager_.set_inbound("*"));
  for (const std::string& name : options.node.inbound) {
    rocketnet::must(manager_.set_inbound(inbound_stream(name).value()));
  }
}

// Receiving

void EdgeServer::on_stream(RsId ring, const std::string& name, bool began) {
  if (began) {
    rings_[ring] = {.name = percent_encode(name)};
    return;
  }
  rings_.erase(ring);
  if (const auto stream = find(percent_encode(name))) stream->end_ring(ring);
}

void EdgeServer::on_chunk(const RsChunk& chunk) {
  const auto found = rings_.find(chunk.stream);
  if (found == rings_.end() || found->second.is_foreign) return;
  Ring& ring = found->second;
  missed_ += chunk.sequence -
             std::exchange(ring.next_sequence, chunk.sequence + 1).value_or(chunk.sequence);
  auto received = ReceivedChunk::read(manager_, chunk);
  if (!received) {
    ring.is_foreign = received.error().code() == Errc::kProtocol;
    if (!ring.is_foreign) return void(++missed_);
    return log(LogLevel::kWarning,
               received.error().within("not serving " + quote(ring.name)).message());
  }
  if (!received->index) received_bytes_ += received->chunk.size;
  std::shared_ptr<EdgeStream> stream;
  if (const std::lock_guard lock(mutex_); !(stream = streams_[ring.name])) {
    stream = streams_[ring.name] = std::make_shared<EdgeStream>(manager_, cache_);
  }
  stream->add(std::move(*received));
}

std::shared_ptr<EdgeStream> EdgeServer::find(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto found = streams_.find(name);
  return found == streams_.end() ? nullptr : found->second;
}

void EdgeServer::tick() {
  constexpr std::size_t kMaxRemembered = 4 * kMaxStreams;
  cut_off_ += cache_.disconnect_slow_readers();
  const auto now = Clock::now();
  const Streams streams = all_streams();
  const bool is_crowded = streams.size() > kMaxRemembered;
  for (const auto& [name, stream] : streams) {
    const auto stays = [&, &one = *stream] {
      return one.tick(now) && (!is_crowded || one.summary().is_held);
    };
    if (stays()) continue;
    // The stream stays if a chunk has come meanwhile, or is about to be added.
    const std::lock_guard lock(mutex_);
    if (stream.use_count() == 2 && !stays()) streams_.erase(name);
  }
}

// Serving

Reply EdgeServer::handle(const Request& request) {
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
    reply = method_not_allowed(kMethods, "an edge only serves; upload to an ingest node");
  }
  if (reply.status == MHD_HTTP_NOT_FOUND) ++not_found_;
  reply.headers.emplace_back("Access-Control-Allow-Origin", "*");
  return reply;
}

Reply EdgeServer::get(const Request& request) {
  if (auto reply = page_.serve(request)) return std::move(*reply);
  if (request.path == "/streams.json") return list_streams();
  std::string storage;
  const auto path = split_path(request.path, storage);
  if (!path) return text_reply(MHD_HTTP_BAD_REQUEST, path.error().message());

  const auto stream = find(path->stream);
  if (!stream) return text_reply(MHD_HTTP_NOT_FOUND, "there is no such stream here; / lists them");
  const auto file = stream->find(path->file, request.argument(kVersionArgument));
  if (!file) {
    const bool is_absent = file.error().code() == Errc::kNotFound;
    return text_reply(is_absent ? MHD_HTTP_NOT_FOUND : MHD_HTTP_SERVICE_UNAVAILABLE,
                      file.error().message());
  }
  if (file->is_media_playlist) {
    stream->record_viewer(std::hash<std::string>()(fmt::format(
        "{}{}{}", request.client(), request.header("User-Agent"), request.argument("viewer"))));
  }
  return serve(request, path->file, *file);
}

Reply EdgeServer::serve(const Request& request, std::string_view name,
                        const EdgeStream::File& file) {
  const std::string tag = fmt::format("\"{:x}\"", file.version);
  Reply reply{MHD_HTTP_OK,
              {{"Content-Type", file.text ? kPlaylistType : content_type_of(name)},
               {"Cache-Control", cache_rule(file, !request.argument(kVersionArgument).empty())},
               {"ETag", tag},
               {"Accept-Ranges", "bytes"},
               {"Access-Control-Expose-Headers", "Content-Length, Content-Range, Date, ETag"}}};

  const std::size_t size = file.segment ? file.segment->chunk.size : file.text->size();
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
    reply.body = texts_.body(file.text, range.offset, range.bytes);
  } else if (!has_body || request.port.uses_tls() ||
             !cache_.serve(file.segment, range.offset, range.bytes, request.socket(), reply)) {
    reply.body = stream_segment(file.segment, range);
  }
  return reply;
}

/// Streams a segment. Each piece is copied, validated and then sent, so a viewer pins no memory.
Reply::StreamedBody EdgeServer::stream_segment(const std::shared_ptr<Segment>& segment,
                                               ByteRange range) {
  const auto read = [this, chunk = segment->chunk, weak = std::weak_ptr(segment), range](
                        std::size_t offset, rocketnet::MutableBytes piece) {
    const auto copy = [&](Bytes whole) {
      std::memcpy(piece.data(), whole.data() + range.offset + offset, piece.size());
    };
    if (manager_.use_chunk(chunk, std::ref(copy))) return true;
    const auto saved = weak.lock();
    const bool is_whole = saved && saved->use(manager_, std::ref(copy));
    if (!is_whole) ++cut_off_;
    return is_whole;
  };
  return {range.bytes, read};
}

// Reporting

/// Lists the streams as JSON. Their names are percent-encoded, and so need no escaping.
Reply EdgeServer::list_streams() {
  std::string json;
  for (const auto& [name, one] : all_streams()) {
    const EdgeStream::Summary stream = one->summary();
    if (!stream.is_offered) continue;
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
          texts_.body("[" + json + "]\n")};
}

void EdgeServer::collect(rocketnet::Metrics& metrics) const {
  const auto real = [](std::uint64_t count) { return static_cast<double>(count); };
  std::map<std::string, EdgeStream::Summary> summaries;
  for (const auto& [name, stream] : all_streams()) {
    if (auto summary = stream->summary(); summary.is_held) summaries[name] = std::move(summary);
  }
  const RsStatus status = manager_.status();
  describe_node(metrics, status, summaries.size());
  metrics.gauge("rocketstreams_waiting_streams", "Rings that do not fit in memory-budget",
                real(status.waiting_streams));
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
  metrics.gauge("rocketstreams_cache_bytes", "Copies of popular segments, and of a lost source's",
                real(cache_.used_bytes()));
  for (const auto& [name, stream] : summaries) {
    describe_stream(metrics, name, real(stream.bits_per_second), stream.is_stalled);
    metrics.gauge("rocketstreams_lag_seconds",
                  "How long the last upload took to get here, or how overdue the next segment is",
                  stream.lag_seconds, {{"stream", name}});
    metrics.gauge("rocketstreams_viewers", "Clients that have lately asked for a playlist",
                  real(stream.viewers), {{"stream", name}});
  }
}

Result<void> EdgeServer::check_health() const {
  const RsStatus status = manager_.status();
  if (status.upstream_nodes == 0 && status.denial) return fail(*status.denial);
  if (status.upstream_nodes == 0) return fail(Errc::kPeerLost, "no node upstream is connected");
  if (status.waiting_streams == 0) return {};
  return fail(Errc::kNoMemory,
              "a stream does not fit in memory, and is not served; raise memory-budget");
}

}  // namespace
}  // namespace internal

Result<std::unique_ptr<HlsServer>> start_edge(const EdgeOptions& options) {
  if (options.node.upstream.empty()) {
    return rocketnet::fail(Errc::kInvalidArgument,
                           "give the address of an ingest node, or of another edge");
  }
  for (const std::string& name : options.node.inbound) {
    if (internal::inbound_stream(name)) continue;
    return rocketnet::fail(Errc::kInvalidArgument,
                           rocketnet::quote(name) + " cannot name a stream; give one such as cam");
  }
  return rocketnet::internal::catch_errors([&]() -> std::unique_ptr<HlsServer> {
    rocketnet::must(internal::check_memory_budget(options.node));
    return std::make_unique<internal::EdgeServer>(options);
  });
}

}  // namespace rs
