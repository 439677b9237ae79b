#pragma once

#include <new>
#include <optional>
#include <string>

#include "base/queue.h"
#include "rpc/budget.h"

namespace rocketnet::internal {

/// The destination of bytes whose length is not known in advance: a fixed buffer, or a string.
struct Sink {
  MutableBytes buffer{};
  std::string* text = nullptr;  ///< Used instead of `buffer` if set.
  std::size_t limit = kMaxRpcBodyBytes;
  Account* replies = nullptr;          ///< What the length of `text` counts towards.
  mutable bool out_of_memory = false;  ///< Why the last `reserve` or `fill` failed, if it did.

  [[nodiscard]] std::size_t capacity() const { return text != nullptr ? limit : buffer.size(); }

  /// Makes room for exactly `bytes`, unless that is too much.
  [[nodiscard]] std::optional<MutableBytes> reserve(std::size_t bytes) const {
    if (!admit(bytes, [&] { text->resize(bytes); })) return std::nullopt;
    return text != nullptr ? std::as_writable_bytes(std::span(*text)) : buffer.first(bytes);
  }

  [[nodiscard]] bool fill(Bytes value) const {
    if (!admit(value.size(), [&] { text->assign(text_of(value)); })) return false;
    if (text == nullptr) put_bytes(buffer.data(), value);
    return true;
  }

 private:
  template <class Resize>
  [[nodiscard]] bool admit(std::size_t bytes, Resize resize_text) const {
    out_of_memory = false;
    if (bytes > capacity()) return false;
    if (text == nullptr) return true;
    if (replies != nullptr && !has_room_for_reply(*replies, bytes)) return false;
    const std::size_t before = text->size();
    try {
      resize_text();
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
      return false;
    }
    if (replies != nullptr) {
      replies->remove(before);
      replies->add(bytes);
    }
    return true;
  }
};

}  // namespace rocketnet::internal
