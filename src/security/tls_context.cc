#include "security/tls_context.h"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>

#include "base/fork.h"
#include "rocketnet/log.h"

namespace rocketnet::internal {
namespace {

Failure refuse(std::string_view what, const std::string& path, std::string_view remedy) {
  return fail(Errc::kInvalidArgument, fmt::format("cannot use {} as {}: {}; {}", quote(path), what,
                                                  take_tls_reason(), remedy));
}

TlsContext new_context(const SSL_METHOD* method) {
  TlsContext context(SSL_CTX_new(method), SSL_CTX_free);
  if (!context) throw std::bad_alloc();
  // The host's configuration has been applied by now, and may ask for more.
  if (SSL_CTX_get_min_proto_version(context.get()) < TLS1_2_VERSION) {
    SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  }
  // With none of these, reading never has to write once the handshake is over.
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(context.get(), 0);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  // A secret that leaks must not open what was recorded before.
  SSL_CTX_clear_options(context.get(), SSL_OP_ALLOW_NO_DHE_KEX);
  // A service has nobody to ask for a passphrase.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  return context;
}

TlsContext new_keyed_context(const SSL_METHOD* method, int verify_mode) {
  TlsContext context = new_context(method);
  SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION);
  // The one that every TLS 1.3 has, and the fastest where the processor does AES.
  SSL_CTX_set_ciphersuites(context.get(), "TLS_AES_128_GCM_SHA256");
  SSL_CTX_set_verify(context.get(), verify_mode, nullptr);
  return context;
}

Result<TlsContext> load_authority(const std::string& path) {
  TlsContext context = new_context(TLS_client_method());
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  // So that a listener's own certificate can be trusted, whoever signed it.
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context.get()), X509_V_FLAG_PARTIAL_CHAIN);
  if (path.empty()) {
    SSL_CTX_set_default_verify_paths(context.get());
  } else if (SSL_CTX_load_verify_file(context.get(), path.c_str()) != 1) {
    return refuse("--tls-ca", path, "give a PEM file of certificates");
  }
  return context;
}

/// Callers' contexts by their file of authorities. Loading the system's takes tens of milliseconds,
/// and a caller may redial often.
class AuthorityCache {
 public:
  static AuthorityCache& instance() {
    static auto* const cache = new AuthorityCache;  // Workers may dial during exit.
    return *cache;
  }

  /// Rereads a file that has changed. If that is no longer good, its last contents stay in force.
  Result<TlsContext> find(const std::string& path) {
    const Entry known = look_up(path);
    if (known.context && known.modified == modified(path)) return known.context;
    auto loaded = load(path);
    if (loaded || !known.context) return loaded;
    log(LogLevel::kError, fmt::format("keeping the old one: {}", loaded.error().message()));
    return known.context;
  }

 private:
  struct Entry {
    TlsContext context;
    std::filesystem::file_time_type modified;
  };

  static std::filesystem::file_time_type modified(const std::string& path) {
    std::error_code ignored;
    return std::filesystem::last_write_time(path, ignored);
  }

  Entry look_up(const std::string& path) {
    const std::lock_guard lock(process_mutex<AuthorityCache>());
    const auto found = entries_.find(path);
    return found == entries_.end() ? Entry() : found->second;
  }

  Result<TlsContext> load(const std::string& path) {
    const auto time = modified(path);
    auto loaded = load_authority(path);
    const std::lock_guard lock(process_mutex<AuthorityCache>());
    if (loaded) entries_[path].context = *loaded;
    if (entries_.contains(path)) entries_[path].modified = time;
    return loaded;
  }

  /// A copy may keep a file's time, so a reload has each one read at its next use.
  Result<void> expire() {
    const std::lock_guard lock(process_mutex<AuthorityCache>());
    for (auto& [path, entry] : entries_) entry.modified = std::filesystem::file_time_type::max();
    return {};
  }

  std::map<std::string, Entry> entries_;
  ReloadHook hook_{[this] { return expire(); }};
};

Result<TlsContext> load_server(const std::string& certificate, const std::string& key,
                               std::string_view flag) {
  TlsContext context = new_context(TLS_server_method());
  if (SSL_CTX_use_certificate_chain_file(context.get(), certificate.c_str()) != 1) {
    return refuse(fmt::format("{}-cert", flag), certificate, "give a PEM file of certificates");
  }
  const std::string& key_file = key.empty() ? certificate : key;
  if (SSL_CTX_use_PrivateKey_file(context.get(), key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    return refuse(fmt::format("{}-key", flag), key_file,
                  "give the certificate's own key, in PEM with no passphrase");
  }
  return context;
}

std::string contents_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

/// Reading before and after a check shows that what was checked is what was read.
Failure changed_meanwhile(const std::string& path) {
  return fail(Errc::kInvalidArgument, quote(path) + " changed while it was read; try again");
}

}  // namespace

Result<PemIdentity> load_identity(const std::string& certificate, const std::string& key,
                                  std::string_view flag) {
  const std::string& key_file = key.empty() ? certificate : key;
  PemIdentity identity{contents_of(certificate), contents_of(key_file)};
  if (const auto usable = load_server(certificate, key, flag); !usable) return fail(usable.error());
  if (identity.certificate != contents_of(certificate)) return changed_meanwhile(certificate);
  if (identity.key != contents_of(key_file)) return changed_meanwhile(key_file);
  return identity;
}

Result<std::string> load_authorities(const std::string& path, std::string_view flag) {
  std::string text = contents_of(path);
  if (SSL_CTX_load_verify_file(new_context(TLS_client_method()).get(), path.c_str()) != 1) {
    return refuse(flag, path, "give a PEM file of certificates");
  }
  if (text != contents_of(path)) return changed_meanwhile(path);
  return text;
}

Result<TlsContext> listener_context(const TlsOptions& options) {
  if (options.certificate.empty()) {
    return fail(Errc::kInvalidArgument, "listening with TLS needs --tls-cert and --tls-key");
  }
  return load_server(options.certificate, options.key, "--tls");
}

TlsContext keyed_listener_context() {
  return new_keyed_context(TLS_server_method(), SSL_VERIFY_NONE);
}

TlsContext keyed_caller_context() {
  // It verifies, and trusts no authority. Never destroyed: workers may dial during exit.
  static const auto* const context =
      new TlsContext(new_keyed_context(TLS_client_method(), SSL_VERIFY_PEER));
  return *context;
}

Result<ListenerTls> listener_tls(const Endpoint& endpoint, const TlsOptions& options) {
  if (endpoint.scheme != "tls") return nullptr;
  return Reloadable<TlsContext>::create([options] { return listener_context(options); });
}

bool host_allows_tls12() {
  const TlsContext context = new_context(TLS_server_method());
  return SSL_CTX_get_min_proto_version(context.get()) <= TLS1_2_VERSION &&
         (SSL_CTX_get_options(context.get()) & SSL_OP_NO_TLSv1_2) == 0;
}

Result<TlsContext> caller_context(const TlsOptions& options) {
  if (!options.verify) return new_context(TLS_client_method());

  return AuthorityCache::instance().find(options.authority);
}

std::string take_tls_reason() {
  const auto code = ERR_peek_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return std::generic_category().message(ERR_GET_REASON(code));
  const char* const reason = ERR_reason_error_string(code);
  return reason == nullptr ? "no reason given" : reason;
}

}  // namespace rocketnet::internal
