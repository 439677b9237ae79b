#include "streams/hls/response_text_cache.h"

#include <cstring>

namespace rs::internal {

Reply::Body ResponseTextCache::body(const SharedText& text, std::size_t offset, std::size_t bytes) {
  constexpr std::size_t kMaxKeptBytes = 32 * kMiB;
  if (bytes <= Reply::kPieceBytes) return text->substr(offset, bytes);
  if (const std::lock_guard lock(mutex_); known_.insert(text.get()).second) {
    bytes_ += texts_.emplace_back(text)->size();
    for (; bytes_ > kMaxKeptBytes && texts_.size() > 1; texts_.pop_front()) {
      bytes_ -= texts_.front()->size();
      known_.erase(texts_.front().get());
    }
  }
  const auto read = [weak = std::weak_ptr(text), offset](std::size_t at,
                                                         rocketnet::MutableBytes piece) {
    const SharedText whole = weak.lock();
    if (whole) std::memcpy(piece.data(), whole->data() + offset + at, piece.size());
    return whole != nullptr;
  };
  return Reply::StreamedBody{bytes, read};
}

Reply::Body ResponseTextCache::body(std::string text) {
  const std::size_t bytes = text.size();
  return body(std::make_shared<const std::string>(std::move(text)), 0, bytes);
}

}  // namespace rs::internal
