#pragma once

#include <memory>
#include <string>

#include "security/tls_context.h"

struct gnutls_certificate_credentials_st;
struct gnutls_priority_st;
struct gnutls_session_int;

namespace rocketnet::internal {

/// An HTTPS port's certificate and protocol versions, for GnuTLS, which libmicrohttpd uses.
class HttpsSettings {
 public:
  /// Errors: kInvalidArgument, naming the file at fault.
  [[nodiscard]] static Result<HttpsSettings> load(const TlsOptions& options);

  [[nodiscard]] const PemIdentity& identity() const { return *identity_; }

  /// Applies them to `session` before its handshake. A copy of this object must outlive the
  /// session.
  [[nodiscard]] bool attach(gnutls_session_int* session) const;

 private:
  std::shared_ptr<const PemIdentity> identity_;
  std::shared_ptr<gnutls_certificate_credentials_st> credentials_;
  std::shared_ptr<gnutls_priority_st> priorities_;
};

}  // namespace rocketnet::internal
