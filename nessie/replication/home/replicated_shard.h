#pragma once

#include <string>

#include "replication/home/loss_tracker.h"
#include "replication/home/repairer.h"
#include "shard/owned_shard.h"

namespace nessie::internal {

/// One of a data role's shards: an `OwnedShard` that is held under a lease and logs to its
/// followers. It first takes the shard over from the role's last holder, and repairs the values
/// while it serves.
class ReplicatedShard final : private Ownership {
 public:
  /// `role_peers` are those of the coding group that `info.number` is in. `image` is what the
  /// context's journal has of the shard, if there is a journal.
  ReplicatedShard(NodeContext& context, RolePeers& role_peers, rocketnet::Region region,
                  const NodeInfo& info, HomeImage image = {});

  /// Succeeds if it has taken over, and may answer at `now`. Errors: kPeerLost.
  [[nodiscard]] Result<void> check_serving(Time now) const override;
  [[nodiscard]] bool wiped() const { return loss_tracker_.wiped() != 0; }
  /// While it is stopped it refuses operations, so its keys are final once it is idle.
  void set_stopped(bool stopped) { stopping_ = stopped; }
  [[nodiscard]] bool idle() const { return shard_.log().idle(); }
  /// As `ToleranceRecord::depths`, for the keys that it has now.
  [[nodiscard]] unsigned depths() const { return loss_tracker_.held(); }
  /// Whether it does not serve yet.
  [[nodiscard]] bool recovering() const {
    return !taken_over_ || context_.worker.now() < context_.view->serve_from;
  }
  /// Whether it has had to give up on taking over.
  [[nodiscard]] bool failed() const { return failed_; }
  /// Whether its donor has unprotected keys that it has yet to fetch.
  [[nodiscard]] bool depends_on_donor();

  /// For how long a client may read the shard from `now` on.
  [[nodiscard]] Duration grant_read_lease(Time now);

  // What a `Migration` does to a shard whose keys it copies.

  static constexpr Duration kShortLease = std::chrono::milliseconds(100);
  /// The terms on which it serves meanwhile.
  struct Restrictions {
    bool throttled = false;  ///< Writes that store a value wait.
    bool short_leases = false;
    bool paused = false;  ///< It starts no transaction.
    bool frozen = false;  ///< It refuses all operations and read leases.
  };
  void restrict(const Restrictions& restrictions);
  /// No read lease that it has granted lasts beyond this.
  [[nodiscard]] Time leased_until() const { return leased_until_; }
  /// Whether no transaction concerns it.
  [[nodiscard]] bool drained();

  // What it does to one of the next generation, in replicated_shard_import.cc.

  /// Whether it has taken over, and all its followers are in sync.
  [[nodiscard]] bool formed() const;
  /// As `CopyKeysRequest`, from the data node `source`.
  [[nodiscard]] Result<std::string> import_keys(unsigned source, const CopyKeysRequest& request,
                                                Bytes body);

  /// Another home's kFetchData and kUnpin, in replicated_shard_coded_heap.cc.
  [[nodiscard]] Result<std::string> read_coded_heap(unsigned asker, const DataRequest& request,
                                                    Bytes body);
  void unpin(unsigned asker, const DataRequest& request);

  /// Its successor's kHandOver, in replicated_shard_hand_over.cc.
  [[nodiscard]] std::string list_keys(ItemId first);
  [[nodiscard]] Result<std::string> copy_values(Bytes ids, std::uint32_t start);

  [[nodiscard]] OwnedShard& shard() { return shard_; }
  [[nodiscard]] Donor& donor() { return donor_; }
  /// Advances the shard and feeds the followers. Returns when to call it again at the latest.
  Time advance(Time now);

  /// Adds its statistics, state and tallies.
  void report(NodeStatus& status);
  /// Lowers the tolerance to the number of followers that it can rely on, and notes any wipe.
  void report(SchemeStatus& row);
  void report(NodeCondition& condition) const;

 private:
  Task<> begin();
  [[nodiscard]] Error why_not_serving() const;
  /// Gives false if the key has to wait.
  [[nodiscard]] Result<bool> import_key(const CopiedKey& copied, Bytes key, Bytes value);

  [[nodiscard]] Result<Scheme> choose_scheme(std::optional<Scheme> requested) const override;
  [[nodiscard]] bool admits(unsigned depth) override {
    return loss_tracker_.admits(depth) && !restrictions_.throttled;
  }
  [[nodiscard]] bool may_have_lost(std::uint64_t hash) const override {
    return loss_tracker_.may_have_lost(hash);
  }
  /// The keys of a later generation come from homes that may have had one.
  [[nodiscard]] bool had_predecessor() const override {
    return context_.config().roles[context_.role].inherited || context_.config().generation != 0;
  }
  void note_erased(std::uint64_t hash) override { loss_tracker_.note_erased(hash); }
  void restore_first(ItemId id) override { repairer_.want(id); }

  NodeContext& context_;
  OwnedShard shard_;
  HashIndex& index_ = shard_.index();
  std::unique_ptr<HomeDisk> disk_;
  Replicator replicator_;
  LossTracker loss_tracker_;
  Donor donor_;
  Repairer repairer_;
  bool taken_over_ = false;
  bool failed_ = false;
  bool stopping_ = false;
  Restrictions restrictions_;
  Time leased_until_{};
  std::optional<Time> short_of_room_since_;     ///< For a key that is imported.
  std::map<unsigned, std::uint64_t> imported_;  ///< The last `CopyKeysRequest` of each source.
};

}  // namespace nessie::internal
