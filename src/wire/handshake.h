#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "rocketnet/result.h"
#include "rocketnet/units.h"
#include "security/keyring.h"

namespace rocketnet::internal {

inline constexpr std::uint16_t kWireVersion = 1;

/// The first byte of a control frame.
enum class Control : std::uint8_t {
  kHello = 1,
  kChallenge = 2,
  kProof = 3,
  kWelcome = 4,
  kReady = 5,
  kGoodbye = 6,  ///< Then an `Errc` in one byte, and text.
  kPing = 7,
  kPong = 8,
};

using Nonce = std::array<std::byte, 32>;

/// The body of a hello and of a challenge. A credential's terms follow it in a hello.
struct HelloBody {
  std::uint16_t version;
  std::uint16_t has_secret;  ///< 1 for a root, 2 for a credential.
  Nonce nonce;
};
static_assert(sizeof(HelloBody) == 36);

enum class Role { kCaller, kListener };

using Mac = std::array<std::byte, 32>;

/// The HMAC by which `prover` shows that it knows `secret`. It is all zeros without a secret.
[[nodiscard]] Mac make_proof(std::string_view secret, Role prover, std::string_view transcript);
/// Compares the leading bytes of a proof in constant time. Errors: kDenied.
[[nodiscard]] Result<void> check_proof(Bytes proof, const Mac& expected);
/// Errors: kDenied, if only one end has a secret.
[[nodiscard]] Result<void> check_both_have_secret(bool caller_has, bool listener_has);

/// The exchange that opens a connection, with no input or output of its own.
///
/// The caller proves the secret first, so an attacker gets nothing to guess at offline. The closing
/// "ready" tells the listener that the caller's memory is open to it.
class Handshake {
 public:
  using Message = std::vector<std::byte>;

  Handshake(Role role, std::shared_ptr<const Keyring> keys, std::string tag);

  /// Makes both proofs cover `binding`, which names the channel beneath, so that they are of no use
  /// on another. Call it before any message.
  void bind_to(std::string binding) { binding_ = std::move(binding); }

  /// The caller's first message.
  [[nodiscard]] Message hello() const;

  /// Takes the peer's next message and returns the answer, if any. Errors: kProtocol, kDenied.
  [[nodiscard]] Result<Message> advance(Control kind, Bytes body);

  /// The peer has proved the secret, or neither end has one.
  [[nodiscard]] bool trusted() const { return trusted_; }
  [[nodiscard]] bool finished() const { return finished_; }
  [[nodiscard]] const std::string& tag() const { return tag_; }
  /// None until `trusted`. Whether they have expired or been revoked is not checked here.
  [[nodiscard]] const Rights& peer_rights() const { return peer_rights_; }
  [[nodiscard]] const Rights& own_rights() const { return own_rights_; }

 private:
  [[nodiscard]] Result<void> accept_hello(Bytes body);
  [[nodiscard]] Result<void> accept_proof(Bytes body);
  [[nodiscard]] Result<void> accept_welcome(Bytes body);
  [[nodiscard]] Mac proof_of(Role prover) const;

  Role role_;
  std::shared_ptr<const Keyring> keys_;  ///< Until `trusted`.
  std::string terms_;                    ///< The caller's.
  std::string key_;                      ///< The caller's, which a listener knows from its proof.
  Rights own_rights_;
  Rights peer_rights_;
  std::string tag_;
  std::string binding_;
  HelloBody mine_{};
  HelloBody theirs_{};
  Control expected_;
  bool trusted_ = false;
  bool finished_ = false;
};

}  // namespace rocketnet::internal
