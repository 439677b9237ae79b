// The ingest node's door: who may upload what, and how much.

#include <fmt/core.h>

#include <atomic>

#include "streams/agenda.h"
#include "streams/hls/broadcast.h"
#include "streams/hls/figures.h"
#include "streams/hls/names.h"
#include "streams/hls/web.h"

namespace rs {
namespace internal {
namespace {

constexpr std::size_t kMaxPlaylistBytes = 4 * kMiB;

unsigned http_status_of(Errc code) {
  switch (code) {
    case Errc::kInvalidArgument:
      return 400;
    case Errc::kDenied:
      return 401;
    case Errc::kNotFound:
      return 404;
    case Errc::kUnsupported:
      return 405;
    case Errc::kTooLarge:
      return 413;
    default:
      return 503;
  }
}

Reply refusal(const Error& why) {
  Reply reply = text_reply(http_status_of(why.code()), why.message());
  if (why.code() == Errc::kDenied)
    reply.headers.emplace_back("WWW-Authenticate", "Basic realm=\"rocket\"");
  if (why.code() == Errc::kUnsupported) reply.headers.emplace_back("Allow", "PUT, POST, DELETE");
  return reply;
}

class IngestServer final : public HlsServer {
 public:
  explicit IngestServer(const IngestOptions& options)
      : options_(options),
        manager_(options.node),
        web_(options.http, options.node.runtime.network, WebServer::Role::kUploads,
             [this](const Request& request) { return answer(request); }) {
    sweeper_.start([this] { sweep(); });
  }

  [[nodiscard]] std::vector<std::string> urls() const override { return web_.urls(); }
  [[nodiscard]] const std::vector<std::string>& addresses() const override {
    return manager_.addresses();
  }
  void collect(rocketnet::Metrics& metrics) const override;
  [[nodiscard]] Result<void> check_health() const override;

 private:
  struct Stream {
    Stream(RsManager& manager, const std::string& name, const IngestOptions& options)
        : broadcast(manager, name, options) {}

    std::mutex mutex;
    Broadcast broadcast;
  };
  using Streams = std::map<std::string, std::shared_ptr<Stream>, std::less<>>;
  class Receipt;

  Answer answer(const Request& request);
  Result<Answer> put(const Request& request, const Path& path);
  Result<Answer> remove(const Path& path);
  Reply refuse(std::string_view path, const Error& why);
  [[nodiscard]] Result<void> check_size(std::string_view file, std::uint64_t bytes) const;
  void release_if_over(std::string_view name);
  void sweep();
  [[nodiscard]] Streams all_streams() const { return (std::lock_guard(mutex_), streams_); }

  const IngestOptions options_;
  RsManager manager_;
  mutable std::mutex mutex_;  ///< Taken before a stream's.
  Streams streams_;

  std::atomic<std::uint64_t> uploads_ = 0;
  std::atomic<std::uint64_t> uploaded_bytes_ = 0;
  std::atomic<std::uint64_t> refused_ = 0;
  std::atomic<std::uint64_t> cut_off_ = 0;
  std::atomic<std::size_t> unfinished_bytes_ = 0;
  std::atomic<unsigned> recent_warnings_ = 0;

  WebServer web_;
  Agenda sweeper_;
};

/// One upload, from its head to its end.
class IngestServer::Receipt final : public Sink {
 public:
  /// The server's lock must be held, so that the stream is not released meanwhile.
  Receipt(IngestServer& server, std::shared_ptr<Stream> stream, const Request& request,
          const Path& path)
      : server_(server),
        stream_(std::move(stream)),
        name_(path.stream),
        draft_{std::string(path.file), request.content_length()} {
    const std::lock_guard lock(stream_->mutex);
    stream_->broadcast.open(draft_);
  }

  ~Receipt() override {
    if (const std::lock_guard lock(stream_->mutex); true) stream_->broadcast.close(draft_);
    server_.unfinished_bytes_ -= bytes_;
    if (!is_answered_) ++server_.cut_off_;
    if (!is_published_) server_.release_if_over(name_);
  }

  std::optional<Reply> take(Bytes piece) override {
    const IngestOptions& options = server_.options_;
    bytes_ += piece.size();
    const std::size_t unfinished = server_.unfinished_bytes_ += piece.size();
    if (const auto fits = server_.check_size(draft_.file, bytes_); !fits)
      return refuse(fits.error());
    if (unfinished > std::max(options.node.runtime.memory_budget / 4, options.max_segment_bytes)) {
      return refuse(
          Error(Errc::kNoMemory, "too much is being uploaded at once; raise memory-budget"));
    }
    const std::lock_guard lock(stream_->mutex);
    stream_->broadcast.append(draft_, piece);
    return std::nullopt;
  }

  Reply finish() override {
    const auto committed = (std::lock_guard(stream_->mutex), stream_->broadcast.commit(draft_));
    if (!committed) return refuse(committed.error());
    is_answered_ = is_published_ = true;
    ++server_.uploads_;
    server_.uploaded_bytes_ += bytes_;
    return {MHD_HTTP_CREATED};
  }

 private:
  Reply refuse(const Error& why) {
    is_answered_ = true;
    return server_.refuse(fmt::format("/{}/{}", name_, draft_.file), why);
  }

  IngestServer& server_;
  const std::shared_ptr<Stream> stream_;
  const std::string name_;
  Draft draft_;
  std::size_t bytes_ = 0;
  bool is_answered_ = false;
  bool is_published_ = false;
};

Answer IngestServer::answer(const Request& request) {
  auto answered = [&]() -> Result<Answer> {
    if (!rocketnet::internal::is_authorized(request.connection, request.port)) {
      return fail(Errc::kDenied, "give the secret, in the header Authorization: Bearer SECRET");
    }
    // ffmpeg posts its subtitles' playlists, whatever method it is given.
    const bool is_upload = request.method == "PUT" || request.method == "POST";
    if (!is_upload && request.method != "DELETE") {
      return fail(Errc::kUnsupported,
                  "an ingest node takes PUT, POST and DELETE; watch at an edge");
    }
    // Any page may post to its visitor's loopback, where there need be no secret.
    if (request.method == "POST" && !request.header("Origin").empty()) {
      return fail(Errc::kInvalidArgument, "a POST from a web page is not taken; use PUT");
    }
    return split_path(request.path).and_then([&](const Path& path) {
      return is_upload ? put(request, path) : remove(path);
    });
  }();
  if (answered) return std::move(*answered);
  // With a password in its URL, ffmpeg first asks without it, to be told how to give it.
  const bool is_probe = answered.error().code() == Errc::kDenied &&
                        request.header("Authorization").empty() &&
                        !request.header("Expect").empty();
  return is_probe ? refusal(answered.error()) : refuse(request.path, answered.error());
}

Result<void> IngestServer::check_size(std::string_view file, std::uint64_t bytes) const {
  if (is_playlist(file)) {
    if (bytes <= kMaxPlaylistBytes) return {};
    return fail(Errc::kTooLarge, "a playlist is limited to 4 MiB; lower ffmpeg's -hls_list_size");
  }
  if (bytes <= options_.max_segment_bytes) return {};
  return fail(Errc::kTooLarge,
              fmt::format("a segment is limited to {}; make them shorter, or raise max-segment",
                          format_size(options_.max_segment_bytes)));
}

Result<Answer> IngestServer::put(const Request& request, const Path& path) {
  if (path.file.empty())
    return fail(Errc::kInvalidArgument, "name a stream and a file, as in /cam/index.m3u8");
  if (!request.content_length() && request.header("Transfer-Encoding").empty()) {
    // Its body would pass for an empty one.
    return fail(Errc::kInvalidArgument, "give Content-Length, or Transfer-Encoding: chunked");
  }
  if (auto fits = check_size(path.file, request.content_length().value_or(0)); !fits) {
    return fail(fits.error());
  }
  const std::lock_guard lock(mutex_);
  auto found = streams_.find(path.stream);
  if (found == streams_.end()) {
    if (streams_.size() >= options_.max_streams) {
      return fail(Errc::kLimit,
                  fmt::format("there are already {} streams; end one, or raise max-streams",
                              streams_.size()));
    }
    const std::string name(path.stream);
    found = streams_.emplace(name, std::make_shared<Stream>(manager_, name, options_)).first;
  }
  return std::make_unique<Receipt>(*this, found->second, request, path);
}

Result<Answer> IngestServer::remove(const Path& path) {
  std::shared_ptr<Stream> stream;
  if (const std::lock_guard lock(mutex_); streams_.contains(path.stream)) {
    stream = streams_.find(path.stream)->second;
  }
  if (!stream) return fail(Errc::kNotFound, "there is no such stream");
  const auto removed = (std::lock_guard(stream->mutex), stream->broadcast.remove(path.file));
  if (!removed) return fail(removed.error());
  release_if_over(path.stream);
  return Reply{MHD_HTTP_NO_CONTENT};
}

/// ffmpeg reads no replies, so the log is where its user will look.
Reply IngestServer::refuse(std::string_view path, const Error& why) {
  constexpr unsigned kWarningsPerSweep = 4;
  if (why.code() != Errc::kNotFound) {
    ++refused_;
    if (recent_warnings_++ < kWarningsPerSweep) {
      log(LogLevel::kWarning,
          why.within("refused " + quote(path.substr(0, kMaxNameBytes))).message());
    }
  }
  return refusal(why);
}

void IngestServer::release_if_over(std::string_view name) {
  std::shared_ptr<Stream> released;  // Unmapped after the lock is gone.
  const std::lock_guard lock(mutex_);
  const auto found = streams_.find(name);
  if (found == streams_.end()) return;
  if (!(std::lock_guard(found->second->mutex), found->second->broadcast.is_over())) return;
  released = std::move(streams_.extract(found).mapped());
}

void IngestServer::sweep() {
  recent_warnings_ = 0;
  for (const auto& [name, stream] : all_streams()) {
    if (const std::lock_guard lock(stream->mutex); true) stream->broadcast.tick();
    release_if_over(name);
  }
}

void IngestServer::collect(rocketnet::Metrics& metrics) const {
  const auto real = [](std::uint64_t count) { return static_cast<double>(count); };
  const Streams streams = all_streams();
  describe_node(metrics, manager_.status(), streams.size());
  metrics.counter("rocketstreams_uploads_total", "Uploads published", real(uploads_));
  metrics.counter("rocketstreams_uploaded_bytes_total", "Their bytes", real(uploaded_bytes_));
  metrics.counter("rocketstreams_uploads_refused_total", "Requests refused", real(refused_));
  metrics.counter("rocketstreams_uploads_cut_total", "Uploads that were cut off", real(cut_off_));
  for (const auto& [name, stream] : streams) {
    describe_rate(metrics, name,
                  (std::lock_guard(stream->mutex), stream->broadcast.bits_per_second()));
  }
}

Result<void> IngestServer::check_health() const {
  if (const std::lock_guard lock(mutex_); streams_.size() < options_.max_streams) return {};
  return fail(Errc::kLimit, "no further stream can start; raise max-streams");
}

}  // namespace
}  // namespace internal

Result<std::unique_ptr<HlsServer>> start_ingest(const IngestOptions& options) try {
  using rocketnet::fail;
  if (options.node.listen.empty()) {
    return fail(Errc::kInvalidArgument,
                "give an address for the edges, such as --listen tcp://127.0.0.1:7600");
  }
  if (options.max_ring_bytes > rocketbufs::kMaxRingBytes || options.max_segment_bytes == 0 ||
      options.max_segment_bytes > options.max_ring_bytes / 2) {
    return fail(Errc::kInvalidArgument,
                "max-segment must be from 1 byte to half of max-ring, which is at most 1 GiB");
  }
  return std::make_unique<internal::IngestServer>(options);
} catch (const rocketnet::Exception& thrown) {
  return rocketnet::fail(thrown.error());
}

}  // namespace rs
