#pragma once

#include <memory>
#include <optional>
#include <set>
#include <unordered_map>

#include "format/rules.h"
#include "replication/departure.h"
#include "replication/follower/replica_store.h"
#include "replication/home/replicated_shard.h"

namespace nessie::internal {

inline Error out_of_touch() {
  return {Errc::kPeerLost, "the node has lost touch with etcd; check that etcd is running"};
}

/// A node from when it joins a store with etcd, as a spare, until it is put out of the one role
/// that it gets. It answers its callers, and hands their requests to that role's parts.
class Life {
 public:
  /// `region` is untouched, and as `facts` describes it. Others reach the node at `address`.
  Life(rocketnet::Worker& worker, const NodeOptions& options, Membership& membership,
       rocketnet::Region region, const NodeInfo& facts, std::string address);
  Life(const Life&) = delete;
  Life& operator=(const Life&) = delete;
  ~Life();

  void accept(rocketnet::Connection connection);
  /// Takes the membership's latest standing. Returns false if that is the end of this life.
  [[nodiscard]] bool follow_standing();
  /// Does all that can be done without waiting, and returns when to call it again at the latest.
  Time step();

  /// Starts to leave the store, unless it has done so. Never call it from a worker's handler.
  Departure& depart();
  /// As `Server::drain`.
  [[nodiscard]] Result<void> drain_progress() const {
    return departure_ ? departure_->progress() : fail(asking_the_others());
  }

  [[nodiscard]] NodeStatus status();
  /// As `Node`'s.
  [[nodiscard]] Result<void> check_health() const;
  [[nodiscard]] Result<void> check_ready() const;

 private:
  class Caller;

  void take_role(unsigned role);
  /// Checks on the other members, and tells the membership of this one.
  void tick(Time now);
  [[nodiscard]] Member self() const;
  [[nodiscard]] bool cut_off() const;
  void note_heartbeat(const Heartbeat& heartbeat);
  void answer_probe(const Responder& responder, const ProbeRequest& probe);
  [[nodiscard]] Result<std::string> answer_successor(const Envelope& from,
                                                     const HandOverRequest& request, Bytes body);
  void answer_status(Responder responder);
  Task<> count_keys();
  void receive(Caller& caller, const RpcMessage& message);
  void receive_from_node(Caller& caller, const Responder& responder, const RpcMessage& message);
  [[nodiscard]] Result<void> check_addressee(const Envelope& from);
  [[nodiscard]] Result<std::string> answer_node(const Envelope& from, const RpcMessage& message);

  [[nodiscard]] Result<std::string> describe(Caller* joiner, std::uint32_t protocol_version);
  [[nodiscard]] ShardMap shard_map() const;
  void grant_trust(const Responder& responder);
  void amend(Responder responder, const AmendRequest& request);

  NodeContext site_;
  rocketnet::Region region_;  ///< Until it has a role.
  NodeInfo facts_;
  const std::string address_;
  Peers peers_{site_};
  std::set<MemberId> probers_;  ///< The members that have reached this one.
  Time ticked_at_ = site_.worker.now();
  /// For clients, and not for other nodes.
  CallerBudgets budgets_{site_.worker, site_.options.memory_bytes, memory_full()};
  std::unordered_map<Caller*, std::unique_ptr<Caller>> callers_;
  std::vector<Caller*> closed_;
  std::size_t sessions_ = 0;
  std::optional<ReplicaStore> replica_store_;
  std::optional<ReplicatedShard> shard_;
  std::optional<Departure> departure_;
  std::vector<Responder> awaiting_count_;  ///< They have asked for the status.
  bool counting_ = false;

  /// Whom the membership's thread is working for. Its answers hold this only weakly.
  std::shared_ptr<std::unordered_map<std::uint64_t, Responder>> amenders_ =
      std::make_shared<std::unordered_map<std::uint64_t, Responder>>();
  std::uint64_t amendments_ = 0;
};

}  // namespace nessie::internal
