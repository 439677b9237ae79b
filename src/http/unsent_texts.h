#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "http/request.h"

namespace rocketnet::http {

using SharedText = std::shared_ptr<const std::string>;

/// The long texts that a server's clients have yet to read, such as a page of metrics or the
/// playlist of a long event. Connections share them, so stalled ones hold no copy. Past 32 MiB in
/// all the oldest are dropped, which cuts their readers off unless something else keeps the text.
/// Any thread may use it.
class UnsentTexts {
 public:
  [[nodiscard]] Reply::Body body(const SharedText& text, std::size_t offset, std::size_t bytes);
  [[nodiscard]] Reply::Body body(std::string text);

 private:
  /// Returns the reference to `text` that all its replies share, which a later call may empty.
  [[nodiscard]] std::shared_ptr<SharedText> hold(const SharedText& text);

  std::mutex mutex_;
  std::deque<std::weak_ptr<SharedText>> holds_;  ///< Oldest first.
};

}  // namespace rocketnet::http
