#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "shard/store_member.h"

namespace nessie::internal {

/// The RPC service of one of a node's workers. It owns the callers' connections, checks their
/// rights, answers the requests that every node has in common, and passes the others to the
/// caller's shard or to its `StoreMember`. Only its worker's thread uses it.
class NodeService {
 public:
  using Members = std::vector<std::unique_ptr<StoreMember>>;

  /// `members` are in the order of their shards. The callers' buffers are bounded so as to fit the
  /// largest value of `options.memory_bytes`.
  NodeService(rocketnet::Worker& worker, Members members, const NodeOptions& options);
  NodeService(const NodeService&) = delete;
  NodeService& operator=(const NodeService&) = delete;
  /// Ends as a crash would.
  ~NodeService();

  [[nodiscard]] const Members& members() const { return members_; }

  void accept(rocketnet::Connection connection);
  /// Visits the open callers that have joined `shard`. `visit` may close them.
  void for_each_caller(const Shard& shard, const std::function<void(Caller&)>& visit);
  /// Advances the members, and frees the callers that have closed. Never call it from a handler.
  void advance();

  /// The node's status, with the sums of this worker's shards' statistics. It has no address.
  [[nodiscard]] NodeStatus status() const;
  /// Passes that to `done` with a fresh count of its keys, now or in a later poll.
  void measure(std::function<void(NodeStatus)> done);
  /// From now on, pings are told that the node has been asked to stop.
  void note_stopping() { stopping_ = true; }

 private:
  class Channel;

  void receive(Channel& caller, const RpcMessage& message);
  template <class Request>
  void greet(Channel& caller, const Responder& responder, const Request& request);
  void join(Channel& caller, Responder responder, JoinRequest request);
  [[nodiscard]] Result<NodeInfo> admit(Channel& caller, StoreMember& member,
                                       const JoinRequest& request);
  void answer_status(Channel& caller, Responder responder);

  rocketnet::Worker& worker_;
  const bool maps_for_credentials_;
  // The members are last, so that they are destroyed while the callers that they pin still exist.
  CallerBudgets budgets_;
  std::unordered_map<const Channel*, std::unique_ptr<Channel>> callers_;
  std::vector<Channel*> closed_;
  bool stopping_ = false;
  Members members_;
};

}  // namespace nessie::internal
