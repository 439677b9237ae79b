#pragma once

#include <algorithm>
#include <cstring>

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
      Bytes frame;
      // Most frames lie whole in the input, and are never copied.
      if (partial_.empty() && input.size() >= length_of(input)) [[likely]] {
        frame = input.first(length_of(input));
        input = input.subspan(frame.size());
      } else {
        const auto rest = gather(input);
        if (!rest || partial_.size() < length_of(partial_.bytes())) return rest;
        input = *rest;
        frame = partial_.bytes();
        partial_.consume(frame.size());  // The bytes stay put until the next append.
        ++gathered_frames_;
      }
      const FrameHeader header = header_of(frame);
      if (const char* fault = find_fault(header)) [[unlikely]] {
        return fail(Errc::kProtocol, fault);
      }
      if (!on_frame(header, frame.subspan(sizeof header))) break;
    }
    return input;
  }

  /// The whole length of the frame that has arrived in part, as far as is known, or else 0.
  [[nodiscard]] std::size_t awaited_bytes() const {
    return partial_.empty() ? 0 : length_of(partial_.bytes());
  }
  /// Changes when the frame that `awaited_bytes` describes is complete.
  [[nodiscard]] std::uint64_t gathered_frames() const { return gathered_frames_; }
  [[nodiscard]] std::size_t allocated_bytes() const { return partial_.allocated_bytes(); }

  void trim() { partial_.trim(); }
  void shrink() { partial_.shrink(); }

 private:
  static FrameHeader header_of(Bytes frame) {
    FrameHeader header;
    std::memcpy(static_cast<void*>(&header), frame.data(), sizeof header);
    return header;
  }

  /// The length of the frame that `bytes` begin, as far as they tell.
  static std::size_t length_of(Bytes bytes) {
    return sizeof(FrameHeader) +
           (bytes.size() < sizeof(FrameHeader) ? 0 : header_of(bytes).body_bytes);
  }

  /// Adds to the partial frame, whose header is checked before its body takes any memory.
  /// Returns the input that is left.
  [[nodiscard]] Result<Bytes> gather(Bytes input) {
    top_up(input, sizeof(FrameHeader));
    if (partial_.size() < sizeof(FrameHeader)) return input;
    if (const char* fault = find_fault(header_of(partial_.bytes()))) {
      return fail(Errc::kProtocol, fault);
    }
    top_up(input, length_of(partial_.bytes()));
    return input;
  }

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
  std::uint64_t gathered_frames_ = 0;
  bool trusted_ = false;
};

}  // namespace rocketnet::internal
