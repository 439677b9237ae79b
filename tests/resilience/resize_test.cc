// `nessie resize` and `nessie retire`, on real processes under load.

#include "resilience/store.h"

namespace nessie::test {
namespace {

/// Moves money between accounts by transactions, and checks their sum in each.
class Transfers {
 public:
  explicit Transfers(Store& store) : client_(store.connect(Mode::kAuto)) {
    for (unsigned i = 0; i < kAccounts; ++i) must(client_.put(account(i), "0"));
    done_ = std::async(std::launch::async, [this] {
      for (unsigned i = 0; !stopping_; ++i, std::this_thread::sleep_for(2ms)) transfer(i);
    });
  }
  ~Transfers() { stopping_ = true; }

  void finish() {
    stopping_ = true;
    done_.get();
    EXPECT_GT(committed_, 0);
    const unsigned before = committed_;
    transfer(0);
    EXPECT_EQ(committed_, before + 1);
  }

 private:
  static constexpr unsigned kAccounts = 6;
  static std::string account(unsigned i) { return fmt::format("account {}", i % kAccounts); }

  void transfer(unsigned from) {
    Transaction transaction = client_.begin();
    std::int64_t sum = 0;
    for (unsigned i = 0; i < kAccounts; ++i) {
      const auto balance = transaction.increment(account(from + i), i == 0 ? -5 : 1);
      if (!balance) return;
      sum += *balance;
    }
    if (!transaction.commit()) return;
    EXPECT_EQ(sum, 0);
    ++committed_;
  }

  Client client_;
  std::atomic<bool> stopping_ = false;
  unsigned committed_ = 0;
  std::future<void> done_;
};

void grow_shrink_and_retire(bool durable) {
  Store store("tcp", {.spares = 3, .durable = durable});
  const Cargo coded("coded", 200);
  const Cargo copied("copied", 200);
  coded.write(store.client(), kSrs32);
  copied.write(store.client(), kRep3);
  Load load(store);
  Transfers transfers(store);
  load.await_progress();

  Process growth({command("nessie"), "resize", store.addresses(), "--data-nodes", "5"});
  ASSERT_TRUE(eventually([&] {
    const internal::ClusterConfig config = store.config();
    return config.resizing() || config.data_nodes == 5;
  }));
  store.kill({1});
  store.restart_dead();
  EXPECT_EQ(growth.wait(), 0) << growth.errors();
  EXPECT_EQ(growth.output(), "the store has 5 data nodes\n");
  store.await_whole();
  load.await_progress();

  EXPECT_TRUE(ends_with(nessie_command({"resize", store.addresses(), "--data-nodes", "7"}), 2,
                        "first start 1 more"));
  EXPECT_TRUE(ends_with(nessie_command({"resize", store.addresses(), "--data-nodes", "2"}), 0));
  store.await_whole();
  EXPECT_EQ(store.config().catalog.default_scheme, Scheme::coded(2, 2));

  const std::string address = store.config().roles[0].address;
  EXPECT_TRUE(ends_with(nessie_command({"retire", store.addresses(), address}), 0, "retired"));
  EXPECT_EQ(store.node_at(address).terminate(), 0);
  load.await_progress();
  transfers.finish();
  EXPECT_TRUE(load.finish());
  for (const Cargo* cargo : {&coded, &copied}) EXPECT_TRUE(cargo->intact(store.client()));
}

TEST(ResizedStore, GoesFromThreeDataNodesToFiveAndTwoWithAKillInMidMove) {
  ROCKET_NEEDS_ETCD();
  grow_shrink_and_retire(true);
  // The simulation covers this too, in less time.
  if (std::getenv("ROCKET_TEST_EVERY_LOSS") != nullptr) grow_shrink_and_retire(false);
}

TEST(ResizedStore, ANodeWithoutAMemoryFlagMatchesAStoreOfLargerNodes) {
  ROCKET_NEEDS_ETCD();
  Store store({.data = 1, .redundant = 0, .spares = 0, .schemes = {}, .flags = {}},
              own_loopback_address());
  const std::vector<std::string> addresses = fixed_addresses("tcp", 2);
  const std::size_t usual = memory_limit({.cluster = {.etcd = {store.etcd().url()}}});
  if (usual > kMaxNodeBytes / 2) GTEST_SKIP() << "a larger node would have two shards";
  const std::size_t larger = usual + 16 * kMiB;
  Process& founder = store.add(addresses[0], {}, {"--memory", std::to_string(larger)});
  store.add(addresses[1]);
  store.open();
  EXPECT_EQ(founder.terminate(), 0);
  ASSERT_OK(store.client().put("key", "value"));
  EXPECT_EQ(must(store.client().status().at(0).statistics).memory_bytes, larger);
}

}  // namespace
}  // namespace nessie::test
