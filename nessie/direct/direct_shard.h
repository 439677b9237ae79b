#pragma once

#include <memory>
#include <unordered_map>

#include "direct/compactor.h"
#include "direct/direct_participant.h"
#include "direct/operation_queue.h"
#include "direct/segment_keeper.h"
#include "direct/table_host.h"
#include "direct/usage_counter.h"
#include "transaction/joined_participant.h"
#include "transaction/transaction_manager.h"

namespace nessie::internal {

/// A shard that clients write for themselves, with compare-and-swap. The node changes it only as
/// one more client, twice over: one engine runs its callers' operations, and another does the
/// upkeep, whose allocator may use the reserve and must never wait for the compactor. Keys of
/// tables go to its `TableHost`.
class DirectShard final : public Shard {
 public:
  /// `worker` and `options` must outlive it. The engines reach the store's nodes, this one too, by
  /// `shard_map`.
  DirectShard(rocketnet::Worker& worker, ShardMemory memory,
              const std::shared_ptr<ShardMapCache>& shard_map, const NodeOptions& options,
              const TestHooks& hooks);
  ~DirectShard() override { abort(); }
  /// Closes its own connections as a crash would, and drops all work. Only destruction may follow.
  void abort();

  [[nodiscard]] Loan loan() override { return {memory_.region(), rocketnet::Access::kAll}; }
  [[nodiscard]] Result<NodeInfo> join(Caller& caller, const JoinRequest& request) override;
  void leave(Caller& caller) override;
  /// Sweeps, since what a stopped client has unlinked but not freed would stay until it wakes.
  void on_stalled(Caller& /*caller*/) override { sweeper_.audit_all(); }
  void operate(Caller& caller, Responder responder, const OperateRequest& request, Bytes key,
               Bytes value) override;
  bool handle(Caller& caller, const RpcMessage& message) override;
  /// Takes a message that neither `handle` nor the member knows, so that no other opens the tables.
  bool handle_for_tables(Caller& caller, const RpcMessage& message);
  [[nodiscard]] Result<std::string_view> table_of(MeganodeId id) override;
  void count_keys(CountCallback done) override;

  /// As `StoreMember`'s.
  void advance();
  [[nodiscard]] Duration time_to_next_deadline();

  /// Has every session place no more values here, and moves those of other nodes' keys to those
  /// nodes. Gives whether all of them have left.
  Task<bool> hand_over_values();

  [[nodiscard]] ShardMemory& memory() { return memory_; }
  [[nodiscard]] SpanProcessor& spans() { return spans_; }
  [[nodiscard]] Sweeper& sweeper() { return sweeper_; }
  [[nodiscard]] SegmentKeeper& segments() { return segments_; }
  [[nodiscard]] TableHost& tables() { return tables_; }
  [[nodiscard]] NodeStatistics statistics() const;
  /// Whether any operation that a caller asked for is running.
  [[nodiscard]] bool has_open_operations() const {
    return serving_.open() > 0 || !transactions_.drained();
  }

 private:
  struct Session;

  static Session& session_of(Caller& caller);
  /// Whether the session can still reach this shard's memory.
  [[nodiscard]] bool is_connected(std::uint64_t session) const {
    return callers_.contains(session) || lease_owners_.may_write(session);
  }
  void make_room(Caller& caller, Responder responder, const MakeRoomRequest& request);
  void recall_leases();
  [[nodiscard]] Result<Participant*> open_table_participant();

  ShardMemory memory_;
  LeaseOwners lease_owners_;
  Holds holds_;
  Engine serving_;
  Engine upkeep_;
  OperationQueue operations_{serving_};
  SpanProcessor spans_{memory_, upkeep_};
  Sweeper sweeper_;
  Compactor compactor_;
  SegmentKeeper segments_{serving_.cluster(), memory_};
  UsageCounter usage_{spans_, segments_};
  TableHost tables_;
  DirectParticipant hashed_participant_{serving_.cluster()};
  JoinedParticipant participant_{hashed_participant_, [this] { return open_table_participant(); }};
  TransactionManager transactions_;
  std::unordered_map<std::uint64_t, Caller*> callers_;  ///< By session.
  bool caller_joined_ = false;
  bool closing_ = false;
};

}  // namespace nessie::internal
