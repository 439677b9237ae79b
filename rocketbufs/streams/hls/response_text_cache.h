#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_set>

#include "streams/hls/web_server.h"

namespace rs::internal {

using SharedText = std::shared_ptr<const std::string>;

/// A cache of long response bodies, such as the playlist of a long event, so that connections share
/// them and stalled ones hold no copy. The newest 32 MiB are kept. A connection that is still
/// reading an older text is cut, unless something else keeps that. Any thread may use it.
class ResponseTextCache {
 public:
  [[nodiscard]] Reply::Body body(const SharedText& text, std::size_t offset, std::size_t bytes);
  [[nodiscard]] Reply::Body body(std::string text);

 private:
  std::mutex mutex_;
  std::deque<SharedText> texts_;
  std::unordered_set<const std::string*> known_;
  std::size_t bytes_ = 0;
};

}  // namespace rs::internal
