#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "client/node_connection.h"

namespace nessie::internal {

class TableDirectory;

/// One engine's connections to the store's nodes. It reconnects them when they break, and follows
/// the shard map as roles pass between nodes. It belongs to the engine's thread.
class Cluster {
 public:
  explicit Cluster(Context& context);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster();

  [[nodiscard]] Context& context() { return context_; }
  /// What this engine knows of where the tables' keys lie.
  [[nodiscard]] TableDirectory& tables() { return *tables_; }

  /// Null unless the node is connected.
  [[nodiscard]] NodeConnection* link(unsigned node) const {
    NodeConnection* const current = peers_[node].link;
    return current != nullptr && current->open() ? current : nullptr;
  }
  /// Connects if need be. Errors: kPeerLost, also if the store was resized meanwhile; kProtocol,
  /// kDenied.
  Task<Result<NodeConnection*>> reach(WaitGroup& group, unsigned node);
  /// Starts to connect, unless that is done or under way.
  void dial(unsigned node);
  [[nodiscard]] bool dialling(unsigned node) const { return peers_[node].dialling; }
  /// Why the last attempt to connect failed, if it did.
  [[nodiscard]] const std::optional<Error>& failure(unsigned node) const {
    return peers_[node].failure;
  }

  /// Whether the node's host says that nothing listens there, which means that it is dead.
  [[nodiscard]] bool refuses(unsigned node) const {
    return failure(node) && failure(node)->code() == Errc::kRefused;
  }

  /// The link through which to follow a pointer in `home`'s index, if there is one now.
  [[nodiscard]] NodeConnection* holder(NodeConnection& home, Slot word) const {
    if (context_.owners_write()) return home.layout().holds(word.place()) ? &home : nullptr;
    const unsigned node = context_.format.node(word);
    NodeConnection* const found = node < peers_.size() ? link(node) : nullptr;
    const bool valid = found != nullptr && found->has_region() && home.knows(*found) &&
                       home.view(node).epoch() == word.epoch() &&
                       found->layout().holds(word.place());
    return valid ? found : nullptr;
  }

  /// The node that this session would rather write a value to than `home`, if there is one.
  [[nodiscard]] NodeConnection* nearer_than(const NodeConnection& home) const {
    if (home.local || context_.options.placement != Placement::kLocal) return nullptr;
    NodeConnection* const local = peers_[home.number()].local;
    return local != nullptr && local->takes_values() ? local : nullptr;
  }
  /// False if some node's memory is in another atomic domain, so that nodes must do the writing.
  [[nodiscard]] bool can_write() const { return can_write_; }

  /// Records that a compare-and-swap on `home` got no answer. It may yet land, so `cell` stays out
  /// of the sweeper's reach until that node has dropped the connection.
  void hold_in_doubt(unsigned home, Cell cell);

  // cluster_roles.cc: in a store with etcd, a node's role can pass to another.

  /// Notes that an operation is waiting for a node, so the shard map is checked more often.
  void note_waiting() { waiting_ = true; }
  /// Waits until `link` has a valid read lease. Errors: kPeerLost.
  Task<Result<void>> await_read_lease(WaitGroup& group, NodeConnection& link);
  /// Asks every known node who holds the roles, and waits for the first answer.
  Task<> refresh_shard_map(WaitGroup& group);
  /// Makes one request on a connection of its own, and returns the body of the reply.
  template <class Request>
  Task<Result<std::string>> call_once(std::string address, Request request, Bytes payload = {});

  void flush();
  /// Enforces deadlines, recycles, and reconnects. Call it about every millisecond while busy.
  void tick();
  /// Whether `tick` has anything to do soon.
  [[nodiscard]] bool has_pending_work() const;
  [[nodiscard]] bool holds_nothing() const;
  void return_leases();
  /// Tells each node whose memory has all been returned that it need not sweep.
  void send_goodbye(WaitGroup& group);
  void close_all();

  /// Adds the traffic of its links. That of dropped links is in the context's statistics already.
  void add_network_counts(ClientStatistics& statistics) const;

 private:
  struct Peer {
    NodeConnection* link = nullptr;
    NodeConnection* local = nullptr;  ///< A shard on this host, for the values of this one's keys.
    std::string address;
    std::uint64_t since = 0;  ///< The epoch in which the node at that address took the role.
    bool dialling = false;
    std::optional<Error> failure;
    Time failed_at{};
    bool unsettled = false;  ///< The node still guards the leases of an earlier link.
    bool in_doubt = false;
    std::vector<Cell> doubtful_cells;
  };

  /// A link to a replaced node, which stays open briefly for the replies that are due.
  struct RetiringLink {
    NodeConnection* link;
    Pin pin;
    Time until;
  };

  Task<> connect(unsigned node);
  Task<Result<NodeConnection*>> join(WaitGroup& group, unsigned node);
  Task<Result<NodeConnection*>> open_link(WaitGroup& group, std::string address);
  template <class Request>
  Task<Result<NodeInfo>> handshake(WaitGroup& group, NodeConnection& link, unsigned node,
                                   Request request);
  void resolve_doubts(Peer& peer);
  void drop_closed_links();
  void update_placement();

  [[nodiscard]] std::optional<Error> mismatch(const Description& description, unsigned node);
  void track_roles(Time now);
  void check_shard_map(bool behind);
  void follow_shard_map();
  void close_retired_links(Time now);
  Task<> renew_read_lease(NodeConnection& link);
  Task<> fetch_shard_map(std::string address);

  Context& context_;
  std::unique_ptr<TableDirectory> tables_;
  std::vector<std::unique_ptr<NodeConnection>> links_;
  /// By shard. Tasks refer to them, so where a store may grow there are as many as it can have.
  std::vector<Peer> peers_;
  bool can_write_ = true;
  Time idle_check_at_{};

  std::int64_t revision_ = -1;       ///< Of the shard map that `peers_` follows.
  std::int64_t heard_revision_ = 0;  ///< The latest that any node has mentioned.
  unsigned connection_waiters_ = 0;  ///< Operations that wait for a connection.
  bool waiting_ = false;             ///< One has waited otherwise since the last check.
  Time checked_at_{};
  std::size_t checks_ = 0;
  unsigned open_fetches_ = 0;
  std::uint64_t shard_maps_heard_ = 0;
  std::vector<RetiringLink> retiring_;
};

template <class Request>
Task<Result<std::string>> Cluster::call_once(std::string address, Request request, Bytes payload) {
  if (address.empty()) co_return fail(vacant_role());
  WaitGroup group(context_.scheduler, context_.deadline());
  const Result<NodeConnection*> opened = co_await open_link(group, std::move(address));
  if (!opened) {
    co_return fail(Errc::kPeerLost, "unavailable: " + std::string(opened.error().message()));
  }
  NodeConnection& link = **opened;
  const Pin pin = link.pin();
  std::string body;
  const Sink sink{.text = &body, .limit = kMiB};
  PendingCall<Request> call;
  call.sink = &sink;
  link.post_call(group, call, request, {}, payload);
  const bool answered = co_await group.wait();
  link.close(Error(Errc::kClosed, "the client has its answer"));
  if (!answered) co_return fail(Errc::kTimeout, "unavailable: it does not answer");
  if (call.error) co_return fail(*call.error);
  co_return body;
}

}  // namespace nessie::internal
