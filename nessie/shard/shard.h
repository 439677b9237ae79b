#pragma once

#include <functional>
#include <memory>

#include "protocol/description.h"

namespace nessie::internal {

class Shard;

/// A node's end of a connection from a client or another node. The `NodeService` owns it, and keeps
/// it after it has closed for as long as it is pinned.
class Caller : public RpcChannel {
 public:
  /// Whatever a shard keeps for a caller that has joined it.
  struct Session {
    Session() = default;
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;
    virtual ~Session() = default;
  };

  explicit Caller(rocketnet::Connection connection)
      : RpcChannel(std::move(connection), kNessieRpc) {}

  Shard* shard = nullptr;  ///< The one that it has joined.
  std::unique_ptr<Session> session;
};

/// A part of a store's keys, with the region that holds them. Each write policy implements it:
/// `DirectShard` and `OwnedShard`. Only its worker's thread calls it, often from a handler.
class Shard {
 public:
  using CountCallback = std::function<void(std::uint64_t keys)>;

  Shard() = default;
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;
  virtual ~Shard() = default;

  /// Grants `caller` one-sided access, sets its `shard`, and returns what it must know of the
  /// region. Errors: kPeerLost (the shard is not serving), and those of `Connection::expose`.
  [[nodiscard]] virtual Result<NodeInfo> join(Caller& caller, const JoinRequest& request) = 0;
  /// Called once when the connection of a caller that has joined closes.
  virtual void leave(Caller& caller) = 0;
  /// Called when a caller that has joined stops reading.
  virtual void on_stalled(Caller& /*caller*/) {}

  /// Runs an operation, and replies now or later. It copies `key` and `value` if it needs them.
  virtual void operate(Caller& caller, Responder responder, const OperateRequest& request,
                       Bytes key, Bytes value) = 0;
  /// Takes a message that only this write policy has. Returns false if it is no such message.
  virtual bool handle(Caller& /*caller*/, const RpcMessage& /*message*/) { return false; }

  /// Counts the keys that have not expired, in slices between other work. `done` runs now or in a
  /// later poll, unless the shard is destroyed first.
  virtual void count_keys(CountCallback done) = 0;
};

}  // namespace nessie::internal
