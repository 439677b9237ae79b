#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "nessie/rig.h"
#include "server/node_server.h"
#include "sim/timeline.h"

// Real nodes and clients of a store, as processes on a timeline and a sim:// network.

namespace nessie::test {

using rocket::sim::Timeline;

/// A node, which the timeline polls. Destroying it is a crash. It throws if the node cannot start.
class SimulatedNode {
 public:
  using Server = internal::NodeServer;
  /// As `join_membership`, given the worker, the address, the capacity, `on_update` and the
  /// timeout. Empty for a store without etcd.
  using Join = std::function<Result<std::unique_ptr<internal::Membership>>(
      rocketnet::Worker&, std::string, internal::Capacity, std::function<void()>, Duration)>;

  SimulatedNode(Timeline& timeline, const NodeOptions& options, const Join& join,
                std::int64_t drift_ppm = 0, const internal::TestHooks& hooks = {});

  [[nodiscard]] const std::string& address() const { return server->addresses().front(); }

  rocket::sim::Process process;
  rocketnet::Worker worker{process.worker_options()};
  std::unique_ptr<Server> server;
};

/// The options of a node or client on sim://, with the default timeouts.
[[nodiscard]] NodeOptions simulated_node_options(const std::string& address);
[[nodiscard]] ClientOptions simulated_client_options(Mode mode, Duration timeout);

/// A client whose operations go on while the test does other things.
class BackgroundClient {
 public:
  /// Throws if it cannot connect.
  BackgroundClient(Timeline& timeline, const std::string& addresses, ClientOptions options,
                   std::int64_t drift_ppm = 0);
  ~BackgroundClient();

  /// As `Session::start`.
  void start(
      Operation& operation, std::function<void(Operation&)> done = [](Operation&) {});
  /// Runs the timeline until no operation is open. Throws if that takes minutes.
  void wait();

  Timeline& timeline;
  rocket::sim::Process process;
  rocketnet::Worker worker{process.worker_options()};
  Client client;  ///< For calls that block.

 private:
  Session session_;
};

/// What the clients of a run have asked and been told.
struct SharedHistory {
  std::vector<Event> events;
  std::int64_t clock = 0;     ///< Orders the starts and the ends.
  std::string first_loss;     ///< The first kLost.
  std::string first_failure;  ///< The first error that says nothing of the key.
};

/// Makes random operations through a client, one at a time, in bursts.
class Workload {
 public:
  /// Puts and moves choose among `schemes`. `max_pause` lies between two bursts.
  Workload(BackgroundClient& client, Player player, SharedHistory& history,
           std::vector<Scheme> schemes, Duration max_pause);

  /// Starts the next burst now.
  void hurry();
  /// Lets the open operation end, and starts no more.
  void finish();

 private:
  void start_next();
  void record();

  BackgroundClient& client_;
  Player player_;
  SharedHistory& history_;
  const std::vector<Scheme> schemes_;
  const Duration max_pause_;
  rocket::sim::Random random_;
  Move move_;
  std::size_t position_ = 0;  ///< Of the open operation, in the history.
  bool finished_ = false;
  rocketnet::Timer pause_;
};

}  // namespace nessie::test
