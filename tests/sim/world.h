#pragma once

#include <array>
#include <limits>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "core/transport.h"
#include "memory/key_table.h"
#include "sim/simulation.h"

// The state that a simulation's workers share. `World::mutex` guards all of it, and is never held
// while a handler runs.

namespace rocket::sim {

namespace net = rocketnet::internal;

inline constexpr std::uint64_t kNever = std::numeric_limits<std::uint64_t>::max();

/// One end of a connection.
struct End {
  net::ByteQueue inbox;  ///< Frames.
  net::KeyTable exposed;
  std::function<void()> waker;  ///< Set while its worker may be asleep.
  bool closed = false;

  void wake() {
    if (waker) std::exchange(waker, nullptr)();
  }
};

struct Wire {
  std::array<End, 2> ends;  ///< The caller's, then the listener's.
  std::uint64_t seed = 0;
  std::pair<std::uint64_t, std::uint64_t> parties;  ///< Their numbers, the lower first.
  bool broken = false;
  bool blocked = false;

  void cut() {
    if (std::exchange(broken, true)) return;
    for (End& end : ends) {
      if (seed % 2 == 0) end.inbox = {};  // A send that has completed may still be lost.
      end.wake();
    }
  }
};

struct PartyState {
  std::weak_ptr<net::Reactor> reactor;
  std::uint64_t number = 0;
  std::vector<std::weak_ptr<Wire>> wires;
  std::uint64_t steps = 0;
  std::uint64_t stall_at = kNever;
  std::uint64_t kill_at = kNever;

  [[nodiscard]] bool killed() const { return steps >= kill_at; }
  [[nodiscard]] bool stalled() const { return steps >= stall_at && !killed(); }

  template <class Visit>
  void each_wire(Visit visit) {
    for (const auto& weak : wires) {
      if (const auto wire = weak.lock()) visit(*wire);
    }
  }
  void cut() { each_wire(std::mem_fn(&Wire::cut)); }
};

/// What a caller needs of a listener.
struct Door {
  net::LinkSetup setup;
  net::Acceptor::OnCaller on_caller;
  std::shared_ptr<PartyState> party;
};

struct World {
  explicit World(const Options& given) : options(given), random(given.seed) {}

  const Options options;
  std::mutex mutex;
  Random random;
  std::uint64_t trace = 0;
  std::map<std::string, std::shared_ptr<Door>> doors;
  std::map<int, std::shared_ptr<PartyState>> parties;  ///< By their workers' descriptors.
  std::uint64_t parties_made = 0;
  std::set<std::pair<std::uint64_t, std::uint64_t>> partitions;  ///< As in `Wire::parties`.
  std::shared_ptr<PartyState> last_caller;
  std::vector<rocketnet::Worker*> served;
  std::function<void()> on_step;
};

/// Where a link stands.
struct Place {
  std::shared_ptr<World> world;
  std::shared_ptr<PartyState> party;
  std::shared_ptr<Wire> wire;
  net::Role role;
};

[[nodiscard]] std::shared_ptr<net::Link> make_link(net::LinkSetup setup, std::string peer,
                                                   Place place);

}  // namespace rocket::sim
