#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "client/engine.h"
#include "direct/lease_owners.h"
#include "direct/store.h"

namespace nessie::internal {

/// Answers the messages of a node's callers.
class Service {
 public:
  /// What the node does on hearing certain messages. These run inside the worker's handlers.
  struct Hooks {
    std::function<void(unsigned, bool urgent, std::function<void(Result<void>)>)> make_room;
    std::function<void(std::function<void(const NodeStatistics&)>)> measure;
    std::function<void()> joined;
    std::function<void()> orphaned;
    std::function<void()> leaked;
  };

  /// `engine` runs the operations that clients ask for.
  Service(Store& store, LeaseOwners& lease_owners, Engine& engine, Hooks hooks);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service();

  void accept(rocketnet::Connection connection);

  /// Starts the operations that have arrived.
  void dispatch();
  /// Sends the replies that are ready.
  void flush();
  [[nodiscard]] bool has_work() const {
    return !backlog_.empty() && engine_.open() < Engine::kMaxOpen;
  }

  /// Asks every session to return its leases.
  void recall_leases();
  /// Tells every session, and those that join later, to place no more values here.
  void announce_closing();
  /// From now on, other nodes' probes hear that this one has been asked to stop.
  void note_stopping() { stopping_ = true; }
  /// Whether the session can still reach this node's memory.
  [[nodiscard]] bool is_connected(std::uint64_t session) const {
    return sessions_.contains(session) || lease_owners_.may_write(session);
  }

 private:
  class Caller;
  struct Buffer;
  struct Exchange;

  void receive(Caller& caller, const RpcMessage& message);
  /// Null if the caller has too many open, and has been closed.
  [[nodiscard]] Exchange* begin_exchange(Caller& caller, const RpcMessage& message);
  void answer(Exchange& exchange, const RpcMessage& message);
  void describe(Exchange& exchange, std::uint32_t protocol_version, const JoinRequest* join);
  [[nodiscard]] Result<void> admit(Caller& caller, const JoinRequest& request, NodeInfo& facts);
  void operate(Exchange& exchange, const OperateRequest& message, Bytes key, Bytes value);
  void report(Exchange& exchange);
  template <class Reply = NoFields>
  void reply(Exchange& exchange, const Result<Bytes>& outcome, const Reply& fields = {});
  void clear(Buffer& buffer, Account& account);
  void recycle(Exchange& exchange);
  void activate(Caller& caller);
  void depart(Caller& caller);

  Store& store_;
  LeaseOwners& lease_owners_;
  Engine& engine_;
  Hooks hooks_;
  CallerBudgets budgets_;
  std::size_t kept_bytes_ = 0;  ///< The capacity that buffers have kept for their next use.
  std::vector<std::unique_ptr<Exchange>> exchanges_;
  std::vector<Exchange*> spare_;
  Queue<Exchange*> backlog_;
  std::unordered_map<const Caller*, std::unique_ptr<Caller>> callers_;
  std::unordered_map<std::uint64_t, Caller*> sessions_;
  std::vector<Caller*> active_;
  bool closing_ = false;
  bool stopping_ = false;
};

}  // namespace nessie::internal
