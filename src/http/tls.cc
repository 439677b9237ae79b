#include "http/tls.h"

#include <fmt/core.h>
#include <gnutls/gnutls.h>

#include "rocketnet/log.h"

namespace rocketnet::internal {
namespace {

gnutls_datum_t datum_of(std::string& text) {
  return {reinterpret_cast<unsigned char*>(text.data()), static_cast<unsigned>(text.size())};
}

}  // namespace

Result<HttpsSettings> HttpsSettings::load(const TlsOptions& options) {
  if (const auto usable = listener_context(options); !usable) return fail(usable.error());
  auto identity = load_identity(options.certificate, options.key, "--tls");
  if (!identity) return fail(identity.error());

  HttpsSettings settings;
  gnutls_certificate_credentials_t credentials = nullptr;
  if (gnutls_certificate_allocate_credentials(&credentials) < 0) throw std::bad_alloc();
  settings.credentials_.reset(credentials, gnutls_certificate_free_credentials);
  const gnutls_datum_t certificate = datum_of(identity->certificate);
  const gnutls_datum_t key = datum_of(identity->key);
  int status =
      gnutls_certificate_set_x509_key_mem(credentials, &certificate, &key, GNUTLS_X509_FMT_PEM);

  // These only take away from the host's own policy for GnuTLS.
  const char* const versions =
      host_allows_tls12() ? "-VERS-TLS1.0:-VERS-TLS1.1" : "-VERS-TLS1.0:-VERS-TLS1.1:-VERS-TLS1.2";
  gnutls_priority_t priorities = nullptr;
  if (status >= 0) {
    status = gnutls_priority_init2(&priorities, versions, nullptr, GNUTLS_PRIORITY_INIT_DEF_APPEND);
  }
  if (status < 0) {
    return fail(Errc::kInvalidArgument,
                fmt::format("cannot serve HTTPS with --tls-cert {}: {}", quote(options.certificate),
                            gnutls_strerror(status)));
  }
  settings.priorities_.reset(priorities, gnutls_priority_deinit);
  settings.identity_ = std::make_shared<const PemIdentity>(std::move(*identity));
  return settings;
}

bool HttpsSettings::attach(gnutls_session_t session) const {
  return gnutls_priority_set(session, priorities_.get()) >= 0 &&
         gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, credentials_.get()) >= 0;
}

}  // namespace rocketnet::internal
