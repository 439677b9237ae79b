#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "rocketnet/worker.h"
#include "sim/random.h"

// `sim://NAME` is a transport within one process that takes every liberty that the contract in
// rocketnet/connection.h allows. Real transports on one host hide those cases.
//
// A *step* is one atomic, one message, or one piece of a transfer. A worker takes the steps of its
// own operations, and only while it polls; as on RDMA, the target of a read, write or atomic need
// not poll. The seed picks how many steps a poll takes, which operation goes next, where a transfer
// tears and when it completes. So on one thread, the same seed and the same polls give the same
// run. Workers on several threads are safe, but the scheduler then has a say.

namespace rocket::sim {

struct World;
struct PartyState;

struct Options {
  std::uint64_t seed = 1;
  /// A poll takes from 0 to this many steps on each connection. 1 gives the finest interleaving.
  unsigned steps_per_poll = 2;
  /// That a step breaks its connection.
  double cut_chance = 0;
};

/// One worker, standing for a process. Any thread may use it.
class Party {
 public:
  /// As SIGSTOP, once it has taken `after_steps` more: it does and hears nothing, and its memory is
  /// still served.
  void stall(std::uint64_t after_steps = 0) const;
  void resume() const;
  /// As SIGKILL, once it has taken `after_steps` more. Its connections end at both ends with
  /// kPeerLost, a write may be left torn, and it can neither connect nor accept again.
  void kill(std::uint64_t after_steps = 0) const;
  /// Breaks its connections. It may make new ones.
  void cut() const;
  /// Until `Simulation::heal`, nothing passes between the two, on old connections or new ones, and
  /// neither is told.
  void cut_off_from(const Party& other) const;

  [[nodiscard]] bool stalled() const;
  [[nodiscard]] bool killed() const;
  [[nodiscard]] std::uint64_t steps() const;

 private:
  friend class Simulation;
  Party(std::shared_ptr<World> world, std::shared_ptr<PartyState> state)
      : world_(std::move(world)), state_(std::move(state)) {}

  std::shared_ptr<World> world_;
  std::shared_ptr<PartyState> state_;
};

/// New listeners and connections belong to the newest simulation. They may outlive it.
class Simulation {
 public:
  explicit Simulation(const Options& options = {});
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;
  ~Simulation();

  /// Of a worker that has listened or begun to connect.
  [[nodiscard]] Party party(const rocketnet::Worker& worker) const;
  /// Of whoever connected last, for a client that hides its worker.
  [[nodiscard]] Party last_caller() const;

  /// Ends every `Party::cut_off_from`. What was held up arrives.
  void heal();

  // These two are for runs on one thread.

  /// Each poll of another worker's connection also polls `worker`, so that calls that block on it,
  /// such as `Worker::connect`, return. Pass null before destroying it: that forgets them all.
  void serve(rocketnet::Worker* worker);
  /// `hook` runs after each step, inside that worker's poll. It may drive other workers, which
  /// interleaves clients whose calls block.
  void on_step(std::function<void()> hook);

  /// For the test's own choices, such as whom to poll next.
  [[nodiscard]] Random& random() { return random_; }
  /// A hash of every step so far, in order. Equal hashes show that a seed replays.
  [[nodiscard]] std::uint64_t trace() const;

 private:
  std::shared_ptr<World> world_;
  Random random_;
};

/// The tests' `main` calls this.
void register_scheme();

}  // namespace rocket::sim
