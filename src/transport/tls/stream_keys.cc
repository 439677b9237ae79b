// How a stream uses a pre-shared key, and names itself to the protocol inside it.

#include <openssl/ssl.h>

#include <array>

#include "transport/tls/stream.h"

namespace rocketnet::internal {
namespace {

const unsigned char* octets_of(const std::string& text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

/// OpenSSL takes an external key in the form of a session. Null if memory is short.
SSL_SESSION* session_for(SSL* ssl, const std::string& key) {
  constexpr std::array<unsigned char, 2> kAes128GcmSha256{0x13, 0x01};
  const SSL_CIPHER* const cipher = SSL_CIPHER_find(ssl, kAes128GcmSha256.data());
  SSL_SESSION* const session = SSL_SESSION_new();
  if (session != nullptr && cipher != nullptr &&
      SSL_SESSION_set1_master_key(session, octets_of(key), key.size()) == 1 &&
      SSL_SESSION_set_cipher(session, cipher) == 1 &&
      SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) == 1) {
    return session;
  }
  SSL_SESSION_free(session);
  return nullptr;
}

TlsStream& stream_of(SSL* ssl) { return *static_cast<TlsStream*>(SSL_get_app_data(ssl)); }

}  // namespace

void TlsStream::offer_key(PresharedKey key) {
  offered_ = std::move(key);
  SSL_set_app_data(ssl_.get(), this);
  SSL_set_psk_use_session_callback(
      ssl_.get(), [](SSL* ssl, const EVP_MD* digest, const unsigned char** identity,
                     std::size_t* identity_bytes, SSL_SESSION** session) {
        // A listener that asks for a second hello with another digest is going to use a
        // certificate.
        *session = nullptr;
        if (digest != nullptr && EVP_MD_get_type(digest) != NID_sha256) return 1;
        const PresharedKey& offered = stream_of(ssl).offered_;
        *identity = octets_of(offered.identity);
        *identity_bytes = offered.identity.size();
        *session = session_for(ssl, offered.key);
        return *session != nullptr ? 1 : 0;
      });
}

void TlsStream::accept_keys(FindKey find_key) {
  find_key_ = std::move(find_key);
  SSL_set_app_data(ssl_.get(), this);
  SSL_set_psk_find_session_callback(
      ssl_.get(), [](SSL* ssl, const unsigned char* identity, std::size_t identity_bytes,
                     SSL_SESSION** session) {
        // One hello could otherwise hold a thousand guesses.
        TlsStream& stream = stream_of(ssl);
        std::optional<std::string> key;
        if (!stream.held_) {
          stream.held_ = true;
          key = stream.find_key_(std::as_bytes(std::span(identity, identity_bytes)));
        }
        *session = key ? session_for(ssl, *key) : nullptr;
        return 1;
      });
}

void TlsStream::release() {
  held_ = false;
  (void)send_encrypted();  // What is left shows in `wants_room`.
}

std::optional<std::string> TlsStream::channel_binding() const {
  // Without that extension, someone in the middle of TLS 1.2 can give two streams the same keys.
  if (SSL_version(ssl_.get()) < TLS1_3_VERSION && SSL_get_extms_support(ssl_.get()) != 1) {
    return std::nullopt;
  }
  constexpr std::string_view kLabel = "EXPORTER-Channel-Binding";
  std::string binding(32, '\0');
  const int made =
      SSL_export_keying_material(ssl_.get(), reinterpret_cast<unsigned char*>(binding.data()),
                                 binding.size(), kLabel.data(), kLabel.size(), nullptr, 0, 0);
  return made == 1 ? std::optional(binding) : std::nullopt;
}

}  // namespace rocketnet::internal
