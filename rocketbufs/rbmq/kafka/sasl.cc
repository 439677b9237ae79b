#include "rbmq/kafka/sasl.h"

#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <algorithm>

#include "base/check.h"
#include "security/keyring.h"

namespace rbmq::internal::kafka {
namespace {

using rocketnet::internal::same_secret;

/// The least that Kafka's clients accept.
constexpr int kScramIterations = 4096;
constexpr std::size_t kMaxCachedKeys = 4096;
/// Anyone can make up a user name, and so have the worker derive keys. These two allow that 40
/// times at once, and then 40 times a second.
constexpr Duration kScramQuota = std::chrono::seconds(1);
constexpr Duration kQuotaPerDerivation = std::chrono::milliseconds(25);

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
  Step take(std::string_view token) override {
    take_until(token, '\0');  // Whom to act as.
    take_until(token, '\0');  // The user.
    return {.password = std::string(token)};
  }
};

}  // namespace

/// RFC 5802, without channel binding. Like Kafka, it takes the password's bytes as they are.
class SaslServer::Scram final : public SaslExchange {
 public:
  Scram(SaslServer& server, const EVP_MD* hash, KeyCache& cache)
      : server_(server), hash_(hash), cache_(cache) {}

  [[nodiscard]] bool must_wait() const override {
    return server_.quota_used_until_ > server_.worker_.now() + kScramQuota &&
           !std::ranges::all_of(passwords_, [&](const auto& one) { return cache_.contains(one); });
  }

  Step take(std::string_view token) override {
    Step step = nonce_.empty() ? challenge(token) : verify(token);
    if (step.password.empty()) step.advice = "; with SCRAM, the user is what --user prints";
    return step;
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
    passwords_ = server_.secret_.keys()->passwords_of(user.substr(2));
    binding_ = "c=" + to_base64(token.substr(0, token.size() - bare.size()));
    nonce_ = std::string(nonce.substr(2)) + to_base64(random_octets(24));
    std::string answer =
        fmt::format("r={},s={},i={}", nonce_, to_base64(server_.salt_), kScramIterations);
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

    Step step;
    KeyCache derived;
    for (const std::string& password : passwords_) {
      const auto known = cache_.find(password);
      const ScramKeys& keys =
          known != cache_.end() ? known->second : derived[password] = derive_keys(password);
      if (same_secret(token.substr(proof_at + 3), proof_under(keys)))
        step = {"v=" + to_base64(sign(keys.server_key, transcript_)), true, password};
    }
    if (step.password.empty()) {
      server_.quota_used_until_ = std::max(server_.quota_used_until_, server_.worker_.now()) +
                                  std::ssize(derived) * kQuotaPerDerivation;
    } else {
      while (cache_.size() + derived.size() > kMaxCachedKeys) cache_.erase(cache_.begin());
      cache_.merge(derived);
    }
    return step;
  }

  [[nodiscard]] std::string proof_under(const ScramKeys& keys) const {
    std::string proof = sign(digest(keys.client_key), transcript_);
    for (std::size_t i = 0; i < proof.size(); ++i) {
      proof[i] = static_cast<char>(proof[i] ^ keys.client_key[i]);
    }
    return to_base64(proof);
  }

  [[nodiscard]] ScramKeys derive_keys(const std::string& password) const {
    const std::string& salt = server_.salt_;
    std::string salted = blank_digest();
    ROCKET_CHECK(PKCS5_PBKDF2_HMAC(password.data(), static_cast<int>(password.size()), octets(salt),
                                   static_cast<int>(salt.size()), kScramIterations, hash_,
                                   static_cast<int>(salted.size()), room_in(salted)) == 1);
    return {sign(salted, "Client Key"), sign(salted, "Server Key")};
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

  SaslServer& server_;
  const EVP_MD* const hash_;
  KeyCache& cache_;
  std::vector<std::string> passwords_;  ///< The user's, under each root.
  std::string binding_;
  std::string nonce_;
  std::string transcript_;  ///< What both sides sign.
};

std::unique_ptr<SaslExchange> SaslServer::begin(std::string_view mechanism) {
  if (mechanism == kSaslMechanisms[0]) return std::make_unique<PlainExchange>();
  if (salt_.empty()) salt_ = random_octets(18);
  if (mechanism == kSaslMechanisms[1])
    return std::make_unique<Scram>(*this, EVP_sha256(), keys_[0]);
  if (mechanism == kSaslMechanisms[2])
    return std::make_unique<Scram>(*this, EVP_sha512(), keys_[1]);
  return nullptr;
}

}  // namespace rbmq::internal::kafka
