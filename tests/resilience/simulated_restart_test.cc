// Stores whose nodes have disks, in the failover simulation.

#include "nessie/failover_run.h"

namespace nessie::test::failover {
namespace {

using rocket::sim::Disk;

/// Kills every node at once, and starts them again with disks that may be old or empty.
class RestartRun : public FailoverRun {
 public:
  RestartRun(std::uint64_t seed, Tally& tally, std::string removed_safeguard = {},
             std::optional<Shape> shape = {})
      : FailoverRun(seed, tally,
                    {.removed_safeguard = std::move(removed_safeguard),
                     .shards_per_node = seed % 4 == 0 ? 2U : 1U,
                     .durable = true,
                     .shape = shape}) {}

  /// A third of the seeds spoil no disk, and so have keys under `none` as well.
  testing::AssertionResult run_within_tolerance() {
    const bool spoils = random_.below(3) != 0;
    start_nodes();
    std::string problem = await_repair();
    std::vector<Scheme> schemes(shape_.schemes.begin(), shape_.schemes.end());
    if (!spoils) schemes.emplace_back();
    start_clients(schemes, 300ms);
    for (int round = 0; round < 2 && problem.empty(); ++round) {
      if (round == 0 || random_.below(2) == 0) copy_disks();
      run_for(random_.up_to(kLease));
      crash_all();
      for (unsigned count = spoils ? shape_.tolerance() : 0; count > 0; --count) spoil(any_host());
      start_all();
      while (random_.below(3) == 0) {
        run_for(random_.up_to(random_.below(2) == 0 ? 50ms : kLease));
        crash_all();
        start_all();
      }
      problem = await_repair();
    }
    return judge(problem);
  }

  /// Spoils any number of disks. Returns how many keys then answer kLost; the rest must be right.
  unsigned run_past_tolerance() {
    open();
    put_keys("old");
    copy_disks();
    // Within one term, only a node that has kept its disk can show that another's is old.
    const bool restarts = random_.below(2) == 0;
    if (restarts) restart_all();
    put_keys("new");
    run_for(1s);
    const Host* const witness =
        restarts ? nullptr : &holder(NodeRole::kRedundant, shape_.redundant_nodes - 1);
    crash_all();
    for (Host& host : hosts_) {
      if (&host != witness && random_.below(4) != 0) spoil(host);
    }
    start_all();
    EXPECT_EQ(await_repair(), "") << story_;
    unsigned lost = 0;
    for (unsigned key = 0; key < kPlainKeys; ++key) {
      const Result<std::string> value = client().get(std::to_string(key));
      lost += value ? 0 : 1;
      EXPECT_TRUE(value ? *value == "new" : value.error().code() == Errc::kLost)
          << "seed " << seed_ << ", key " << key << ": "
          << (value ? *value : value.error().message()) << story_;
    }
    return lost;
  }

  /// Returns whether the node had to be sent all its copies and parities again.
  bool restart_follower(bool keeps_disk) {
    open();
    put_keys("old");
    const LogCapture log(rocketnet::LogLevel::kInfo);
    Host& follower = holder(NodeRole::kRedundant, 0);
    crash(follower);
    if (!keeps_disk) follower.disk.reset();
    EXPECT_EQ(await_repair(), "");
    put_keys("new");
    return log.text().find("sent its share anew") != std::string::npos;
  }

  /// The home stays away for long, though a spare could take its role.
  void expect_unprotected_keys_to_outlast_their_node(Fault fault) {
    open();
    put_keys("kept");
    strike(fault, holder(NodeRole::kData, 0));
    run_for(15 * kLease);
    ASSERT_EQ(await_repair(), "") << story_;
    for (unsigned key = 0; key < kPlainKeys; ++key) {
      ASSERT_EQ(client().get(std::to_string(key)), "kept") << seed_ << story_;
    }
  }

  /// Only the redundant nodes can show that the home's disk is old, or the home that theirs are.
  void expect_old_disks_to_wait_for_slow_nodes(NodeRole old_role) {
    open();
    put_keys("old", true);
    copy_disks();
    put_keys("new", true);
    run_for(1s);
    Host& old = holder(old_role, 0);
    Host& slow = holder(old_role == NodeRole::kData ? NodeRole::kRedundant : NodeRole::kData, 0);
    crash_all();
    old.disk->copy_from(copies_.at(&old));
    for (Host& host : hosts_) {
      if (&host != &slow) start_node(host);
    }
    run_for(15 * kLease);
    ASSERT_EQ(await_repair(), "") << story_;
    for (unsigned key = 0; key < kPlainKeys; ++key) {
      ASSERT_EQ(client().get(std::to_string(key)), "new") << seed_ << story_;
    }
  }

  void expect_failed_disk_to_be_replaced() {
    open();
    Host& follower = holder(NodeRole::kRedundant, 0);
    follower.disk->fail_sync_after(0);
    const std::uint64_t epoch = follower.node->server->status().epoch;
    ASSERT_OK(client().put("key", "value"));
    EXPECT_GT(holder(NodeRole::kData, 0).node->server->status().epoch, epoch);
    EXPECT_EQ(follower.disk->retried_syncs(), 0);
  }

  void expect_full_disk_to_refuse_writes(NodeRole role) {
    open();
    put_keys("old");
    for (Host& host : hosts_) {
      if (host.node->server->status().role == role)
        host.disk->set_capacity(host.disk->used_bytes());
    }
    Result<Version> put;
    for (int i = 0; i < 40 && (put || put.error().code() == Errc::kTimeout); ++i) {
      put = client().put(fmt::format("filler {}", i), std::string(8 * kKiB, 'x'));
    }
    EXPECT_ERROR(put, Errc::kLimit);
    EXPECT_EQ(client().get("0"), "old");
    for (Host& host : hosts_) host.disk->set_capacity(UINT64_MAX);
    run_for(5s);
    put_keys("new");
  }

 private:
  static constexpr unsigned kPlainKeys = 24;

  Client& client() { return clients_.front().client; }
  Host& any_host() {
    return *std::next(hosts_.begin(), static_cast<long>(random_.below(hosts_.size())));
  }
  Host& holder(NodeRole role, unsigned number) {
    return *std::ranges::find_if(hosts_, [&](const Host& host) {
      const NodeStatus status = host.node->server->status();
      return status.role == role && status.number == number;
    });
  }

  void open() {
    start_nodes();
    ASSERT_EQ(await_repair(), "");
    clients_.emplace_back(timeline_, addresses(), simulated_client_options(Mode::kClient, 20s));
    run_for(kLease);
  }

  /// Every third one is under `none`, unless they are all to be `safe`.
  void put_keys(std::string_view value, bool safe = false) {
    for (unsigned key = 0; key < kPlainKeys; ++key) {
      const std::string name = std::to_string(key);
      const Scheme scheme = key % 3 == 0 && !safe ? Scheme() : shape_.schemes[0];
      ASSERT_OK(client().run(Operation::put(name, value).with_scheme(scheme)));
    }
  }

  void copy_disks() {
    note("copy", "all disks");
    for (const Host& host : hosts_)
      copies_.try_emplace(&host, 0).first->second.copy_from(*host.disk);
  }

  void spoil(Host& host) {
    const bool empty = random_.below(3) == 0;
    note(empty ? "empty disk" : "old disk", host.address);
    host.disk = std::make_unique<Disk>(random_.next());
    if (!empty) host.disk->copy_from(copies_.at(&host));
  }

  void restart_all() {
    crash_all();
    start_all();
    ASSERT_EQ(await_repair(), "") << story_;
    std::ignore = client().ping();  // It has not been polled, so it has yet to see its links end.
  }

  std::map<const Host*, Disk> copies_;
};

using DiskSimulation = SeededTest;

TEST_F(DiskSimulation, AllNodesAreKilledAtOnceAndNoAcknowledgedWriteIsLost) {
  for (const std::uint64_t seed : seeds(40, 3)) {
    EXPECT_TRUE(RestartRun(seed, tally_).run_within_tolerance())
        << "ROCKET_TEST_SEEDS=1 ROCKET_TEST_SEED=" << seed;
  }
  EXPECT_GT(tally_.answered, tally_.unanswered);
}

TEST_F(DiskSimulation, HistoriesStayLinearizableUnderTheFaultsOfFailover) {
  for (const std::uint64_t seed : seeds(20, 2)) {
    EXPECT_TRUE(FailoverRun(seed, tally_, {.durable = true}).run())
        << "ROCKET_TEST_SEEDS=1 ROCKET_TEST_SEED=" << seed;
  }
}

TEST_F(DiskSimulation, PastTheToleranceKeysAreLostAndNeverOlder) {
  unsigned lost = 0;
  for (const std::uint64_t seed : seeds(20, 3))
    lost += RestartRun(seed, tally_).run_past_tolerance();
  EXPECT_GT(lost, 0);
}

TEST_F(DiskSimulation, AFollowerThatReturnsWithItsDiskGoesOnFromWhereItWas) {
  for (const std::uint64_t seed : seeds(4, 1)) {
    EXPECT_FALSE(RestartRun(seed, tally_).restart_follower(true)) << seed;
    EXPECT_TRUE(RestartRun(seed, tally_).restart_follower(false)) << seed;
  }
}

TEST_F(DiskSimulation, UnprotectedKeysSurviveTheRestartOfTheirNode) {
  for (const std::uint64_t seed : seeds(4, 2)) {
    RestartRun(seed, tally_)
        .expect_unprotected_keys_to_outlast_their_node(seed % 2 == 0 ? Fault::kCrash
                                                                     : Fault::kStop);
  }
}

TEST_F(DiskSimulation, AnOldDiskIsNotTrustedHoweverSlowTheOtherNodeIs) {
  for (const NodeRole role : {NodeRole::kData, NodeRole::kRedundant}) {
    RestartRun(1, tally_, {}, kShapes[0]).expect_old_disks_to_wait_for_slow_nodes(role);
  }
}

TEST_F(DiskSimulation, AnOldHomeIsExposedByAnotherHomeWhileItsParityIsSlow) {
  RestartRun(1, tally_, {}, kShapes[4]).expect_old_disks_to_wait_for_slow_nodes(NodeRole::kData);
}

TEST_F(DiskSimulation, ANodeWhoseSyncFailsAcknowledgesNothingAndIsReplaced) {
  RestartRun(1, tally_).expect_failed_disk_to_be_replaced();
}

TEST_F(DiskSimulation, AFullDiskRefusesWritesUntilThereIsRoom) {
  for (const NodeRole role : {NodeRole::kData, NodeRole::kRedundant}) {
    RestartRun(1, tally_).expect_full_disk_to_refuse_writes(role);
  }
}

TEST_F(DiskSimulation, RemovingASafeguardFailsASeed) {
  if (scaled(0, 1) == 1) GTEST_SKIP() << "it takes many seeds, and runs in the release build";
  for (const char* const safeguard : {"follower's sync", "check for old disks"}) {
    std::uint64_t seed = 1;
    while (seed < 500 && RestartRun(seed, tally_, safeguard).run_within_tolerance()) ++seed;
    fmt::print("the {} was missed at seed {}\n", safeguard, seed);
    ASSERT_LT(seed, 500) << safeguard;
    EXPECT_TRUE(RestartRun(seed, tally_).run_within_tolerance()) << "with the " << safeguard;
  }
}

}  // namespace
}  // namespace nessie::test::failover
