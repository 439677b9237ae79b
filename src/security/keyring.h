#pragma once

#include <array>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "rocketnet/rights.h"

namespace rocketnet::internal {

/// Stands for a credential's terms without showing them. A root's is all zeros.
using KeyId = std::array<std::byte, 16>;

/// What a secret file holds, which is one root, two roots or a credential, with the revoked names.
/// Every key is derived here. Get the one in force from `Secret::keys`. Any thread may use it.
///
/// A caller acts under the first root. A server accepts either.
class Keyring {
 public:
  /// In lower case.
  using Names = std::set<std::string, std::less<>>;

  /// No secret.
  Keyring() = default;
  /// Errors: kInvalidArgument.
  [[nodiscard]] static Result<Keyring> parse(std::string_view text, Names revoked = {});

  [[nodiscard]] bool empty() const { return key_.empty(); }
  [[nodiscard]] bool is_credential() const { return !terms_.empty(); }
  [[nodiscard]] const std::vector<std::string>& roots() const { return roots_; }
  [[nodiscard]] const Names& revoked() const { return revoked_; }
  /// The first root, or the credential.
  [[nodiscard]] std::string text() const;
  /// What a server will let this end do.
  [[nodiscard]] const Rights& rights() const { return rights_; }

  /// A credential under the first root. Errors: kInvalidArgument; kDenied (this holds no root).
  [[nodiscard]] Result<std::string> grant(const Terms& terms) const;
  /// Whether proven `rights` still hold. Errors: kDenied (expired or revoked).
  [[nodiscard]] Result<void> check_standing(const Rights& rights) const;

  // RocketNet's handshake. The terms are encoded, and a root has none.
  [[nodiscard]] const std::string& terms() const { return terms_; }
  [[nodiscard]] const std::string& key() const { return key_; }
  /// The key that a caller with `terms` would have, under each root.
  [[nodiscard]] std::vector<std::string> keys_for(std::string_view terms) const;

  // RDMA's request to connect and TLS's pre-shared key, which come before the handshake. The one
  // has no room for terms and the other would show them, so a gate key follows from their digest.
  // It stays good after a revocation, and must earn no more than the chance to run the handshake.
  [[nodiscard]] KeyId key_id() const;
  [[nodiscard]] const std::string& gate_key() const { return is_credential() ? gate_ : key_; }
  /// Those that a listener accepts for `id`, one for each root. It answers under the one that
  /// matched. Without a secret there is one, which is empty.
  [[nodiscard]] std::vector<std::string> gate_keys(const KeyId& id) const;

  // The ports that take passwords, for a keyring that is not empty.
  /// This end's own. A root's has every right, and the name `kDefaultUser`.
  [[nodiscard]] std::string password() const;
  /// For SCRAM: the passwords, one for each root, of which `user` must prove one. `user` is
  /// `user_of` a password, and anything else stands for the root's.
  [[nodiscard]] std::vector<std::string> passwords_of(std::string_view user) const;
  /// Errors: kDenied, with a message for the caller. It does not `check_standing`.
  [[nodiscard]] Result<Rights> check_password(std::string_view password) const;

  static constexpr std::string_view kDefaultUser = "default";

 private:
  [[nodiscard]] std::vector<std::string> passwords_for(const std::string& terms) const;

  std::vector<std::string> roots_;
  std::string terms_;
  std::string key_;
  std::string gate_;
  Rights rights_ = Rights::root();
  Names revoked_;
};

/// Whether a server admits a peer that has proved `rights`. One that does not enforce rights admits
/// only a peer that has them all. Errors: kDenied.
[[nodiscard]] Result<void> check_admission(const Keyring& keys, const Rights& rights,
                                           bool enforces_rights);

/// Takes the same time wherever they differ.
[[nodiscard]] bool same_secret(std::string_view offered, std::string_view secret);

}  // namespace rocketnet::internal
