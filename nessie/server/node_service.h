#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "shard/store_member.h"

namespace nessie::internal {

/// The RPC service of a node. It owns the callers' connections, answers the requests that every
/// node has in common, and passes the others to the caller's shard or to the `StoreMember`.
/// Only its worker's thread uses it.
class NodeService {
 public:
  /// The callers' buffers are bounded so as to fit the largest value of `memory_bytes`.
  NodeService(rocketnet::Worker& worker, std::unique_ptr<StoreMember> member,
              std::size_t memory_bytes);
  NodeService(const NodeService&) = delete;
  NodeService& operator=(const NodeService&) = delete;
  /// Ends as a crash would.
  ~NodeService();

  [[nodiscard]] StoreMember& member() { return *member_; }

  void accept(rocketnet::Connection connection);
  /// Advances the member, and frees the callers that have closed. Never call it from a handler.
  void advance();

  /// Passes the node's status to `done` with a fresh count of its keys, now or in a later poll.
  void measure(std::function<void(NodeStatus)> done);
  /// From now on, pings are told that the node has been asked to stop.
  void note_stopping() { stopping_ = true; }

 private:
  class Channel;

  void receive(Channel& caller, const RpcMessage& message);
  void greet(Channel& caller, const Responder& responder, std::uint32_t protocol_version,
             const JoinRequest* join);
  [[nodiscard]] Result<NodeInfo> admit(Channel& caller, const JoinRequest& request);
  void answer_status(Channel& caller, Responder responder);

  // The member is last, so that it is destroyed while the callers that it has pinned still exist.
  CallerBudgets budgets_;
  std::unordered_map<const Channel*, std::unique_ptr<Channel>> callers_;
  std::vector<Channel*> closed_;
  bool stopping_ = false;
  std::unique_ptr<StoreMember> member_;
};

}  // namespace nessie::internal
