#pragma once

#include "nessie/simulated_store.h"
#include "sim/disk.h"

namespace nessie::test {

/// A store without etcd in the simulator. Its nodes run only while the test waits.
class SimulatedPeers {
 public:
  enum class Kind : std::uint8_t { kDirect, kOwned, kDurable };
  struct Shape {
    Kind kind = Kind::kOwned;
    unsigned nodes = 3;
    unsigned shards_per_node = 1;
    unsigned steps_per_poll = 16;
    std::string removed_safeguard{};
    std::function<void(NodeOptions&, internal::TestHooks&)> adjust{};
  };

  SimulatedPeers(std::uint64_t seed, Shape shape)
      : network({.seed = seed, .steps_per_poll = shape.steps_per_poll}),
        timeline(seed),
        nodes(shape.nodes),
        shape_(std::move(shape)) {
    timeline.removed_safeguard = shape_.removed_safeguard;
    for (unsigned node = 0; node < shape_.nodes; ++node) {
      peers_.push_back(fmt::format("sim://node-{}", node));
      addresses += peers_.back() + ",";
      disks.push_back(std::make_unique<rocket::sim::Disk>(seed + node));
    }
    for (unsigned node = 0; node < shape_.nodes; ++node) start(node);
    timeline.run_for(1s);
  }

  void start(unsigned node) {
    NodeOptions options = simulated_node_options(peers_[node]);
    options.peers = peers_;
    internal::TestHooks hooks{.shards_per_node = shape_.shards_per_node};
    if (shape_.kind == Kind::kOwned) hooks.write_policy = internal::WritePolicy::kOwned;
    if (shape_.kind == Kind::kDurable) {
      options.data_dir = "/data";
      hooks.file_system = disks[node].get();
      hooks.tune_journal = [](rocketnet::storage::JournalOptions& journal) {
        journal.log = {.segment_bytes = 64 * kKiB, .reserve_bytes = 4 * kKiB};
      };
    }
    shape_.adjust(options, hooks);
    nodes[node] = std::make_unique<SimulatedNode>(timeline, options, nullptr, 0, hooks);
  }

  /// As a power failure.
  void crash(unsigned node) {
    network.party(nodes[node]->worker).kill();
    nodes[node] = nullptr;
    disks[node]->power_failure();
  }

  [[nodiscard]] NodeStatistics statistics(unsigned node) const {
    return must(nodes[node]->server->status().statistics);
  }
  /// Over the nodes that run.
  [[nodiscard]] std::uint64_t total(std::uint64_t NodeStatistics::*count) const {
    std::uint64_t sum = 0;
    for (unsigned node = 0; node < nodes.size(); ++node) {
      if (nodes[node]) sum += statistics(node).*count;
    }
    return sum;
  }

  rocket::sim::Simulation network;
  Timeline timeline;
  std::vector<std::unique_ptr<rocket::sim::Disk>> disks;
  std::vector<std::unique_ptr<SimulatedNode>> nodes;
  std::string addresses;

 private:
  const Shape shape_;
  std::vector<std::string> peers_;
};

}  // namespace nessie::test
