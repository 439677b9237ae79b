#pragma once

#include <list>

#include "rbmq/replication/host.h"
#include "rbmq/replication/node.h"

namespace rbmq::internal::replication {

/// A term as a partition's leader: it pushes the log to the followers, commits what all that count
/// have, and says what the in-sync set should be.
///
/// Its `Replica` drives it until `end`. After that it uses nothing but the worker.
class Term final : public Leader, public std::enable_shared_from_this<Term> {
 public:
  /// If `trusted`, all that earlier leaders have committed is safe in `log`, and not just in it.
  Term(Host& host, PartitionKey key, log::PartitionLog& log, Alarm& alarm, bool trusted);

  [[nodiscard]] const Outcome<void>& status() const override { return status_; }
  [[nodiscard]] Outcome<void> can_commit() const override;
  [[nodiscard]] Signal& changed() override { return changed_; }
  [[nodiscard]] Epoch epoch() const override { return info_.epoch; }
  [[nodiscard]] Offset start_offset() const override;
  [[nodiscard]] Offset committed() const override { return committed_; }
  [[nodiscard]] Offset end_offset() const override { return end_; }
  [[nodiscard]] std::uint64_t size_bytes() const override;
  [[nodiscard]] const log::TopicConfig& config() const override { return *config_; }
  [[nodiscard]] Outcome<log::Appended> append(Bytes batch) override;
  [[nodiscard]] std::optional<log::Slice> try_read(Offset from, std::size_t max_bytes) override;
  [[nodiscard]] Pending read(Offset from, std::size_t max_bytes,
                             std::function<void(Outcome<log::Slice>)> done) override;
  [[nodiscard]] Pending find_time(Millis time,
                                  std::function<void(log::PartitionLog::Found)> done) override;
  [[nodiscard]] log::EpochEnd end_of_epoch(Epoch epoch) const override;
  [[nodiscard]] Pending delete_before(Offset offset,
                                      std::function<void(Outcome<Offset>)> done) override;

  /// Whether all that an earlier leader may have committed is known to be.
  [[nodiscard]] bool is_ready() const { return is_ready_; }
  /// Whether some follower could take over now.
  [[nodiscard]] bool has_heir() const;

  /// Takes the partition's state in this epoch. The first call begins the term.
  void update(const PartitionInfo& info, std::shared_ptr<const log::TopicConfig> config);
  /// Does whatever has become due or possible.
  void review();
  void on_log_changed();
  void on_peer_state(const Peer& peer);
  void on_note(const Peer& from, const Note& note);
  void push(const Peer& to);
  /// The state that it wants in the change numbered `sequence`, if that is another.
  [[nodiscard]] std::optional<PartitionInfo> wish(std::uint64_t sequence);
  void end(Refusal why);
  /// Ends an announcement.
  void notify();

 private:
  template <class T>
  class Call;
  struct Follower {
    enum class Stage : std::uint8_t { kIdle, kProbing, kStreaming };

    explicit Follower(Peer& link) : peer(link) {}

    Peer& peer;
    std::uint64_t known_from = 0;  ///< The change that shows the peer that it is to follow.
    bool member = false;
    /// It is to leave the in-sync set, or to stay outside. Otherwise commits wait for it.
    bool failed = true;
    bool caught_up = false;  ///< It has all that is committed, and will until it fails.
    Time steady_at{};        ///< When it has been so for long enough to be given back its lead.
    std::uint64_t proposed_in = 0;  ///< The last change that may have made it a member.

    Stage stage = Stage::kIdle;
    std::uint64_t session = 0;
    Time retry_at{};
    Offset next = 0;
    Offset match = -1;
    Offset start = 0;
    Offset told_committed = 0;
    Offset told_start = 0;
    /// It fails unless it has acknowledged that much by then.
    Offset due_offset = 0;
    Time due_at = Time::max();
    bool unwritable = false;
    bool queued = false;
    std::optional<Peer::Reservation> reservation{};
    Pending reading{};
  };

  // In term.cc: commits and the in-sync set.
  [[nodiscard]] Follower* find(const Peer& peer);
  [[nodiscard]] bool may_be_deposed() const;
  [[nodiscard]] bool counts(const Follower& follower) const;
  void advance_commit();
  void check_ready();
  void settle();
  void announce();
  [[nodiscard]] PartitionInfo wanted() const;
  void finish_move(PartitionInfo& next) const;
  [[nodiscard]] const Follower* choose_heir(const PartitionInfo& next) const;
  [[nodiscard]] bool is_unfit() const { return log_->damage() || !log_->status(); }

  // In term_followers.cc: the sessions.
  [[nodiscard]] Note note_for(Follower& follower, Note::Kind kind, Offset offset = 0) const;
  void review(Follower& follower, Time now);
  static void forget_session(Follower& follower);
  void close_session(Follower& follower, Duration retry_after);
  void take_position(Follower& follower, const Note& position);
  void begin_streaming(Follower& follower, Offset from);
  void take_ack(Follower& follower, const Note& ack);
  void offer(Follower& follower);
  void send(Follower& follower, const Outcome<log::Slice>& slice);
  [[nodiscard]] Duration patience() const { return 5 * host_.lease; }

  // In term_calls.cc.
  [[nodiscard]] bool all_start_from(Offset offset) const;

  Host& host_;
  Worker& worker_;
  const PartitionKey key_;
  log::PartitionLog* log_;  ///< Null after the end.
  Alarm& alarm_;
  PartitionInfo info_;
  std::shared_ptr<const log::TopicConfig> config_;
  std::list<Follower> followers_;

  Outcome<void> status_;
  const Offset first_end_;  ///< Of the log when the term began.
  Offset inherited_;        ///< No earlier leader has committed more than this.
  Offset start_;
  /// A replica may join the set only once it has deleted the records before this.
  Offset deleted_before_;
  Offset committed_;
  Offset end_;
  bool is_ready_ = false;
  bool is_stuck_ = false;  ///< Too few replicas answer.
  bool was_unfit_ = false;
  bool log_failed_ = false;
  bool announced_ = false;
  Signal changed_;
  Signal starts_changed_;
  Signal ended_;
};

}  // namespace rbmq::internal::replication
