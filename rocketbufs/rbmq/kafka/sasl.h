#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "rocketnet/reload.h"

// The server's side of SASL. The password is the broker's secret, and any user name will do.

namespace rbmq::internal::kafka {

inline constexpr std::array<std::string_view, 3> kSaslMechanisms{"PLAIN", "SCRAM-SHA-256",
                                                                 "SCRAM-SHA-512"};

/// One client's attempt to prove that it knows the password.
class SaslExchange {
 public:
  struct Step {
    std::string token{};  ///< For the client.
    bool is_last = true;
    bool is_proven = false;
  };

  virtual ~SaslExchange() = default;
  /// Takes the client's next token. One that is malformed fails as a wrong password does.
  [[nodiscard]] virtual Step take(std::string_view token) = 0;
};

/// A port's password. It must outlive its exchanges.
class Credentials {
 public:
  /// What SCRAM derives from the password, for one hash function.
  struct ScramKeys {
    std::string password;
    std::string client_key;
    std::string server_key;
  };

  explicit Credentials(rocketnet::Secret secret) : secret_(std::move(secret)) {}

  [[nodiscard]] bool empty() const { return secret_.empty(); }
  /// Null unless `mechanism` is one of `kSaslMechanisms`.
  [[nodiscard]] std::unique_ptr<SaslExchange> begin(std::string_view mechanism);

 private:
  const rocketnet::Secret secret_;
  /// All clients get the same salt, so that the keys are derived once for each password.
  std::string salt_;
  std::array<ScramKeys, 2> keys_;
};

}  // namespace rbmq::internal::kafka
