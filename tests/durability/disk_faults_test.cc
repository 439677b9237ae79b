// What a node's clients see when its disk fills or fails, or when a new node takes its folder.

#include "durability/simulated_host.h"
#include "support/logs.h"

namespace nessie::test {
namespace {

class DiskFaults : public testing::Test {
 protected:
  static ClientOptions options_in(rocket::sim::Process& process, Mode mode = Mode::kClient) {
    ClientOptions options = simulated_client_options(mode, 2s);
    options.worker = process.worker_options();
    return options;
  }
  Client start() {
    host.kill(network);
    must(host.start());
    return must(Client::connect("sim://node", options_in(caller)));
  }
  [[nodiscard]] internal::NodeServer& server() const { return *host.running->server; }

  LogCapture logged;
  rocket::sim::Simulation network;
  Timeline timeline{1};
  SimulatedHost host{timeline, 1, "sim://node"};
  rocket::sim::Process caller{timeline};
  Contents contents;
};

TEST_F(DiskFaults, AFullDiskRefusesWritesWithoutEffectWhileReadsGoOnUntilThereIsRoom) {
  Client client = start();
  host.disk.set_capacity(30'000);
  Result<Version> put;
  std::string key;
  for (unsigned i = 0; put && i < 1000; ++i) {
    key = std::to_string(i);
    put = client.put(key, std::string(200, 'x'));
    if (put) contents[key] = std::string(200, 'x');
  }
  EXPECT_ERROR(put, Errc::kLimit, "the disk is full");
  EXPECT_TRUE(holds(client, contents));
  EXPECT_OK(server().check_health());
  EXPECT_ERROR(server().check_ready(), Errc::kLimit);

  host.disk.set_capacity(0);
  client = start();
  EXPECT_TRUE(holds(client, contents));
  EXPECT_ERROR(client.erase("0"), Errc::kLimit, "make room");

  host.disk.set_capacity(kMiB);
  timeline.run_for(1s);
  put_keys(client, contents, "more", 10);
  host.kill(network);
  host.disk.power_failure();
  client = start();
  EXPECT_TRUE(holds(client, contents));
}

TEST_F(DiskFaults, AWriteThatOverrunsTheDiskIsInDoubtAndUnseenUntilItIsStored) {
  Client client = start();
  ASSERT_OK(client.put("key", "old"));
  host.disk.set_capacity(30'000);
  const std::string large(50'000, 'x');
  EXPECT_ERROR(client.put("key", large), Errc::kTimeout, "the disk is full");
  EXPECT_EQ(client.get("key"), "old");
  host.disk.set_capacity(kMiB);
  timeline.run_for(1s);
  EXPECT_EQ(client.get("key"), large);
}

TEST_F(DiskFaults, AFailedSyncIsNeverAcknowledgedRetriedOrShownToReaders) {
  Client client = start();
  ASSERT_OK(client.put("key", "old"));
  host.disk.fail_sync_after(0);
  EXPECT_ERROR(client.put("key", "new"), Errc::kTimeout, "cannot sync");
  timeline.run_for(10s);
  EXPECT_EQ(client.get("key"), "old");
  EXPECT_ERROR(client.put("key", "newer"), Errc::kSystem, "check the disk");
  EXPECT_ERROR(client.put("other", "value"), Errc::kSystem, "check the disk");
  EXPECT_ERROR(server().check_health(), Errc::kSystem, "cannot sync");
  EXPECT_TRUE(logged.has("log-0000000001\": Input/output error"));
  EXPECT_OK(server().hand_over());
  EXPECT_EQ(host.disk.retried_syncs(), 0U);
}

TEST_F(DiskFaults, AFailedSyncOfWritesThatWereAcknowledgedMakesTheStopFail) {
  host.options.sync = SyncMode::kInterval;
  Client client = start();
  host.disk.fail_sync_after(0);
  ASSERT_OK(client.put("key", "value"));
  timeline.run_for(2s);
  EXPECT_ERROR(client.put("key", "more"), Errc::kSystem, "cannot sync");
  EXPECT_ERROR(server().hand_over(), Errc::kLost, "may not be on the disk");
}

TEST_F(DiskFaults, WithoutALogANodeWaitsToStopUntilItsSnapshotFits) {
  host.options.sync = SyncMode::kSnapshot;
  Client client = start();
  put_keys(client, contents, "key", 10, 3000);
  host.disk.set_capacity(10'000);
  const auto drained = [this] {
    host.running->process.wake_by({});
    timeline.run_for(50ms);
    return server().drain();
  };
  for (int attempt = 0; attempt < 40; ++attempt) ASSERT_FALSE(drained());
  EXPECT_ERROR(drained(), Errc::kWouldBlock, "No space left");
  host.disk.set_capacity(kMiB);
  for (int attempt = 0; !drained(); ++attempt) ASSERT_LT(attempt, 1000);
  EXPECT_OK(server().hand_over());
  host.kill(network);
  host.disk.power_failure();
  client = start();
  EXPECT_TRUE(holds(client, contents));
}

TEST_F(DiskFaults, APowerFailureWhileTheKeysAreDividedAnewLosesNone) {
  Client client = start();
  put_keys(client, contents, "key", 30);
  for (std::uint64_t calls = 0; calls < 70; calls += scaled(1, 9)) {
    host.kill(network);
    host.shards = host.shards % 3 + 1;
    host.disk.halt_after(calls);
    const Result<void> started = host.start();
    ASSERT_TRUE(started || host.disk.halted()) << started.error().message();
    host.kill(network);
    host.disk.power_failure();
    client = start();
    ASSERT_TRUE(holds(client, contents)) << calls;
  }
}

// A client may not notice for a while that the process whose memory it reads has died.
TEST_F(DiskFaults, NoClientReadsADeadNodesMemoryOnceItsSuccessorServes) {
  Client reader = start();
  ASSERT_OK(reader.put("key", "old"));
  timeline.run_for(1s);
  ASSERT_EQ(reader.get("key"), "old");

  host.running->process.pause();
  SimulatedHost successor(timeline, 2, "sim://successor");
  successor.disk.copy_from(host.disk);
  ASSERT_OK(successor.start());
  ASSERT_EQ(reader.get("key"), "old");
  rocket::sim::Process other(timeline);
  ASSERT_OK(must(Client::connect("sim://successor", options_in(other))).put("key", "new"));
  EXPECT_ERROR(reader.get("key"), Errc::kPeerLost);
}

}  // namespace
}  // namespace nessie::test
