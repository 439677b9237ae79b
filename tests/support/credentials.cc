#include "support/credentials.h"

#include "security/credential.h"
#include "security/keyring.h"

namespace rocket::test {

std::string make_credential(std::string_view root, const std::string& name,
                            const std::vector<std::string>& allowed,
                            std::optional<std::chrono::milliseconds> expires_in) {
  rocketnet::Terms terms = make_rights(name, allowed).terms();
  if (expires_in) {
    terms.expires =
        std::chrono::ceil<std::chrono::seconds>(std::chrono::system_clock::now() + *expires_in);
  }
  return rocketnet::must(rocketnet::must(rocketnet::internal::Keyring::parse(root)).grant(terms));
}

rocketnet::Rights make_rights(const std::string& name, const std::vector<std::string>& allowed) {
  rocketnet::Terms terms{.name = name};
  for (const std::string& text : allowed) {
    const auto grants = rocketnet::must(rocketnet::parse_grants(text));
    terms.grants.insert(terms.grants.end(), grants.begin(), grants.end());
  }
  return rocketnet::Rights(std::move(terms));
}

std::string password_of(std::string_view secret) {
  return rocketnet::must(rocketnet::internal::Keyring::parse(secret)).password();
}

std::string scram_user_of(std::string_view secret) {
  return std::string(rocketnet::internal::user_of(password_of(secret)));
}

}  // namespace rocket::test
