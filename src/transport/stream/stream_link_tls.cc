// How a link secures its pipe with TLS, under a certificate or the secret alone.

#include <sys/random.h>

#include <algorithm>

#include "base/check.h"
#include "base/codec.h"
#include "transport/stream/stream_link.h"

namespace rocketnet::internal {
namespace {

/// Names a pre-shared key. It travels in the clear, and so shows no name and no rights.
struct KeyIdentity {
  KeyId key_id{};
  std::array<std::byte, 16> nonce{};
  /// Tells a listener with two roots which to use, since TLS lets it try only one key.
  std::array<std::byte, 16> check{};
};

Mac check_of(const KeyIdentity& identity, std::string_view gate_key) {
  return make_proof(gate_key, Role::kCaller, " on tls " + std::string(text_of(identity.nonce)));
}

std::string preshared_key_of(std::string_view gate_key) {
  return std::string(text_of(make_proof(gate_key, Role::kCaller, " key for tls")));
}

Result<std::string> find_preshared_key(const Keyring& keys, Bytes offered) {
  const auto identity = take<KeyIdentity>(offered);
  if (!identity || !offered.empty()) {
    return fail(Errc::kProtocol, "the peer's pre-shared key is not RocketNet's");
  }
  Result<void> proof;
  for (const std::string& key : keys.gate_keys(identity->key_id)) {
    proof = check_proof(identity->check, check_of(*identity, key));
    if (proof) return preshared_key_of(key);
  }
  ROCKET_CHECK(!proof);  // A listener has a root.
  return fail(proof.error());
}

}  // namespace

void StreamLink::secure_with(std::unique_ptr<TlsStream> tls) {
  tls_ = std::move(tls);
  securing_ = true;
}

void StreamLink::offer_secret() {
  const auto keys = setup().secret.keys();
  KeyIdentity identity{.key_id = keys->key_id()};
  ROCKET_CHECK(::getentropy(identity.nonce.data(), identity.nonce.size()) == 0);
  std::copy_n(check_of(identity, keys->gate_key()).begin(), identity.check.size(),
              identity.check.begin());
  tls_->offer_key({std::string(text_of(encode(identity))), preshared_key_of(keys->gate_key())});
}

void StreamLink::accept_secret() {
  tls_->accept_keys([this](Bytes identity) -> std::optional<std::string> {
    const auto key = find_preshared_key(*setup().secret.keys(), identity);
    key_verdict_ = key.map([](const std::string&) {});
    return key ? std::optional(*key) : std::nullopt;
  });
}

ssize_t StreamLink::read_tls(std::span<const iovec, 2> into) {
  const ssize_t got = tls_->read(into);
  const int cause = errno;
  if (securing_ && !advance_securing()) [[unlikely]] {
    errno = EAGAIN;
    return -1;
  }
  tls_holds_input_ = std::cmp_equal(got, into[0].iov_len + into[1].iov_len);
  if (tls_holds_input_) heat();  // No descriptor will announce it.
  if (tls_->wants_room()) watch_pipe(true);
  errno = cause;
  return got;
}

bool StreamLink::advance_securing() {
  if (key_verdict_) {
    // The key is a guess at the secret like any other, so its answer may have to wait.
    const Result<void> verdict = *std::exchange(key_verdict_, std::nullopt);
    awaits_verdict_ = true;
    watch_pipe(false);
    answer_proof(verdict, [this, verdict] {
      awaits_verdict_ = false;
      tls_->release();
      if (!verdict || tls_->failure()) return lose(verdict ? *tls_->failure() : verdict.error());
      watch_pipe(tls_->wants_room());
    });
    return false;
  }
  if (!tls_->secured()) return true;
  // Whoever ends TLS in the middle then cannot pass the ends' proofs on, whatever its certificate.
  auto binding = tls_->channel_binding();
  if (!binding) {
    lose(Error(Errc::kProtocol, "the peer's TLS is too old; it needs the extended master secret"));
    return false;
  }
  securing_ = false;
  bind_to_channel(std::move(*binding));
  established();
  return true;
}

}  // namespace rocketnet::internal
