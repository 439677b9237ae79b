#include "http/unsent_texts.h"

#include <cstring>

namespace rocketnet::http {

std::shared_ptr<SharedText> UnsentTexts::hold(const SharedText& text) {
  constexpr std::size_t kMaxBytes = 32 * kMiB;
  const std::lock_guard lock(mutex_);
  std::erase_if(holds_, [](const auto& old) { return old.expired(); });
  std::size_t total = text->size();
  for (const auto& weak : holds_) {
    auto held = weak.lock();
    if (held && *held == text) return held;
    if (held) total += (*held)->size();
  }
  for (; total > kMaxBytes && !holds_.empty(); holds_.pop_front()) {
    if (const auto oldest = holds_.front().lock()) total -= std::exchange(*oldest, {})->size();
  }
  auto held = std::make_shared<SharedText>(text);
  holds_.push_back(held);
  return held;
}

Reply::Body UnsentTexts::body(const SharedText& text, std::size_t offset, std::size_t bytes) {
  if (bytes <= Reply::kPieceBytes) return text->substr(offset, bytes);
  const auto read = [held = hold(text), weak = std::weak_ptr(text), offset](std::size_t at,
                                                                            MutableBytes piece) {
    const SharedText whole = weak.lock();
    if (whole) std::memcpy(piece.data(), whole->data() + offset + at, piece.size());
    return whole != nullptr;
  };
  return Reply::StreamedBody{bytes, read};
}

Reply::Body UnsentTexts::body(std::string text) {
  const std::size_t bytes = text.size();
  text.shrink_to_fit();
  return body(std::make_shared<const std::string>(std::move(text)), 0, bytes);
}

}  // namespace rocketnet::http
