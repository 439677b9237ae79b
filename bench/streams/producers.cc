// Encoders: each segment and then its playlist, to an ingest node or to Redis.

#include <fmt/core.h>

#include <atomic>
#include <thread>

#include "messaging/redis_connection.h"
#include "streams/workload.h"

namespace rocket::bench {
namespace {

/// Returns from `send` once the server has answered.
class Uplink {
 public:
  virtual ~Uplink() = default;
  virtual void send(std::uint64_t stream, const std::string& file, std::string_view body) = 0;
};

class HttpUplink final : public Uplink {
 public:
  explicit HttpUplink(const Workload& workload) : url_(workload.url), curl_(open_curl(workload)) {
    // Chunked and unannounced, as ffmpeg's are.
    headers_.reset(curl_slist_append(nullptr, "Expect:"));
    curl_easy_setopt(curl_.get(), CURLOPT_HTTPHEADER, headers_.get());
    curl_easy_setopt(curl_.get(), CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(curl_.get(), CURLOPT_UPLOAD_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl_.get(), CURLOPT_READFUNCTION, &HttpUplink::read);
    curl_easy_setopt(curl_.get(), CURLOPT_READDATA, this);
    if (workload.password.empty()) return;
    curl_easy_setopt(curl_.get(), CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl_.get(), CURLOPT_XOAUTH2_BEARER, workload.password.c_str());
  }

  void send(std::uint64_t stream, const std::string& file, std::string_view body) override {
    const std::string url = fmt::format("{}/c{}/{}", url_, stream, file);
    unsent_ = body;
    curl_easy_setopt(curl_.get(), CURLOPT_URL, url.c_str());
    if (const CURLcode code = curl_easy_perform(curl_.get()); code != CURLE_OK) {
      give_up(fmt::format("PUT {}: {}; see the ingest node's log", url, curl_easy_strerror(code)));
    }
  }

  /// Just before the last upload's closing chunk went.
  [[nodiscard]] Clock::time_point finished_at() const { return finished_at_; }

 private:
  static std::size_t read(char* piece, std::size_t /*one*/, std::size_t most, void* uplink) {
    HttpUplink& self = *static_cast<HttpUplink*>(uplink);
    const std::size_t bytes = self.unsent_.copy(piece, most);
    self.unsent_.remove_prefix(bytes);
    if (bytes == 0) self.finished_at_ = Clock::now();
    return bytes;
  }

  const std::string url_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  const CurlHandle curl_;
  std::string_view unsent_;
  Clock::time_point finished_at_;
};

class RedisUplink final : public Uplink {
 public:
  explicit RedisUplink(const Workload& workload) : redis_(workload.url) {}

  void send(std::uint64_t stream, const std::string& file, std::string_view body) override {
    const std::string channel = fmt::format("c{}{}", stream, file.ends_with(".ts") ? "" : ".m3u8");
    redis_.append(fmt::format("*3\r\n$7\r\nPUBLISH\r\n${}\r\n{}\r\n${}\r\n", channel.size(),
                              channel, body.size()));
    redis_.append(body);
    redis_.call("\r\n");
  }

 private:
  RedisConnection redis_;
};

std::string segment_name(std::uint64_t segment) { return fmt::format("s{}.ts", segment); }

}  // namespace

/// The streams' segments fall due evenly. With an interval of 0 they go as fast as they are taken.
void produce(const Workload& workload) {
  const std::size_t threads = std::min(workload.threads, workload.streams);
  const auto began = Clock::now();
  const auto end = began + workload.timing.warm_up + workload.timing.duration;
  std::atomic<std::uint64_t> segments = 0;
  std::atomic<std::size_t> starting = threads;
  in_threads(threads, [&](std::size_t thread) {
    std::unique_ptr<Uplink> uplink;
    if (workload.url.starts_with("tcp://")) uplink = std::make_unique<RedisUplink>(workload);
    if (!uplink) uplink = std::make_unique<HttpUplink>(workload);
    Content content(workload.segment_bytes);
    for (std::uint64_t segment = 0;; ++segment) {
      for (std::uint64_t stream = thread; stream < workload.streams; stream += threads) {
        const auto turn = static_cast<std::int64_t>(segment * workload.streams + stream);
        const auto due =
            began + workload.interval * turn / static_cast<std::int64_t>(workload.streams);
        if (segment > 0 && std::max(due, Clock::now()) >= end) return;
        std::this_thread::sleep_until(due);
        uplink->send(stream, segment_name(segment), content.make(stream, segment));
        uplink->send(stream, "index.m3u8", playlist_ending_at(segment, workload.interval));
        ++segments;
      }
      if (segment == 0 && --starting == 0) announce_ready(workload.url);
    }
  });
  const double seconds = std::chrono::duration<double>(std::max(Clock::now(), end) - began).count();
  const auto bytes = static_cast<double>(segments * workload.segment_bytes);
  report({{"bytes", bytes}, {"bytes_per_s", bytes / seconds}});
}

/// From the end of an upload until the edge has answered a request for its last byte.
void measure_lag(const Workload& workload) {
  HttpUplink uplink(workload);
  Content content(workload.segment_bytes);
  const CurlHandle viewer = open_curl(workload);
  const auto ignore = +[](char*, std::size_t, std::size_t bytes, void*) { return bytes; };
  curl_easy_setopt(viewer.get(), CURLOPT_WRITEFUNCTION, ignore);
  curl_easy_setopt(viewer.get(), CURLOPT_FAILONERROR, 0L);  // Failing would close the connection.
  curl_easy_setopt(viewer.get(), CURLOPT_RANGE, "-1");
  Latencies lags;
  Pacer pacer(workload.timing);
  std::uint64_t segment = 0;
  for (Phase phase = pacer.step(); phase != Phase::kOver; phase = pacer.step(), ++segment) {
    std::this_thread::sleep_for(workload.interval);
    const std::string url = fmt::format("{}/c0/{}", workload.edge_url, segment_name(segment));
    curl_easy_setopt(viewer.get(), CURLOPT_URL, url.c_str());
    uplink.send(0, segment_name(segment), content.make(0, segment));
    for (long status = 0; status != 206;) {
      if (curl_easy_perform(viewer.get()) != CURLE_OK ||
          Clock::now() - uplink.finished_at() > kTimeout) {
        give_up(url + " did not become available");
      }
      curl_easy_getinfo(viewer.get(), CURLINFO_RESPONSE_CODE, &status);
    }
    if (phase == Phase::kMeasured) lags.record(Clock::now() - uplink.finished_at());
    uplink.send(0, "index.m3u8", playlist_ending_at(segment, workload.interval));
  }
  report(lags.figures());
}

}  // namespace rocket::bench
