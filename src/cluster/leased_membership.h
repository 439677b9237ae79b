#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "cluster/configuration.h"
#include "cluster/coordination_store.h"
#include "rocketnet/events.h"
#include "rocketnet/worker.h"

namespace rocketnet::cluster {

/// What a member's last read of the configuration entitles it to. The times are its worker's.
struct RoleLease {
  std::int64_t revision = 0;  ///< Of the configuration. It rises with every change.
  std::optional<unsigned> role;
  /// It held a role and lost it, so all that it holds is stale. This is final: discard the data
  /// and the membership, and join again.
  bool deposed = false;
  /// Until then an earlier holder of the role, or a client of it, may still answer reads.
  Clock::time_point serve_from = Clock::time_point::max();
  /// Until then no successor serves, with a margin for clock drift. It stays in the past while the
  /// store cannot be reached, and moves on when that is back, unless the member was replaced.
  Clock::time_point serve_until{};
  /// After this it has not read the store in time, whether it has a role or not.
  Clock::time_point fresh_until = Clock::time_point::max();

  [[nodiscard]] bool may_serve(Clock::time_point now) const {
    return now >= serve_from && now < serve_until;
  }
};

/// One member of a cluster whose configuration is kept in a `CoordinationStore`.
///
/// It registers a record under a lease of the store's, reads all records and the configuration ten
/// times in a lease, and changes the configuration by compare-and-swap. A derived class says what
/// those hold, and when a role is to change hands.
///
/// The store's lease only says whom to suspect, since etcd stretches leases when it elects a leader
/// and ends one early if it is told to. Safety rests on the reads: each one that shows a member in
/// its role lets it serve for half a lease from when it asked, and a successor waits that long
/// after it has seen itself in the role.
///
/// It has no thread. It belongs to its worker, inside whose `poll` all hooks and callbacks run;
/// they must not destroy it.
class LeasedMembership {
 public:
  struct Options {
    std::string prefix;  ///< Of all the cluster's keys.
    std::chrono::seconds lease{};
    Duration join_timeout{};  ///< How long to try while the store does not answer.
  };
  /// Returns the configuration as it is to be, given the one that was loaded last.
  using Edit = std::function<Result<std::string>()>;
  using Done = std::function<void(Result<void>)>;

  /// The time limit for each call to the store of a cluster with this lease.
  [[nodiscard]] static Duration call_timeout(Duration lease);

  LeasedMembership(const LeasedMembership&) = delete;
  LeasedMembership& operator=(const LeasedMembership&) = delete;
  /// Revokes the store's lease, so that a successor need not wait for it to expire.
  virtual ~LeasedMembership();

  [[nodiscard]] MemberId member_id() const { return id_; }
  /// Succeeds once it is registered. Errors: kWouldBlock until then; and for good, those of the
  /// store and of the hooks.
  [[nodiscard]] const Result<void>& join_result() const { return joined_; }
  /// Reads the store as soon as it can.
  void read_soon();
  /// Sets what other members read of this one.
  void set_record(std::string record);
  /// Runs `edit` on the latest configuration, again if that changes first, and then `done`: once,
  /// unless the membership is destroyed first, and inside this call for kLimit.
  /// Errors: those of `edit`; kTimeout (it may have taken effect); kLimit.
  void change_configuration(Edit edit, Done done);

 protected:
  /// A change of a role's holder that this member is to attempt.
  struct RoleChange {
    std::string configuration;
    MemberId expired = 0;  ///< If set, the change fails should this member have registered again.
  };

  /// Starts to join in the worker's next poll. The derived class must set the record before that.
  LeasedMembership(Worker& worker, std::unique_ptr<CoordinationStore> store, Options options);

  /// That of a new cluster.
  [[nodiscard]] virtual std::string first_configuration() const = 0;
  /// The one that was loaded last.
  [[nodiscard]] virtual const Configuration& configuration() const = 0;
  /// Decodes a configuration that has changed, and keeps it if it passes `check_continuity`.
  [[nodiscard]] virtual Result<void> load_configuration(std::string_view text) = 0;
  /// Decodes the records of the members whose lease is alive, when those have changed.
  [[nodiscard]] virtual Result<void> load_members(std::span<const std::string> records) = 0;
  /// Follows every read. Unless `steady`, an absent member may only have shared an outage with this
  /// one, and must be given time to register again.
  virtual void on_read(const RoleLease& lease, bool steady) = 0;
  /// `join_result` is final.
  virtual void on_join_ended() = 0;
  /// Asked after each read while this member is registered and has not been deposed.
  [[nodiscard]] virtual std::optional<RoleChange> next_role_change() const = 0;

  /// Errors: kNotFound, if the store has gone back in time or holds another cluster now.
  [[nodiscard]] Result<void> check_continuity(const Configuration& next) const;

 private:
  using Time = Clock::time_point;
  struct QueuedChange {
    Edit edit;
    Done done;
    Time deadline;
  };

  [[nodiscard]] std::string configuration_key() const { return options_.prefix + "charter"; }
  [[nodiscard]] std::string member_key(MemberId member) const;

  Task<> run_round();
  void note_join_attempt(const Result<void>& outcome);
  void log_outage(const Result<void>& outcome);
  Task<Result<void>> renew();
  Task<Result<void>> keep_alive();
  Task<Result<void>> register_member();
  Task<Result<void>> change_roles();
  Task<Result<void>> apply(const QueuedChange& change);
  Task<Result<bool>> put_and_read(ConditionalPut put);
  [[nodiscard]] ConditionalPut put_of_record() const;
  [[nodiscard]] ConditionalPut put_of_configuration(std::string text) const;
  Task<Result<void>> read();
  [[nodiscard]] Result<void> load(std::vector<KeyValue>& pairs, const KeyValue& stored);
  void extend_role_lease(Time asked);

  Worker& worker_;
  const std::unique_ptr<CoordinationStore> store_;
  const Options options_;
  const MemberId id_;
  const Time join_deadline_;
  Result<void> joined_ = fail(Errc::kWouldBlock, "the node is joining its store");
  RoleLease role_lease_;

  std::string record_;
  KeyValue listed_record_;  ///< As last read. Its revision is 0 while the store lacks it.
  std::string configuration_text_;
  std::vector<std::string> records_;

  LeaseId store_lease_ = 0;
  Time kept_alive_at_{};
  Time last_asked_at_{};
  Time steady_since_{};  ///< Since then it has been registered, and has read without a long gap.
  bool tried_founding_ = false;
  bool read_wanted_ = false;
  std::optional<Errc> outage_;
  std::deque<QueuedChange> changes_;
  Timer timer_;
  Task<> round_;
};

}  // namespace rocketnet::cluster
