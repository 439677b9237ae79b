#pragma once

#include <memory>
#include <string>
#include <vector>

#include "nessie/simulated_store.h"

namespace nessie::test {

/// A resilient store in the simulator. The test stands in for etcd, so nothing is replaced until it
/// says so, and each order of failures can be made at will. The nodes run only while the test
/// waits, in a client's call or in one of these. Everything here throws on failure.
class Ring {
 public:
  struct Shape {
    unsigned data_nodes = 3;
    unsigned redundant_nodes = 2;
    Scheme scheme = Scheme::coded(3, 2);
    std::size_t memory_bytes = 4 * kMiB;
    std::uint32_t keys = 0;  ///< If set, the index holds little more than these, and cannot grow.
    bool evict = false;
    unsigned shards = 1;  ///< Of each node.
  };
  using Roles = std::vector<unsigned>;

  /// Returns once every role is held and ready.
  explicit Ring(const Shape& shape);
  ~Ring();

  [[nodiscard]] Client connect(Mode mode = Mode::kAuto, Duration timeout = kTimeout);
  [[nodiscard]] std::unique_ptr<BackgroundClient> connect_in_background(Mode mode = Mode::kAuto);
  /// Runs the store until `condition` holds. False if it still does not after a simulated minute.
  [[nodiscard]] bool eventually(const std::function<bool()>& condition);
  void idle_for(Duration time) { timeline_.run_for(time); }

  [[nodiscard]] unsigned home_of(std::string_view key) const;
  /// A key whose home has this role; another for each `variant`.
  [[nodiscard]] std::string key_at(unsigned shard, unsigned variant = 0) const;
  /// The same, in one of that home's coding groups.
  [[nodiscard]] std::string key_in_group(unsigned role, unsigned group, unsigned variant = 0) const;
  [[nodiscard]] NodeStatus status(unsigned role);
  /// Summed over the roles, which must all be held.
  [[nodiscard]] SchemeStatus status(Scheme scheme);

  /// Ends the holders as a crash would. They keep their roles.
  void kill(const Roles& roles);
  /// Gives the roles to new nodes, or to nobody.
  void replace(const Roles& roles);
  void vacate(unsigned role);
  /// Both of the first two, and then waits until all is repaired.
  void lose(const Roles& roles);
  void await_repair();

  /// The holder hears no more from etcd, and others no more of it, until `reconnect_all`.
  void cut_off(unsigned role);
  /// Stops the holder's process as well.
  void pause(unsigned role);
  void resume_all();
  /// The holder of `follower` refuses the present home of `shard`, which leaves it behind.
  void deafen(unsigned follower, unsigned shard);
  void reconnect_all();

  /// While this is set, etcd answers reads but takes no amendment.
  void refuse_amendments(bool refusing);
  /// Those of the role's `ToleranceRecord`s.
  [[nodiscard]] unsigned depths(unsigned role);

 private:
  class Registry;

  [[nodiscard]] SimulatedNode& holder(unsigned role);
  void start_host();

  rocket::sim::Simulation network_{{.steps_per_poll = 16}};
  Timeline timeline_{1};
  rocket::sim::Process tester_{timeline_};  ///< Of the clients whose calls block.
  Shape shape_;
  std::unique_ptr<Registry> registry_;
  std::vector<std::unique_ptr<SimulatedNode>> hosts_;
  unsigned hosts_made_ = 0;
};

}  // namespace nessie::test
