#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "rocketnet/result.h"
#include "rocketnet/units.h"

namespace rocketbufs {

using rocketnet::Bytes;
using rocketnet::Duration;
using rocketnet::Errc;
using rocketnet::Error;
using rocketnet::kKiB;
using rocketnet::kMiB;
using rocketnet::MutableBytes;
using rocketnet::Result;

/// The id of a buffer. The two ends of a connection agree on what each number means.
using bid_t = std::uint32_t;

inline constexpr bool BLOCK = true;
inline constexpr bool NON_BLOCK = false;
inline constexpr void* NO_CTX = nullptr;

inline constexpr std::size_t kMaxRingBytes = rocketnet::kGiB;
inline constexpr std::size_t kMaxControlBytes = 64 * kKiB;
/// The limit on one connection's subscriptions.
inline constexpr std::size_t kMaxSubscriptions = 1U << 17;

/// How much memory a buffer has at one end. A plain number is a fixed size.
struct RingSize {
  // NOLINTNEXTLINE(google-explicit-constructor): `subscribe(bid, 4096)` is the usual form.
  constexpr RingSize(std::size_t fixed_bytes) : bytes(fixed_bytes) {}

  /// A ring that follows its traffic, within `Options::memory_budget`: none until the first
  /// delivery, larger when it fills, and none again when idle. It is replaced only when drained,
  /// so its reader must not hold data back while waiting for more.
  static constexpr RingSize elastic(std::size_t largest_delivery) {
    RingSize size(largest_delivery);
    size.is_elastic = true;
    return size;
  }

  std::size_t bytes;  ///< The largest delivery, whether fixed or elastic.
  bool is_elastic = false;
};

/// A contiguous piece of a ring. It owns nothing.
struct buf_segment {
  /// The memory, for `writev` and the like. The second is always empty.
  iovec vecs[2] = {};
  int vec_count = -1;  ///< 1, or -1 if the call that made it failed.
  bid_t bid = 0;
  std::uint64_t position = 0;  ///< The stream offset of its first byte.
  Errc code = Errc::kInvalidArgument;
  rocketnet::Literal problem = "the segment is empty";

  explicit operator bool() const { return vec_count > 0; }
  /// Returns why the call failed, if it did.
  [[nodiscard]] Error error() const { return {code, problem}; }

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(vecs[0].iov_base); }
  [[nodiscard]] std::size_t size() const { return vecs[0].iov_len; }
  [[nodiscard]] MutableBytes bytes() const { return {data(), size()}; }
  [[nodiscard]] std::string_view text() const { return rocketnet::text_of(bytes()); }
};

/// A view of a control message. It owns nothing.
struct control_msg : iovec {
  // NOLINTBEGIN(google-explicit-constructor): any run of bytes will do for a message.
  control_msg(iovec vector) : iovec(vector) {}
  control_msg(Bytes message) : iovec{const_cast<std::byte*>(message.data()), message.size()} {}
  template <std::convertible_to<std::string_view> Text>
  control_msg(const Text& message) : control_msg(rocketnet::bytes_of(message)) {}
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] Bytes bytes() const { return {static_cast<const std::byte*>(iov_base), iov_len}; }
  [[nodiscard]] std::string_view text() const { return rocketnet::text_of(bytes()); }
};

}  // namespace rocketbufs
