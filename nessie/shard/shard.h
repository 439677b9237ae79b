#pragma once

#include <functional>
#include <memory>

#include "format/table_key.h"
#include "protocol/description.h"
#include "protocol/rights.h"

namespace nessie::internal {

class Shard;

/// A shard's memory, and the access that its write policy gives a caller who may do everything.
struct Loan {
  rocketnet::Region region;
  rocketnet::Access access = rocketnet::Access::kNone;
};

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
      : RpcChannel(std::move(connection), kNessieRpc),
        rights(RpcChannel::connection().peer_rights()) {}

  /// Exposes as much of `loan` as is `lendable`. If that is nothing, the result has no access.
  /// Errors: those of `Connection::expose`.
  [[nodiscard]] Result<rocketnet::RemoteRegion> lend(const Loan& loan) {
    if (lendable == rocketnet::Access::kNone) return rocketnet::RemoteRegion();
    return connection().expose(loan.region, loan.access & lendable);
  }

  const Rights rights;
  rocketnet::Access lendable = rocketnet::Access::kNone;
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

  [[nodiscard]] virtual Loan loan() = 0;
  /// Lends `caller` what it may have, sets its `shard`, and returns what it must know of the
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
  /// The name of a meganode's table, which lasts until the shard next works.
  /// Errors: `meganode_moved()`, kLost, kPeerLost (ask again).
  [[nodiscard]] virtual Result<std::string_view> table_of(MeganodeId id) = 0;

  /// Counts the keys that have not expired, in slices between other work. `done` runs now or in a
  /// later poll, unless the shard is destroyed first.
  virtual void count_keys(CountCallback done) = 0;
};

}  // namespace nessie::internal
