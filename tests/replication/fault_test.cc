// Random faults under load. ROCKET_TEST_SEEDS says how many runs, from ROCKET_TEST_SEED on.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "replication/workload.h"

namespace rbmq::internal::replication::test {
namespace {

enum class Fault : std::uint8_t {
  kKill,
  kKillAll,
  kPower,
  kPowerAll,
  kStop,
  kPause,
  kCutPair,
  kIsolate,
  kBreakLinks,
  kLoseEtcd,
  kEtcdDown,
  kRevokeLease,
  kFillDisk,
  kFailSync,
  // These befall only one broker's disk.
  kFlipByte,
  kShortenFile,
  kForgetTail,
  kWipe,
  kCount,
};

class FaultRun {
 public:
  FaultRun(const ClusterSetting& setting, std::int32_t replicas) : cluster_(setting) {
    cluster_.create({"t", 2, replicas, {}, {{"segment.bytes", "6000"}}});
    workload_.emplace(cluster_, "t");
  }

  /// Returns how many records were acknowledged.
  std::size_t run(const std::vector<Fault>& faults, unsigned count) {
    workload_->await_progress();
    save_image();
    while (count-- > 0) {
      cluster_.run_for(random().up_to(random().chance(0.5) ? 30ms : 600ms));
      strike(faults.at(random().below(faults.size())));
      cluster_.run_for(random().up_to(random().chance(0.5) ? 300ms : 3s));
      if (random().chance(0.6)) heal();
      if (random().chance(0.15)) recover();
    }
    recover();
    workload_->verify();
    // Each broker in turn leaves the reading to the other replicas.
    for (SimulatedBroker& broker : cluster_.brokers) {
      cluster_.stop(broker);
      workload_->verify();
      recover();
    }
    return workload_->acknowledged();
  }

 private:
  rocket::sim::Random& random() { return cluster_.random; }
  SimulatedBroker& any() { return cluster_[random().below(cluster_.brokers.size())]; }
  SimulatedBroker& flaky() { return cluster_[cluster_.setting.seed % cluster_.brokers.size()]; }

  void heal() {
    for (SimulatedBroker& broker : cluster_.brokers) broker.disk.set_capacity(UINT64_MAX);
    // A failed sync lasts until the restart, and what it has dropped is gone after the next boot.
    for (SimulatedBroker* const broker : std::exchange(failing_, {})) {
      cluster_.cut_power(*broker);
      broker->disk.fail_sync_after(UINT64_MAX);
    }
    cluster_.heal();
  }

  void recover() {
    heal();
    cluster_.await_in_sync();
    if (workload_->producing) workload_->await_progress();
    save_image();
  }

  void save_image() {
    if (flaky().serves() && cluster_.is_in_sync()) image_.emplace(1).copy_from(flaky().disk);
  }

  void strike(Fault fault) {
    SimulatedBroker* const leader = cluster_.leader_of("t");
    SimulatedBroker& victim = leader != nullptr && random().chance(0.5) ? *leader : any();
    cluster_.note(fmt::format("fault {} for {}", static_cast<int>(fault), victim.address));
    switch (fault) {
      case Fault::kKill:
        return cluster_.kill(victim);
      case Fault::kKillAll:
        for (SimulatedBroker& broker : cluster_.brokers) cluster_.kill(broker);
        return;
      case Fault::kPower:
        return cluster_.cut_power(victim);
      case Fault::kPowerAll:
        for (SimulatedBroker& broker : cluster_.brokers) cluster_.cut_power(broker);
        return;
      case Fault::kStop:
        victim.disk.set_capacity(UINT64_MAX);
        return cluster_.stop(victim);
      case Fault::kPause:
        return SimulatedCluster::pause(victim);
      case Fault::kCutPair:
        return cluster_.cut_off(victim, any());
      case Fault::kIsolate:
        victim.path.open = random().chance(0.5);
        return cluster_.isolate(victim);
      case Fault::kBreakLinks:
        return cluster_.break_links(victim);
      case Fault::kLoseEtcd:
        victim.path.open = false;
        return;
      case Fault::kEtcdDown:
        return cluster_.etcd.go_down();
      case Fault::kRevokeLease:
        return cluster_.etcd.revoke(victim.path.lease);
      case Fault::kFillDisk:
        if (victim.serves()) victim.disk.set_capacity(victim.disk.used_bytes() + 500);
        return;
      case Fault::kFailSync:
        victim.disk.fail_sync_after(random().below(3));
        return failing_.push_back(&victim);
      default:
        return damage(fault);
    }
  }

  void damage(Fault fault) {
    SimulatedBroker& broker = flaky();
    cluster_.kill(broker);
    if (fault == Fault::kForgetTail) return image_ ? broker.disk.copy_from(*image_) : void();
    if (fault == Fault::kWipe) {
      image_.reset();
      return broker.disk.copy_from(rocket::sim::Disk(1));
    }
    std::vector<std::string> files = broker.disk.files();
    std::erase_if(files, [&](const std::string& path) {
      return !path.ends_with(".log") || path.find("journal") != std::string::npos ||
             broker.disk.contents(path).empty();
    });
    if (files.empty()) return;
    const std::string& path = files[random().below(files.size())];
    std::string bytes = broker.disk.contents(path);
    const std::size_t at = random().below(bytes.size());
    cluster_.note(fmt::format("damage {} at {}", path, at));
    if (fault == Fault::kFlipByte) bytes[at] = static_cast<char>(~bytes[at]);
    if (fault == Fault::kShortenFile) bytes.resize(at);
    broker.disk.set_contents(path, bytes);
  }

  SimulatedCluster cluster_;
  std::optional<Workload> workload_;
  /// An earlier state of the flaky disk. Going back to it loses records, and leaves no trace.
  std::optional<rocket::sim::Disk> image_;
  std::vector<SimulatedBroker*> failing_;
};

std::vector<Fault> faults_before(Fault end) {
  std::vector<Fault> faults;
  while (faults.size() < static_cast<std::size_t>(end))
    faults.push_back(static_cast<Fault>(faults.size()));
  return faults;
}

void explore(ClusterSetting setting, std::int32_t replicas, const std::vector<Fault>& faults,
             std::uint64_t runs) {
  const std::uint64_t first = setting.seed;
  runs = number_in("ROCKET_TEST_SEEDS", runs);
  std::size_t records = 0;
  for (; setting.seed < first + runs; ++setting.seed)
    records += FaultRun(setting, replicas).run(faults, 10);
  fmt::print("{} runs, {} records\n", runs, records);
}

TEST(Faults, NoneOfProcessesLinksEtcdOrPowerLosesARecord) {
  explore({}, 3, faults_before(Fault::kFlipByte), 4);
}

TEST(Faults, NorDoesOneReplicaWhoseFilesAreDamagedOrLost) {
  explore({}, 3,
          {Fault::kKill, Fault::kKillAll, Fault::kPowerAll, Fault::kPause, Fault::kIsolate,
           Fault::kLoseEtcd, Fault::kFlipByte, Fault::kShortenFile, Fault::kForgetTail,
           Fault::kForgetTail, Fault::kWipe},
          4);
}

TEST(Faults, NorDoAllTogetherAmongFiveBrokers) {
  explore({.brokers = 5}, 3, faults_before(Fault::kCount), 1);
  explore({.brokers = 5}, 5, faults_before(Fault::kCount), 1);
}

TEST(Faults, WithASyncIntervalOnlyAPowerFailureCouldLoseOne) {
  const std::vector faults{Fault::kKill,  Fault::kKillAll, Fault::kStop,
                           Fault::kPause, Fault::kIsolate, Fault::kEtcdDown};
  ClusterSetting setting{.sync_interval = 500ms};
  explore(setting, 3, faults, 1);
  // In this run a producer comes back to a deposed leader that lacks its latest batches.
  setting.seed = 21;
  EXPECT_GT(FaultRun(setting, 3).run(faults, 10), 0U);
}

}  // namespace
}  // namespace rbmq::internal::replication::test
