// Feeds text to the parsers of credentials, passwords, terms, rights and times, and edits valid
// credentials and passwords. Whatever parses must encode as it came, and no edit may be admitted.

#include "base/check.h"
#include "security/credential.h"
#include "security/keyring.h"
#include "wire/handshake.h"

namespace {

using namespace rocketnet;
using namespace rocketnet::internal;

const std::shared_ptr<const Keyring>& server_keys() {
  static const auto keys = std::make_shared<const Keyring>(
      must(Keyring::parse("the-fuzzers-first-root\nthe-fuzzers-second-root")));
  return keys;
}

/// Whether a listener comes to trust a caller with those keys.
bool is_trusted(Keyring keys) {
  Handshake caller(Role::kCaller, std::make_shared<const Keyring>(std::move(keys)), "");
  Handshake listener(Role::kListener, server_keys(), "");
  Result<Handshake::Message> message = caller.hello();
  for (Handshake* const end : {&listener, &caller, &listener}) {
    if (!message) return false;
    message = end->advance(static_cast<Control>(message->front()), Bytes(*message).subspan(1));
  }
  return listener.trusted();
}

/// Each pair of bytes is a place and what to put there.
std::string edited(std::string text, std::string_view edits) {
  for (; edits.size() >= 2; edits.remove_prefix(2)) {
    text[static_cast<unsigned char>(edits[0]) % text.size()] = edits[1];
  }
  return text;
}

void try_edits(std::string_view edits) {
  static const Keyring holder = must(Keyring::parse(must(server_keys()->grant(
      {"ann", {{Right::kRead, "a*"}}, std::chrono::sys_seconds(std::chrono::hours(1'000'000))}))));
  const std::string password = edited(holder.password(), edits);
  ROCKET_CHECK(server_keys()->check_password(password).has_value() ==
               (password == holder.password()));
  if (const auto keys = Keyring::parse(edited(holder.text(), edits))) {
    ROCKET_CHECK(is_trusted(*keys) ==
                 (keys->terms() == holder.terms() && keys->key() == holder.key()));
  }
}

void try_terms(std::string_view text) {
  const auto terms = decode_terms(text);
  if (!terms) return;
  const Keyring holder = must(Keyring::parse(must(server_keys()->grant(*terms))));
  ROCKET_CHECK(holder.terms() == text && !holder.rights().is_root() && is_trusted(holder));
  const Rights rights = must(server_keys()->check_password(holder.password()));
  for (const Grant& grant : terms->grants) {
    ROCKET_CHECK(rights.allows(grant.right, grant.pattern) || grant.pattern == kStatisticsName);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string text(text_of(std::as_bytes(std::span(data, size))));
  for (const char* const start : {"", "rocket-cred1.", "rocket-pass1."}) {
    const std::string token = start + text;
    (void)Keyring::parse(token);
    ROCKET_CHECK(!server_keys()->check_password(token));
    ROCKET_CHECK(server_keys()->passwords_of(token).size() == 2);
  }
  try_edits(text);
  try_terms(text);
  try_terms("name ann\nread " + text);
  try_terms("name ann\nexpires " + text);
  if (const auto grants = parse_grants(text)) {
    if (const auto encoded = encode_terms({"ann", *grants})) {
      ROCKET_CHECK(must(decode_terms(*encoded)).grants == *grants);
    }
  }
  (void)parse_expiry(text, {});
  return 0;
}
