#include "transport/tls/stream.h"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <array>

#include "base/system.h"
#include "rocketnet/log.h"

namespace rocketnet::internal {
namespace {

constexpr std::size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
/// Encrypted for one system call: enough to spread its cost, and little enough to stay in cache.
constexpr std::size_t kEncryptBytes = 8 * kRecordBytes;

/// Received by one system call. OpenSSL's own reading ahead moves all that it holds for each
/// record.
constexpr std::size_t kReceiveBytes = 4 * (kRecordBytes + SSL3_RT_MAX_ENCRYPTED_OVERHEAD);

}  // namespace

/// OpenSSL's own socket BIO makes a system call for each record, and raises SIGPIPE.
const BIO_METHOD* TlsStream::bio_method() {
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* const made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "rocketnet");
    BIO_meth_set_write(made, [](BIO* bio, const char* from, int count) {
      static_cast<TlsStream*>(BIO_get_data(bio))
          ->encrypted_.append(bytes_of({from, static_cast<std::size_t>(count)}));
      return count;
    });
    BIO_meth_set_read(made, [](BIO* bio, char* into, int count) {
      BIO_set_retry_read(bio);
      return static_cast<TlsStream*>(BIO_get_data(bio))
          ->pull(std::as_writable_bytes(std::span(into, static_cast<std::size_t>(count))));
    });
    BIO_meth_set_ctrl(
        made, [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
    return made;
  }();
  return method;
}

TlsStream::TlsStream(const TlsContext& context, std::unique_ptr<TlsWire> wire)
    : ssl_(SSL_new(context.get()), SSL_free), wire_(std::move(wire)) {
  BIO* const bio = ssl_ ? BIO_new(bio_method()) : nullptr;
  if (bio == nullptr) throw std::bad_alloc();
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl_.get(), bio, bio);
  SSL_set_accept_state(ssl_.get());
}

void TlsStream::call(const std::string& name) {
  name_ = name;
  SSL_set_connect_state(ssl_.get());
  X509_VERIFY_PARAM* const expected = SSL_get0_param(ssl_.get());
  if (X509_VERIFY_PARAM_set1_ip_asc(expected, name_.c_str()) == 1) return;
  X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  if (name_.empty() || X509_VERIFY_PARAM_set1_host(expected, name_.data(), name_.size()) != 1) {
    failure_.emplace(Errc::kInvalidArgument, quote(name_) + " is not a host name");
  }
  SSL_ctrl(ssl_.get(), SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name, name_.data());
}

TlsStream::~TlsStream() = default;

bool TlsStream::secured() const { return SSL_is_init_finished(ssl_.get()) == 1; }

// Reading

Error TlsStream::describe_failure() const {
  const int reason = ERR_GET_REASON(ERR_peek_error());
  const std::string text = take_tls_reason();
  if (reason == SSL_R_CERTIFICATE_VERIFY_FAILED) {
    const long result = SSL_get_verify_result(ssl_.get());
    const bool other_name =
        result == X509_V_ERR_HOSTNAME_MISMATCH || result == X509_V_ERR_IP_ADDRESS_MISMATCH;
    if (other_name) {
      return {Errc::kDenied, fmt::format("the peer's certificate is not for {}; call it by a name "
                                         "in the certificate, or give that with --tls-name",
                                         quote(name_))};
    }
    return {Errc::kDenied, fmt::format("the peer's certificate is not trusted: {}; give a current "
                                       "one's authority with --tls-ca",
                                       X509_verify_cert_error_string(result))};
  }
  if (reason == SSL_R_WRONG_VERSION_NUMBER || reason == SSL_R_HTTP_REQUEST ||
      reason == SSL_R_PACKET_LENGTH_TOO_LONG) {
    return {Errc::kProtocol, "the peer does not speak TLS; both ends must use it, or neither"};
  }
  // This is how a listener that has no certificate turns a caller away.
  if (reason == SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE) {
    return {Errc::kDenied, offered_.key.empty()
                               ? "the listener refused TLS; if it has no certificate, give its "
                                 "secret with --secret-file, and no --tls-ca"
                               : "the listener refused TLS; if it has no certificate, the two ends "
                                 "have different secrets; give both the same file"};
  }
  if (find_key_ && (reason == SSL_R_NO_SUITABLE_SIGNATURE_ALGORITHM ||
                    reason == SSL_R_NO_SHARED_SIGNATURE_ALGORITHMS)) {
    return {Errc::kDenied, "the caller wants a certificate, and this listener has only a secret"};
  }
  return {Errc::kProtocol, "TLS failed: " + text};
}

/// OpenSSL is only ever told to try later. `diagnose` knows whether the wire has ended.
int TlsStream::pull(MutableBytes into) {
  const bool from_earlier = !unread_.empty();
  if (!from_earlier && input_.empty() && !drained_ && !ended_ && !spare_.empty()) {
    // What the reader has no room for would be copied once more.
    const TlsWire::Input input =
        wire_->receive(spare_.first(std::min(spare_.size(), wanted_ + into.size())));
    input_ = input.bytes;
    drained_ = input.drained;
    ended_ = input.ended;
  }
  const Bytes from = from_earlier ? unread_.bytes() : input_;
  const std::size_t count = std::min(from.size(), into.size());
  put_bytes(into.data(), from.first(count));
  if (from_earlier) {
    unread_.consume(count);
  } else {
    input_ = input_.subspan(count);
  }
  return count > 0 ? static_cast<int>(count) : -1;
}

int TlsStream::diagnose() {
  switch (SSL_get_error(ssl_.get(), 0)) {
    case SSL_ERROR_WANT_READ:
      return ended_.value_or(EAGAIN);
    case SSL_ERROR_ZERO_RETURN:
      return 0;
    default:
      failure_ = describe_failure();
      return EPROTO;
  }
}

ssize_t TlsStream::read(std::span<const iovec> into) {
  std::array<std::byte, kReceiveBytes> spare;  // NOLINT(*-member-init): filled as far as used.
  int cause = failure_ ? EPROTO : -1;
  std::size_t total = 0;
  spare_ = spare;
  drained_ = false;
  wanted_ = 0;
  for (const iovec& vector : into) wanted_ += vector.iov_len;
  ERR_clear_error();  // Another user of OpenSSL on this thread may have left one.
  for (const iovec& vector : into) {
    for (std::size_t filled = 0; cause < 0 && filled < vector.iov_len;) {
      std::size_t got = 0;
      if (SSL_read_ex(ssl_.get(), static_cast<char*>(vector.iov_base) + filled,
                      vector.iov_len - filled, &got) != 1) {
        cause = diagnose();
      }
      filled += got;
      total += got;
      wanted_ -= got;
    }
  }
  if (!input_.empty()) unread_.append(input_);
  input_ = spare_ = {};
  if (wants_room()) (void)send_encrypted();  // A broken wire shows at the next read.
  if (total == 0) {
    errno = cause;
    return cause == 0 ? 0 : -1;
  }
  // The wire may have nothing more to announce, so make it announce an end that came with data.
  if (cause >= 0 && cause != EAGAIN) wire_->announce_end();
  return static_cast<ssize_t>(total);
}

// Writing

ssize_t TlsStream::write(std::span<const iovec> from) {
  std::size_t offered = 0;
  for (const iovec& vector : from) offered += vector.iov_len;
  std::size_t written = 0;
  while (written < offered) {
    if ((encrypted_for_ == 0 && !encrypt(from, written)) || !send_encrypted()) {
      return written > 0 ? static_cast<ssize_t>(written) : -1;
    }
    const std::size_t count = std::min(encrypted_for_, offered - written);
    encrypted_for_ -= count;
    written += count;
  }
  return static_cast<ssize_t>(written);
}

/// Each record has a fixed cost, so short pieces are gathered into one.
bool TlsStream::encrypt(std::span<const iovec> from, std::size_t skipped) {
  std::array<std::byte, kRecordBytes> record;  // NOLINT(*-member-init): filled as far as used.
  std::size_t gathered = 0;
  for (const iovec& vector : from) {
    Bytes rest(static_cast<const std::byte*>(vector.iov_base), vector.iov_len);
    const std::size_t passed = std::min(skipped, rest.size());
    skipped -= passed;
    rest = rest.subspan(passed);
    while (!rest.empty() && encrypted_for_ < kEncryptBytes) {
      const Bytes piece = rest.first(std::min(rest.size(), kRecordBytes - gathered));
      rest = rest.subspan(piece.size());
      if (piece.size() == kRecordBytes) {
        if (!encrypt_record(piece)) return false;
        continue;
      }
      put_bytes(record.data() + gathered, piece);
      gathered = (gathered + piece.size()) % kRecordBytes;
      if (gathered == 0 && !encrypt_record(record)) return false;
    }
  }
  return gathered == 0 || encrypt_record({record.data(), gathered});
}

bool TlsStream::encrypt_record(Bytes plain) {
  std::size_t taken = 0;
  if (failure_ || SSL_write_ex(ssl_.get(), plain.data(), plain.size(), &taken) != 1) {
    if (!failure_) failure_ = describe_failure();
    wire_->announce_end();  // So that the reading side comes to report it.
    errno = EPROTO;
    return false;
  }
  encrypted_for_ += taken;
  return true;
}

bool TlsStream::send_encrypted() {
  if (encrypted_.empty()) return true;
  const ssize_t sent = held_ ? 0 : wire_->send(encrypted_.bytes());
  if (sent < 0) return false;
  encrypted_.consume(static_cast<std::size_t>(sent));
  errno = EAGAIN;
  return encrypted_.empty();
}

void TlsStream::finish() {
  if (failure_ || !secured() || !encrypted_.empty()) return;
  SSL_shutdown(ssl_.get());
  ERR_clear_error();
  (void)send_encrypted();
}

}  // namespace rocketnet::internal
