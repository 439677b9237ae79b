#pragma once

#include <string>
#include <vector>

#include "client/engine.h"
#include "shard/coverage.h"
#include "shard/meganodes.h"
#include "shard/owned_participant.h"
#include "shard/range_lister.h"
#include "shard/reclaimer.h"
#include "shard/shard.h"
#include "transaction/transaction_manager.h"

namespace nessie::internal {

/// A shard that only its node writes. Each write goes through the `MutationLog`, so it can be
/// replicated before any reader sees it. Clients still read one-sidedly. Use it from one thread.
class OwnedShard final : public Shard {
 public:
  /// `scheduler` and `ownership` must outlive it, and the scheduler's tasks must be cancelled
  /// first. `region` is untouched, and as `info` describes it. `seed` decides the versions.
  OwnedShard(Scheduler& scheduler, Ownership& ownership, rocketnet::Region region,
             const NodeInfo& info, const StoreShape& store, std::uint64_t seed);
  ~OwnedShard() override;

  /// Says how to reach the other shards, which a transaction that spans them needs. `worker` and
  /// `options` must outlive it. `shard_map` is called when the first such transaction comes.
  void set_peers(rocketnet::Worker& worker, const NodeOptions& options,
                 std::function<std::shared_ptr<ShardMapCache>()> shard_map);

  [[nodiscard]] Loan loan() override { return {index_.region(), rocketnet::Access::kRead}; }
  [[nodiscard]] Result<NodeInfo> join(Caller& caller, const JoinRequest& request) override;
  void leave(Caller& caller) override;
  void operate(Caller& caller, Responder responder, const OperateRequest& message, Bytes key,
               Bytes value) override;
  bool handle(Caller& caller, const RpcMessage& message) override;
  [[nodiscard]] Result<std::string_view> table_of(MeganodeId id) override;
  void count_keys(CountCallback done) override;

  /// Commits, recycles cells, and retries the waiting operations, at once if `unblocked` says that
  /// they may get further. Returns when to call it again at the latest.
  Time advance(Time now, bool unblocked = false);

  [[nodiscard]] HashIndex& index() { return index_; }
  [[nodiscard]] const HashIndex& index() const { return index_; }
  [[nodiscard]] MutationLog& log() { return log_; }
  [[nodiscard]] const MutationLog& log() const { return log_; }
  [[nodiscard]] OwnedParticipant& participant() { return participant_; }
  [[nodiscard]] TransactionManager& transactions() { return transactions_; }
  [[nodiscard]] Reclaimer& reclaimer() { return reclaimer_; }

 private:
  struct Request {
    Responder responder;
    OperateRequest message;
    std::string_view key;
    Bytes value;
    Time arrived;
    ItemId victim = kNoItem;  ///< The item that was evicted to give it a slot.
    bool covered = false;     ///< It is for a table's key, whose meganode has been checked.
    // One of many that a task makes has these in place of a responder.
    CommitWaiter* waiter = nullptr;
    std::optional<Error>* refusal = nullptr;
  };
  /// A request that has to wait, with a copy of its key and value.
  struct WaitingRequest {
    Request request;
    std::vector<std::byte> storage;
  };
  enum class Progress : std::uint8_t { kDone, kWait };

  static Progress refuse(const Request& request, const Error& error);
  /// Reads the clock anew, as every check of a lease or start of a grace period must.
  Time read_clock();
  void retry_waiting(Time now);
  /// After this a request is refused with `kept_waiting`.
  [[nodiscard]] Duration longest_wait() const;
  static Error kept_waiting();
  [[nodiscard]] OwnedParticipant::Room room_for_transactions();
  [[nodiscard]] Cluster& peers();
  Task<> recover_transactions();
  Time advance_transactions(Time now);

  // owned_shard_operations.cc
  Progress attempt(Request& request, Time now);
  Progress read(const Request& request, ItemId id, std::uint64_t hash);
  Progress write(Request& request, ItemId id, std::uint64_t hash);
  [[nodiscard]] Result<Mutation> prepare(Write write, const Item* present);
  Progress store(Request& request, ItemId id, std::uint64_t hash, const Mutation& mutation);
  void log_change(Request& request, ItemId id, std::optional<CellAddress> place,
                  const Outcome& outcome);

  // owned_shard_tables.cc
  Progress attempt_in_table(Request& request);
  bool handle_table_request(Caller& caller, const RpcMessage& message);
  template <class Message>
  Task<> serve_in_task(Caller& caller, Responder responder, Message message, Bytes body);
  Task<> serve(const Responder& responder, const RangeRequest& message, std::string_view body);
  Task<> serve(const Responder& responder, const EraseRangeRequest& message, std::string_view body);
  Task<> serve(const Responder& responder, const LoadRequest& message, std::string_view body);
  Progress attempt_range(const Responder& responder, const RangeRequest& message,
                         std::string_view body);
  /// Gives false if the caller has to wait. Without a meganode, it checks only that it serves.
  [[nodiscard]] Result<bool> check_range(std::optional<MeganodeId> id,
                                         const std::optional<Bounds>& bounds);
  /// Tries again a request that had to wait, until it is done or has waited too long.
  Task<> retry(Request& request);
  /// Waits for a chance of progress. Gives false if a request from `arrived` has waited too long.
  Task<bool> wait_for_progress(Time arrived);

  // owned_shard_eviction.cc
  [[nodiscard]] Reclaimer::Owner owner_for_reclaimer();
  Progress make_room(const Request& request, unsigned class_number);
  Progress make_slot(Request& request, std::uint64_t hash);
  bool discard(ItemId id, std::uint64_t& count);
  Task<> expire_for_ever();
  Task<> serve_counts();
  Task<std::uint64_t> count_unexpired();

  Scheduler& scheduler_;
  Ownership& ownership_;
  Random random_;
  HashIndex index_;
  MutationLog log_{index_};
  OwnedParticipant participant_{scheduler_, ownership_, index_, log_, room_for_transactions()};
  std::function<std::unique_ptr<Engine>()> connect_to_peers_;
  std::unique_ptr<Engine> peers_;
  TransactionManager transactions_;
  Reclaimer reclaimer_;
  Meganodes meganodes_;
  std::optional<Task<>> recovery_;
  std::string digits_;  ///< The value of the increment that is being prepared.

  std::vector<CountCallback> awaiting_count_;
  bool counting_ = false;

  std::vector<WaitingRequest> waiting_;
  std::size_t waiting_bytes_ = 0;
  unsigned table_requests_ = 0;  ///< Those that tasks serve.
  RangeLister lister_{index_, ownership_};
  Time retry_at_{};
  Time shrink_at_{};
};

}  // namespace nessie::internal
