#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "rocketnet/result.h"
#include "rocketnet/units.h"
#include "security/keyring.h"

// The private data of the connection manager's request, reply and rejection.

namespace rocketnet::internal {

inline constexpr std::uint32_t kCmMark = 0x74654e52;  // "RNet"
inline constexpr std::uint32_t kCmVersion = 3;

/// What each end says of itself, with a proof of the secret. Some cards cannot refuse the reads and
/// writes of a connected peer, so the proof has to come before the queue pair.
struct CmHello {
  static constexpr std::uint8_t kHasTrafficClass = 1;
  static constexpr std::uint8_t kHasAtomics = 2;
  static constexpr std::uint8_t kEncrypted = 4;  ///< It is srdma://.

  [[nodiscard]] bool has(std::uint8_t flag) const { return (flags & flag) != 0; }

  std::uint32_t mark = kCmMark;
  std::uint32_t version = kCmVersion;
  std::uint8_t has_secret = 0;
  std::uint8_t cards = 0;  ///< How many it has been given.
  std::uint8_t flags = 0;
  std::uint8_t traffic_class = 0;
  std::uint32_t probe_key = 0;  ///< As `Domain::probe_key`.
  std::uint32_t first_key = 0;  ///< The key of the first region that it will expose.
  KeyId key_id{};               ///< A caller's. It chooses the listener's protection domain.
  std::array<std::byte, 8> nonce{};
  std::array<std::byte, 12> proof{};
};
static_assert(sizeof(CmHello) == 56, "InfiniBand allows a request no more");

/// Fills in the nonce and the proof. A reply's proof also covers the `request` that it answers.
void sign(CmHello& hello, std::string_view secret, const CmHello* request = nullptr);
/// Errors: kDenied.
[[nodiscard]] Result<void> verify(const CmHello& hello, std::string_view secret,
                                  const CmHello* request = nullptr);
/// The one of a listener's keys that has signed `request`. Errors: kDenied.
[[nodiscard]] Result<std::string> find_key_of(const CmHello& request, const Keyring& keys);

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
