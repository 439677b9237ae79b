#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "rocketnet/result.h"
#include "rocketnet/units.h"

// The private data of the connection manager's request, reply and rejection.

namespace rocketnet::internal {

inline constexpr std::uint32_t kCmMark = 0x74654e52;  // "RNet"
inline constexpr std::uint32_t kCmVersion = 2;

/// What each end says of itself, with a proof of the secret. Some cards cannot refuse the reads and
/// writes of a connected peer, so the proof has to come before the queue pair.
struct CmHello {
  std::uint32_t mark = kCmMark;
  std::uint32_t version = kCmVersion;
  std::uint8_t has_secret = 0;
  std::uint8_t cards = 0;  ///< How many it has been given.
  std::uint8_t has_traffic_class = 0;
  std::uint8_t traffic_class = 0;
  std::uint32_t probe_key = 0;  ///< As `Device::probe_key`.
  std::uint32_t first_key = 0;  ///< The key of the first region that it will expose.
  std::uint8_t has_atomics = 0;
  std::array<std::byte, 15> nonce{};
  std::array<std::byte, 20> proof{};
};
static_assert(sizeof(CmHello) == 56, "InfiniBand allows a request no more");

/// Fills in the nonce and the proof. A reply's proof also covers the `request` that it answers.
void sign(CmHello& hello, std::string_view secret, const CmHello* request = nullptr);
/// Errors: kDenied.
[[nodiscard]] Result<void> verify(const CmHello& hello, std::string_view secret,
                                  const CmHello* request = nullptr);

/// Errors: kProtocol.
[[nodiscard]] Result<CmHello> decode_hello(Bytes private_data);

/// Why a listener has turned a caller away.
struct CmRejection {
  std::uint32_t mark = kCmMark;
  std::uint32_t code = 0;
  std::array<char, 140> text{};  ///< Padded with zeros.
};
static_assert(sizeof(CmRejection) == 148, "InfiniBand allows a rejection no more");

[[nodiscard]] CmRejection encode_rejection(const Error& why);
[[nodiscard]] Error decode_rejection(Bytes private_data);

}  // namespace rocketnet::internal
