#include "security/keyring.h"

#include <fmt/core.h>
#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/params.h>

#include <algorithm>
#include <memory>

#include "base/check.h"
#include "base/text.h"
#include "rocketnet/log.h"
#include "rocketnet/options.h"
#include "security/credential.h"

namespace rocketnet::internal {
namespace {

constexpr std::size_t kKeyBytes = 32;
constexpr std::size_t kGateBytes = 16;
constexpr std::size_t kPasswordKeyBytes = 24;

/// HKDF-SHA256 with no salt. No `label` has a line end, so no two uses share an input.
std::string derive(std::string key, std::string_view label, std::size_t bytes,
                   std::string_view context = {}) {
  std::string info = fmt::format("rocketnet 1 {}\n{}", label, context);
  std::string digest = "SHA256";
  const std::array parameters{
      OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, digest.data(), 0),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, key.data(), key.size()),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, info.data(), info.size()),
      OSSL_PARAM_construct_end()};
  const std::unique_ptr<EVP_KDF, void (*)(EVP_KDF*)> hkdf(EVP_KDF_fetch(nullptr, "HKDF", nullptr),
                                                          EVP_KDF_free);
  const std::unique_ptr<EVP_KDF_CTX, void (*)(EVP_KDF_CTX*)> run(EVP_KDF_CTX_new(hkdf.get()),
                                                                 EVP_KDF_CTX_free);
  std::string derived(bytes, '\0');
  ROCKET_CHECK(run && EVP_KDF_derive(run.get(), reinterpret_cast<unsigned char*>(derived.data()),
                                     bytes, parameters.data()) == 1);
  return derived;
}

std::string key_under(const std::string& root, std::string_view terms) {
  return terms.empty() ? root : derive(root, "credential", kKeyBytes, terms);
}

KeyId key_id_of(std::string_view terms) {
  KeyId id{};
  if (terms.empty()) return id;
  std::array<std::byte, EVP_MAX_MD_SIZE> digest{};
  ROCKET_CHECK(EVP_Digest(terms.data(), terms.size(),
                          reinterpret_cast<unsigned char*>(digest.data()), nullptr, EVP_sha256(),
                          nullptr) == 1);
  std::copy_n(digest.begin(), id.size(), id.begin());
  return id;
}

std::string gate_under(const std::string& root, const KeyId& id) {
  return id == KeyId{} ? root : derive(root, "gate", kGateBytes, text_of(id));
}

std::string password_from(const std::string& terms, const std::string& key) {
  return Token{Token::Kind::kPassword, terms, derive(key, "password", kPasswordKeyBytes)}.text();
}

std::string default_terms() {
  Terms terms{.name = std::string(Keyring::kDefaultUser)};
  for (const Right right : kRights) terms.grants.push_back({right, "*"});
  return encode_terms(terms).value();
}

/// Two roots are two lines that each look like one. Any other text is one root, whatever is in it,
/// so that a comment above a secret never becomes a root that anyone could guess.
std::vector<std::string> split_roots(std::string_view text) {
  const auto end = text.find('\n');
  if (end == std::string_view::npos) return {std::string(text)};
  std::vector<std::string> lines{std::string(trim(text.substr(0, end))),
                                 std::string(trim(text.substr(end)))};
  const bool are_roots = std::ranges::all_of(lines, [](const std::string& line) {
    return line.size() >= kMinSecretBytes && !line.starts_with('#') &&
           std::ranges::all_of(line, [](char c) { return c > ' ' && c <= '~'; });
  });
  if (!are_roots) lines = {std::string(text)};
  return lines;
}

}  // namespace

Result<Keyring> Keyring::parse(std::string_view text, Names revoked) {
  Keyring keys;
  keys.revoked_ = std::move(revoked);
  const std::vector<std::string> items = split_list(text);
  if (items.size() == 1 && Token::is(Token::Kind::kCredential, items.front())) {
    const auto token = Token::parse(Token::Kind::kCredential, trim(text));
    if (!token) return fail(token.error());
    if (token->keys.size() != kKeyBytes + kGateBytes) {
      return fail(Errc::kInvalidArgument, "the credential is damaged; copy it again, whole");
    }
    auto terms = decode_terms(token->terms);
    if (!terms) return fail(terms.error());
    keys.terms_ = token->terms;
    keys.key_ = token->keys.substr(0, kKeyBytes);
    keys.gate_ = token->keys.substr(kKeyBytes);
    keys.rights_ = Rights(std::move(*terms));
    return keys;
  }
  for (const std::string& item : items) {
    // Either would make a root of something that others hold.
    if (Token::is(Token::Kind::kCredential, item)) {
      return fail(Errc::kInvalidArgument, "a credential must be alone in its file, on one line");
    }
    if (Token::is(Token::Kind::kPassword, item)) {
      return fail(Errc::kInvalidArgument,
                  "this is a password, which only the Redis, Kafka and HTTP ports take; give the "
                  "credential that it was made from");
    }
  }
  keys.roots_ = split_roots(text);
  keys.key_ = keys.roots_.front();
  return keys;
}

std::string Keyring::text() const {
  return is_credential() ? Token{Token::Kind::kCredential, terms_, key_ + gate_}.text() : key_;
}

Result<std::string> Keyring::grant(const Terms& terms) const {
  if (roots_.empty()) {
    return fail(Errc::kDenied,
                "only the root secret can grant; give the servers' own, with --secret-file");
  }
  return encode_terms(terms).map([&](const std::string& encoded) {
    return Token{Token::Kind::kCredential, encoded,
                 key_under(key_, encoded) + gate_under(key_, key_id_of(encoded))}
        .text();
  });
}

Result<void> Keyring::check_standing(const Rights& rights) const {
  const Terms& terms = rights.terms();
  if (terms.expires && std::chrono::system_clock::now() >= *terms.expires) {
    return fail(Errc::kDenied, fmt::format("the credential {} expired at {}; get a new one",
                                           quote(terms.name), format_time(*terms.expires)));
  }
  if (revoked_.empty() || !revoked_.contains(folded(terms.name))) return {};
  return fail(Errc::kDenied, fmt::format("the credential {} has been revoked", quote(terms.name)));
}

std::vector<std::string> Keyring::keys_for(std::string_view terms) const {
  std::vector<std::string> keys;
  keys.reserve(roots_.size());
  for (const std::string& root : roots_) keys.push_back(key_under(root, terms));
  return keys;
}

KeyId Keyring::key_id() const { return key_id_of(terms_); }

std::vector<std::string> Keyring::gate_keys(const KeyId& id) const {
  if (empty()) return {std::string()};
  std::vector<std::string> keys;
  keys.reserve(roots_.size());
  for (const std::string& root : roots_) keys.push_back(gate_under(root, id));
  return keys;
}

std::string Keyring::password() const {
  return is_credential() ? password_from(terms_, key_) : passwords_for(default_terms()).at(0);
}

std::vector<std::string> Keyring::passwords_for(const std::string& terms) const {
  // A program that holds only a credential can still recognise its own password.
  if (terms == terms_) return {password_from(terms_, key_)};
  std::vector<std::string> passwords = keys_for(terms);
  for (std::string& key : passwords) key = password_from(terms, key);
  return passwords;
}

std::vector<std::string> Keyring::passwords_of(std::string_view user) const {
  const auto token = Token::parse(Token::Kind::kPassword, user);
  return passwords_for(token ? token->terms : default_terms());
}

Result<Rights> Keyring::check_password(std::string_view password) const {
  // The secret gets the same answer as a guess at it, so that this port cannot confirm one.
  if (!Token::is(Token::Kind::kPassword, password)) {
    return fail(Errc::kDenied,
                "wrong password: this port takes no secret or credential, but what `rocketnet "
                "password --secret-file FILE` prints");
  }
  const auto token = Token::parse(Token::Kind::kPassword, password);
  if (!token) return fail(Errc::kDenied, token.error().message());
  for (const std::string& right : passwords_for(token->terms)) {
    if (!same_secret(password, right)) continue;
    if (auto terms = decode_terms(token->terms)) return Rights(std::move(*terms));
  }
  return fail(
      Errc::kDenied,
      "wrong password: it was changed, or made under a root that this server does not hold");
}

Result<void> check_admission(const Keyring& keys, const Rights& rights, bool enforces_rights) {
  if (auto standing = keys.check_standing(rights); !standing) return standing;
  for (const Right right : kRights) {
    if (enforces_rights || rights.allows_everything(right)) continue;
    return fail(Errc::kDenied,
                fmt::format("the credential {} lacks the right {} on \"*\", and this server admits "
                            "only those with every right",
                            quote(rights.name()), to_string(right)));
  }
  return {};
}

bool same_secret(std::string_view offered, std::string_view secret) {
  return offered.size() == secret.size() &&
         CRYPTO_memcmp(offered.data(), secret.data(), secret.size()) == 0;
}

}  // namespace rocketnet::internal
