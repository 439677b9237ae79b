#include "client/cluster.h"

#include <algorithm>

#include "client/table_directory.h"
#include "format/address.h"
#include "rpc/redialer.h"

namespace nessie::internal {
namespace {

using std::chrono::milliseconds;

/// For this long after a failure to connect, operations fail without trying again.
constexpr Duration kFailFastFor = milliseconds(20);
/// The same with etcd, where it is longer so that joins do not slow a spare's takeover.
constexpr Duration kSpareFailFastFor = milliseconds(80);
constexpr Duration kRedialAfter = milliseconds(250);
constexpr Duration kIdleLeaseLife = milliseconds(1000);

void count_traffic(NodeConnection& link, ClientStatistics& statistics) {
  if (link.mapped) return;
  const rocketnet::Counters& counters = link.connection().counters();
  statistics.network_batches += counters.batches;
  statistics.network_operations +=
      counters.reads + counters.writes + counters.atomics + counters.sends;
  statistics.network_atomics += counters.atomics;
  statistics.network_bytes +=
      counters.bytes_read + counters.bytes_written + counters.bytes_sent + link.bytes_received();
}

}  // namespace

Cluster::Cluster(Context& context)
    : context_(context),
      tables_(std::make_unique<TableDirectory>()),
      peers_(context.has_fixed_map() ? context.nodes() : kMaxNodes) {
  for (unsigned node = 0; node < context_.nodes(); ++node) {
    peers_[node].address = context.shard_map_cache->routes()[node];
  }
  if (!context.has_fixed_map()) follow_shard_map();
}

Cluster::~Cluster() = default;

Task<Result<NodeConnection*>> Cluster::reach(WaitGroup& group, unsigned node) {
  Peer& peer = peers_[node];
  const Duration rest = context_.has_fixed_map() ? kFailFastFor : kSpareFailFastFor;
  if (!peer.failure || context_.scheduler.now() - peer.failed_at >= rest) dial(node);
  const Pin waiting(connection_waiters_);
  const std::uint64_t generation = context_.generation;
  while (peer.dialling && !group.overdue()) co_await group.wait_for(&peer);
  // The caller has chosen the shard by a count that may no longer hold.
  if (context_.generation != generation) {
    co_return fail(Errc::kPeerLost, "unavailable: the store has just been resized");
  }
  if (NodeConnection* const found = link(node)) co_return found;

  const Error cause = peer.failure.value_or(rocketnet::internal::no_answer());
  if (cause.code() == Errc::kProtocol || cause.code() == Errc::kDenied) co_return fail(cause);
  if (peer.address.empty()) co_return fail(vacant_role());
  co_return fail(Errc::kPeerLost,
                 "unavailable: node " + peer.address + " is down: " + std::string(cause.message()));
}

void Cluster::dial(unsigned node) {
  if (!peers_[node].dialling && link(node) == nullptr) context_.scheduler.spawn(connect(node));
}

Task<> Cluster::connect(unsigned node) {
  Peer& peer = peers_[node];
  WaitGroup group(context_.scheduler, context_.deadline());
  peer.dialling = true;
  const std::uint64_t since = peer.since;
  const Result<NodeConnection*> joined = co_await join(group, node);
  if (peer.since != since) {  // The role has passed on, and its new holder is being dialled.
    if (joined) (*joined)->close(Error(Errc::kClosed, "the node has been replaced"));
    co_return;
  }
  peer.dialling = false;
  peer.failure.reset();
  if (joined) {
    peer.unsettled |= peer.link != nullptr;
    peer.link = *joined;
    update_placement();
  } else {
    peer.failure = joined.error();
    peer.failed_at = context_.scheduler.now();
  }
  // A join makes the node drop our earlier connection, and a refusal shows that it has died.
  if (joined || joined.error().code() == Errc::kRefused) resolve_doubts(peer);
  context_.scheduler.notify(&peer);
}

Task<Result<NodeConnection*>> Cluster::join(WaitGroup& group, unsigned node) {
  if (peers_[node].address.empty()) co_return fail(vacant_role());
  const Result<NodeConnection*> opened = co_await open_link(group, peers_[node].address);
  if (!opened) co_return opened;
  NodeConnection* link = *opened;
  Pin pin = link->pin();
  bool local = context_.hooks.local_node == node;

  const bool direct = link->one_sided && link->connection().atomic_domain().empty();
  if (context_.options.shortcut && !direct) {
    const DescribeRequest describe{.shard = node};
    const Result<NodeInfo> info = co_await handshake(group, *link, node, describe);
    if (!info) co_return fail(info.error());
    Result<NodeConnection*> local_link = nullptr;
    if (info->has_local_endpoint != 0)
      local_link = co_await open_link(group, local_endpoint_address(info->incarnation));
    if (local_link && *local_link != nullptr) {
      // An RDMA node's index can be changed only through its adapter, even from its own host.
      NodeConnection* const unused =
          info->cpu_atomics != 0 ? std::exchange(link, *local_link) : *local_link;
      unused->close(Error(Errc::kClosed, "there is a better way to the node"));
      pin = link->pin();
      local = true;
    }
  }

  const JoinRequest request{.is_node = static_cast<std::uint16_t>(context_.is_node()),
                            .shard = static_cast<std::uint16_t>(node),
                            .session = context_.session};
  const Result<NodeInfo> info = co_await handshake(group, *link, node, request);
  if (!info) co_return fail(info.error());
  link->set_info(*info);
  // A node that holds our values must be able to change our index, to move or expire them.
  link->asks_for_atomics =
      context_.own_cpu_atomics && info->cpu_atomics != 0 && !link->connection().has_atomics();
  if (context_.owners_write()) link->read_lease.until = {};
  context_.rights = link->connection().own_rights();
  if (!link->has_region()) {
    context_.lacks_memory = true;
    co_return link;
  }
  link->read(group, Layout::view_offset(node), storage_of(link->view(node)));
  link->flush();
  link->mapped = !link->busy();
  link->local = local || link->mapped;
  const bool read = co_await group.wait();
  if (!read) co_return fail(*link->error());
  co_return link;
}

Task<Result<NodeConnection*>> Cluster::open_link(WaitGroup& group, std::string address) {
  if (context_.shard_map_cache->needs_tls()) {
    Result<std::string> encrypted = encrypted_only(address);
    if (!encrypted) co_return fail(encrypted.error());
    address = std::move(*encrypted);
  }
  const rocketnet::ConnectOptions options = node_connect_options(context_.options.network);
  Result<rocketnet::Connection> connection =
      co_await connect_within(group, context_.worker, address, options);
  if (!connection) co_return fail(connection.error());
  NodeConnection& link =
      *links_.emplace_back(std::make_unique<NodeConnection>(context_, std::move(*connection)));
  link.one_sided = link.connection().one_sided();
  co_return &link;
}

/// Closes the link if it fails.
template <class Request>
Task<Result<NodeInfo>> Cluster::handshake(WaitGroup& group, NodeConnection& link, unsigned node,
                                          Request request) {
  Result<Description> description = co_await request_description(link, group, request);
  if (description) {
    if (auto error = mismatch(*description, node)) description = fail(std::move(*error));
  }
  if (description) co_return description->info;
  link.close(description.error());
  co_return fail(description.error());
}

std::optional<Error> Cluster::mismatch(const Description& description, unsigned node) {
  const ShardMap& ours = context_.shard_map_cache->first();
  const ShardMap& theirs = description.shard_map;
  const unsigned number = description.info.number;
  if (!ours.fixed()) {
    const bool same_store = context_.shard_map_cache->merge(theirs);
    if (same_store && number == node && description.info.since == peers_[node].since) {
      return std::nullopt;
    }
    return Error(Errc::kPeerLost,
                 same_store ? "its role has changed" : "it belongs to another store now");
  }
  const std::string& address = peers_[node].address;
  if (theirs.store_name != ours.store_name) {
    return Error(Errc::kProtocol, address + " belongs to the store \"" + theirs.store_name +
                                      "\", not to \"" + ours.store_name +
                                      "\"; check the address, and each node's --store");
  }
  if (ours.same_store(theirs) && number == node) return std::nullopt;
  if (theirs.fixed() && theirs.write_policy != ours.write_policy)
    return unequal_durability(address);
  if (!theirs.divides_nodes_like(ours)) return unequal_shards(address);
  return Error(Errc::kProtocol,
               "the nodes disagree on --peers: " + address + " should be number " +
                   std::to_string(ours.node_of(node) + 1) + " of \"" + ours.list_addresses() +
                   "\" but is number " + std::to_string(theirs.node_of(number) + 1) + " of \"" +
                   theirs.list_addresses() + "\"; give every node the same list in the same order");
}

void Cluster::update_placement() {
  NodeConnection* local = nullptr;
  can_write_ = true;
  for (const Peer& peer : peers_) {
    if (peer.link == nullptr) continue;
    can_write_ = can_write_ && peer.link->has_atomics();
    if (peer.link->local && (local == nullptr || !local->open())) local = peer.link;
  }
  // The values are spread over all the shards of that node, so that they fill evenly.
  const ShardMap& shard_map = context_.shard_map_cache->first();
  const unsigned first =
      local != nullptr ? shard_map.first_shard_of(shard_map.node_of(local->number())) : 0;
  for (unsigned shard = 0; shard < context_.nodes(); ++shard) {
    NodeConnection* const sibling = link(first + shard % shard_map.shards_per_node);
    peers_[shard].local = sibling != nullptr && sibling->local ? sibling : local;
  }
}

void Cluster::hold_in_doubt(unsigned home, Cell cell) {
  cell.disown();
  peers_[home].in_doubt = true;
  if (cell) peers_[home].doubtful_cells.push_back(std::move(cell));
}

void Cluster::resolve_doubts(Peer& peer) {
  if (!std::exchange(peer.in_doubt, false)) return;
  peer.doubtful_cells.clear();
  for (unsigned node = 0; node < context_.nodes(); ++node) {
    if (NodeConnection* const current = link(node)) current->notify(LeakedNotice{});
  }
}

void Cluster::flush() {
  for (const auto& link : links_) {
    if (link->allocator().should_flush_returns()) link->allocator().flush_returns();
    link->flush();
  }
}

void Cluster::tick() {
  const Time now = context_.scheduler.now();
  const bool idle_check = now >= idle_check_at_;
  if (idle_check) idle_check_at_ = now + kIdleLeaseLife;
  for (const auto& link : links_) {
    link->enforce_deadlines(now);
    link->expire_calls(now);
    link->tick(now);
    if (idle_check) link->allocator().return_leases(true);
    link->allocator().flush_returns();
  }
  if (context_.owners_write()) track_roles(now);
  drop_closed_links();
  for (unsigned node = 0; node < context_.nodes(); ++node) {
    if (!peers_[node].failure || now - peers_[node].failed_at >= kRedialAfter) dial(node);
  }
}

void Cluster::drop_closed_links() {
  std::erase_if(links_, [this](const std::unique_ptr<NodeConnection>& link) {
    if (link->open() || link->pinned() || peers_[link->number()].link == link.get()) return false;
    count_traffic(*link, context_.statistics);
    return true;
  });
  for (unsigned node = 0; node < context_.nodes(); ++node) {
    NodeConnection* const current = link(node);
    if (!peers_[node].unsettled || current == nullptr) continue;
    const auto earlier = [&](const auto& old) { return !old->open() && old->number() == node; };
    if (std::ranges::any_of(links_, earlier)) continue;
    current->notify(SettledNotice{});
    peers_[node].unsettled = false;
  }
}

bool Cluster::has_pending_work() const {
  return connection_waiters_ > 0 || std::ranges::any_of(links_, [](const auto& link) {
           return link->open() &&
                  (link->busy() || link->expects_reply() || link->expects_atomics() ||
                   !link->allocator().nothing_to_return());
         });
}

bool Cluster::holds_nothing() const {
  return std::ranges::all_of(
      links_, [](const auto& link) { return !link->open() || link->allocator().holds_nothing(); });
}

void Cluster::return_leases() {
  for (const auto& link : links_) {
    link->allocator().return_leases();
    link->allocator().flush_returns();
  }
}

void Cluster::send_goodbye(WaitGroup& group) {
  if (std::ranges::any_of(peers_, &Peer::in_doubt)) return;
  for (unsigned node = 0; node < context_.nodes(); ++node) {
    NodeConnection* const current = link(node);
    if (current != nullptr) current->uses().send();
    if (current == nullptr || !current->allocator().holds_nothing()) continue;
    current->notify(GoodbyeNotice{});
    if (!current->mapped) current->queue(group, Op::fence());
  }
}

void Cluster::close_all() {
  for (const auto& link : links_) link->close(Error(Errc::kClosed, "the client has ended"));
}

void Cluster::add_network_counts(ClientStatistics& statistics) const {
  for (const auto& link : links_) count_traffic(*link, statistics);
}

}  // namespace nessie::internal
