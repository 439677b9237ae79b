// Keys that are lost along with every record of them.

#include "nessie/ring.h"
#include "support/logs.h"

namespace nessie::test {
namespace {

/// Role 0 is the only home, and role 1 its follower.
const Ring::Shape kPair{.data_nodes = 1, .redundant_nodes = 1, .scheme = Scheme::replicated(2)};

Result<Outcome> put_unprotected(Client& client, std::string_view key) {
  return client.run(Operation::put(key, "7").with_scheme({}));
}

class Wiped : public testing::Test {
  LogCapture log_;
};

TEST_F(Wiped, AHomeCallsUnknownKeysLostInEveryModeUntilTheLossIsAccepted) {
  Ring ring(Ring::Shape{});
  std::vector<Client> clients;
  for (const Mode mode : kModes) clients.push_back(ring.connect(mode));
  const std::string key = ring.key_at(0);
  const std::string kept = ring.key_at(0, 1);
  must(put_unprotected(clients[0], key));
  must(clients[0].put(kept, "kept"));
  // The second successor finds its followers whole, and has only etcd's word for the loss.
  for (int losses = 0; losses < 2; ++losses) {
    ring.lose({0, 1});
    for (Client& client : clients) {
      EXPECT_ERROR(client.get(key), Errc::kLost, "accept-loss");
      EXPECT_ERROR(client.run(Operation::inspect(key)), Errc::kLost);
      EXPECT_EQ(client.get(kept), "kept");
      EXPECT_ERROR(client.get(ring.key_at(1)), Errc::kNotFound) << "that home had no such keys";
    }
    EXPECT_EQ(ring.status(Scheme{}).wiped_homes, 1);
  }

  ASSERT_OK(clients[0].accept_loss());
  EXPECT_EQ(ring.status(Scheme{}).wiped_homes, 0);
  for (Client& client : clients) EXPECT_ERROR(client.get(key), Errc::kNotFound);
  EXPECT_TRUE(ring.eventually([&] {
    const std::uint64_t requests = clients[0].statistics().requests;
    return !clients[0].get(key) && clients[0].statistics().requests == requests;
  })) << "a miss is one-sided again";
  ring.lose({0});
  EXPECT_ERROR(clients[0].get(key), Errc::kNotFound);
}

TEST_F(Wiped, OnlyTheShardThatHadUnprotectedKeysIsWiped) {
  Ring ring({.shards = 2});
  Client client = ring.connect(Mode::kClient);
  const std::string key = ring.key_in_group(0, 1);
  must(put_unprotected(client, key));
  ring.lose({0});
  EXPECT_ERROR(client.get(key), Errc::kLost, "accept-loss");
  EXPECT_ERROR(client.get(ring.key_in_group(0, 0)), Errc::kNotFound);
  EXPECT_EQ(ring.status(Scheme{}).wiped_homes, 1);
  ASSERT_OK(client.accept_loss());
  EXPECT_ERROR(client.get(key), Errc::kNotFound);
}

TEST_F(Wiped, OnlyAPlainPutOrEraseSettlesAnUnknownKey) {
  Ring ring(kPair);
  Client client = ring.connect(Mode::kClient);
  const Version version = must(client.put("k", "7"));
  must(client.set_default_scheme({}));
  ring.lose({0, 1});
  EXPECT_ERROR(client.get("k"), Errc::kLost);
  for (const Operation& write :
       {Operation::put("k", "v").if_absent(), Operation::put("k", "v").if_version(version),
        Operation::erase("k").if_version(version), Operation::increment("k", 1),
        Operation::expire("k", kNever), Operation::move("k", {})}) {
    EXPECT_ERROR(client.run(write), Errc::kLost);
  }
  EXPECT_ERROR(client.drop_scheme(kPair.scheme), Errc::kExists, "accept-loss");

  EXPECT_NE(must(client.put("k", "7")), version);
  EXPECT_EQ(client.increment("k"), 8);
  EXPECT_OK(client.erase("k"));
  EXPECT_ERROR(client.get("k"), Errc::kNotFound);

  EXPECT_ERROR(client.erase("lock"), Errc::kNotFound);
  EXPECT_OK(client.put_if_absent("lock", "mine"));

  must(client.put("brief", "v", expires_in(-1ms)));
  ASSERT_TRUE(ring.eventually([&] { return must(ring.status(0).statistics).expired == 1; }));
  EXPECT_ERROR(client.get("brief"), Errc::kNotFound);
}

TEST_F(Wiped, NothingGoesAheadThatEtcdHasNotHeardOf) {
  Ring ring(kPair);
  Client client = ring.connect();
  ring.refuse_amendments(true);
  EXPECT_OK(client.put("protected", "v"));
  Client hasty = ring.connect(Mode::kAuto, 100ms);
  EXPECT_FALSE(put_unprotected(hasty, "k"));
  ring.refuse_amendments(false);
  EXPECT_OK(put_unprotected(client, "k"));

  ring.refuse_amendments(true);
  ring.kill({0, 1});
  ring.replace({0, 1});
  ring.idle_for(400ms);
  EXPECT_EQ(ring.status(0).state, NodeState::kRecovering);
  ring.kill({0});
  ring.refuse_amendments(false);
  ring.replace({0});
  EXPECT_ERROR(client.get("k"), Errc::kLost);
  EXPECT_EQ(ring.status(kPair.scheme).wiped_homes, 1);
}

TEST_F(Wiped, AStoreThatEvictsAcceptsALossByItself) {
  Ring::Shape shape = kPair;
  shape.evict = true;
  Ring ring(shape);
  Client client = ring.connect();
  must(put_unprotected(client, "k"));
  ring.lose({0});
  EXPECT_ERROR(client.get("k"), Errc::kNotFound);
}

TEST(ToleranceRecord, ForgetsASchemeOnlyOnceNoKeyHasIt) {
  const LogCapture quiet;
  Ring ring({.data_nodes = 2, .redundant_nodes = 1, .scheme = kPair.scheme});
  Client client = ring.connect();
  const std::array keys{ring.key_at(0), ring.key_at(1)};
  for (const std::string& key : keys) must(put_unprotected(client, key));
  must(client.move(keys[1], kPair.scheme));
  ASSERT_TRUE(ring.eventually([&] { return ring.depths(1) == 0b10; }));
  ring.lose({0, 1});
  EXPECT_ERROR(client.get(ring.key_at(1, 1)), Errc::kNotFound);
  EXPECT_ERROR(client.get(keys[0]), Errc::kLost);
}

}  // namespace
}  // namespace nessie::test
