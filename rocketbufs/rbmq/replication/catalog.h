#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "rbmq/replication/change_log.h"
#include "rocketnet/events.h"

namespace rbmq::internal::replication {

/// Keeps a broker's copy of the metadata up to date, and makes its changes.
///
/// It works in rounds: read what is new, draft one change from all that is wanted, and try to
/// append it. So whatever is drafted has been decided on the very state that it will be applied to.
///
/// It belongs to its worker, inside whose poll all callbacks run. They must not destroy it.
class Catalog {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;

    /// Follows each read, whether or not anything was new.
    virtual void on_read(const Touched& touched) = 0;
    virtual void on_failure(const Error& why) = 0;
    /// Adds the broker's own changes, which go before those of `submit`.
    virtual void add_changes(Draft& draft) = 0;
    /// Whether every broker within reach has had this change.
    [[nodiscard]] virtual bool has_spread(std::uint64_t sequence) const = 0;
  };

  struct Options {
    std::string cluster;  ///< The id that the metadata must have, or empty for any.
    Duration lease{};
    bool shared = false;  ///< Others change the log too, so it is read ten times in a lease.
  };

  /// Adds nothing to the draft if it fails. It runs again if another change comes first.
  using Edit = std::function<Outcome<void>(Draft&)>;

  /// `state` is the one that `changes` was given. It and `owner` must outlive the catalog.
  Catalog(Worker& worker, ClusterState& state, std::unique_ptr<ChangeLog> changes, Options options,
          Owner& owner);
  Catalog(const Catalog&) = delete;
  Catalog& operator=(const Catalog&) = delete;
  ~Catalog();

  /// Why the last round failed, if it did.
  [[nodiscard]] const Result<void>& status() const { return status_; }
  [[nodiscard]] bool is_halted() const { return halted_; }
  [[nodiscard]] std::uint64_t changes_made() const { return changes_made_; }

  /// Has another round begun as soon as it can.
  void hurry();
  /// `subject` is as for `Draft::claim`. Errors: those of `edit`; kRequestTimedOut, kStorageError
  /// (both may yet take effect); kPolicyViolation (too many are waiting).
  [[nodiscard]] Pending submit(std::string subject, Edit edit,
                               std::function<void(Outcome<void>)> done);
  /// `Owner::has_spread` may have changed.
  void check_spread();

  /// Begins no more rounds.
  void halt(const Error& why);
  /// The same, and then as `ChangeLog::finish`.
  [[nodiscard]] bool finish();

 private:
  struct Request {
    std::string subject;
    Edit edit;
    Completion<Outcome<void>> done{};
    Time deadline{};
    std::optional<Outcome<void>> outcome{};
    std::uint64_t sequence = 0;  ///< Of the change that must spread before it is answered.
  };
  using Requests = std::deque<std::shared_ptr<Request>>;
  /// A change whose fate is not known yet.
  struct Sent {
    std::uint64_t sequence = 0;
    std::string cluster;
    std::string text;
    Requests requests{};
  };

  Task<> run_round();
  [[nodiscard]] Result<void> take(const ChangeLog::News& news);
  void note_leases(const ChangeLog::News& news, Touched& touched);
  void settle_sent(const ChangeLog::News& news);
  void draft();
  void set_status(const Result<void>& outcome);
  void decide(const std::shared_ptr<Request>& request, Outcome<void> outcome);
  void refuse_all(const Refusal& why);
  void answer();

  Worker& worker_;
  ClusterState& state_;
  const std::unique_ptr<ChangeLog> changes_;
  Options options_;
  Owner& owner_;

  Result<void> status_;
  bool halted_ = false;
  bool hurried_ = false;
  std::uint64_t changes_made_ = 0;
  std::optional<Sent> sent_;
  Requests waiting_;    ///< For a draft.
  Requests undecided_;  ///< By deadline. Some may have been decided since.
  Requests refused_;    ///< Or otherwise ready to be answered.
  Requests spreading_;  ///< By sequence and by deadline.
  rocketnet::Timer answer_timer_;
  rocketnet::Timer round_timer_;
  Task<> round_;
};

}  // namespace rbmq::internal::replication
