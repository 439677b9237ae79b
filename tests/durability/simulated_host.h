#pragma once

#include <memory>
#include <string>

#include "durability/durable_rig.h"
#include "nessie/simulated_store.h"
#include "sim/disk.h"
#include "sim/simulation.h"
#include "storage/journal.h"

namespace nessie::test {

/// A simulated disk, and the node that runs on it when there is one.
class SimulatedHost {
 public:
  SimulatedHost(Timeline& timeline, std::uint64_t seed, const std::string& address)
      : disk(seed), options(simulated_node_options(address)), timeline_(timeline) {
    options.data_dir = "/var/nessie";
  }

  /// Its files are so small that a few dozen writes go through several segments and snapshots.
  [[nodiscard]] Result<void> start() {
    const internal::TestHooks hooks{
        .shards_per_node = shards,
        .file_system = &disk,
        .tune_journal = [](rocketnet::storage::JournalOptions& journal) {
          journal.log.segment_bytes = 4000;
          journal.log.reserve_bytes = 4096;
          journal.min_garbage_bytes = 3000;
          journal.slice_bytes = 16;
          journal.snapshot_bytes_per_second = 200'000;
        }};
    options.memory_bytes = shards * kMiB;
    running = std::make_unique<Running>(timeline_);
    auto server = internal::NodeServer::start(running->worker, options, hooks);
    if (!server) {
      running.reset();
      return rocketnet::fail(server.error());
    }
    running->server = std::move(*server);
    running->process.start(running->worker,
                           [started = running.get()] { started->server->poll(Duration::max()); });
    return {};
  }

  /// As kill -9: nothing more of the node's reaches the network.
  void kill(const rocket::sim::Simulation& network) {
    if (running) network.party(running->worker).kill();
    running.reset();
  }

  struct Running {
    explicit Running(Timeline& timeline) : process(timeline) {}

    rocket::sim::Process process;
    rocketnet::Worker worker{process.worker_options()};
    std::unique_ptr<internal::NodeServer> server;
  };

  rocket::sim::Disk disk;
  NodeOptions options;
  unsigned shards = 1;
  std::unique_ptr<Running> running;

 private:
  Timeline& timeline_;
};

}  // namespace nessie::test
