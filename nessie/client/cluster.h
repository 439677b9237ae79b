#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "client/node_connection.h"

namespace nessie::internal {

/// One session's links to the nodes. It makes them again when they break.
class Cluster {
 public:
  explicit Cluster(Context& context);

  [[nodiscard]] Context& context() { return context_; }

  /// Null unless the node is connected.
  [[nodiscard]] NodeConnection* link(unsigned node) const {
    NodeConnection* const current = peers_[node].link;
    return current != nullptr && current->open() ? current : nullptr;
  }
  /// Connects if need be. Errors: kPeerLost, kProtocol, kDenied.
  Task<Result<NodeConnection*>> reach(WaitGroup& fiber, unsigned node);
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
    const unsigned node = context_.format.node(word);
    NodeConnection* const found = node < peers_.size() ? link(node) : nullptr;
    const bool valid = found != nullptr && home.knows(*found) &&
                       home.view(node).epoch() == word.epoch() &&
                       found->layout().holds(word.place());
    return valid ? found : nullptr;
  }

  /// The node that this session would rather write a value to than `home`, if there is one.
  [[nodiscard]] NodeConnection* nearer_than(const NodeConnection& home) const {
    const bool better = local_ != nullptr && !home.local && local_->takes_values();
    return better && context_.options.placement == Placement::kLocal ? local_ : nullptr;
  }
  /// False if some node's memory is in another atomic domain, so that nodes must do the writing.
  [[nodiscard]] bool can_write() const { return can_write_; }

  /// A compare-and-swap on `home` got no answer. It may yet land, so `cell` stays out of the
  /// sweeper's reach until that node has dropped the connection.
  void hold_in_doubt(unsigned home, Cell cell);

  // succession.cc: in a store with etcd, a node's role can pass to another.

  /// An operation is waiting for a node, so news of the roles is urgent.
  void note_hold_up() { held_up_ = true; }
  /// Waits until reads of `link` can be trusted. Errors: kPeerLost.
  Task<Result<void>> await_trust(WaitGroup& fiber, NodeConnection& link);
  /// Asks every known node who holds the roles, and waits for the first answer.
  Task<> catch_up(WaitGroup& fiber);
  /// Makes one request on a connection of its own, and returns the body of the reply.
  template <class Request>
  Task<Result<std::string>> visit(std::string address, Request request);

  void flush();
  /// Enforces deadlines, recycles, and reconnects. Call it about every millisecond while busy.
  void tick();
  /// Whether `tick` has anything to do soon.
  [[nodiscard]] bool restless() const;
  [[nodiscard]] bool holds_nothing() const;
  void return_leases();
  /// Tells each node that is owed nothing that it need not sweep.
  void say_goodbye(WaitGroup& fiber);
  void close_all();

  void add_network_counts(ClientStatistics& statistics) const;

 private:
  struct Peer {
    NodeConnection* link = nullptr;
    std::string address;
    std::uint64_t since = 0;  ///< The epoch in which the node at that address took the role.
    bool dialling = false;
    std::optional<Error> failure;
    Time failed_at{};
    bool unsettled = false;  ///< The node still guards the leases of an earlier link.
    bool in_doubt = false;
    std::vector<Cell> doubtful_cells;
  };

  /// A link to a node that has been replaced, which stays open briefly for the replies that are
  /// due.
  struct RetiringLink {
    NodeConnection* link;
    Pin pin;
    Time until;
  };

  Task<> connect(unsigned node);
  Task<Result<NodeConnection*>> join(WaitGroup& fiber, unsigned node);
  Task<Result<NodeConnection*>> open_link(WaitGroup& fiber, std::string address);
  template <class Request>
  Task<Result<NodeInfo>> greet(WaitGroup& fiber, NodeConnection& link, unsigned node,
                               Request request);
  void resolve_doubts(Peer& peer);
  void drop_closed_links();
  void survey();

  [[nodiscard]] std::optional<Error> mismatch(const Description& description, unsigned node);
  void watch_succession(Time now);
  void enquire(bool behind);
  void follow_shard_map();
  void close_retired_links(Time now);
  Task<> renew_trust(NodeConnection& link);
  Task<> consult(std::string address);

  Context& context_;
  std::vector<std::unique_ptr<NodeConnection>> links_;
  std::vector<Peer> peers_;
  NodeConnection* local_ = nullptr;
  bool can_write_ = true;
  Time idle_check_at_{};
  ClientStatistics dropped_counts_;

  std::int64_t revision_ = -1;       ///< Of the shard map that `peers_` follows.
  std::int64_t heard_revision_ = 0;  ///< The latest that any node has mentioned.
  unsigned reaching_ = 0;            ///< Operations that wait for a connection.
  bool held_up_ = false;             ///< One has been held up otherwise since the last enquiry.
  Time enquired_at_{};
  std::size_t enquiries_ = 0;
  unsigned open_consultations_ = 0;
  std::uint64_t shard_maps_heard_ = 0;
  std::vector<RetiringLink> retiring_;
};

template <class Request>
Task<Result<std::string>> Cluster::visit(std::string address, Request request) {
  if (address.empty()) co_return fail(vacant_role());
  WaitGroup fiber(context_.scheduler, context_.deadline());
  const Result<NodeConnection*> opened = co_await open_link(fiber, std::move(address));
  if (!opened) {
    co_return fail(Errc::kPeerLost, "unavailable: " + std::string(opened.error().message()));
  }
  NodeConnection& link = **opened;
  const Pin pin = link.pin();
  std::string body;
  const Sink sink{.text = &body, .limit = kMiB};
  PendingCall<Request> call;
  call.sink = &sink;
  link.post_call(fiber, call, request);
  const bool answered = co_await fiber.wait();
  link.close(Error(Errc::kClosed, "the client has its answer"));
  if (!answered) co_return fail(Errc::kTimeout, "unavailable: it does not answer");
  if (call.error) co_return fail(*call.error);
  co_return body;
}

}  // namespace nessie::internal
