#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <unordered_map>

#include "replication/follower/replica_store.h"
#include "replication/home/replicated_shard.h"
#include "replication/member/data_directory.h"
#include "replication/member/departure.h"
#include "shard/store_member.h"

namespace nessie::internal {

inline Error out_of_touch() {
  return {Errc::kPeerLost, "the node has lost touch with etcd; check that etcd is running"};
}

/// The untouched memory of a shard that a node may come to own.
struct ShardRegion {
  rocketnet::Region region;
  NodeInfo info;
  rocketnet::Listener local_listener{};  ///< For the clients on its host, if it meets them so.
};

/// What stays the same for a node from one generation of its store to the next.
struct NodeSetup {
  rocketnet::Worker& worker;
  const NodeOptions& options;
  std::string address;  ///< At which others reach it.
  NodeInfo info;        ///< What it tells callers while it has no shard.
  DataDirectory* directory = nullptr;
  TestHooks hooks{};
};

/// A node's part in one generation of a store with etcd, from when it is a spare until it is put
/// out of the one role that it gets. It passes the other nodes' messages to that role's parts in
/// their coding group.
class ClusterMember final : public StoreMember {
 public:
  /// `setup` and `membership` must outlive it. `regions` has one for each coding group, or none if
  /// it can get no data role.
  ClusterMember(const NodeSetup& setup, Membership& membership, std::vector<ShardRegion> regions);
  ~ClusterMember() override;

  /// Takes the membership's latest view. Returns false if the member has to be discarded.
  [[nodiscard]] bool follow_view();

  /// Those that it has not used.
  [[nodiscard]] std::vector<ShardRegion> take_regions();
  [[nodiscard]] std::deque<ReplicatedShard>& homes() { return shards_; }
  /// Whether it has its role, and each of its shards has all its followers.
  [[nodiscard]] bool formed() const;
  /// Errors: why it cannot write to its data directory now.
  [[nodiscard]] Result<void> disk_status() const;

  [[nodiscard]] std::vector<Shard*> shards() override;
  [[nodiscard]] Description describe(unsigned shard) override;
  [[nodiscard]] NodeStatus status() override;
  bool handle(Caller& caller, const RpcMessage& message) override;
  [[nodiscard]] bool replicates() const override { return true; }
  void advance() override;
  [[nodiscard]] Duration time_to_next_deadline() override;

  [[nodiscard]] Result<void> check_health() const override;
  [[nodiscard]] Result<void> check_ready() const override;
  [[nodiscard]] Result<void> drain() override;
  /// Lets the writes that are under way end, and finds out whether anything ends with it.
  Duration begin_stop() override;
  [[nodiscard]] bool has_stopped() const override {
    return departure_ && departure_->progress() && (!journal_ || journal_->closed());
  }
  [[nodiscard]] Result<void> stop_outcome() const override {
    return departure_ ? departure_->outcome() : Result<void>();
  }

 private:
  /// Starts to leave the store, unless it has done so. Never call it from a worker's handler.
  Departure& depart();
  void take_role(unsigned role);

  // cluster_member_disk.cc
  /// As `disk_status`, but a journal that only lacks room passes.
  [[nodiscard]] Result<void> check_disk() const;
  [[nodiscard]] Result<void> open_journal(const RoleRecord& record, RoleImage& image);
  /// Sends the acknowledgement once all that the node has taken is on its disk.
  void acknowledge(Caller& caller, const AppendAck& ack);
  void follow_journal(Time now);

  /// Checks on the other members, and tells the membership of this one.
  void tick(Time now);
  [[nodiscard]] Member self() const;
  [[nodiscard]] bool cut_off() const;
  void note_heartbeat(const Heartbeat& heartbeat);
  void answer_probe(const Responder& responder, const ProbeRequest& probe);
  [[nodiscard]] Result<std::string> answer_successor(const Envelope& from,
                                                     const HandOverRequest& request, Bytes body);
  void receive_from_node(Caller& caller, const Envelope& from, const RpcMessage& message);
  [[nodiscard]] Result<void> check_addressee(const Envelope& from);
  [[nodiscard]] Result<std::string> answer_node(const Envelope& from, const RpcMessage& message);

  [[nodiscard]] ShardMap shard_map() const;
  void grant_read_lease(const Caller& caller, const Responder& responder);
  void amend(Responder responder, const AmendRequest& request);

  struct OwedAck {
    std::uint64_t record = 0;  ///< Of the journal.
    Caller* caller = nullptr;
    Pin pin{};
    AppendAck ack{};
  };

  const NodeSetup& setup_;
  const std::string& address_ = setup_.address;
  NodeContext context_;
  std::vector<ShardRegion> regions_;  ///< The memory goes to the shards, and the listeners stay.
  std::unique_ptr<NodeJournal> journal_;
  Result<void> journal_opened_;
  std::uint64_t term_record_ = 0;  ///< The one in the journal that begins this term.
  bool registering_disk_ = false;
  Queue<OwedAck> owed_acks_;
  Peers peers_{context_};
  std::set<MemberId> probers_;  ///< The members that have reached this one.
  Time ticked_at_ = context_.worker.now();
  std::deque<ReplicaStore> replica_stores_;  ///< By group, once it has a role.
  std::deque<ReplicatedShard> shards_;       ///< The same, if that is a data role.
  std::optional<Departure> departure_;
  bool draining_ = false;
  bool ending_ = false;
  Time advance_at_{};

  /// By ticket. The membership's callbacks may outlast the callers, so they do not hold these.
  std::unordered_map<std::uint64_t, Responder> awaiting_change_;
  std::uint64_t last_ticket_ = 0;
};

}  // namespace nessie::internal
