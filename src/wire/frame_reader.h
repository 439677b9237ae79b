#pragma once

#include <algorithm>
#include <optional>

#include "base/queue.h"
#include "rocketnet/result.h"
#include "wire/frame.h"

namespace rocketnet::internal {

/// Cuts a stream, split anywhere, into frames. It holds at most one partial frame.
class FrameReader {
 public:
  /// Until this is called only small control frames pass.
  void trust() { trusted_ = true; }

  /// Passes each whole frame at the front of `input` to `on_frame(header, body)` until that
  /// returns false, and returns the input that is then left. Errors: kProtocol.
  template <class OnFrame>
  [[nodiscard]] Result<Bytes> read(Bytes input, OnFrame on_frame) {
    while (!input.empty()) {
      // Most frames lie whole in the input, and are never copied.
      const bool resumed = !partial_.empty();
      if (resumed) top_up(input, sizeof(FrameHeader));
      Bytes rest = resumed ? partial_.bytes() : input;
      const auto header = take<FrameHeader>(rest);
      if (header) {
        if (const char* fault = find_fault(*header)) return fail(Errc::kProtocol, fault);
        if (resumed) {
          top_up(input, sizeof(FrameHeader) + header->body_bytes);
          rest = partial_.bytes().subspan(sizeof(FrameHeader));
        }
      }
      if (!header || rest.size() < header->body_bytes) {
        partial_.append(input);
        return Bytes{};
      }
      if (resumed) {
        partial_.consume(partial_.size());  // The bytes stay put until the next append.
      } else {
        input = rest.subspan(header->body_bytes);
      }
      if (!on_frame(*header, rest.first(header->body_bytes))) break;
    }
    return input;
  }

  void trim() { partial_.trim(); }

 private:
  void top_up(Bytes& input, std::size_t target) {
    const std::size_t count = std::min(input.size(), target - std::min(target, partial_.size()));
    partial_.append(input.first(count));
    input = input.subspan(count);
  }

  [[nodiscard]] const char* find_fault(const FrameHeader& header) const {
    if (header.mark != kFrameMark) {
      return "the peer sent bytes that are not RocketNet frames; check the address and port";
    }
    const bool control = header.type == FrameType::kControl;
    if (!control && !trusted_) return "the peer sent an operation before finishing its hello";
    if (header.body_bytes > (control ? kMaxControlBytes : kMaxSendBytes)) {
      return "the peer announced a frame above the size limit";
    }
    return nullptr;
  }

  ByteQueue partial_;
  bool trusted_ = false;
};

}  // namespace rocketnet::internal
