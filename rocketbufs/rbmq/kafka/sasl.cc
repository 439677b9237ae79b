#include "rbmq/kafka/sasl.h"

#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include "base/check.h"
#include "transport/tcp/port.h"

namespace rbmq::internal::kafka {
namespace {

using rocketnet::internal::same_secret;

/// The least that Kafka's clients accept.
constexpr int kScramIterations = 4096;

const unsigned char* octets(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}
unsigned char* room_in(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

std::string random_octets(int count) {
  std::string bytes(static_cast<std::size_t>(count), '\0');
  ROCKET_CHECK(RAND_bytes(room_in(bytes), count) == 1);
  return bytes;
}

std::string to_base64(std::string_view bytes) {
  std::string text(4 * ((bytes.size() + 2) / 3) + 1, '\0');
  text.resize(static_cast<std::size_t>(
      EVP_EncodeBlock(room_in(text), octets(bytes), static_cast<int>(bytes.size()))));
  return text;
}

/// Takes what comes before the next `separator` off `text`, or all of it if there is none.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view piece = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), piece.size() + 1));
  return piece;
}

/// RFC 4616.
class PlainExchange final : public SaslExchange {
 public:
  explicit PlainExchange(const rocketnet::Secret& secret) : secret_(secret) {}

  Step take(std::string_view token) override {
    take_until(token, '\0');  // Whom to act as.
    take_until(token, '\0');  // The user.
    return {.is_proven = same_secret(token, secret_.get())};
  }

 private:
  const rocketnet::Secret& secret_;
};

/// RFC 5802, without channel binding. Like Kafka, it takes the password's bytes as they are.
class ScramExchange final : public SaslExchange {
 public:
  ScramExchange(const rocketnet::Secret& secret, const EVP_MD* hash, std::string_view salt,
                Credentials::ScramKeys& keys)
      : secret_(secret), hash_(hash), salt_(salt), keys_(keys) {}

  Step take(std::string_view token) override {
    return nonce_.empty() ? challenge(token) : verify(token);
  }

 private:
  Step challenge(std::string_view token) {
    std::string_view rest = token;
    const std::string_view binding = take_until(rest, ',');
    take_until(rest, ',');  // Whom to act as.
    const std::string_view bare = rest;
    const std::string_view user = take_until(rest, ',');
    const std::string_view nonce = take_until(rest, ',');
    if ((binding != "n" && binding != "y") || !user.starts_with("n=") || !nonce.starts_with("r="))
      return {};
    binding_ = "c=" + to_base64(token.substr(0, token.size() - bare.size()));
    nonce_ = std::string(nonce.substr(2)) + to_base64(random_octets(24));
    std::string answer = fmt::format("r={},s={},i={}", nonce_, to_base64(salt_), kScramIterations);
    transcript_ = fmt::format("{},{},", bare, answer);
    return {std::move(answer), false};
  }

  Step verify(std::string_view token) {
    const std::size_t proof_at = token.rfind(",p=");
    if (proof_at == std::string_view::npos) return {};
    std::string_view rest = token.substr(0, proof_at);
    transcript_ += rest;
    if (take_until(rest, ',') != binding_) return {};
    // Older versions of librdkafka put their own nonce in front a second time.
    if (!take_until(rest, ',').ends_with(nonce_)) return {};

    derive_keys();
    std::string proof = sign(digest(keys_.client_key), transcript_);
    for (std::size_t i = 0; i < proof.size(); ++i) {
      proof[i] = static_cast<char>(proof[i] ^ keys_.client_key[i]);
    }
    if (!same_secret(token.substr(proof_at + 3), to_base64(proof))) return {};
    return {"v=" + to_base64(sign(keys_.server_key, transcript_)), true, true};
  }

  void derive_keys() {
    std::string password = secret_.get();
    if (password == keys_.password) return;
    std::string salted = blank_digest();
    ROCKET_CHECK(PKCS5_PBKDF2_HMAC(password.data(), static_cast<int>(password.size()),
                                   octets(salt_), static_cast<int>(salt_.size()), kScramIterations,
                                   hash_, static_cast<int>(salted.size()), room_in(salted)) == 1);
    keys_ = {std::move(password), sign(salted, "Client Key"), sign(salted, "Server Key")};
  }

  [[nodiscard]] std::string blank_digest() const {
    return std::string(static_cast<std::size_t>(EVP_MD_size(hash_)), '\0');
  }

  [[nodiscard]] std::string digest(std::string_view text) const {
    std::string result = blank_digest();
    ROCKET_CHECK(EVP_Digest(text.data(), text.size(), room_in(result), nullptr, hash_, nullptr) ==
                 1);
    return result;
  }

  [[nodiscard]] std::string sign(std::string_view key, std::string_view text) const {
    std::string result = blank_digest();
    ROCKET_CHECK(HMAC(hash_, key.data(), static_cast<int>(key.size()), octets(text), text.size(),
                      room_in(result), nullptr) != nullptr);
    return result;
  }

  const rocketnet::Secret& secret_;
  const EVP_MD* const hash_;
  const std::string_view salt_;
  Credentials::ScramKeys& keys_;
  std::string binding_;
  std::string nonce_;
  std::string transcript_;  ///< What both sides sign.
};

}  // namespace

std::unique_ptr<SaslExchange> Credentials::begin(std::string_view mechanism) {
  if (mechanism == kSaslMechanisms[0]) return std::make_unique<PlainExchange>(secret_);
  if (salt_.empty()) salt_ = random_octets(18);
  if (mechanism == kSaslMechanisms[1])
    return std::make_unique<ScramExchange>(secret_, EVP_sha256(), salt_, keys_[0]);
  if (mechanism == kSaslMechanisms[2])
    return std::make_unique<ScramExchange>(secret_, EVP_sha512(), salt_, keys_[1]);
  return nullptr;
}

}  // namespace rbmq::internal::kafka
