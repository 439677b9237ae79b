#include "libception/audience.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>

#include "libception/library.h"

namespace rocket::bench {

using std::chrono::milliseconds;

Audience::Audience(std::string url) : url_(std::move(url)), multi_(curl_multi_init()) {
  if (!url_.ends_with('/')) url_ += '/';
  curl_multi_setopt(multi_, CURLMOPT_MAXCONNECTS, 4096L);
}

Audience::~Audience() {
  for (const Transfer& transfer : transfers_) {
    curl_multi_remove_handle(multi_, transfer.handle);
    curl_easy_cleanup(transfer.handle);
  }
  curl_multi_cleanup(multi_);
}

void Audience::request(std::uint64_t file, std::uint64_t offset, std::uint64_t length,
                       Duration limit, Done done) {
  CURL* const handle = curl_easy_init();
  transfers_.push_back({this, handle, file, offset, offset + length, std::move(done)});
  curl_easy_setopt(handle, CURLOPT_URL, fmt::format("{}{}.bin", url_, file).c_str());
  curl_easy_setopt(handle, CURLOPT_RANGE,
                   fmt::format("{}-{}", offset, offset + length - 1).c_str());
  curl_easy_setopt(handle, CURLOPT_PROXY, "");
  curl_easy_setopt(handle, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, 256L << 10);
  curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS,
                   long{std::chrono::ceil<milliseconds>(limit).count()});
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, &Audience::receive);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfers_.back());
  curl_multi_add_handle(multi_, handle);
}

void Audience::at(Clock::time_point when, std::function<void()> task) {
  tasks_.emplace(when, std::move(task));
}

std::size_t Audience::receive(char* data, std::size_t, std::size_t length, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  if (length > transfer.end - transfer.next ||
      !is_content(transfer.file, transfer.next, std::as_bytes(std::span(data, length)))) {
    return 0;
  }
  transfer.next += length;
  transfer.audience->received_ += length;
  return length;
}

void Audience::finish(void* handle, int result) {
  const auto found = std::find_if(transfers_.begin(), transfers_.end(),
                                  [&](const Transfer& each) { return each.handle == handle; });
  const Transfer transfer = std::move(*found);
  transfers_.erase(found);
  curl_multi_remove_handle(multi_, handle);
  curl_easy_cleanup(handle);
  const std::string url = fmt::format("{}{}.bin", url_, transfer.file);
  if (result == CURLE_WRITE_ERROR || (result == CURLE_OK && transfer.next != transfer.end)) {
    give_up(fmt::format("{} is wrong near byte {}; were the files made with these flags?", url,
                        transfer.next));
  }
  if (result != CURLE_OK && result != CURLE_OPERATION_TIMEDOUT) {
    give_up(url + ": " + curl_easy_strerror(static_cast<CURLcode>(result)));
  }
  transfer.done(Clock::now() - transfer.started, result == CURLE_OK);
}

void Audience::run_until(const std::function<bool()>& over) {
  while (!over()) {
    auto wait = milliseconds(50);
    if (!tasks_.empty()) {
      const auto left = std::chrono::ceil<milliseconds>(tasks_.begin()->first - Clock::now());
      wait = std::clamp(left, milliseconds(0), wait);
    }
    curl_multi_poll(multi_, nullptr, 0, static_cast<int>(wait.count()), nullptr);
    while (!tasks_.empty() && tasks_.begin()->first <= Clock::now()) {
      tasks_.extract(tasks_.begin()).mapped()();
    }
    int count = 0;
    curl_multi_perform(multi_, &count);
    while (const CURLMsg* const message = curl_multi_info_read(multi_, &count)) {
      finish(message->easy_handle, message->data.result);
    }
  }
}

}  // namespace rocket::bench
