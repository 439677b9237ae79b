#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <stdexcept>

#include "rbmq/replication/node.h"
#include "sim/disk.h"
#include "sim/memory_store.h"
#include "sim/simulation.h"
#include "sim/timeline.h"
#include "support/logs.h"

namespace rbmq::internal::replication::test {

using namespace std::chrono_literals;

/// Thrown when the brokers break a promise, or do not recover.
struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A simulated host, and the node that runs on it when there is one.
struct SimulatedBroker {
  struct Running {
    Running(rocket::sim::Timeline& timeline, std::int64_t drift_ppm)
        : process(timeline, drift_ppm) {}

    rocket::sim::Process process;
    Worker worker{process.worker_options()};
    std::unique_ptr<Node> node;
    rocketnet::Listener listener;
    Signal ending;  ///< For those who hold something of the worker's.
  };

  SimulatedBroker(std::uint64_t seed, std::string name) : disk(seed), address(std::move(name)) {}

  [[nodiscard]] Node& node() const { return *running->node; }
  /// Whether a client could be served by it now.
  [[nodiscard]] bool serves() const { return running && !paused && node().joined(); }
  /// To follow each call that a test makes into it.
  void wake() const { running->process.wake_by(running->process.now()); }

  rocket::sim::Disk disk;
  std::string address;
  rocket::sim::MemoryStore::Path path;
  bool alone = false;
  bool paused = false;
  BrokerId id = kNoBroker;  ///< As of its last join.
  std::unique_ptr<Running> running;
};

/// The number in that variable of the environment, if it is set.
[[nodiscard]] std::uint64_t number_in(const char* variable, std::uint64_t otherwise);

struct ClusterSetting {
  std::uint64_t seed = number_in("ROCKET_TEST_SEED", 1);
  /// One broker is alone, and has no etcd.
  unsigned brokers = 3;
  std::string removed_safeguard{};
  std::optional<Duration> sync_interval{};
};

/// Brokers, their disks, their network and their etcd on one timeline. Its waits throw `Violation`.
class SimulatedCluster {
 public:
  static constexpr std::chrono::seconds kLease{2};

  /// Returns once all have joined, in order.
  explicit SimulatedCluster(const ClusterSetting& chosen = {});
  ~SimulatedCluster();

  [[nodiscard]] SimulatedBroker& operator[](std::size_t index) { return brokers.at(index); }
  [[nodiscard]] SimulatedBroker& with_id(BrokerId id);
  /// The view of a broker that serves and reaches etcd.
  [[nodiscard]] const Metadata& metadata();
  [[nodiscard]] const PartitionInfo& partition(const std::string& topic, PartitionIndex index = 0);
  [[nodiscard]] static double metric(const SimulatedBroker& broker, const std::string& name);

  /// A host whose broker has not been started.
  SimulatedBroker& add_host();
  [[nodiscard]] Result<void> try_start(SimulatedBroker& broker);
  void start(SimulatedBroker& broker);
  /// Starts it, and waits for it to join or to fail.
  [[nodiscard]] Result<void> join(SimulatedBroker& broker);

  void kill(SimulatedBroker& broker);
  void cut_power(SimulatedBroker& broker);
  /// As SIGTERM.
  void stop(SimulatedBroker& broker);
  static void pause(SimulatedBroker& broker);
  static void resume(SimulatedBroker& broker);
  void cut_off(const SimulatedBroker& one, const SimulatedBroker& other);
  void isolate(const SimulatedBroker& broker);
  void break_links(const SimulatedBroker& broker);
  /// Ends every fault but those of disks, and starts the brokers that are down.
  void heal();

  /// Makes a call to a node, and waits for its outcome.
  template <class T = void, class Start>
  Outcome<T> call(SimulatedBroker& broker, Start begin) {
    std::optional<Outcome<T>> outcome;
    const Pending pending = begin([&](Outcome<T> result) { outcome = std::move(result); });
    broker.wake();
    await("a call to end", [&] { return outcome.has_value(); });
    return *outcome;
  }
  [[nodiscard]] Outcome<void> try_create(const TopicRequest& request, std::size_t via = 0);
  void create(const TopicRequest& request);

  void run_for(Duration time);
  void await(const std::string& what, const std::function<bool()>& done, Duration timeout = 60s);
  /// Until every broker that serves sees all replicas in sync, under a leader that is ready.
  void await_in_sync();
  [[nodiscard]] bool is_in_sync();
  /// The leader with the latest epoch among the brokers that serve, or null.
  [[nodiscard]] SimulatedBroker* leader_of(const std::string& topic, PartitionIndex index = 0);
  SimulatedBroker& await_leader(const std::string& topic, PartitionIndex index = 0);
  /// Adds to the story that a violation is reported with.
  void note(const std::string& event);
  [[noreturn]] void violate(const std::string& what);

  const ClusterSetting setting;
  const rocket::test::LogCapture log;
  rocket::sim::Timeline timeline;
  rocket::sim::Random random;
  rocket::sim::Simulation network;
  rocket::sim::MemoryStore etcd;
  std::deque<SimulatedBroker> brokers;
  /// Gives the clients a turn, every few milliseconds while time runs.
  std::function<void()> on_tick;

 private:
  void step(rocket::sim::Time limit);

  const rocket::sim::Time began_ = timeline.now();
  rocket::sim::Time next_tick_{};
};

}  // namespace rbmq::internal::replication::test
