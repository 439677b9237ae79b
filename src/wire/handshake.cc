#include "wire/handshake.h"

#include <fmt/core.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <sys/random.h>

#include "base/check.h"
#include "base/codec.h"
#include "base/queue.h"
#include "rocketnet/options.h"
#include "security/credential.h"

namespace rocketnet::internal {
namespace {

/// Workers that belong to static objects are still running when OpenSSL would tear itself down.
[[maybe_unused]] const int kOutlivesMain = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);

constexpr std::uint16_t kHasCredential = 2;

Handshake::Message compose(Control kind, Bytes head = {}, Bytes tail = {}) {
  Handshake::Message message(1 + head.size() + tail.size());
  put_bytes(put_bytes(put_bytes(message.data(), encode(kind)), head), tail);
  return message;
}

Failure malformed() { return fail(Errc::kProtocol, "the peer's hello is malformed"); }

}  // namespace

Mac make_proof(std::string_view secret, Role prover, std::string_view transcript) {
  Mac mac{};
  if (secret.empty()) return mac;
  // Naming the prover keeps one end's proof from being reflected as the other's.
  std::string text = prover == Role::kCaller ? "rocketnet caller" : "rocketnet listener";
  text.append(transcript);
  ROCKET_CHECK(HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
                    reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                    reinterpret_cast<unsigned char*>(mac.data()), nullptr) != nullptr);
  return mac;
}

Result<void> check_proof(Bytes proof, const Mac& expected) {
  ROCKET_CHECK(proof.size() <= expected.size());
  if (CRYPTO_memcmp(proof.data(), expected.data(), proof.size()) == 0) return {};
  return fail(Errc::kDenied, "the two ends have different secrets; give both the same file");
}

Result<void> check_both_have_secret(bool caller_has, bool listener_has) {
  if (caller_has == listener_has) return {};
  return fail(Errc::kDenied,
              fmt::format("only the {} has a secret; give both ends the same one, with "
                          "--secret-file or ROCKET_SECRET_FILE",
                          listener_has ? "listener" : "caller"));
}

Handshake::Handshake(Role role, std::shared_ptr<const Keyring> keys, std::string tag)
    : role_(role),
      keys_(std::move(keys)),
      terms_(keys_->terms()),
      key_(keys_->key()),
      own_rights_(keys_->rights()),
      tag_(std::move(tag)),
      expected_(role == Role::kCaller ? Control::kChallenge : Control::kHello) {
  mine_.version = kWireVersion;
  mine_.has_secret = keys_->is_credential() ? kHasCredential : keys_->empty() ? 0 : 1;
  ROCKET_CHECK(::getentropy(mine_.nonce.data(), mine_.nonce.size()) == 0);
}

Handshake::Message Handshake::hello() const {
  return compose(Control::kHello, encode(mine_), bytes_of(terms_));
}

Result<Handshake::Message> Handshake::advance(Control kind, Bytes body) {
  if (kind != expected_ || finished_) return malformed();
  switch (kind) {
    case Control::kHello:
      expected_ = Control::kProof;
      return accept_hello(body).map([&] { return compose(Control::kChallenge, encode(mine_)); });
    case Control::kChallenge:
      expected_ = Control::kWelcome;
      return accept_hello(body).map(
          [&] { return compose(Control::kProof, proof_of(Role::kCaller), bytes_of(tag_)); });
    case Control::kProof:
      expected_ = Control::kReady;
      return accept_proof(body).map(
          [&] { return compose(Control::kWelcome, proof_of(Role::kListener)); });
    case Control::kWelcome:
      return accept_welcome(body).map([&] {
        finished_ = true;
        return compose(Control::kReady);
      });
    default:
      finished_ = true;
      return Message{};
  }
}

Result<void> Handshake::accept_hello(Bytes body) {
  const bool calling = role_ == Role::kCaller;
  Bytes front = body;
  const auto version = take<std::uint16_t>(front);
  if (version && *version != kWireVersion) {
    return fail(Errc::kProtocol,
                fmt::format("the caller speaks wire version {} and the listener {}; upgrade the "
                            "older side",
                            calling ? kWireVersion : *version, calling ? *version : kWireVersion));
  }
  const auto hello_body = take<HelloBody>(body);
  if (!hello_body) return malformed();
  theirs_ = *hello_body;
  if (!calling) {
    terms_ = theirs_.has_secret == kHasCredential ? text_of(body) : "";
    if (terms_.size() > kMaxTermsBytes) return malformed();
  }
  const bool peer_has = theirs_.has_secret != 0;
  return calling ? check_both_have_secret(!keys_->empty(), peer_has)
                 : check_both_have_secret(peer_has, !keys_->empty());
}

Result<void> Handshake::accept_proof(Bytes body) {
  const auto proof = take<Mac>(body);
  if (!proof || body.size() > kMaxTagBytes) return malformed();
  tag_ = text_of(body);
  Result<void> proven = fail(Errc::kDenied, "the listener holds no root");
  for (const std::string& key : keys_->empty() ? std::vector{key_} : keys_->keys_for(terms_)) {
    key_ = key;
    proven = check_proof(*proof, proof_of(Role::kCaller));
    if (proven) break;
  }
  if (!proven && terms_.empty()) return proven;
  if (!proven) {
    return fail(Errc::kDenied,
                "the credential was changed, or granted under a root that the listener does not "
                "hold; get a new one");
  }
  // Only now are the terms known to be the root's word, and so worth parsing.
  const Mac fingerprint = make_proof(key_, Role::kListener, " identity");
  Bytes front = fingerprint;
  const auto identity = take<std::uint64_t>(front).value();
  if (terms_.empty()) {
    peer_rights_ = Rights::root(identity);
  } else if (auto terms = decode_terms(terms_)) {
    peer_rights_ = Rights(std::move(*terms), identity);
  } else {
    return malformed();
  }
  trusted_ = true;
  keys_.reset();
  return {};
}

Result<void> Handshake::accept_welcome(Bytes body) {
  const auto proof = take<Mac>(body);
  if (!proof || body.size() > kMaxTagBytes) return malformed();
  return check_proof(*proof, proof_of(Role::kListener)).map([this] {
    peer_rights_ = Rights::root();
    trusted_ = true;
    keys_.reset();
  });
}

Mac Handshake::proof_of(Role prover) const {
  const bool calling = role_ == Role::kCaller;
  std::string transcript(text_of(encode(calling ? mine_ : theirs_)));
  transcript.append(text_of(encode(calling ? theirs_ : mine_))).append(tag_);
  if (binding_.empty()) return make_proof(key_, prover, transcript);
  // It goes into the key, where no choice of a tag can stand in for it.
  const Mac bound = make_proof(key_, prover, " bound to " + binding_);
  return make_proof(key_.empty() ? "" : text_of(bound), prover, transcript);
}

}  // namespace rocketnet::internal
