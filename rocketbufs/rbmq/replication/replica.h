#pragma once

#include "rbmq/replication/term.h"

namespace rbmq::internal::replication {

/// This broker's replica of one partition. It leads through a `Term`, follows, or looks for a
/// leader.
///
/// A replica is *trusted* once it is known to have lost nothing that it has acknowledged. One that
/// has restarted is not, since a file may have been cut short in a way that leaves no trace. It may
/// lead only after it has caught up with a leader, or has compared its log with other members'.
class Replica {
 public:
  enum class Past : std::uint8_t {
    kNone,       ///< No earlier run of this broker has held it.
    kRestarted,  ///< One may have.
    kMayHaveLost,
  };

  /// `host` and `log` must outlive it. `update` must follow.
  Replica(Host& host, PartitionKey key, log::PartitionLog& log, Past past);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica();

  /// Null unless it leads.
  [[nodiscard]] const std::shared_ptr<Term>& term() const { return term_; }
  [[nodiscard]] const PartitionInfo& info() const { return info_; }
  /// What is wrong with it, for an operator, or nothing.
  [[nodiscard]] std::string trouble() const;

  void update(const PartitionInfo& info, const std::shared_ptr<const log::TopicConfig>& config);
  /// Does whatever has become due or possible.
  void review();
  /// `review` must follow.
  void on_peer_state(const Peer& peer);
  void on_note(Peer& from, const Note& note, Bytes records);
  /// The state that it wants in the change numbered `sequence`, if that is another.
  [[nodiscard]] std::optional<PartitionInfo> wish(std::uint64_t sequence);
  void end_term(Refusal why);
  /// What its last run may have lost matters no more.
  void settle_loss();
  /// It takes no further part in the present epoch, so there has to be another.
  void abandon_epoch();

 private:
  struct Answer {
    BrokerId from = kNoBroker;
    Note note;
  };
  /// A follower's end of a session.
  struct Session {
    Peer* leader = nullptr;  ///< Null while there is none.
    Note last{};             ///< From the leader.
    Note probe{};
    bool streaming = false;
    bool unwritable = false;  ///< It drops records, and still learns what is committed and deleted.
    Offset trusted_from = 0;
    Offset acked = -1;
  };

  void on_log_changed();
  void begin_term();
  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool has_abandoned() const { return abandoned_ >= info_.epoch; }
  /// What is certain to be committed, unless a leader was allowed to lack it.
  [[nodiscard]] Offset known_committed() const;
  [[nodiscard]] Note describe_log(Note::Kind kind) const;

  // In replica_following.cc.
  void follow(Peer& from, const Note& note, Bytes records);
  void take_records(Bytes records);
  void report_position();
  void cut(const Note& order);
  void reset(const Note& order);
  void mend();
  void rewind(Offset offset, bool whole);
  void refuse_session(std::uint16_t flags = 0);
  void refuse_to_lose(Offset leader_end);
  void learn();
  void acknowledge();

  // In replica_election.cc.
  void answer(Peer& from);
  void consider_standing();
  [[nodiscard]] bool leader_is_gone() const;
  [[nodiscard]] bool is_within_reach(BrokerId id) const;
  [[nodiscard]] bool members_are_given_up() const;
  [[nodiscard]] std::vector<BrokerId> witnesses() const;
  [[nodiscard]] const Note* answer_of(BrokerId id) const;
  void ask_witnesses();
  [[nodiscard]] bool has_best_log() const;
  [[nodiscard]] bool may_stand() const;
  [[nodiscard]] Time stands_at() const;
  [[nodiscard]] PartitionInfo candidacy();

  Host& host_;
  const PartitionKey key_;
  log::PartitionLog& log_;
  PartitionInfo info_{.epoch = -1};
  std::shared_ptr<const log::TopicConfig> config_;
  Alarm alarm_;
  std::shared_ptr<Term> term_;

  bool trusted_;
  bool may_have_lost_;
  bool incomplete_ = false;
  bool damage_noted_ = false;
  std::string conflict_;  ///< Why it will not follow the leader.

  Session session_;
  Pending rewinding_;
  Pending advancing_;
  Offset durable_start_;

  Epoch abandoned_ = -1;
  Epoch won_ = -1;  ///< The epoch that it has asked for after a comparison.
  std::uint64_t epoch_known_from_ = 0;
  Time patient_until_{};
  Time vacant_since_ = Time::max();
  Time ask_again_at_{};
  std::vector<Answer> answers_;
  Observer log_observer_;
};

}  // namespace rbmq::internal::replication
