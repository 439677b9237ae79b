#include "support/certificates.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <cstdlib>
#include <memory>
#include <stdexcept>

namespace rocket::test {
namespace {

template <class T>
auto own(T* made, void (*destroy)(T*)) {
  if (made == nullptr) throw std::runtime_error("OpenSSL could not make a certificate");
  return std::unique_ptr<T, void (*)(T*)>(made, destroy);
}

rocketnet::TlsOptions options_in(const std::string& folder) {
  return {.certificate = folder + "/certificate.pem",
          .key = folder + "/key.pem",
          .authority = folder + "/certificate.pem"};
}

}  // namespace

rocketnet::TlsOptions make_certificate(const TempDir& folder, const std::string& names,
                                       int days_left, const char* subject) {
  constexpr long kDay = 86400;
  const auto key = own(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  const auto owner = own(X509_new(), X509_free);
  X509* const certificate = owner.get();
  X509_set_version(certificate, X509_VERSION_3);
  ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1);
  X509_gmtime_adj(X509_getm_notBefore(certificate), -30 * kDay);
  X509_gmtime_adj(X509_getm_notAfter(certificate), days_left * kDay);
  X509_set_pubkey(certificate, key.get());
  X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>(subject), -1, -1, 0);
  X509_set_issuer_name(certificate, X509_get_subject_name(certificate));
  const auto extension =
      own(X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, names.c_str()),
          X509_EXTENSION_free);
  X509_add_ext(certificate, extension.get(), -1);
  X509_sign(certificate, key.get(), EVP_sha256());

  auto options = options_in(folder.path());
  const auto file = [](const std::string& path) {
    return own(BIO_new_file(path.c_str(), "w"), BIO_free_all);
  };
  PEM_write_bio_X509(file(options.certificate).get(), certificate);
  PEM_write_bio_PrivateKey(file(options.key).get(), key.get(), nullptr, nullptr, 0, nullptr,
                           nullptr);
  return options;
}

const rocketnet::TlsOptions& test_certificate() {
  static const rocketnet::TlsOptions options = [] {
    constexpr const char* kVariable = "ROCKET_TEST_CERTIFICATES";
    if (const char* const inherited = std::getenv(kVariable)) return options_in(inherited);
    static const TempDir folder;
    ::setenv(kVariable, folder.path().c_str(), 1);
    return make_certificate(folder, "DNS:localhost,IP:127.0.0.1");
  }();
  return options;
}

}  // namespace rocket::test
