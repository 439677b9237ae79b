// Stores whose data nodes change, in the failover simulation.

#include "nessie/failover_run.h"

namespace nessie::test::failover {
namespace {

constexpr std::array kResizedShapes{Shape{3, 2, {Scheme::coded(3, 2), Scheme::replicated(3)}},
                                    Shape{3, 1, {Scheme::replicated(2), Scheme::coded(2, 1)}},
                                    Shape{3, 1, {Scheme::replicated(3), Scheme::replicated(3)}},
                                    Shape{3, 1, {Scheme::coded(3, 1), Scheme::coded(2, 1)}}};

class ResizeRun : public FailoverRun {
 public:
  /// The seed picks the schemes, and whether the nodes have disks.
  ResizeRun(std::uint64_t seed, Tally& tally, std::string removed_safeguard = {})
      : FailoverRun(seed, tally,
                    {.removed_safeguard = std::move(removed_safeguard),
                     .shards_per_node = seed % 5 == 0 ? 2U : 1U,
                     .durable = seed % 3 == 0,
                     .shape = kResizedShapes.at(seed % kResizedShapes.size()),
                     .more_spares = 2}) {
    memory_factor_ = 6;
  }

  /// From 3 data nodes to 5 and then 2, under load. Without faults no call may fail.
  testing::AssertionResult grow_and_shrink(bool with_faults) {
    std::string problem = open(!with_faults);
    for (const unsigned data_nodes : {5U, 2U}) {
      if (!problem.empty()) break;
      while (!admin().resize(data_nodes)) run_for(100ms);
      if (with_faults) strike_in_mid_move();
      problem = await_repair();
      if (problem.empty() && count_homes() != data_nodes) problem = "the store kept its size";
    }
    return finish(problem, !with_faults);
  }

  /// Retires a node of each role, and then data nodes until there is no spare to take the role.
  testing::AssertionResult retire_nodes() {
    std::string problem = open(true);
    std::size_t left = hosts_.size();
    for (NodeRole role = NodeRole::kRedundant; problem.empty() && count_homes() == 3;
         role = NodeRole::kData) {
      const std::vector<NodeStatus> nodes = admin().status();
      const std::string address = std::ranges::find(nodes, role, &NodeStatus::role)->address;
      must(admin().retire(address));
      must(admin().await_resize(60s));
      run_for(kLease);
      if (admin().status().size() != --left) problem = address + " is still listed";
      if (count_homes() < 3 && left != shape_.roles() - 1) problem = "a spare was passed over";
    }
    return finish(problem, true);
  }

  void expect_bad_requests_to_change_nothing() {
    ASSERT_EQ(open(true), "");
    EXPECT_ERROR(admin().resize(0), Errc::kInvalidArgument);
    EXPECT_ERROR(admin().resize(9), Errc::kInvalidArgument);
    EXPECT_ERROR(admin().resize(1), Errc::kInvalidArgument);  // rep:3 needs three nodes.
    EXPECT_ERROR(admin().retire("sim://nobody"), Errc::kNotFound);
    ASSERT_OK(admin().resize(4));
    EXPECT_ERROR(admin().retire(hosts_.front().address), Errc::kExists);
    ASSERT_OK(admin().resize(3));
    EXPECT_EQ(must(admin().await_resize(60s)).data_nodes, 3);
    EXPECT_TRUE(finish(await_repair(), true));
  }

  /// Fills the store, so that fewer nodes cannot hold it; then restarts each with more memory.
  void expect_room_to_decide() {
    ASSERT_EQ(open(false), "");
    for (Workload& workload : workloads_) workload.finish();
    const std::string value(60 * kKiB, 'v');
    unsigned keys = 0;
    while (admin().put(fmt::format("filler {}", keys), value)) ++keys;
    ASSERT_OK(admin().resize(2));
    EXPECT_ERROR(admin().await_resize(60s), Errc::kNoMemory);
    EXPECT_EQ(count_homes(), 3);

    memory_factor_ *= 3;
    for (Host& host : hosts_) {
      strike(Fault::kStop, host);
      ASSERT_EQ(await_repair(), "") << story_;
    }
    std::ignore = admin().ping();  // It has not been polled, so it has yet to see its links end.
    for (const unsigned before = keys; keys < 2 * before; ++keys) {
      ASSERT_OK(admin().put(fmt::format("filler {}", keys), value));
    }
    EXPECT_TRUE(finish({}, false));
  }

  /// The next generation's journal is what fills the disk, so it must be removed without room.
  void expect_full_disk_to_end_the_change() {
    ASSERT_EQ(open(true), "");
    for (Workload& workload : workloads_) workload.finish();
    const auto redundant = std::ranges::find(hosts_, NodeRole::kRedundant, [](const Host& host) {
      return host.node->server->status().role;
    });
    redundant->disk->set_capacity(redundant->disk->used_bytes() + 12 * kKiB);
    ASSERT_OK(admin().resize(4));
    EXPECT_ERROR(admin().await_resize(60s), Errc::kNoMemory);
    run_for(kLease);
    for (const std::string& file : redundant->disk->files()) {
      EXPECT_TRUE(file == "/data/cluster" || file.starts_with("/data/generation-0/")) << file;
    }
    EXPECT_OK(admin().put("key", "value"));
    EXPECT_TRUE(finish({}, true));
  }

 private:
  static constexpr unsigned kCargoKeys = 60;

  Client& admin() { return admin_->client; }
  static std::string cargo(unsigned key) { return std::string(key * key, static_cast<char>(key)); }

  std::string open(bool with_unprotected_keys) {
    start_nodes();
    std::string problem = await_repair();
    std::vector<Scheme> schemes(shape_.schemes.begin(), shape_.schemes.end());
    if (with_unprotected_keys) schemes.emplace_back();
    start_clients(schemes, 200ms, with_unprotected_keys);
    admin_.emplace(timeline_, addresses(), simulated_client_options(Mode::kClient, 10s));
    for (unsigned key = 0; key < kCargoKeys; ++key) {
      const std::string name = fmt::format("cargo {}", key);
      must(
          admin().run(Operation::put(name, cargo(key)).with_scheme(schemes[key % schemes.size()])));
    }
    run_for(kLease);
    return problem;
  }

  void strike_in_mid_move() {
    run_for(random_.up_to(kLease));
    if (options_.durable && random_.below(2) == 0) {
      crash_all();
      return start_all();
    }
    strike_round();
    heal();
  }

  unsigned count_homes() { return must(admin().resize_status()).data_nodes; }

  testing::AssertionResult finish(std::string problem, bool all_must_succeed) {
    for (unsigned key = 0; key < kCargoKeys && problem.empty(); ++key) {
      const Result<std::string> value = admin().get(fmt::format("cargo {}", key));
      if (value != cargo(key)) problem = fmt::format("cargo {} is wrong or missing", key);
    }
    for (Workload& workload : workloads_) workload.finish();
    if (all_must_succeed && !history_.first_failure.empty()) problem += history_.first_failure;
    return judge(problem);
  }

  std::optional<BackgroundClient> admin_;
};

using ResizeSimulation = SeededTest;

TEST_F(ResizeSimulation, NoCallFailsForTheMoveAlone) {
  for (const std::uint64_t seed : seeds(6, 3)) {
    EXPECT_TRUE(ResizeRun(seed, tally_).grow_and_shrink(false))
        << "ROCKET_TEST_SEEDS=1 ROCKET_TEST_SEED=" << seed;
  }
}

TEST_F(ResizeSimulation, HistoriesStayLinearizableWithFaultsInMidMove) {
  for (const std::uint64_t seed : seeds(15, 3)) {
    EXPECT_TRUE(ResizeRun(seed, tally_).grow_and_shrink(true))
        << "ROCKET_TEST_SEEDS=1 ROCKET_TEST_SEED=" << seed;
  }
}

TEST_F(ResizeSimulation, ARetiredNodeGivesItsRoleToASpareOrTheStoreShrinks) {
  for (const std::uint64_t seed : seeds(3, 1)) {
    EXPECT_TRUE(ResizeRun(seed, tally_).retire_nodes()) << seed;
  }
}

TEST_F(ResizeSimulation, BadRequestsAreRefusedAndAChangeCanBeCancelled) {
  ResizeRun(2, tally_).expect_bad_requests_to_change_nothing();
}

TEST_F(ResizeSimulation, KeysThatDoNotFitEndTheChangeAndLargerNodesGrowTheStore) {
  ResizeRun(1, tally_).expect_room_to_decide();
}

TEST_F(ResizeSimulation, AFullDiskEndsTheChange) {
  ResizeRun(6, tally_).expect_full_disk_to_end_the_change();
}

TEST_F(ResizeSimulation, NotCopyingTheChangesFailsASeed) {
  EXPECT_FALSE(ResizeRun(1, tally_, "copying of changes").grow_and_shrink(false));
}

}  // namespace
}  // namespace nessie::test::failover
