#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "base/codec.h"

// The wire format of the RPC layer. A message is an `RpcHeader`, a head and a body. The head is a
// struct of fixed fields and then an optional key. A long body is sent ahead in parts.
//
// A protocol declares a struct for each message. A request has `kMethod` and names its `Reply`; a
// notice, which gets no reply, has only `kMethod`.

namespace rocketnet::internal {

/// The longest body that any protocol may allow.
inline constexpr std::size_t kMaxRpcBodyBytes = 512 * kMiB;

enum class RpcKind : std::uint16_t {
  kRequest = 0x101,  ///< The first release has 1 to 3 here, and another header.
  kReply,
  kFailure,  ///< A reply whose head is the text of an error.
  kNotice,
  kPart,  ///< The leading bytes of the next message's body.
};

struct RpcHeader {
  std::uint32_t id = 0;      ///< Chosen by the caller, and repeated in the reply.
  std::uint32_t method = 0;  ///< In a failure, the `Errc`.
  RpcKind kind = RpcKind::kPart;
  std::uint16_t head_bytes = 0;
};
static_assert(sizeof(RpcHeader) == 12);

/// What one protocol accepts. A peer that sends anything else is disconnected.
struct RpcProtocol {
  const char* name;  ///< For error messages.
  std::size_t max_head_bytes;
  std::size_t max_body_bytes;
  /// A longer body is sent in parts. A server that accepts parts must `share` a budget for them.
  std::size_t part_bytes = 256 * kKiB;
};

/// The fields of a message that has none.
struct NoFields {};

template <class Fields>
[[nodiscard]] Bytes encode_fields(const Fields& fields) {
  if constexpr (std::is_empty_v<Fields>) {
    return {};
  } else {
    return encode(fields);
  }
}

template <class Fields>
concept RpcRequest = requires {
  typename Fields::Reply;
};

/// A message, as views of memory that it does not own.
struct RpcMessage {
  RpcKind kind = RpcKind::kNotice;
  std::uint32_t id = 0;
  std::uint32_t method = 0;
  Bytes head{};  ///< On arrival, the fields and the key. Otherwise it may be just the fields.
  Bytes key{};   ///< Sent after `head`. On arrival it is empty; see `key_after`.
  Bytes body{};

  /// A request or a notice to send.
  template <class Fields>
  [[nodiscard]] static RpcMessage of(const Fields& fields, Bytes key = {}, Bytes body = {}) {
    return {RpcRequest<Fields> ? RpcKind::kRequest : RpcKind::kNotice,
            0,
            static_cast<std::uint32_t>(Fields::kMethod),
            encode_fields(fields),
            key,
            body};
  }

  [[nodiscard]] static RpcMessage failure(std::uint32_t id, const Error& why) {
    constexpr std::size_t kMaxTextBytes = 1024;
    return {RpcKind::kFailure, id, static_cast<std::uint32_t>(why.code()),
            bytes_of(why.message().substr(0, kMaxTextBytes))};
  }

  [[nodiscard]] bool is_reply() const {
    return kind == RpcKind::kReply || kind == RpcKind::kFailure;
  }
  /// Of a failure.
  [[nodiscard]] Error error() const { return decode_error(method, head); }

  /// A copy of the fields, if this is that request or notice and has them all.
  template <class Fields>
  [[nodiscard]] std::optional<Fields> as() const {
    if (method != static_cast<std::uint32_t>(Fields::kMethod) ||
        kind != (RpcRequest<Fields> ? RpcKind::kRequest : RpcKind::kNotice)) {
      return std::nullopt;
    }
    if constexpr (std::is_empty_v<Fields>) {
      return Fields{};
    } else {
      Bytes rest = head;
      return take<Fields>(rest);
    }
  }

  /// The rest of the head. `fields` must be what `as` gave.
  template <class Fields>
  [[nodiscard]] Bytes key_after(const Fields& fields) const {
    return head.subspan(encode_fields(fields).size());
  }
};

inline Error no_answer() { return {Errc::kTimeout, "it does not answer"}; }

}  // namespace rocketnet::internal
