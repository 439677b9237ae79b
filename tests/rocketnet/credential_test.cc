// Credentials: what their rights cover, their text, what the handshake makes of it, and the
// commands.

#include "security/credential.h"

#include <fmt/core.h>

#include "base/text.h"
#include "pair.h"
#include "roots.h"
#include "security/keyring.h"
#include "support/credentials.h"
#include "support/logs.h"
#include "support/process.h"
#include "support/source.h"
#include "wire/handshake.h"

namespace rocket::test {
namespace {

using rocketnet::internal::Keyring;
using rocketnet::internal::Token;

// Rights

TEST(Grants, CoverExactlyWhatTheirPatternsSay) {
  struct Case {
    const char* pattern;
    const char* text;
    bool as_name;
    bool all_with_prefix;
    bool any_with_prefix;
  };
  const Case cases[] = {{"*", "", true, true, true},         {"*", "x", true, true, true},
                        {"a:*", "a:", true, true, true},     {"a:*", "a:b", true, true, true},
                        {"a:*", "a", false, false, true},    {"a:*", "", false, false, true},
                        {"a:*", "b:", false, false, false},  {"a:*", "A:b", false, false, false},
                        {"a:*", "*", false, false, false},   {"job", "job", true, false, true},
                        {"job", "jo", false, false, true},   {"job", "jobs", false, false, false},
                        {"job", "job*", false, false, false}};
  for (const Case& one : cases) {
    for (const Right given : internal::kRights) {
      const Rights rights =
          make_rights("ann", {fmt::format("{}:{}", to_string(given), one.pattern)});
      for (const Right asked : internal::kRights) {
        SCOPED_TRACE(
            fmt::format("{}:{}, {} {}", to_string(given), one.pattern, to_string(asked), one.text));
        const bool same = asked == given;
        EXPECT_EQ(rights.allows(asked, one.text), same && one.as_name);
        EXPECT_EQ(rights.allows_all_with(asked, one.text), same && one.all_with_prefix);
        EXPECT_EQ(rights.allows_any_with(asked, one.text), same && one.any_with_prefix);
        EXPECT_EQ(rights.allows_everything(asked), same && one.pattern == std::string_view("*"));
      }
    }
  }
  EXPECT_FALSE(Rights().allows_any_with(Right::kRead, ""));
  EXPECT_FALSE(Rights().is_root());
  const Rights scraper = make_rights("ann", {"read:@stats"});
  EXPECT_TRUE(scraper.allows_statistics());
  EXPECT_FALSE(scraper.allows(Right::kRead, kStatisticsName));
  EXPECT_FALSE(scraper.allows_any_with(Right::kRead, ""));
  EXPECT_TRUE(make_rights("root", {"all:*"}).is_full());
  EXPECT_FALSE(make_rights("root", {"all:*"}).is_root());
}

TEST(Grants, AreReadAsPeopleTypeThemOrRefused) {
  const std::vector<Grant> both{{Right::kRead, "a:b c*"}, {Right::kWrite, "a:b c*"}};
  EXPECT_EQ(must(parse_grants(" Read, WRITE : a:b c* ")), both);
  for (const char* const text : {"", "read", ":a", "reed:a", "read,own:a", "a*:read"}) {
    EXPECT_ERROR(parse_grants(text), Errc::kInvalidArgument, "RIGHT:PATTERN");
  }
  for (const char* const text : {"read:", "read:*a", "read:a*b*", "read:**", "read:a\nadmin *"}) {
    EXPECT_ERROR(parse_grants(text), Errc::kInvalidArgument, "is not a pattern");
  }
}

TEST(Grants, ARefusalNamesWhatWasLackingAndIsLoggedSparingly) {
  const LogCapture log;
  const Rights rights = make_rights("ann", {"read:a"});
  const auto start = Clock::now();
  EXPECT_OK(rights.check(Right::kRead, "a"));
  ASSERT_TRUE(eventually([&] {  // Another test may have used up the rate.
    EXPECT_ERROR(rights.check(Right::kWrite, "a\nb", "192.0.2.1:7"), Errc::kDenied,
                 "\"ann\" lacks the right write");
    return log.has("denied 192.0.2.1:7: the credential \"ann\" lacks the right write on \"a\\");
  }));
  for (int i = 0; i < 1000; ++i) {
    EXPECT_LT(rights.deny(Right::kRead, std::string(4096, 'b')).message().size(), 200U);
  }
  EXPECT_LT(std::ranges::count(log.text(), '\n'), 13 + (Clock::now() - start) / 1s);
}

// The text

/// The rights that a listener with `roots` finds a caller with `secret` to have.
Result<Rights> shake_hands(const std::string& secret, const std::string& roots = kRoot) {
  const auto keys = Keyring::parse(secret);
  if (!keys) return fail(keys.error());
  internal::Handshake caller(internal::Role::kCaller, std::make_shared<const Keyring>(*keys), "");
  internal::Handshake listener(internal::Role::kListener,
                               std::make_shared<const Keyring>(must(Keyring::parse(roots))), "");
  Result<internal::Handshake::Message> message = caller.hello();
  for (internal::Handshake* const end : {&listener, &caller, &listener, &caller, &listener}) {
    message =
        end->advance(static_cast<internal::Control>(message->front()), Bytes(*message).subspan(1));
    if (!message) return fail(message.error());
  }
  return listener.peer_rights();
}

TEST(CredentialText, TheStoredSampleOpensAndALaterVersionIsRefused) {
  const auto sample = [](const std::string& name) {
    return std::string(internal::trim(read_file(in_source("tests/rocketnet/samples/1/" + name))));
  };
  const Rights rights = must(shake_hands(sample("credential"), sample("root")));
  EXPECT_EQ(rights.name(), "sample");
  const std::vector<Grant> grants{{Right::kRead, "a:*"}, {Right::kWrite, "b"}};
  EXPECT_EQ(rights.terms().grants, grants);
  EXPECT_EQ(internal::format_time(rights.terms().expires.value()), "2199-01-01T00:00:00Z");
  const Keyring root = must(Keyring::parse(sample("root")));
  EXPECT_EQ(must(root.grant(rights.terms())), sample("credential"));
  EXPECT_EQ(password_of(sample("credential")), sample("password"));
  EXPECT_EQ(must(root.check_password(sample("password"))).terms().grants, grants);

  const auto later = [&](const std::string& name) {
    std::string text = sample(name);
    return text.replace(text.find("1."), 1, "2");
  };
  EXPECT_ERROR(Keyring::parse(later("credential")), Errc::kInvalidArgument, "upgrade");
  EXPECT_ERROR(root.check_password(later("password")), Errc::kDenied, "upgrade");
}

TEST(CredentialText, NoEditWidensIt) {
  const std::string credential = make_credential(kRoot, "ann", {"read:a*"}, 1h);
  const Keyring holder = must(Keyring::parse(credential));
  const Keyring root = must(Keyring::parse(kRoot));
  for (std::size_t at = 0; at < credential.size(); ++at) {
    std::string text = credential;
    text[at] = text[at] == 'A' ? 'B' : 'A';
    // Its end holds the key that only the transports use.
    const auto keys = Keyring::parse(text);
    if (keys && keys->terms() == holder.terms() && keys->key() == holder.key()) continue;
    EXPECT_FALSE(shake_hands(text)) << at;
    EXPECT_FALSE(shake_hands(credential.substr(0, at + 1 < credential.size() ? at + 1 : 1))) << at;
  }
  const std::string password = holder.password();
  for (std::size_t at = 0; at < password.size(); ++at) {
    std::string text = password;
    text[at] = text[at] == 'A' ? 'B' : 'A';
    EXPECT_FALSE(root.check_password(text)) << at;
  }
  for (const char* const terms : {"name ann\nread *", "name bob\nread a*", "name ann\nread a*"}) {
    Token token = must(Token::parse(Token::Kind::kCredential, credential));
    token.terms = terms;
    EXPECT_ERROR(shake_hands(token.text()), Errc::kDenied, "the credential was changed");
    token = must(Token::parse(Token::Kind::kPassword, password));
    token.terms = terms;
    EXPECT_ERROR(root.check_password(token.text()), Errc::kDenied, "it was changed");
  }
}

TEST(CredentialText, NeitherItNorAPasswordOpensAnythingElse) {
  const std::string credential = make_credential(kRoot, "ann", {"all:*"});
  const Keyring holder = must(Keyring::parse(credential));
  EXPECT_ERROR(holder.grant({.name = "bob"}), Errc::kDenied, "only the root");
  // Its key makes no root, for a caller or for a listener.
  EXPECT_ERROR(shake_hands(holder.key()), Errc::kDenied);
  EXPECT_ERROR(shake_hands(kRoot, holder.key()), Errc::kDenied);
  EXPECT_ERROR(shake_hands(make_credential(kRoot, "bob", {}), holder.key()), Errc::kDenied);
  EXPECT_ERROR(shake_hands(make_credential(kRoot, "bob", {}), credential), Errc::kDenied);

  for (const std::string& password : {holder.password(), password_of(kRoot)}) {
    EXPECT_ERROR(shake_hands(password), Errc::kInvalidArgument, "this is a password");
    Token token = must(Token::parse(Token::Kind::kPassword, password));
    EXPECT_ERROR(shake_hands(token.keys), Errc::kDenied);
    token.kind = Token::Kind::kCredential;
    token.keys.resize(must(Token::parse(token.kind, credential)).keys.size());
    EXPECT_ERROR(shake_hands(token.text()), Errc::kDenied);
  }
}

TEST(CredentialText, TheLongestTermsFitAHelloAndASecretFile) {
  const std::size_t room = internal::kMaxTermsBytes - std::string_view("name a\nread ").size();
  const std::string longest = make_credential(kRoot, "a", {"read:" + std::string(room, 'x')});
  Pair pair;
  const TempDir folder;
  pair.listen(fresh_address("shm"), {.network = {.secret = kRoot}, .enforces_rights = true});
  pair.join(pair.client, pair.server,
            {{.secret_file = folder.write("credential", "\xEF\xBB\xBF" + longest + "\r\n\r\n")},
             std::string(kMaxTagBytes, 't')});
  EXPECT_TRUE(pair.server->peer_rights().allows(Right::kRead, std::string(room, 'x')));
  EXPECT_ERROR(
      must(Keyring::parse(kRoot)).grant({"a", {{Right::kRead, std::string(room + 1, 'x')}}}),
      Errc::kInvalidArgument, "one prefix");
}

TEST(CredentialText, OnlyTwoPlainLinesAreTwoRoots) {
  const std::string both = two_roots(kRoot, kNextRoot);
  const Rights first = must(shake_hands(make_credential(kRoot, "ann", {}), both));
  const Rights second = must(shake_hands(make_credential(kNextRoot, "ann", {}), both));
  EXPECT_NE(first.identity(), second.identity());
  EXPECT_EQ(first.identity(), must(shake_hands(make_credential(kRoot, "ann", {}))).identity());
  EXPECT_TRUE(must(shake_hands(kNextRoot, both)).is_root());
  EXPECT_OK(shake_hands(both, kRoot));
  EXPECT_ERROR(shake_hands(both, kNextRoot), Errc::kDenied);

  for (const std::string other : {"#the-production-cluster", "the secret of production", "short"}) {
    EXPECT_EQ(must(Keyring::parse(other + "\n" + kRoot)).roots().size(), 1U) << other;
  }
  const std::string credential = make_credential(kRoot, "ann", {});
  for (const std::string& text : {"# ann's\n" + credential, two_roots(credential, kRoot)}) {
    EXPECT_ERROR(Keyring::parse(text), Errc::kInvalidArgument, "alone in its file");
  }
}

TEST(CredentialText, AnExpiryIsASpanOrATimeInUtc) {
  const auto read = [](const char* text) {
    const std::chrono::sys_seconds now = std::chrono::sys_days(2030y / 1 / 31);
    return internal::parse_expiry(text, now).map(internal::format_time);
  };
  EXPECT_EQ(must(read("36h")), "2030-02-01T12:00:00Z");
  EXPECT_EQ(must(read(" 2030-03-01 ")), "2030-03-01T00:00:00Z");
  EXPECT_EQ(must(read("2030-01-31T00:00:01Z")), "2030-01-31T00:00:01Z");
  for (const char* const text : {"0", "2030-01-31"}) {
    EXPECT_ERROR(read(text), Errc::kInvalidArgument, "not in the future");
  }
  for (const char* const text :
       {"", "30", "2030-02-30", "2031-01-01T00:00:00", "2031-01-01T00:00:00Z+1"}) {
    EXPECT_ERROR(read(text), Errc::kInvalidArgument, "is not a time");
  }
}

// The commands

TEST(CredentialCommands, GrantInspectAndMakePasswords) {
  const TempDir folder;
  const std::string root = folder.write("secret", kRoot);
  const auto tool = [](const char* word, const std::string& file, const Arguments& flags = {}) {
    Arguments words{command("rocketnet"), word, "--secret-file", file};
    words.insert(words.end(), flags.begin(), flags.end());
    return run(words);
  };
  const Outcome granted = tool("grant", root,
                               {"--name", "web", "--allow", "read,write:users:*", "--allow",
                                "read:news", "--expires", "2199-12-31"});
  ASSERT_EQ(granted.status, 0) << granted.errors;
  const std::string file = folder.write("web", granted.output);
  EXPECT_EQ(tool("inspect", file).output,
            "name web\nexpires 2199-12-31T00:00:00Z\nallow read:users:*\nallow write:users:*\n"
            "allow read:news\n");
  EXPECT_EQ(tool("password", file).output, password_of(granted.output) + "\n");
  EXPECT_EQ(tool("password", file, {"--user"}).output, scram_user_of(granted.output) + "\n");

  folder.write("secret.revoked", "old\n");
  EXPECT_EQ(tool("inspect", root).output, "roots 1\nrevoked old\n");
  const Outcome empty = tool("grant", root, {"--name", "old"});
  EXPECT_CONTAINS(empty.errors, "this has no rights");
  EXPECT_CONTAINS(empty.errors, "has been revoked");
  EXPECT_TRUE(must(shake_hands(empty.output)).terms().grants.empty());

  for (const Arguments& flags : {Arguments{},
                                 {"--name", "a b"},
                                 {"--name", "a", "--allow", "a*"},
                                 {"--name", "a", "--expires", "2200-01-01"}}) {
    const Outcome refused = tool("grant", root, flags);
    EXPECT_EQ(refused.status, 2) << refused.errors;
    EXPECT_EQ(refused.output, "");
  }
  EXPECT_CONTAINS(tool("grant", file, {"--name", "a"}).errors, "only the root secret can grant");
  const Outcome served = tool("serve", file, {"--listen", fresh_address("shm")});
  EXPECT_EQ(served.status, 2);
  EXPECT_CONTAINS(served.errors, "a server needs the root secret");
}

}  // namespace
}  // namespace rocket::test
