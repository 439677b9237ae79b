// Each scenario is the one that a safeguard is for. It must pass, and must fail without it.

#include <gtest/gtest.h>

#include "replication/workload.h"
#include "support/results.h"

namespace rbmq::internal::replication::test {
namespace {

/// One partition under load. `a` leads it, and `b` is the first to take over.
struct Scene {
  explicit Scene(const ClusterSetting& setting) : cluster(setting) {
    cluster.create({.name = "t", .assignment = {{a.id, b.id, c.id}}});
    workload.emplace(cluster, "t");
    workload->await_progress();
    cluster.await_in_sync();
  }

  void await_members(std::size_t count) {
    cluster.await("the set to change",
                  [&] { return cluster.partition("t").in_sync.size() == count; });
  }
  void kill_all() {
    for (SimulatedBroker& broker : cluster.brokers) cluster.kill(broker);
  }
  void finish() {
    cluster.heal();
    cluster.await_in_sync();
    workload->await_progress();
    workload->verify();
  }

  SimulatedCluster cluster;
  SimulatedBroker& a = cluster[0];
  SimulatedBroker& b = cluster[1];
  SimulatedBroker& c = cluster[2];
  std::optional<Workload> workload;
  rocket::sim::Disk image{1};
};

/// Without the safeguard, it has `seeds` tries to meet the timing that does harm.
void expect_needed(const std::string& safeguard, void (*scenario)(Scene&), unsigned seeds = 20) {
  const std::uint64_t first = ClusterSetting().seed;
  for (std::uint64_t seed = first; seed < first + seeds; ++seed) {
    try {
      Scene scene({.seed = seed, .removed_safeguard = safeguard});
      scenario(scene);
    } catch (const Violation& violation) {
      const std::string_view why = violation.what();
      std::cout << "Without it, seed " << seed << ": " << why.substr(0, why.find('\n')) << '\n';
      Scene scene({.seed = seed});
      return scenario(scene);
    }
  }
  ADD_FAILURE() << "nothing went wrong without " << safeguard;
}

TEST(Safeguard, TheSetShrinksBeforeAnythingCommitsWithoutAMember) {
  expect_needed("shrinking first", [](Scene& s) {
    s.a.path.open = false;
    s.cluster.isolate(s.a);
    s.cluster.run_for(5s);
    s.finish();
  });
}

TEST(Safeguard, TheSetKeepsAMajority) {
  expect_needed("majority", [](Scene& s) {
    s.image.copy_from(s.a.disk);
    s.cluster.kill(s.b);
    s.cluster.kill(s.c);
    s.cluster.run_for(2s);
    s.cluster.kill(s.a);
    s.a.disk.copy_from(s.image);
    s.finish();
  });
}

TEST(Safeguard, OnlyAMemberLeads) {
  expect_needed("only members lead", [](Scene& s) {
    s.cluster.kill(s.c);
    s.await_members(2);
    s.workload->await_progress(40);
    s.kill_all();
    s.cluster.start(s.c);
    s.cluster.run_for(5s);
    s.finish();
  });
}

TEST(Safeguard, AReplicaThatHasRestartedComparesLogsBeforeItLeads) {
  expect_needed("comparison of logs", [](Scene& s) {
    s.image.copy_from(s.a.disk);
    s.workload->await_progress(40);
    s.kill_all();
    s.a.disk.copy_from(s.image);
    s.cluster.start(s.a);
    s.cluster.run_for(5s);
    s.finish();
  });
}

TEST(Safeguard, AFollowerTruncatesWhereItsLastEpochEndsInTheLeadersLog) {
  expect_needed("truncation by epoch", [](Scene& s) {
    s.cluster.isolate(s.a);
    s.cluster.run_for(1s);
    s.cluster.kill(s.a);
    s.workload->await_progress(40);
    s.finish();
    s.cluster.await("the lead to go back", [&] { return s.cluster.leader_of("t") == &s.a; });
    s.workload->verify();
  });
}

TEST(Safeguard, AFollowerAcknowledgesOnlyWhatIsSafe) {
  expect_needed(
      "safe acknowledgements",
      [](Scene& s) {
        for (unsigned round = 0; round < 8; ++round) {
          SimulatedBroker& leader = s.cluster.await_leader("t");
          const auto term = *leader.node().leader("t", 0);
          const Offset before = term->committed();
          s.cluster.await("a commit",
                          [&] { return term->committed() > before || !term->status(); });
          for (SimulatedBroker& broker : s.cluster.brokers) s.cluster.cut_power(broker);
          for (SimulatedBroker& broker : s.cluster.brokers) {
            if (&broker != &leader) s.cluster.start(broker);
          }
          s.workload->await_progress();
          s.cluster.heal();
          s.cluster.await_in_sync();
        }
        s.finish();
      },
      30);
}

TEST(Safeguard, ANewLeaderServesOnlyOnceItKnowsWhatIsCommitted) {
  expect_needed(
      "leader's wait",
      [](Scene& s) {
        s.workload->await_progress(1);
        SimulatedCluster::pause(s.c);
        s.cluster.kill(s.a);
        s.cluster.run_for(1s);
        s.finish();
      },
      20);
}

TEST(Safeguard, ANewcomerCountsWhileItsAdmissionIsInDoubt) {
  expect_needed("counting the newcomer", [](Scene& s) {
    s.cluster.kill(s.b);
    s.await_members(2);
    s.workload->await_progress();
    rocketnet::must(s.cluster.join(s.b));
    // The leader's change is taken, and it never hears so.
    const std::uint64_t writes = s.cluster.etcd.writes();
    s.cluster.await("the admission", [&] { return s.cluster.etcd.writes() > writes; });
    s.a.path.open = false;
    s.cluster.cut_off(s.a, s.b);
    s.cluster.run_for(500ms);
    s.cluster.kill(s.a);
    s.c.path.open = false;
    s.cluster.await("a change of leader",
                    [&] { return s.cluster.partition("t").leader == s.b.id; });
    s.finish();
  });
}

TEST(Safeguard, AFollowerKeepsCommittedRecordsThatItsLeaderLacks) {
  expect_needed("keeping committed records", [](Scene& s) {
    // It takes two disks that lose records, and the third away, for such a leader to be elected.
    rocket::sim::Disk other_image(2);
    s.image.copy_from(s.a.disk);
    other_image.copy_from(s.b.disk);
    s.workload->await_progress(40);
    s.workload->settle();
    s.cluster.run_for(500ms);
    s.workload.reset();
    SimulatedCluster::pause(s.c);
    s.cluster.kill(s.a);
    s.cluster.kill(s.b);
    s.a.disk.copy_from(s.image);
    s.b.disk.copy_from(other_image);
    s.cluster.start(s.a);
    s.cluster.start(s.b);
    s.cluster.await_leader("t");
    s.cluster.heal();
    s.cluster.run_for(5s);
    if (s.c.node().check_health()) s.cluster.violate("it has dropped its committed records");
    EXPECT_ERROR(s.c.node().check_health(), Errc::kLost, "partition 0 of \"t\" has committed");
    EXPECT_EQ(SimulatedCluster::metric(s.c, "rbmq_truncations_total"), 0);
  });
}

}  // namespace
}  // namespace rbmq::internal::replication::test
