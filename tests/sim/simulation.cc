#include "sim/simulation.h"

#include "core/event_loop.h"
#include "sim/world.h"

namespace rocket::sim {
namespace {

using namespace rocketnet;

std::mutex current_mutex;
std::weak_ptr<World> current;

Result<std::shared_ptr<World>> current_world() {
  const std::lock_guard lock(current_mutex);
  if (auto world = current.lock()) return world;
  return fail(Errc::kUnsupported, "sim:// needs a rocket::sim::Simulation");
}

std::shared_ptr<PartyState> party_of(World& world, const std::shared_ptr<net::Reactor>& reactor) {
  auto& party = world.parties[reactor->loop()->descriptor()];
  if (!party || party->reactor.expired()) {
    party = std::make_shared<PartyState>();
    party->reactor = reactor;
    party->number = ++world.parties_made;
  }
  return party;
}

/// Travels to the listener's thread. If nobody takes it there, the caller sees a hang-up.
struct Knock : std::enable_shared_from_this<Knock> {
  Knock(std::weak_ptr<Door> at, Place where) : door(std::move(at)), place(std::move(where)) {}
  ~Knock() {
    if (!place.wire) return;
    const std::lock_guard lock(place.world->mutex);
    place.wire->cut();
  }

  void answer() {
    if (const auto open = door.lock()) {
      open->on_caller([knock = shared_from_this()](const net::LinkSetup& home) {
        return make_link(home, "a sim:// caller", std::move(knock->place));
      });
    }
  }

  std::weak_ptr<Door> door;
  Place place;
};

class SimAcceptor final : public net::Acceptor {
 public:
  SimAcceptor(std::shared_ptr<World> world, Endpoint endpoint)
      : world_(std::move(world)), endpoint_(std::move(endpoint)) {}
  ~SimAcceptor() override {
    std::shared_ptr<Door> door;  // Outlives the lock.
    const std::lock_guard lock(world_->mutex);
    door = std::move(world_->doors.extract(endpoint_.host).mapped());
  }
  [[nodiscard]] Endpoint endpoint() const override { return endpoint_; }

 private:
  std::shared_ptr<World> world_;
  Endpoint endpoint_;
};

class SimTransport final : public net::Transport {
 public:
  [[nodiscard]] bool uses_ip() const override { return false; }

  Result<std::shared_ptr<net::Link>> dial(const net::LinkSetup& setup,
                                          const Endpoint& endpoint) override {
    const auto world = current_world();
    if (!world) return fail(world.error());
    std::unique_lock lock((*world)->mutex);
    const auto caller = (*world)->last_caller = party_of(**world, setup.reactor);
    if (caller->killed()) return fail(Errc::kPeerLost, "the simulation has killed this worker");
    const auto found = (*world)->doors.find(endpoint.host);
    if (found == (*world)->doors.end() || found->second->party->killed()) {
      return fail(net::system_error("cannot connect", ECONNREFUSED));
    }
    const Door& door = *found->second;
    const auto wire = std::make_shared<Wire>();
    wire->seed = (*world)->random.next();
    wire->parties = std::minmax(caller->number, door.party->number);
    wire->blocked = (*world)->partitions.contains(wire->parties);
    for (const auto& party : {caller, door.party}) party->wires.push_back(wire);
    const auto listener = door.setup.reactor;
    const auto knock = std::make_shared<Knock>(
        found->second, Place{*world, door.party, wire, net::Role::kListener});
    lock.unlock();
    return listener->submit([knock] { knock->answer(); }).map([&] {
      return make_link(setup, to_string(endpoint), {*world, caller, wire, net::Role::kCaller});
    });
  }

  Result<std::unique_ptr<net::Acceptor>> listen(const net::LinkSetup& setup,
                                                const Endpoint& endpoint,
                                                net::Acceptor::OnCaller on_caller) override {
    const auto world = current_world();
    if (!world) return fail(world.error());
    const std::lock_guard lock((*world)->mutex);
    auto& door = (*world)->doors[endpoint.host];
    if (door) return fail(net::system_error("cannot listen", EADDRINUSE));
    door =
        std::make_shared<Door>(Door{setup, std::move(on_caller), party_of(**world, setup.reactor)});
    return std::make_unique<SimAcceptor>(*world, endpoint);
  }
};

}  // namespace

void register_scheme() {
  static SimTransport transport;
  net::register_transport("sim", transport);
}

void Party::stall(std::uint64_t after_steps) const {
  const std::lock_guard lock(world_->mutex);
  state_->stall_at = state_->steps + after_steps;
}

void Party::resume() const {
  const std::lock_guard lock(world_->mutex);
  state_->stall_at = kNever;
  state_->each_wire([](Wire& wire) {
    for (End& end : wire.ends) end.wake();
  });
}

void Party::kill(std::uint64_t after_steps) const {
  const std::lock_guard lock(world_->mutex);
  state_->kill_at = std::min(state_->kill_at, state_->steps + after_steps);
  if (state_->killed()) state_->cut();
}

void Party::cut() const {
  const std::lock_guard lock(world_->mutex);
  state_->cut();
}

void Party::cut_off_from(const Party& other) const {
  if (state_ == other.state_) return;
  const std::lock_guard lock(world_->mutex);
  const auto pair =
      *world_->partitions.emplace(std::minmax(state_->number, other.state_->number)).first;
  state_->each_wire([&](Wire& wire) { wire.blocked = wire.blocked || wire.parties == pair; });
}

bool Party::stalled() const {
  const std::lock_guard lock(world_->mutex);
  return state_->stalled();
}

bool Party::killed() const {
  const std::lock_guard lock(world_->mutex);
  return state_->killed();
}

std::uint64_t Party::steps() const {
  const std::lock_guard lock(world_->mutex);
  return state_->steps;
}

Simulation::Simulation(const Options& options)
    : world_(std::make_shared<World>(options)), random_(~options.seed) {
  const std::lock_guard lock(current_mutex);
  current = world_;
}

Simulation::~Simulation() {
  serve(nullptr);
  on_step(nullptr);
}

Party Simulation::party(const Worker& worker) const {
  const std::lock_guard lock(world_->mutex);
  return {world_, world_->parties.at(worker.descriptor())};
}

Party Simulation::last_caller() const {
  const std::lock_guard lock(world_->mutex);
  if (!world_->last_caller) throw std::logic_error("nobody has connected");
  return {world_, world_->last_caller};
}

void Simulation::heal() {
  const std::lock_guard lock(world_->mutex);
  world_->partitions.clear();
  // In the order of their making, since descriptors differ from one run to the next.
  std::map<std::uint64_t, PartyState*> ordered;
  for (const auto& [descriptor, party] : world_->parties) ordered[party->number] = party.get();
  for (const auto& [number, party] : ordered) {
    party->each_wire([](Wire& wire) {
      if (!std::exchange(wire.blocked, false)) return;
      for (End& end : wire.ends) end.wake();
    });
  }
}

void Simulation::serve(Worker* worker) {
  const std::lock_guard lock(world_->mutex);
  if (worker == nullptr) return world_->served.clear();
  world_->served.push_back(worker);
}

void Simulation::on_step(std::function<void()> hook) {
  const std::lock_guard lock(world_->mutex);
  world_->on_step.swap(hook);
}

std::uint64_t Simulation::trace() const {
  const std::lock_guard lock(world_->mutex);
  return world_->trace;
}

}  // namespace rocket::sim
