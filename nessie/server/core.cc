#include "server/core.h"

#include <algorithm>

#include "cluster/addresses.h"
#include "cluster/static_membership.h"
#include "direct/census.h"
#include "direct/peer_drain.h"
#include "rocketnet/address.h"
#include "server/setup.h"

namespace nessie::internal {
namespace {

using std::chrono::milliseconds;

constexpr Duration kMaxHandOver = std::chrono::seconds(60);

ClientOptions own_client_options(const NodeOptions& options) {
  return {.mode = Mode::kClient,
          .placement = Placement::kHome,
          .shortcut = options.shortcut,
          .network = options.network};
}

}  // namespace

/// A node is its own client twice over: once for its callers, and once for upkeep, whose heap may
/// use the reserve and must never wait for the compactor.
struct Core::Parts {
  Parts(rocketnet::Worker& worker, Store memory, const Directory& directory,
        const ClientOptions& options, const TestHooks& hooks)
      : store(std::move(memory)),
        serving(worker, directory, options, nullptr, hooks),
        upkeep(worker, directory, options, nullptr, hooks),
        service(
            store, lease_owners, serving,
            {.make_room = [this](unsigned wanted, bool urgent,
                                 auto done) { compactor.request(wanted, urgent, std::move(done)); },
             .measure = [this](auto done) { census.request(std::move(done)); },
             .joined = [this] { somebody_joined = true; },
             .orphaned = [this] { sweeper.note_orphan(); },
             .leaked = [this] { sweeper.suspect_all(); }}),
        spans(store, upkeep),
        sweeper(spans, lease_owners,
                [this](std::uint64_t session) { return service.is_connected(session); }),
        compactor(spans, sweeper, [this] { service.recall_leases(); }),
        peer_watch(spans, sweeper),
        peer_drain(spans, [this] { return hand_over_values(); }),
        census(spans) {
    for (Engine* const engine : {&serving, &upkeep}) {
      engine->context().own_node = store.number();
      engine->context().losses = &store.losses();
    }
    Scheduler& scheduler = upkeep.context().scheduler;
    scheduler.spawn(sweeper.watch_orphans());
    scheduler.spawn(sweeper.sweep_for_ever());
    scheduler.spawn(compactor.serve());
    scheduler.spawn(census.serve());
    scheduler.spawn(peer_watch.purge_for_ever());
  }
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  ~Parts() {
    serving.abort();
    upkeep.abort();
  }

  void step() {
    serving.wake();
    upkeep.wake();
    // The newcomer may be a node that has just started.
    for (unsigned node = 0; somebody_joined && node < upkeep.context().nodes(); ++node) {
      serving.cluster().dial(node);
      upkeep.cluster().dial(node);
    }
    somebody_joined = false;
    service.dispatch();
    serving.advance();
    upkeep.advance();
    peer_watch.update();
    service.flush();
  }

  /// Gives whether every value of another node's key has left this one.
  Task<bool> hand_over_values() {
    if (!std::exchange(closing, true)) service.announce_closing();
    NodeConnection* const self = spans.self();
    if (self == nullptr) co_return false;
    const Pin pin = self->pin();
    // Until its own client has heard, it would take this node for a place to move values to.
    while (self->takes_values()) co_await spans.pause(milliseconds(1));
    std::vector<Hold> holds;
    for (std::uint32_t block = 0; block < store.layout().blocks; ++block) {
      if (const LeaseWord lease = store.record(block).lease; lease.is_head())
        holds.push_back({block, lease});
    }
    const bool complete = co_await spans.treat(*self, holds, Treatment::kHandOver);
    co_return complete;
  }

  Task<> hand_over() {
    co_await hand_over_values();
    // The second pass is for clients that were slow to hear.
    co_await spans.pause(milliseconds(100));
    none_left = co_await hand_over_values();
    keys_left = co_await peer_drain.holds_keys();
    if (!keys_left && store.losses().lost_keys() == 0 && !store.losses().wiped()) {
      co_await peer_watch.announce_leaving_empty();
    }
    handed_over = true;
  }

  Store store;
  LeaseOwners lease_owners;
  Engine serving;
  Engine upkeep;
  Service service;
  Spans spans;
  Sweeper sweeper;
  Compactor compactor;
  PeerWatch peer_watch;
  PeerDrain peer_drain;
  Census census;
  bool somebody_joined = false;
  bool closing = false;
  bool handed_over = false;
  bool none_left = true;
  bool keys_left = false;
};

Core::Core(rocketnet::Worker& worker) : worker_(worker) {}
Core::~Core() = default;

Result<std::unique_ptr<Core>> Core::start(rocketnet::Worker& worker, const NodeOptions& options,
                                          const TestHooks& hooks) {
  std::unique_ptr<Core> core(new Core(worker));
  return core->open(options, hooks).map([&] { return std::move(core); });
}

Result<void> Core::listen(const std::string& address, const NodeOptions& options) {
  const auto accept = [this](rocketnet::Connection connection) {
    if (parts_) {
      parts_->service.accept(std::move(connection));
    } else {
      early_callers_.push_back(std::move(connection));
    }
  };
  return worker_.listen(address, accept, {.network = options.network}).map([this](auto listener) {
    listeners_.push_back(std::move(listener));
  });
}

Result<void> Core::open(const NodeOptions& options, const TestHooks& hooks) {
  const Result<Layout> layout = plan_layout(options);
  if (!layout) return fail(layout.error());
  if (auto named = check_store_name(options.cluster.name); !named) return named;
  for (const std::string& address : options.listen) {
    if (auto listening = listen(address, options); !listening) return listening;
    addresses_.push_back(listeners_.back().address());
  }
  const auto members = rocketnet::cluster::StaticMembership::create(
      split_list(join_list(options.peers)), addresses_, options.self, kMaxNodes);
  if (!members) return fail(members.error());
  const std::vector<std::string>& peers = members->peers;

  Random random(worker_.random_seed());
  NodeInfo facts = draw_facts(options, *layout, addresses_, random);
  facts.number = static_cast<std::uint8_t>(members->self);
  facts.layout.slots_per_way = hooks.slots_per_way.value_or(layout->slots_per_way);

  std::string own_address = addresses_.front();
  if (worker_.environment() == nullptr) {  // A simulation keeps even this link under its control.
    own_address = door_address(facts.incarnation);
    if (auto listening = listen(own_address, options); !listening) return listening;
  }
  const Result<std::string> adapter = find_adapter(options, own_address);
  if (!adapter) return fail(adapter.error());
  facts.cpu_atomics = static_cast<std::uint8_t>(adapter->empty());
  auto region = lend_region(options, *layout, *adapter);
  if (!region) return fail(region.error());

  Directory directory{.peers = peers, .addresses = peers, .store = options.cluster.name};
  directory.addresses.resize(std::max<std::size_t>(1, peers.size()));
  directory.addresses[members->self] = own_address;
  Store memory(std::move(*region), {.facts = facts, .peers = peers, .store = directory.store},
               options.evict || options.cluster.accept_loss);
  parts_ = std::make_unique<Parts>(worker_, std::move(memory), directory,
                                   own_client_options(options), hooks);
  for (rocketnet::Connection& caller : early_callers_) parts_->service.accept(std::move(caller));
  early_callers_.clear();
  parts_->step();
  while (worker_.environment() == nullptr && parts_->store.losses().undecided())
    poll(milliseconds(10));
  return {};
}

/// The adapter that is to perform all atomics, or nothing for the CPU. With an adapter, the node
/// too must go through it, so that sets `own_address`.
Result<std::string> Core::find_adapter(const NodeOptions& options, std::string& own_address) {
  const auto rdma =
      std::ranges::find_if(addresses_, [](const std::string& a) { return a.starts_with("rdma:"); });
  if (rdma == addresses_.end()) return std::string();
  Error error(Errc::kUnsupported, "no interface has an address");
  for (const std::string& address : rocketnet::cluster::concrete_addresses(*rdma)) {
    const auto loop = worker_.connect(address, {.network = options.network, .retry_for = {}});
    if (loop) {
      own_address = address;
      return loop->atomic_domain();
    }
    error = loop.error();
  }
  return fail(error.within("the node cannot reach itself at " + *rdma));
}

void Core::poll(Duration timeout) {
  if (parts_->service.has_work()) timeout = {};
  worker_.poll(std::min(
      {timeout, parts_->serving.time_to_next_deadline(), parts_->upkeep.time_to_next_deadline()}));
  parts_->step();
}

Result<void> Core::drain() {
  parts_->service.note_stopping();
  return parts_->peer_drain.drain();
}

Result<void> Core::hand_over() {
  if (parts_->upkeep.context().nodes() == 1 || parts_->peer_drain.store_stops()) return {};
  const Time deadline = worker_.now() + kMaxHandOver;
  parts_->upkeep.context().scheduler.spawn(parts_->hand_over());
  while (!parts_->handed_over && worker_.now() < deadline) poll(milliseconds(10));
  if (!parts_->handed_over || !parts_->none_left) {
    return fail(Errc::kLost,
                "some values of other nodes' keys end with this node, as do its own keys: their "
                "homes were full or down, or did not take them within 60 s");
  }
  if (!parts_->keys_left) return {};
  return fail(Errc::kLost, "the keys whose home this node was are lost");
}

const Store& Core::store() const { return parts_->store; }

NodeStatus Core::status() const { return {addresses_.front(), parts_->census.latest()}; }

void Core::measure(const std::function<void(NodeStatus)>& done) {
  parts_->census.request([this, done](const NodeStatistics&) { done(status()); });
}

bool Core::serving() const { return parts_->serving.open() > 0; }

}  // namespace nessie::internal
