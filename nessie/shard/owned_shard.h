#pragma once

#include <string>
#include <vector>

#include "replication/home/loss_tracker.h"
#include "replication/home/repairer.h"

namespace nessie::internal {

/// The data role: takes a shard over, and then runs the operations on its keys.
class OwnedShard {
 public:
  OwnedShard(NodeContext& site, Lines& lines, rocketnet::Region region, const NodeInfo& facts);

  /// Whether it has taken over, and may answer now.
  [[nodiscard]] bool serving(Time now) const {
    return taken_over_ && !stopping_ && site_.standing->may_serve(now);
  }
  [[nodiscard]] Error why_not_serving() const;
  [[nodiscard]] bool wiped() const { return loss_tracker_.wiped() != 0; }
  /// While it is stopped it refuses operations, so its keys are final once it is idle.
  void set_stopped(bool stopped) { stopping_ = stopped; }
  [[nodiscard]] bool idle() const { return writer_.idle(); }
  /// Whether it does not serve yet.
  [[nodiscard]] bool recovering() const {
    return !taken_over_ || Clock::now() < site_.standing->serve_from;
  }
  /// Whether it has had to give up on taking over.
  [[nodiscard]] bool failed() const { return failed_; }
  /// Whether its donor has unprotected keys that it has yet to fetch.
  [[nodiscard]] bool depends_on_donor();

  /// A kOperate. If it has to wait, it is copied.
  void operate(Responder responder, const Message& message, Bytes key, Bytes value);
  /// Another home's kFetchData and kUnpin, in lending.cc.
  [[nodiscard]] Result<std::string> lend(unsigned responder, Bytes body);
  void unpin(unsigned responder, Bytes body);

  /// Its successor's kHandOver, in donation.cc.
  [[nodiscard]] std::string list_keys(ItemId first);
  [[nodiscard]] Result<std::string> copy_values(Bytes ids, std::uint32_t start);

  [[nodiscard]] Donor& donor() { return donor_; }
  /// After the site's fibers have run: commits, goes on with what was waiting, and feeds the
  /// followers. Returns when to call it again at the latest.
  Time advance(Time now);

  [[nodiscard]] HashIndex& table() { return table_; }
  /// Adds its statistics, state and tallies.
  void report(NodeStatus& status);
  void report(NodeCondition& condition) const;
  /// Counts its keys in slices, leaving out those that have expired. In room.cc.
  Task<std::uint64_t> count_unexpired();

 private:
  struct Request {
    Responder responder;
    Message message;
    std::string_view key;
    Bytes value;
    Time arrived;
    ItemId victim = kNoItem;  ///< Evicted to give it a slot.
  };
  struct Parked {
    Request request;
    std::vector<std::byte> storage;
  };
  /// What a write is to leave.
  struct Draft {
    Outcome outcome;
    Bytes value;
    std::string digits;
  };
  enum class Turn : std::uint8_t { kDone, kWait };

  static Turn refuse(const Request& request, const Error& error);
  Task<> begin();
  Task<> release_donor();
  void retry_parked(Time now);

  // operations.cc
  Turn attempt(Request& request, Time now);
  Turn read(const Request& request, ItemId id, std::uint64_t hash);
  Turn write(Request& request, ItemId id, std::uint64_t hash, Time now);
  [[nodiscard]] Result<Scheme> choose_scheme(const Message& message,
                                             const EntryHeader* source) const;
  [[nodiscard]] Result<void> draft(const Request& request, const Item* source, Draft& draft);
  Turn store(Request& request, ItemId id, std::uint64_t hash, const Draft& draft, Time now);

  // room.cc
  Turn make_room(const Request& request, unsigned class_number, Time now);
  Turn make_slot(Request& request, std::uint64_t hash);
  void evict(std::uint32_t blocks);
  bool discard(ItemId id, std::uint64_t& count);
  Task<> expire_for_ever();

  NodeContext& site_;
  HashIndex table_;
  Replicator replicator_;
  LossTracker loss_tracker_;
  MutationLog writer_;
  Donor donor_;
  Repairer repairer_;
  Random random_{entropy()};
  bool taken_over_ = false;
  bool failed_ = false;
  bool stopping_ = false;

  std::vector<Parked> parked_;
  std::size_t parked_bytes_ = 0;
  Time retry_at_{};
  Time make_room_at_{};
  std::uint32_t hand_ = 0;  ///< Where eviction goes on.
};

}  // namespace nessie::internal
