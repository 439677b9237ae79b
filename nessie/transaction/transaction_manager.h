#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "client/cluster.h"
#include "transaction/dump_tracker.h"
#include "transaction/participant.h"

namespace nessie::internal {

/// The ids of the latest transactions that ended in some way.
class RecentIds {
 public:
  void add(std::uint64_t id) {
    if (in_order_.size() == kMaxIds) ids_.erase(in_order_.pop());
    ids_.insert(id);
    in_order_.push(id);
  }
  [[nodiscard]] bool contains(std::uint64_t id) const { return ids_.contains(id); }

 private:
  static constexpr std::size_t kMaxIds = 65536;

  std::unordered_set<std::uint64_t> ids_;
  Queue<std::uint64_t> in_order_;
};

/// One shard's side of transactions, under either write policy: it coordinates those that clients
/// send to it, and takes part in those of other homes. docs/transactions-internals.md has the
/// protocol. Only the shard's thread uses it.
class TransactionManager {
 public:
  struct Place {
    std::uint64_t store_id = 0;
    unsigned shards = 1;
    unsigned shard = 0;
  };

  /// `scheduler` and `participant` must outlive it. `peers` gives the connections to the other
  /// shards, when the first transaction needs them; they must be closed before this is destroyed.
  TransactionManager(Scheduler& scheduler, Participant& participant, Place place,
                     std::function<Cluster&()> peers, std::uint64_t seed);

  /// Returns false if the message is not about transactions.
  bool handle(RpcChannel& caller, const RpcMessage& message);
  void leave(const RpcChannel& caller) { dumps_.end(caller); }
  /// Starts on the requests that have arrived. Never call it from one of the worker's handlers.
  void advance();
  [[nodiscard]] bool has_arrivals() const { return !arrivals_.empty(); }

  /// Takes over the transactions of an earlier home, given the values of its records. It ends once
  /// their keys are held, and the shard must not serve before. Errors: kProtocol.
  Task<Result<void>> recover(std::vector<std::string> records);

  /// While it is paused, it refuses new transactions with kPeerLost.
  void set_paused(bool paused) { paused_ = paused; }
  /// Whether no key is held, and no record is left.
  [[nodiscard]] bool drained() const;

  /// Makes one request of a shard's home. Errors: the home's, kPeerLost.
  template <class Request>
  Task<Result<typename Request::Reply>> call(unsigned shard, Request request, Duration timeout,
                                             std::string_view body = {},
                                             std::string* reply_body = nullptr,
                                             std::string_view key = {});
  /// Whether the shard's node has died, and with it all that it knew.
  [[nodiscard]] bool is_gone(unsigned shard);

 private:
  /// A `TransactRequest`, or with `prepare` a `PrepareRequest`.
  struct Arrival {
    Responder responder;
    std::optional<PrepareRequest> prepare;
    std::string body;
    std::optional<Rights> rights;  ///< The client's, unless it is the root.
    std::string_view peer;         ///< The responder keeps it.
  };
  /// A part, with what is known of its transaction's outcome.
  struct OpenPart : Part {
    Verdict verdict = Verdict::kUndecided;
    bool writes = false;  ///< Some shard's steps do.
    /// Raised whenever it tells another home that it has not committed. See `InquireRequest`.
    unsigned fences = 0;
    Responder decider;
  };
  /// The steps of another shard.
  struct Share {
    unsigned shard = 0;
    std::string steps;
    Duration patience{};
  };

  [[nodiscard]] unsigned shard_of(std::string_view key) const;
  void spawn(Task<> task);
  Time now();
  Task<> pause(Duration delay, const void* topic = nullptr);
  Task<> serve(Arrival arrival);
  Task<Result<void>> commit(Part& part);
  Task<> answer_dump(RpcChannel& caller, Responder responder, DumpRequest::Phase phase);

  // transaction_manager_coordinator.cc
  Task<> coordinate(OpenPart& part, const Responder& responder);
  [[nodiscard]] Result<std::vector<Share>> divide(OpenPart& part);
  Task<Result<void>> prepare_all(OpenPart& part, std::span<const Share> shares);
  Task<> finish_across_shards(OpenPart& part, const Responder& responder);
  Task<bool> tell_all(TransactionHead head, bool commit, bool insist);
  Task<bool> tell(unsigned shard, DecideRequest request, bool insist);
  Task<> repeat_decision(TransactionHead head);

  // transaction_manager_participant.cc
  Task<> take_part(OpenPart& part, const Responder& responder);
  Task<> await_outcome(OpenPart& part);
  Task<> resume(std::unique_ptr<OpenPart> part);
  Task<Verdict> inquire(OpenPart& part);
  void answer_decision(Responder responder, const DecideRequest& request);
  [[nodiscard]] Verdict answer_inquiry(std::uint64_t id);

  Scheduler& scheduler_;
  Participant& participant_;
  const Place place_;
  const std::function<Cluster&()> peers_;
  Random random_;
  DumpTracker dumps_;
  bool paused_ = false;

  Queue<Arrival> arrivals_;
  std::size_t open_requests_ = 0;
  std::size_t open_bytes_ = 0;
  unsigned coordinating_ = 0;  ///< Transactions that write, once no dump keeps them waiting.
  std::unordered_map<std::uint64_t, OpenPart*> parts_;  ///< Those that span shards, by id.
  std::unordered_set<std::uint64_t> decisions_;  ///< Commits that others have yet to hear of.
  /// The latest commits, for when a coordinator is lost along with its decision.
  RecentIds committed_;
  RecentIds aborted_;  ///< By this shard as coordinator, which is final.
  std::vector<Task<>> tasks_;
};

template <class Request>
Task<Result<typename Request::Reply>> TransactionManager::call(unsigned shard, Request request,
                                                               Duration timeout,
                                                               std::string_view body,
                                                               std::string* reply_body,
                                                               std::string_view key) {
  Cluster& cluster = peers_();
  Scheduler& scheduler = cluster.context().scheduler;
  scheduler.time_passed();
  WaitGroup group(scheduler, scheduler.now() + timeout);
  const Result<NodeConnection*> link = co_await cluster.reach(group, shard);
  if (!link) {
    cluster.note_waiting();
    co_return fail(link.error());
  }
  const Pin pin = (*link)->pin();
  const Sink sink{.text = reply_body, .limit = 2 * kMaxTransactionBytes};
  PendingCall<Request> pending;
  if (reply_body != nullptr) pending.sink = &sink;
  (*link)->read_lease.used = true;  // Renewing that is how a replaced node is noticed.
  (*link)->post_call(group, pending, request, bytes_of(key), bytes_of(body));
  const bool answered = co_await group.wait();
  if (!answered) {
    co_return fail(Errc::kPeerLost, "unavailable: another node of the transaction does not answer");
  }
  if (pending.error) co_return fail(*pending.error);
  co_return pending.reply;
}

}  // namespace nessie::internal
