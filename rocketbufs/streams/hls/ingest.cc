// The ingest server: authorization of uploads, limits on them, and its table of streams.

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "base/thread.h"
#include "server/background_thread.h"
#include "streams/hls/ingest_stream.h"
#include "streams/hls/node_status.h"
#include "streams/hls/paths.h"
#include "streams/hls/web_server.h"

namespace rs {
namespace internal {
namespace {

using rocketnet::internal::BackgroundThread;

constexpr rocketnet::Literal kAllowedMethods =
    "an ingest node takes PUT, POST and DELETE; watch at an edge";
constexpr rocketnet::Literal kDropped =
    "too much is being uploaded at once, and this was the slowest; raise memory-budget";
constexpr std::size_t kMaxPlaylistBytes = 4 * kMiB;
/// How long the master playlist, keys and init segments are kept for an encoder that may return.
constexpr std::chrono::hours kDormantFor{24};
constexpr std::size_t kMaxDormantBytes = 128 * kMiB;
/// How long a refusal for lack of memory counts against health, unless memory is freed meanwhile.
constexpr std::chrono::seconds kShortageLasts{30};

unsigned http_status_of(Errc code) {
  switch (code) {
    case Errc::kInvalidArgument:
      return 400;
    case Errc::kDenied:
      return 401;
    case Errc::kNotFound:
      return 404;

    case Errc::kTooLarge:
      return 413;
    default:
      return 503;
  }
}

Reply refusal(const Error& why) {
  if (why.code() == Errc::kUnsupported)
    return method_not_allowed("PUT, POST, DELETE", why.message());
  return text_reply(http_status_of(why.code()), why.message());
}

/// An encoder may read its own playlists back. Errors: kDenied.
Result<void> authorize(const Request& request, const rocketnet::Rights& rights,
                       const StreamPath& path) {
  using rocketnet::Right;
  if (rights.allows_everything(Right::kWrite)) return {};
  const std::string stream = percent_decode(path.stream);
  if (request.method == "GET" && rights.allows(Right::kRead, stream)) return {};
  return rights.check(Right::kWrite, stream, request.peer());
}

/// Returns an id that survives restarts. No two nodes of one host listen at the same address.
std::uint64_t node_identity(const std::vector<std::string>& addresses) {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return std::hash<std::string>()(host.data() + addresses.front());
}

/// Returns the limit on uploads' buffers. One doubles as it grows, so may be twice its contents.
std::size_t buffer_limit(const IngestOptions& options) {
  return std::max(options.node.runtime.memory_budget / 4,
                  2 * std::max(options.max_segment_bytes, kMaxPlaylistBytes));
}

class IngestServer final : public HlsServer {
 public:
  explicit IngestServer(const IngestOptions& options)
      : options_(options),
        manager_(options.node),
        context_{options_, manager_, node_identity(manager_.addresses()),
                 ByteBudget(buffer_limit(options))},
        web_(options.http, options.node.runtime.network, WebServer::Role::kUploads,
             [this](const Request& request) { return handle(request); }) {
    ticker_.start([this] { tick(); });
  }

  [[nodiscard]] std::vector<std::string> urls() const override { return web_.urls(); }
  [[nodiscard]] const std::vector<std::string>& addresses() const override {
    return manager_.addresses();
  }
  void collect(rocketnet::Metrics& metrics) const override;
  [[nodiscard]] Result<void> check_health() const override;

 private:
  struct Stream {
    Stream(IngestContext& context, const std::string& name) : state(context, name) {}

    std::mutex mutex;
    IngestStream state;
    // These are set while it is dormant. The server's lock guards them.
    Clock::time_point dormant_since{};
    std::size_t dormant_bytes = 0;
  };
  using Streams = std::map<std::string, std::shared_ptr<Stream>, std::less<>>;
  struct MemoryShortage {
    Clock::time_point at;
    std::size_t ring_bytes;  ///< The ring memory that was in use then.
    Error why;
  };
  class UploadSink;

  HandlerResult handle(const Request& request);
  Result<HandlerResult> put(const Request& request, const StreamPath& path);
  Result<HandlerResult> remove(const StreamPath& path);
  Reply read_back(const StreamPath& path);
  Reply refuse(std::string_view path, const Error& why);
  [[nodiscard]] Result<void> check_size(std::string_view file, std::uint64_t bytes) const;

  void limit_buffers();
  void release_withdrawn();
  void record_shortage(const Error& why);
  void retire_if_idle(std::string_view name);
  void forget_dormant();
  void tick();
  [[nodiscard]] std::shared_ptr<Stream> find(std::string_view name) const;
  [[nodiscard]] Streams all_streams() const { return (std::lock_guard(mutex_), streams_); }

  const IngestOptions options_;
  RsManager manager_;
  IngestContext context_;
  mutable std::mutex mutex_;  ///< Guards these three. Taken before a stream's.
  Streams streams_;
  Streams dormant_;
  std::optional<MemoryShortage> shortage_;

  std::atomic<std::uint64_t> uploads_ = 0;
  std::atomic<std::uint64_t> uploaded_bytes_ = 0;
  std::atomic<std::uint64_t> refused_ = 0;
  std::atomic<std::uint64_t> cut_off_ = 0;
  std::atomic<unsigned> recent_warnings_ = 0;

  UnsentTexts texts_;
  WebServer web_;
  BackgroundThread ticker_;
};

/// Receives the body of one upload.
class IngestServer::UploadSink final : public BodySink {
 public:
  /// The server's lock must be held, so that the stream is not released meanwhile.
  UploadSink(IngestServer& server, std::shared_ptr<Stream> stream, const Request& request,
             const StreamPath& path)
      : server_(server),
        stream_(std::move(stream)),
        location_{std::string(path.stream), std::string(path.file),
                  std::string(request.header("Host")), std::to_string(request.port.endpoint.port)},
        upload_{location_.file, request.content_length()} {
    const std::lock_guard lock(stream_->mutex);
    stream_->state.store().open(upload_);
  }

  ~UploadSink() override {
    if (const std::lock_guard lock(stream_->mutex); true) stream_->state.store().close(upload_);
    if (!is_answered_ && !upload_.is_aborted) ++server_.cut_off_;
    if (!is_published_) server_.retire_if_idle(location_.stream);
  }

  std::optional<Reply> take(Bytes piece) override {
    const auto taken = [&] {
      const std::lock_guard lock(stream_->mutex);
      return check_wanted()
          .and_then([&] { return server_.check_size(upload_.file, upload_.bytes + piece.size()); })
          .map([&] { stream_->state.append(upload_, piece); });
    }();
    if (!taken) return refuse(taken.error());
    bytes_ += piece.size();
    server_.limit_buffers();
    return std::nullopt;
  }

  Reply finish() override {
    auto committed = commit();
    if (!committed && committed.error().code() == Errc::kNoMemory) {
      server_.release_withdrawn();
      committed = commit();
      if (!committed) server_.record_shortage(committed.error());
    }
    if (!committed) return refuse(committed.error());
    is_answered_ = is_published_ = true;
    ++server_.uploads_;
    server_.uploaded_bytes_ += bytes_;
    return {MHD_HTTP_CREATED};
  }

 private:
  [[nodiscard]] Result<void> check_wanted() {
    if (!upload_.is_aborted) return {};
    is_answered_ = true;  // It was counted and logged when it was dropped.
    return fail(Errc::kLimit, kDropped);
  }

  Result<void> commit() {
    const std::lock_guard lock(stream_->mutex);
    return check_wanted().and_then([&] { return stream_->state.commit(upload_, location_); });
  }

  Reply refuse(const Error& why) {
    if (std::exchange(is_answered_, true)) return refusal(why);
    return server_.refuse(fmt::format("/{}/{}", location_.stream, location_.file), why);
  }

  IngestServer& server_;
  const std::shared_ptr<Stream> stream_;
  const PlaylistLocation location_;
  PartialUpload upload_;
  std::size_t bytes_ = 0;
  bool is_answered_ = false;
  bool is_published_ = false;
};

// Requests

HandlerResult IngestServer::handle(const Request& request) {
  auto result = [&]() -> Result<HandlerResult> {
    const Result<rocketnet::Rights> rights = request.rights();
    if (!rights) return fail(rights.error());
    // ffmpeg posts its subtitles' playlists, whatever method it is given.
    const bool is_upload = request.method == "PUT" || request.method == "POST";
    if (!is_upload && request.method != "DELETE" && request.method != "GET") {
      return fail(Errc::kUnsupported, kAllowedMethods);
    }
    // Any web page may post to its visitor's loopback, where no secret is required.
    if (request.method == "POST" && !request.header("Origin").empty()) {
      return fail(Errc::kInvalidArgument, "a POST from a web page is not taken; use PUT");
    }
    std::string storage;
    const auto split = split_path(request.path, storage);
    if (const auto allowed = split ? authorize(request, *rights, *split) : Result<void>();
        !allowed) {
      ++refused_;
      return text_reply(MHD_HTTP_FORBIDDEN, allowed.error().message());
    }
    if (request.method == "GET")
      return split ? read_back(*split) : refusal({Errc::kUnsupported, kAllowedMethods});
    return split.and_then(
        [&](const StreamPath& path) { return is_upload ? put(request, path) : remove(path); });
  }();
  if (result) return std::move(*result);
  // With a password in its URL, ffmpeg first asks without it, to learn the authentication scheme.
  const bool is_probe = result.error().code() == Errc::kDenied &&
                        request.header("Authorization").empty() &&
                        (!request.header("Expect").empty() || request.method == "GET");
  return is_probe ? refusal(result.error()) : refuse(request.path, result.error());
}

Result<void> IngestServer::check_size(std::string_view file, std::uint64_t bytes) const {
  if (has_playlist_name(file)) {
    if (bytes <= kMaxPlaylistBytes) return {};
    return fail(Errc::kTooLarge, "a playlist is limited to 4 MiB; lower ffmpeg's -hls_list_size");
  }
  if (bytes <= options_.max_segment_bytes) return {};
  return fail(Errc::kTooLarge,
              fmt::format("a segment is limited to {}; make them shorter, or raise max-segment",
                          format_size(options_.max_segment_bytes)));
}

Result<HandlerResult> IngestServer::put(const Request& request, const StreamPath& path) {
  if (path.file.empty() || request.path.ends_with('/'))
    return fail(Errc::kInvalidArgument, "name a stream and a file, as in /cam/index.m3u8");
  if (!request.content_length() && request.header("Transfer-Encoding").empty()) {
    // Its body would be taken for an empty one.
    return fail(Errc::kInvalidArgument, "give Content-Length, or Transfer-Encoding: chunked");
  }
  if (auto fits = check_size(path.file, request.content_length().value_or(0)); !fits) {
    return fail(fits.error());
  }
  std::unique_lock lock(mutex_);
  if (streams_.size() >= options_.max_streams && !streams_.contains(path.stream)) {
    lock.unlock();
    release_withdrawn();
    lock.lock();
  }
  auto found = streams_.find(path.stream);
  if (found == streams_.end()) {
    if (streams_.size() >= options_.max_streams) {
      return fail(Errc::kLimit,
                  fmt::format("there are already {} streams; end one, or raise max-streams",
                              streams_.size()));
    }
    const std::string name(path.stream);
    found = dormant_.contains(name)
                ? streams_.insert(dormant_.extract(name)).position
                : streams_.emplace(name, std::make_shared<Stream>(context_, name)).first;
  }
  return std::make_unique<UploadSink>(*this, found->second, request, path);
}

std::shared_ptr<IngestServer::Stream> IngestServer::find(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  for (const Streams* streams : {&streams_, &dormant_}) {
    if (const auto found = streams->find(name); found != streams->end()) return found->second;
  }
  return nullptr;
}

Result<HandlerResult> IngestServer::remove(const StreamPath& path) {
  const auto stream = find(path.stream);
  if (!stream) return fail(Errc::kNotFound, "there is no such stream");
  const auto removed = (std::lock_guard(stream->mutex), stream->state.remove(path.file));
  if (!removed) return fail(removed.error());
  retire_if_idle(path.stream);
  if (const std::lock_guard lock(mutex_); path.file.empty())
    dormant_.erase(std::string(path.stream));
  return Reply{MHD_HTTP_NO_CONTENT};
}

/// Returns an uploaded playlist, which ffmpeg asks for with `append_list`. It asks for other files
/// too, and does without them, so no failure here is logged.
Reply IngestServer::read_back(const StreamPath& path) {
  if (!has_playlist_name(path.file)) return refusal({Errc::kUnsupported, kAllowedMethods});
  const auto stream = find(path.stream);
  auto text = stream ? (std::lock_guard(stream->mutex), stream->state.uploaded_playlist(path.file))
                     : std::nullopt;
  if (!text) return refusal({Errc::kNotFound, "no such playlist was uploaded; watch at an edge"});
  return {MHD_HTTP_OK,
          {{"Content-Type", kPlaylistType}, {"Cache-Control", "no-store"}},
          texts_.body(std::move(*text))};
}

/// Counts and logs a refusal. ffmpeg reads no replies, so its user will look in the log.
Reply IngestServer::refuse(std::string_view path, const Error& why) {
  constexpr unsigned kWarningsPerTick = 4;
  if (why.code() != Errc::kNotFound) {
    ++refused_;
    // The HTTP layer logs wrong passwords, at a rate of its own.
    if (why.code() != Errc::kDenied && recent_warnings_++ < kWarningsPerTick) {
      log(LogLevel::kWarning,
          why.within("refused " + quote(path.substr(0, kMaxNameBytes))).message());
    }
  }
  return refusal(why);
}

// Memory

/// Drops the slowest uploads when buffers are full, so that stalled ones cannot block the others.
void IngestServer::limit_buffers() {
  const std::size_t limit = context_.buffers.limit();
  while (context_.buffers.used() > limit) {
    const std::lock_guard lock(mutex_);
    Stream* slowest = nullptr;
    std::string_view slowest_name;
    auto held_since = Clock::time_point::max();
    for (const auto& [name, stream] : streams_) {
      const std::lock_guard stream_lock(stream->mutex);
      const PartialUpload* const upload = stream->state.store().oldest_buffered();
      if (upload == nullptr || upload->held_since >= held_since) continue;
      slowest = stream.get();
      slowest_name = name;
      held_since = upload->held_since;
    }
    if (slowest == nullptr || context_.buffers.used() <= limit) return;
    const std::lock_guard stream_lock(slowest->mutex);
    if (PartialUpload* const upload = slowest->state.store().oldest_buffered()) {
      upload->is_aborted = true;
      slowest->state.store().close(*upload);
      (void)refuse(fmt::format("/{}/{}", slowest_name, upload->file), {Errc::kLimit, kDropped});
    }
  }
}

void IngestServer::release_withdrawn() {
  for (const auto& [name, stream] : all_streams()) {
    if (const std::lock_guard lock(stream->mutex); true) stream->state.release_if_withdrawn();
    retire_if_idle(name);
  }
}

void IngestServer::record_shortage(const Error& why) {
  const std::size_t ring_bytes = ring_bytes_of(manager_.status());
  const std::lock_guard lock(mutex_);
  shortage_ = {Clock::now(), ring_bytes, why};
}

void IngestServer::retire_if_idle(std::string_view name) {
  std::shared_ptr<Stream> stream;  // Unmapped after the locks are gone.
  const std::lock_guard lock(mutex_);
  const auto found = streams_.find(name);
  if (found == streams_.end()) return;
  stream = found->second;
  const std::lock_guard stream_lock(stream->mutex);
  if (stream->state.phase() == IngestStream::Phase::kOver) {
    streams_.erase(found);
  } else if (stream->state.phase() == IngestStream::Phase::kDormant) {
    stream->dormant_since = Clock::now();
    stream->dormant_bytes = stream->state.dormant_bytes();
    dormant_.insert(streams_.extract(found));
  }
}

void IngestServer::forget_dormant() {
  const auto since = [](const auto& entry) { return entry.second->dormant_since; };
  const auto now = Clock::now();
  const std::lock_guard lock(mutex_);
  std::erase_if(dormant_, [&](const auto& entry) { return now - since(entry) > kDormantFor; });
  std::size_t bytes = 0;
  for (const auto& [name, stream] : dormant_) bytes += stream->dormant_bytes;
  while (dormant_.size() > kMaxStreams || bytes > kMaxDormantBytes) {
    const auto oldest = std::ranges::min_element(dormant_, {}, since);
    bytes -= oldest->second->dormant_bytes;
    dormant_.erase(oldest);
  }
}

void IngestServer::tick() {
  recent_warnings_ = 0;
  for (const auto& [name, stream] : all_streams()) {
    if (const std::lock_guard lock(stream->mutex); true) stream->state.tick();
    retire_if_idle(name);
  }
  forget_dormant();
}

// Reporting

void IngestServer::collect(rocketnet::Metrics& metrics) const {
  const auto real = [](std::uint64_t count) { return static_cast<double>(count); };
  const Streams streams = all_streams();
  describe_node(metrics, manager_.status(), streams.size());
  metrics.counter("rocketstreams_uploads_total", "Uploads published", real(uploads_));
  metrics.counter("rocketstreams_uploaded_bytes_total", "Their bytes", real(uploaded_bytes_));
  metrics.counter("rocketstreams_uploads_refused_total", "Requests refused", real(refused_));
  metrics.counter("rocketstreams_uploads_cut_total", "Uploads that were cut off", real(cut_off_));
  metrics.gauge("rocketstreams_unfinished_bytes", "Memory that uploads under way hold",
                real(context_.buffers.used()));
  for (const auto& [name, stream] : streams) {
    const std::lock_guard lock(stream->mutex);
    describe_stream(metrics, name, stream->state.bits_per_second(), stream->state.is_stalled());
  }
}

Result<void> IngestServer::check_health() const {
  const std::size_t ring_bytes = ring_bytes_of(manager_.status());
  std::size_t active = 0;
  const Streams streams = all_streams();
  for (const auto& [name, stream] : streams) {
    const std::lock_guard lock(stream->mutex);
    active += stream->state.phase() == IngestStream::Phase::kActive ? 1 : 0;
  }
  if (active >= options_.max_streams) {
    return fail(Errc::kLimit, "no further stream can start; raise max-streams");
  }
  if (active == streams.size() &&
      ring_bytes + std::min(kSmallestRingBytes, options_.max_ring_bytes) >
          options_.node.runtime.memory_budget) {
    return fail(Errc::kNoMemory, "no further stream can start; raise memory-budget");
  }
  const std::lock_guard lock(mutex_);
  if (shortage_ && Clock::now() - shortage_->at < kShortageLasts &&
      ring_bytes >= shortage_->ring_bytes) {
    return fail(shortage_->why.within("uploads are being refused"));
  }
  return {};
}

Result<void> check_ingest_options(const IngestOptions& options) {
  constexpr std::size_t kSmallestMaxSegment = kKiB;
  if (options.node.listen.empty()) {
    return fail(Errc::kInvalidArgument,
                "give an address for the edges, such as --listen tcp://127.0.0.1:7600");
  }
  if (options.max_ring_bytes < kSmallestRingBytes ||
      options.max_ring_bytes > rocketbufs::kMaxRingBytes) {
    return fail(Errc::kInvalidArgument, "max-ring must be from 256K to 1G");
  }
  if (options.max_segment_bytes < kSmallestMaxSegment ||
      options.max_segment_bytes > options.max_ring_bytes / 2) {
    return fail(Errc::kInvalidArgument, "max-segment must be from 1K to half of max-ring");
  }
  if (options.max_streams == 0 || options.keep_for <= Duration::zero()) {
    return fail(Errc::kInvalidArgument, "max-streams and keep-for must be above 0");
  }
  return check_memory_budget(options.node);
}

}  // namespace
}  // namespace internal

Result<std::unique_ptr<HlsServer>> start_ingest(const IngestOptions& options) {
  return rocketnet::internal::catch_errors([&]() -> std::unique_ptr<HlsServer> {
    rocketnet::must(internal::check_ingest_options(options));
    return std::make_unique<internal::IngestServer>(options);
  });
}

}  // namespace rs
