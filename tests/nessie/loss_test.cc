// A store without etcd says so when it has lost keys.

#include "nessie/rig.h"

namespace nessie::test {
namespace {

class NessieLoss : public TransportTest {
 protected:
  static constexpr unsigned kKeys = 8;

  /// The first node has no room for a large value, so those of its keys lie on the second.
  void start_store(const Arguments& flags = {}) {
    Arguments small = flags;
    small.insert(small.end(), {"--memory", "1M"});
    home_ = serve(peers_[0], peers_, small);
    holder_ = serve(peers_[1], peers_, {"--memory", "16M"});
    Client client = connect(peers_[0]);
    const std::string value = random_bytes(kMiB);
    for (unsigned i = 0; i < kKeys; ++i) {
      ASSERT_TRUE(eventually([&] { return client.put(key(i), value).has_value(); }));
    }
    must(client.put(key_at(1, peers_), "at home"));
  }

  [[nodiscard]] std::string key(unsigned variant) const { return key_at(0, peers_, variant); }

  /// The first answer that is not "unavailable".
  static Result<std::string> answer(Client& client, const std::string& key) {
    Result<std::string> found;
    EXPECT_TRUE(eventually([&] { return !failed_with(found = client.get(key), Errc::kPeerLost); }));
    return found;
  }

  const std::vector<std::string> peers_ = fixed_addresses(scheme(), 2);
  std::unique_ptr<Process> home_;
  std::unique_ptr<Process> holder_;
};

TEST_P(NessieLoss, AValueThatWentWithAnotherNodeIsLostUntilItIsPutErasedOrAccepted) {
  start_store();
  holder_->kill();
  unsigned next = 0;
  for (const Mode mode : kModes) {
    Client client = connect(peers_[0], mode);
    const std::string lost = key(next++);
    ASSERT_ERROR(answer(client, lost), Errc::kLost, "put or erase");
    EXPECT_ERROR(client.increment(lost), Errc::kLost);
    EXPECT_ERROR(client.put_if_absent(lost, "no"), Errc::kLost);
    EXPECT_ERROR(client.run(Operation::expire(lost, kNever)), Errc::kLost);
    if (next % 2 == 0) {
      must(client.put(lost, "again"));
      EXPECT_EQ(must(client.get(lost)), "again");
    }
    EXPECT_OK(client.erase(lost));
    EXPECT_ERROR(client.get(lost), Errc::kNotFound);
  }
  Arguments get{command("nessie"), "get", peers_[0], key(next)};
  for (const std::string& flag : network_flags()) get.push_back(flag);
  EXPECT_EQ(run(get).status, 3);

  // A key that was never put shares a lost one's slot and filter bits only by a rare chance.
  Client client = connect(peers_[0]);
  EXPECT_TRUE(failed_with(client.get(key(kKeys)), Errc::kNotFound) ||
              failed_with(client.get(key(kKeys + 1)), Errc::kNotFound));
  holder_ = serve(peers_[1], peers_);
  EXPECT_TRUE(eventually([&] { return client.accept_loss().has_value(); }));
  EXPECT_ERROR(client.get(key(next)), Errc::kNotFound);
}

TEST_P(NessieLoss, ANodeThatRestartsBesideItsPeersKnowsThatItsKeysAreLost) {
  start_store();
  holder_->kill();
  holder_ = serve(peers_[1], peers_);
  for (const Mode mode : kModes) {
    Client client = connect(peers_[1], mode);
    ASSERT_ERROR(answer(client, key_at(1, peers_)), Errc::kLost, "accept-loss");
    const std::string fresh = key_at(1, peers_, 1 + static_cast<unsigned>(mode));
    must(client.put(fresh, "value"));
    must(client.erase(fresh));
    EXPECT_ERROR(client.get(fresh), Errc::kNotFound);
  }
  Client client = connect(peers_[1]);
  must(client.accept_loss());
  EXPECT_ERROR(client.get(key_at(1, peers_)), Errc::kNotFound);
}

TEST_P(NessieLoss, ANodeThatLeftWithoutKeysHasLostNone) {
  home_ = serve(peers_[0], peers_);
  holder_ = serve(peers_[1], peers_);
  Client client = connect(peers_[0]);
  EXPECT_EQ(holder_->terminate(), 0);
  holder_ = serve(peers_[1], peers_);
  EXPECT_ERROR(answer(client, key_at(1, peers_)), Errc::kNotFound);
}

TEST_P(NessieLoss, AStoppingNodeStaysWhileNoOtherHasRoomForItsValues) {
  home_ = serve(peers_[0], peers_, {"--memory", "1M"});
  Node holder = must(Node::start(node_options(peers_[1], peers_)));
  Client client = connect(peers_[0]);
  const std::string value = random_bytes(kMiB);
  ASSERT_TRUE(eventually([&] { return client.put(key(0), value).has_value(); }));
  ASSERT_TRUE(
      eventually([&] { return failed_with(holder.drain({}), Errc::kWouldBlock, "no room"); }));
  EXPECT_TRUE(must(client.get(key(0))) == value);
  must(client.erase(key(0)));
  EXPECT_OK(holder.drain(kTimeout));
  EXPECT_OK(holder.stop());
}

TEST_P(NessieLoss, ACacheTakesALossForAnEviction) {
  start_store({"--evict"});
  holder_->kill();
  Client client = connect(peers_[0]);
  EXPECT_ERROR(answer(client, key(0)), Errc::kNotFound);
}

NESSIE_LONG_TEST_ON(NessieLoss, "shm", "tcp");

}  // namespace
}  // namespace nessie::test
