#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "rbmq/common/types.h"
#include "rocketnet/reload.h"

// The server's side of SASL, for the passwords that are derived from the broker's secret. A
// password carries its terms. SCRAM never sends it, so there the user name carries them.

namespace rbmq::internal::kafka {

inline constexpr std::array<std::string_view, 3> kSaslMechanisms{"PLAIN", "SCRAM-SHA-256",
                                                                 "SCRAM-SHA-512"};

/// One client's attempt to prove that it knows a password.
class SaslExchange {
 public:
  struct Step {
    std::string token{};  ///< For the client.
    bool is_last = true;
    /// What the client has given or proved, for `StreamConnection::authenticate`.
    std::string password{};
    std::string_view advice{};  ///< To add to the message, if that fails.
  };

  virtual ~SaslExchange() = default;
  /// Whether the next token must wait, since it would cost time that failed logins have used up.
  [[nodiscard]] virtual bool must_wait() const { return false; }
  /// Takes the client's next token. One that is malformed fails as a wrong password does.
  [[nodiscard]] virtual Step take(std::string_view token) = 0;
};

/// What the exchanges of a port share. It must outlive them, and belongs to its worker.
class SaslServer {
 public:
  SaslServer(rocketnet::Secret secret, const Worker& worker)
      : secret_(std::move(secret)), worker_(worker) {}

  /// Null unless `mechanism` is one of `kSaslMechanisms`.
  [[nodiscard]] std::unique_ptr<SaslExchange> begin(std::string_view mechanism);

 private:
  class Scram;
  struct ScramKeys {
    std::string client_key;
    std::string server_key;
  };
  /// By password. Deriving them takes milliseconds, so those of proven users are kept.
  using KeyCache = std::unordered_map<std::string, ScramKeys>;

  const rocketnet::Secret secret_;
  const Worker& worker_;
  /// All clients get the same salt, so that the keys are derived once for each password.
  std::string salt_;
  std::array<KeyCache, 2> keys_;  ///< For each hash function.
  /// Each derivation for a login that fails moves this on.
  Time quota_used_until_{};
};

}  // namespace rbmq::internal::kafka
