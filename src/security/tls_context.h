#pragma once

#include <memory>
#include <string>

#include "base/reloadable.h"
#include "rocketnet/address.h"
#include "rocketnet/options.h"

struct ssl_ctx_st;

namespace rocketnet::internal {

/// Certificates and rules, shared by any number of streams on any threads.
using TlsContext = std::shared_ptr<ssl_ctx_st>;

/// Errors: kInvalidArgument, naming the file at fault.
[[nodiscard]] Result<TlsContext> listener_context(const TlsOptions& options);
[[nodiscard]] Result<TlsContext> caller_context(const TlsOptions& options);

/// For TLS 1.3 with a pre-shared key and an ephemeral exchange. Neither can use a certificate.
[[nodiscard]] TlsContext keyed_listener_context();
[[nodiscard]] TlsContext keyed_caller_context();

/// A listener's context, which `reload` renews.
using ListenerTls = std::shared_ptr<const Reloadable<TlsContext>>;
/// Null unless `endpoint` is `tls://`. Errors: those of `listener_context`.
[[nodiscard]] Result<ListenerTls> listener_tls(const Endpoint& endpoint, const TlsOptions& options);

/// Whether the host's OpenSSL configuration allows TLS 1.2.
[[nodiscard]] bool host_allows_tls12();

/// A certificate chain and its private key, for a library that takes them as PEM text.
struct PemIdentity {
  std::string certificate;
  std::string key;
};

/// Reads both files, which may be one if `key` is empty, and checks that they belong together.
/// `flag` is what `-cert` and `-key` follow in errors, as in "--tls". Errors: kInvalidArgument.
[[nodiscard]] Result<PemIdentity> load_identity(const std::string& certificate,
                                                const std::string& key, std::string_view flag);

/// Reads a file of certificates, and checks that it is one. Errors: kInvalidArgument.
[[nodiscard]] Result<std::string> load_authorities(const std::string& path, std::string_view flag);

/// OpenSSL's reason for this thread's last failure, which it then forgets.
[[nodiscard]] std::string take_tls_reason();

}  // namespace rocketnet::internal
