#include "streams/workload.h"

#include <fmt/core.h>

#include <cstring>
#include <future>
#include <random>

namespace rocket::bench {
namespace {

constexpr std::size_t kStampEvery = 4096;

std::uint64_t stamp_of(std::uint64_t stream, std::uint64_t segment) {
  return stream << 40 | segment;
}

}  // namespace

std::string playlist_ending_at(std::uint64_t segment, Duration interval) {
  const std::uint64_t first = segment - std::min(segment, kListed - 1);
  std::string text =
      fmt::format("#EXTM3U\n#EXT-X-VERSION:3\n#EXT-X-TARGETDURATION:{}\n#EXT-X-MEDIA-SEQUENCE:{}\n",
                  std::chrono::ceil<std::chrono::seconds>(interval).count(), first);
  for (std::uint64_t i = first; i <= segment; ++i) {
    text += fmt::format("#EXTINF:{:.6f},\ns{}.ts\n",
                        std::chrono::duration<double>(interval).count(), i);
  }
  return text;
}

Content::Content(std::size_t bytes) : bytes_(bytes, '\0') {
  std::minstd_rand random;
  for (char& byte : bytes_) byte = static_cast<char>(random() >> 8);
}

std::string_view Content::make(std::uint64_t stream, std::uint64_t segment) {
  const std::uint64_t stamp = stamp_of(stream, segment);
  for (std::size_t at = 0; at < bytes_.size(); at += kStampEvery) {
    std::memcpy(&bytes_[at], &stamp, std::min(sizeof stamp, bytes_.size() - at));
  }
  return bytes_;
}

bool Content::matches(std::uint64_t stream, std::uint64_t segment, std::size_t offset,
                      std::string_view piece) const {
  const std::uint64_t stamp = stamp_of(stream, segment);
  if (piece.size() > bytes_.size() - offset) return false;
  while (!piece.empty()) {
    const std::size_t within = offset % kStampEvery;
    const std::string_view expected =
        (within < sizeof stamp
             ? std::string_view(reinterpret_cast<const char*>(&stamp), sizeof stamp).substr(within)
             : std::string_view(bytes_).substr(offset, kStampEvery - within))
            .substr(0, piece.size());
    if (!piece.starts_with(expected)) return false;
    piece.remove_prefix(expected.size());
    offset += expected.size();
  }
  return true;
}

CurlHandle open_curl(const Workload& workload) {
  CurlHandle handle(curl_easy_init(), curl_easy_cleanup);
  if (!handle) give_up("libcurl cannot start");
  curl_easy_setopt(handle.get(), CURLOPT_PROXY, "");
  curl_easy_setopt(handle.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle.get(), CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(handle.get(), CURLOPT_TIMEOUT, long{kTimeout.count()});
  if (!workload.authority.empty())
    curl_easy_setopt(handle.get(), CURLOPT_CAINFO, workload.authority.c_str());
  return handle;
}

void in_threads(std::size_t count, const std::function<void(std::size_t)>& work) {
  std::vector<std::future<void>> running;
  for (std::size_t i = 0; i < count; ++i)
    running.push_back(std::async(std::launch::async, work, i));
  for (auto& one : running) one.get();
}

}  // namespace rocket::bench
