// Each right and pattern against each operation, through the library and through the Redis port.

#include <map>

#include "base/text.h"
#include "nessie/gateway.h"
#include "nessie/guarded_store.h"
#include "resp/clients.h"
#include "rocketnet/reload.h"

namespace nessie::test {
namespace {

/// What each holder is granted, and so which needs of the tables below it meets. The needs are `r`,
/// `w` and `a` on the key `a:1` and the table `a:t`; the same in capitals on `b:1` and `b:t`; `s`
/// for statistics; and `<`, `>` and `!` for reading, writing and managing everything.
struct Holder {
  Arguments allowed;
  std::string_view meets;
};

const std::vector<Holder>& holders() {
  static const std::vector<Holder> all{{{}, ""},
                                       {{"read:a:*"}, "r"},
                                       {{"write:a:*"}, "w"},
                                       {{"admin:a:*"}, "a"},
                                       {{"read,write:a:1", "read,write:a:t", "all:b:"}, "rw"},
                                       {{"write,admin:a:*", "read:b*"}, "waR"},
                                       {{"all:a:*"}, "rwa"},
                                       {{"read:@stats"}, "s"},
                                       {{"read:*"}, "rRs<"},
                                       {{"write:*"}, "wW>"},
                                       {{"admin:*"}, "aAs!"},
                                       {{"read:*", "write:a:*"}, "rRs<w"},
                                       {{"read,write:*"}, "rRwWs<>"},
                                       {{"all:*"}, "rRwWaAs<>!"}};
  return all;
}

bool meets(const Holder& holder, std::string_view needs) {
  return std::ranges::all_of(
      needs, [&](char need) { return holder.meets.find(need) != std::string_view::npos; });
}

void fill_keys(Client& root) {
  for (const char* const key : {"a:1", "b:1"}) must(root.put(key, "7"));
}

void fill_store(Client& root) {
  fill_keys(root);
  for (const char* const table : {"a:t", "b:t"}) must(root.table(table).put("k", "7"));
}

/// Any write changes it, since versions never recur.
std::string version_at(Client& root, const Operation& look) {
  return std::to_string(root.run(look).value_or(nessie::Outcome()).version) + " ";
}

std::string state_of_keys(Client& root) {
  return version_at(root, Operation::inspect("a:1")) + version_at(root, Operation::inspect("b:1"));
}

std::string state_of(Client& root) {
  return state_of_keys(root) + version_at(root, Operation::inspect("k").in_table("a:t")) +
         version_at(root, Operation::inspect("k").in_table("b:t"));
}

template <class T>
Result<void> done(const Result<T>& result) {
  return result ? Result<void>() : rocketnet::fail(result.error());
}

Result<void> read_all(Cursor cursor) {
  for (const Result<TableEntry>& entry : cursor) {
    if (!entry) return done(entry);
  }
  return {};
}

struct Attempt {
  const char* name;
  const char* needs;
  Result<void> (*run)(Client&);
};

constexpr Attempt kAttempts[] = {
    {"ping", "", [](Client& c) { return c.ping(); }},
    {"get", "r", [](Client& c) { return done(c.get("a:1")); }},
    {"get another's", "R", [](Client& c) { return done(c.get("b:1")); }},
    {"inspect", "r", [](Client& c) { return done(c.run(Operation::inspect("a:1"))); }},
    {"put", "w", [](Client& c) { return done(c.put("a:1", "8")); }},
    {"put another's", "W", [](Client& c) { return done(c.put("b:1", "8")); }},
    {"erase", "w", [](Client& c) { return c.erase("a:1"); }},
    {"expire", "w",
     [](Client& c) { return done(c.run(Operation::expire("a:1", expires_in(1h)))); }},
    {"increment", "rw", [](Client& c) { return done(c.increment("a:1")); }},
    {"blind transaction", "wW",
     [](Client& c) {
       Transaction both = c.begin();
       both.put("a:1", "8");
       both.erase("b:1");
       return both.commit();
     }},
    {"copy in a transaction", "Rw",
     [](Client& c) {
       Transaction copy = c.begin();
       copy.put("a:1", copy.get("b:1").value_or("none"));
       return copy.commit();
     }},
    {"table get", "r", [](Client& c) { return done(c.table("a:t").get("k")); }},
    {"table get another's", "R", [](Client& c) { return done(c.table("b:t").get("k")); }},
    {"table put", "w", [](Client& c) { return done(c.table("a:t").put("k", "8")); }},
    {"table put another's", "W", [](Client& c) { return done(c.table("b:t").put("k", "8")); }},
    {"table increment", "rw", [](Client& c) { return done(c.table("a:t").increment("k")); }},
    {"range", "r", [](Client& c) { return read_all(c.table("a:t").range()); }},
    {"range of another's keys", "R",
     [](Client& c) { return read_all(c.table("b:t").range({}, {.keys_only = true})); }},
    {"erase range", "W", [](Client& c) { return done(c.table("b:t").erase_range({})); }},
    {"load", "W",
     [](Client& c) {
       return done(c.table("b:t").load_all(std::map<std::string, std::string>{{"k", "8"}}));
     }},
    {"tables in a transaction", "Rw",
     [](Client& c) {
       Transaction copy = c.begin();
       const Result<void> read = read_all(copy.table("b:t").range());
       copy.table("a:t").put("k", "8");
       return read ? copy.commit() : read;
     }},
    {"another's table in a blind transaction", "wW",
     [](Client& c) {
       Transaction both = c.begin();
       both.put("a:1", "8");
       both.table("b:t").put("k", "8");
       return both.commit();
     }},
    {"drop", "wa", [](Client& c) { return c.drop_table("a:t"); }},
    {"drop another's", "WA", [](Client& c) { return c.drop_table("b:t"); }},
    {"list tables", "s", [](Client& c) { return done(c.tables()); }},
    {"status", "s", [](Client& c) { return done(c.status().front().statistics); }},
    {"dump", "<",
     [](Client& c) {
       return done(c.dump({.write = [](rocketnet::Bytes) { return Result<void>(); }}));
     }},
    {"accept loss", "!", [](Client& c) { return c.accept_loss(); }}};

void expect_rights_hold(GuardedStore& store, const Holder& holder, Mode mode) {
  SCOPED_TRACE(testing::PrintToString(holder.allowed));
  Client client = store.open(GuardedStore::credential(holder.allowed), mode);
  fill_store(store.root);
  std::string before = state_of(store.root);
  for (const Attempt& attempt : kAttempts) {
    SCOPED_TRACE(attempt.name);
    const Result<void> outcome = attempt.run(client);
    if (!meets(holder, attempt.needs)) {
      EXPECT_ERROR(outcome, Errc::kDenied, "\"ann\" lacks the right");
      EXPECT_EQ(state_of(store.root), before);
      continue;
    }
    EXPECT_OK(outcome);
    if (std::string_view(attempt.needs).find_first_of("wW") == std::string_view::npos) continue;
    fill_store(store.root);
    before = state_of(store.root);
  }

  std::string seen;
  Result<ScanPage> page = ScanPage();
  do {
    page = client.scan(page->cursor);
    for (const std::string& key : page.value_or(ScanPage()).keys) seen += key == "a:1" ? "r" : "R";
  } while (page && page->cursor != 0);
  for (const char* const key : {"r", "R"}) {
    EXPECT_EQ(seen.find(key) != std::string::npos, meets(holder, key)) << key;
  }
}

class NessieRights : public TransportTest {};
ROCKET_TEST_ON(NessieRights, "shm", "tcp", "tls");

TEST_P(NessieRights, EachOperationNeedsWhatTheManualSays) {
  using enum GuardedStore::Kind;
  for (const GuardedStore::Kind kind : {kDirect, kDurable}) {
    if (kind == kDurable && scheme() == "tls") continue;
    GuardedStore store(scheme(), kind, kind == kDirect);
    for (std::size_t i = 0; i < holders().size(); ++i) {
      expect_rights_hold(store, holders()[i],
                         kModes[(i + (kind == kDirect ? 0 : 1) + scheme().size()) % kModes.size()]);
    }
  }
}

class NessieRightsInBrief : public TransportTest {};
ROCKET_TEST_ON(NessieRightsInBrief, "tcp", "rdma", "srdma");

TEST_P(NessieRightsInBrief, ReadersAndNarrowClientsWorkSideBySide) {
  GuardedStore store(scheme(), GuardedStore::Kind::kDirect, false, 1);
  fill_store(store.root);
  Client reader = store.open(GuardedStore::credential({"read:*"}), Mode::kClient);
  Client narrow = store.open(GuardedStore::credential({"read,write:a:*"}), Mode::kClient);
  Client full = store.open(GuardedStore::credential({"all:*"}), Mode::kClient);
  EXPECT_OK(narrow.put("a:1", "8"));
  EXPECT_OK(full.put("b:1", "9"));
  EXPECT_EQ(reader.get("a:1"), "8");
  EXPECT_EQ(reader.get("b:1"), "9");
  EXPECT_EQ(reader.statistics().requests, 0U);
  EXPECT_ERROR(reader.put("a:1", "0"), Errc::kDenied, "lacks the right write on \"a:1\"");
  EXPECT_ERROR(narrow.get("b:1"), Errc::kDenied, "lacks the right read on \"b:1\"");
  EXPECT_EQ(narrow.get("a:1"), "8");
}

TEST(NarrowClient, NeedsNoMemoryForLongValuesOrTransactions) {
  for (const auto kind : {GuardedStore::Kind::kDirect, GuardedStore::Kind::kDurable}) {
    GuardedStore store("tcp", kind);
    Client client = store.open(GuardedStore::credential({"read,write:a*"}));
    const std::string value = random_bytes(3 * kMiB / 2);
    const Table table = client.table("a");
    ASSERT_OK(client.put("a", value));
    ASSERT_OK(table.put("k", value));
    EXPECT_TRUE(client.get("a") == value);
    Cursor cursor = table.range();
    EXPECT_TRUE(must(*cursor.begin()).value == value);
    std::array<std::byte, 16> small{};
    EXPECT_ERROR(client.get("a", small), Errc::kTooLarge);
    EXPECT_ERROR(table.get("k", small), Errc::kTooLarge);

    Transaction looks = client.begin();
    for (const char* const key : {"a1", "a2"}) EXPECT_ERROR(looks.get(key), Errc::kNotFound);
    must(store.root.put("a2", "new"));
    EXPECT_ERROR(looks.commit(), Errc::kAborted);
    EXPECT_OK(client.transact([](Transaction& work) {
      for (int i = 3; i < 12; ++i) must(work.table(fmt::format("a{}", i)).increment("n"));
    }));
    EXPECT_EQ(store.root.table("a11").get("n"), "1");
  }
}

TEST(NarrowClient, IsRefusedOnceItIsRevoked) {
  GuardedStore store("shm");
  Client client = store.open(GuardedStore::credential({"read:*"}));
  must(store.root.put("k", "old"));
  EXPECT_EQ(client.get("k"), "old");
  store.folder.write("secret.revoked", "ann");
  ASSERT_OK(rocketnet::reload());
  EXPECT_TRUE(eventually([&] { return failed_with(client.get("k"), Errc::kDenied, "revoked"); }));
  EXPECT_OK(store.root.put("k", "new"));
}

// The Redis port

struct RedisCase {
  const char* words;
  const char* needs;
};

constexpr RedisCase kRedisCases[] = {{"PING", ""},
                                     {"INFO", ""},
                                     {"GET a:1", "r"},
                                     {"GET b:1", "R"},
                                     {"MGET a:1 b:1", "rR"},
                                     {"EXISTS a:1 b:1", "rR"},
                                     {"STRLEN b:1", "R"},
                                     {"TYPE b:1", "R"},
                                     {"TTL b:1", "R"},
                                     {"GETRANGE b:1 0 1", "R"},
                                     {"SET a:1 8", "w"},
                                     {"SET b:1 8", "W"},
                                     {"SET a:1 get", "w"},
                                     {"SET a:1 8 XX gEt", "rw"},
                                     {"SETEX a:1 99 8", "w"},
                                     {"SETNX a:1 8", "w"},
                                     {"MSET a:1 b:1", "w"},
                                     {"MSET a:1 8 b:1 8", "wW"},
                                     {"DEL a:1 b:1", "wW"},
                                     {"EXPIRE a:1 99", "w"},
                                     {"GETSET a:1 8", "rw"},
                                     {"GETDEL a:1", "rw"},
                                     {"GETEX a:1", "rw"},
                                     {"INCR a:1", "rw"},
                                     {"APPEND a:1 0", "rw"},
                                     {"COPY b:1 a:1 REPLACE", "Rw"},
                                     {"RENAME b:1 a:1", "RWw"},
                                     {"DBSIZE", "s"},
                                     {"FLUSHALL", "<>!"}};

Arguments words_in(const std::string& line) {
  std::string list = line;
  std::ranges::replace(list, ' ', ',');
  return rocketnet::internal::split_list(list);
}

void expect_redis_rights_hold(GuardedStore& store, const std::string& port, const Holder& holder) {
  SCOPED_TRACE(testing::PrintToString(holder.allowed));
  RawClient client(port);
  ASSERT_EQ(client.call({"AUTH", password_of(GuardedStore::credential(holder.allowed))}),
            "+OK\r\n");
  for (const RedisCase& one : kRedisCases) {
    SCOPED_TRACE(one.words);
    fill_keys(store.root);
    const std::string before = state_of_keys(store.root);
    const bool allowed = meets(holder, one.needs);
    const std::string reply = client.call(words_in(one.words));
    EXPECT_TRUE(allowed ? !reply.starts_with('-') : reply.starts_with("-NOPERM")) << reply;
    if (allowed) continue;
    client.call({"MULTI"});
    client.call({"SET", "a:1", "queued"});
    EXPECT_TRUE(client.call(words_in(one.words)).starts_with("-NOPERM"));
    EXPECT_TRUE(client.call({"EXEC"}).starts_with("-EXECABORT"));
    EXPECT_EQ(state_of_keys(store.root), before);
  }
  fill_keys(store.root);
  for (const char* const listing : {"KEYS *", "KEYS ?:1", "SCAN 0 COUNT 100000"}) {
    const std::string reply = client.call(words_in(listing));
    EXPECT_EQ(reply.find("a:1") != std::string::npos, meets(holder, "r")) << reply;
    EXPECT_EQ(reply.find("b:1") != std::string::npos, meets(holder, "R")) << reply;
  }
  EXPECT_EQ(client.call({"INFO"}).find("db0:") != std::string::npos, meets(holder, "s"));
  EXPECT_EQ(client.call({"WATCH", "b:1"}) == "+OK\r\n", meets(holder, "R"));
  client.call({"MULTI"});
  EXPECT_EQ(client.call({"EXEC"}), meets(holder, "R") ? "*0\r\n" : "*-1\r\n");
}

TEST(RedisRights, EachCommandNeedsWhatTheManualSays) {
  GuardedStore store("shm");
  const Gateway gateway = must(Gateway::start(
      store.root, {.listen = "127.0.0.1:0", .overlap = true, .network = {.secret = kRootSecret}}));
  for (const Holder& holder : holders()) expect_redis_rights_hold(store, gateway.address(), holder);

  RawClient client(gateway.address());
  client.call({"AUTH", password_of(GuardedStore::credential({"read:a*"}))});
  client.write("GET a:1\r\nGET b:1\r\nGET a:1\r\nMULTI\r\nKEYS *\r\nEXEC\r\n");
  for (const char* const start : {"$1", "-NOPERM", "$1", "+OK", "+QUEUED"}) {
    EXPECT_TRUE(client.read().starts_with(start)) << start;
  }
  EXPECT_EQ(client.read(), "*1\r\n*1\r\n$3\r\na:1\r\n");
}

TEST(RedisRights, AGatewayThatHoldsACredentialServesOnlyItsHolder) {
  GuardedStore store("tcp");
  const std::string own = GuardedStore::credential({"read,write:a*"});
  Client upstream = store.open(own);
  const Gateway gateway =
      must(Gateway::start(upstream, {.listen = "127.0.0.1:0", .network = {.secret = own}}));
  RawClient client(gateway.address());
  EXPECT_TRUE(client.call({"AUTH", password_of(kRootSecret)}).starts_with("-WRONGPASS"));
  EXPECT_EQ(client.call({"AUTH", password_of(own)}), "+OK\r\n");
  EXPECT_EQ(client.call({"WATCH", "a", "a2"}), "+OK\r\n");
  client.call({"MULTI"});
  client.call({"INCR", "a"});
  EXPECT_EQ(client.call({"EXEC"}), "*1\r\n:1\r\n");
  EXPECT_TRUE(client.call({"GET", "b"}).starts_with("-NOPERM"));
}

}  // namespace
}  // namespace nessie::test
